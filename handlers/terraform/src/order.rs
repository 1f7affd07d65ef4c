//! What a worker and the driver tell each other: the [`Order`] is added to the run's input, and the
//! [`Verdict`] and the [`Details`] to its outputs.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::{Deserialize, Serialize};
use trimtab_backends::CallError;
use trimtab_schemas::changes::PlanChanges;
use trimtab_schemas::terraform::{Code, Consent, Findings, Guard, Memory, Scope, Terraform};
use trimtab_schemas::{Invalid, RunHalt};
use trimtab_sdk::{Foresight, Upstream};

/// The subcommand that starts the driver. The binary must call
/// [`run_terraform`](super::run_terraform) for it.
pub const TERRAFORM_ARGUMENT: &str = "run-terraform";
/// The variable that tells a process run where providers are cached and local state is kept.
pub(crate) const HOME_VARIABLE: &str = "TRIMTAB_TERRAFORM_HOME";
/// The key of the input that holds the [`Order`]. A Job's image may hold another version of
/// trimtab, which must fail on an order that it would misread, so the key changes whenever the
/// order's meaning does.
pub(super) const ORDER: &str = "terraform_order_3";
/// The name of the output that holds the [`Verdict`]. A run that is stopped logs its memory after
/// this name.
pub(super) const VERDICT: &str = "trimtab.verdict";
/// The name of the output that holds the [`Details`].
pub(super) const DETAILS: &str = "trimtab.details";
/// The most that packed [`Details`] may take of a run's outputs, which are limited to 1 MiB.
const PACKED_BYTES: usize = 640 * 1024;
const UNPACKED_BYTES: u64 = 32 << 20;
/// The first line of the driver's log.
pub(super) const STARTED: &str = "preparing the folder";
/// The driver logs this line before the tool applies a plan that creates something.
pub(super) const CREATING: &str = "applying a plan that creates resources";
/// The driver logs this, and the time, before each command that takes the state's lock. It goes in
/// the log because a driver that is killed leaves nothing else.
pub(super) const LOCKING: &str = "locking the state at ";
/// The driver logs this once that command holds no lock.
pub(super) const UNLOCKED: &str = "the lock is not held";

/// What the driver needs from the worker, besides the spec.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    /// The root's files. `None` for a built-in type, whose code the driver writes.
    pub(super) code: Option<Code>,
    pub(super) settings: Terraform,
    pub(super) scope: Scope,
    /// A key that goes into each digest of the run's variables if any of them is secret, so that a
    /// reader of the store cannot test guesses.
    pub(super) digest_key: Option<String>,
    /// The key for the marks of `secrets_in_state`.
    pub(super) mark_key: Option<String>,
    /// The secret values that the run's variables, its environment or its ancestors' states hold.
    pub(super) secrets: Vec<String>,
    pub(super) upstream: Upstream,
    pub(super) guard: Guard,
    pub(super) consent: Consent,
    pub(super) mending: Mending,
    pub(super) memory: Memory,
    /// The command of `trimtab exec`. Only the same binary's own process ever gets one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) command: Option<Vec<String>>,
}

/// Whether a plan that is not empty is to be applied, or only reported.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Mending {
    Always,
    IfInputsChanged,
    Never,
}

/// How a run ended, as the driver reports it. It is also the driver's error type.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Verdict {
    /// Why the run did not succeed.
    pub(super) cause: Option<String>,
    pub(super) halt: Option<RunHalt>,
    pub(super) findings: Box<Findings>,
    /// What the record is to remember. `None` if the run failed before it looked at the state.
    pub(super) memory: Option<Box<Memory>>,
    /// Whether the driver was asked to stop, as at its timeout. No one collects the outputs of such
    /// a run.
    #[serde(skip)]
    pub(super) was_stopped: bool,
    /// Whether the failure would be the same with any value in the place of a stand-in.
    #[serde(skip)]
    pub(super) is_certain: bool,
}

/// What the driver reports of its plan, with secrets hidden. It may be large, so it travels packed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Details {
    pub(super) changes: Option<PlanChanges>,
    /// A dry run's planned outputs are not in here. They travel as the run's own outputs, so that
    /// the worker protects them like any others.
    pub(super) foresight: Foresight,
}

impl Details {
    /// Returns the details gzipped, in base64. `None` if they do not fit in a run's outputs.
    pub(super) fn pack(&self) -> Option<String> {
        let (text, mut packed) = (serde_json::to_vec(self).ok()?, Vec::new());
        GzEncoder::new(&text[..], Compression::default())
            .read_to_end(&mut packed)
            .ok()?;
        Some(BASE64_STANDARD.encode(packed))
            .filter(|packed| packed.len() <= PACKED_BYTES && text.len() as u64 <= UNPACKED_BYTES)
    }

    pub(super) fn unpack(packed: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(packed).ok()?;
        let text = GzDecoder::new(&bytes[..]).take(UNPACKED_BYTES);
        serde_json::from_reader(std::io::BufReader::new(text)).ok()
    }
}

impl From<String> for Verdict {
    fn from(cause: String) -> Self {
        Self {
            cause: Some(cause),
            ..Self::default()
        }
    }
}

impl From<std::io::Error> for Verdict {
    fn from(error: std::io::Error) -> Self {
        error.to_string().into()
    }
}

impl From<CallError> for Verdict {
    fn from(error: CallError) -> Self {
        error.to_string().into()
    }
}

impl From<Invalid> for Verdict {
    fn from(error: Invalid) -> Self {
        error.to_string().into()
    }
}

pub(super) fn refused(cause: impl Into<String>) -> Verdict {
    Verdict {
        halt: Some(RunHalt::Refused),
        ..Verdict::from(cause.into())
    }
}
