//! What a worker and the driver say to each other: more input, and one more output.

use serde::{Deserialize, Serialize};
use trimtab_backends::CallError;
use trimtab_schemas::terraform::{Code, Consent, Findings, Guard, Memory, Scope, Terraform};
use trimtab_schemas::{Halt, Invalid};

/// The binary must call [`run_terraform`](super::run_terraform) for this command.
pub const TERRAFORM_ARGUMENT: &str = "run-terraform";
/// For a process: where providers are cached and local state is kept.
pub(crate) const HOME_VARIABLE: &str = "TRIMTAB_TERRAFORM_HOME";
/// The key of the input that holds the [`Order`]. A Job's image may hold another version of trimtab, which must
/// fail on an order that it would misread, so the key changes whenever the order's meaning does.
pub(super) const ORDER: &str = "terraform_order_2";
/// The output that holds the [`Verdict`]. A run that fails and has no outputs, or is stopped, logs it after this name.
pub(super) const VERDICT: &str = "trimtab.verdict";
/// The first line of the driver's log, and the one before the tool applies a plan that creates something.
pub(super) const STARTED: &str = "preparing the folder";
pub(super) const CREATING: &str = "applying a plan that creates resources";
/// The driver logs this, and the time, before each command that takes the state's lock. A driver that is killed leaves
/// only its log, so that is where it must say so.
pub(super) const LOCKING: &str = "locking the state at ";
/// The driver logs this once that command holds no lock.
pub(super) const UNLOCKED: &str = "the lock is not held";

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) code: Option<Code>,
    pub(super) settings: Terraform,
    pub(super) scope: Scope,
    /// Goes into each digest of its variables, if any is secret, so that a reader of the store cannot test guesses.
    pub(super) digest_key: Option<String>,
    pub(super) guard: Guard,
    pub(super) consent: Consent,
    pub(super) mending: Mending,
    pub(super) memory: Memory,
}

/// Whether a plan that is not empty is to be applied, or only reported.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Mending {
    Always,
    IfInputsChanged,
    Never,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Verdict {
    /// Why it did not succeed.
    pub(super) cause: Option<String>,
    pub(super) halt: Option<Halt>,
    pub(super) findings: Box<Findings>,
    /// `None` if it did not get as far as its state.
    pub(super) memory: Option<Box<Memory>>,
    /// It was asked to stop, as at its timeout, after which no one collects its outputs.
    #[serde(skip)]
    pub(super) was_stopped: bool,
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
        halt: Some(Halt::Refused),
        ..Verdict::from(cause.into())
    }
}
