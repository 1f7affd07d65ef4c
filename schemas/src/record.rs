//! The stored state of one resource. Only `trimtab-engine` changes it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::terraform::{Consent, Findings, Guard};
use crate::{
    Action, Adopted, Backlog, Content, DeliveryState, Id, Lane, Member, Module, Origin, Outbox,
    OutputDelivery, Pace, Policy, Provision, RunStep, Slot, StatePath, Timestamp, TraceParent,
    Trouble, limits,
};

pub const FORMAT_VERSION: u32 = 2;

/// What is unset is not stored, since DynamoDB charges by the kilobyte.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub path: StatePath,
    /// The paths that it was moved from, oldest first. The oldest is always kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub former_paths: Vec<StatePath>,
    /// New at every write; the compare-and-swap token.
    pub write_id: Id,
    pub desired: Desired,
    pub observed: Observed,
    /// What the latest attempt answered. "Needs a run" is a difference from this and "is running" is
    /// `run`, so whatever lands in mid-run earns exactly one more run.
    pub covered: Coverage,
    /// What the last Apply was started with. `None` means that there is nothing to destroy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: Option<Snapshot>,
    /// What a running Apply replaced. It comes back if the module never executes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot_before_run: Option<Snapshot>,
    /// While the last Apply has failed: the last one that succeeded, for a Destroy whose input the module rejects.
    /// The two change places each time that a Destroy fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare_snapshot: Option<Box<Snapshot>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<Run>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: Requests,
    /// The edge rows that exist for this dependant; both change in one transaction.
    #[serde(default, skip_serializing_if = "is_default")]
    pub links: BTreeMap<StatePath, Link>,
    /// By pool. Each changes in one transaction with its pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slots: BTreeMap<String, Slot>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<Member>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outbox: Outbox,
    #[serde(default, skip_serializing_if = "is_default")]
    pub backlog: Option<Box<Backlog>>,
    /// Why workers cannot take its next step, such as saving its outputs or looking at its run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stall: Option<Trouble>,
    /// When to look again if no message comes. `None` while waiting only for something else.
    pub due: Option<Due>,
}

/// What a source says about a resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {
    pub source: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved_from: Option<StatePath>,
    /// The canonical spec with its references unresolved. Its digest is the resource hash.
    pub input: Content,
    #[serde(default, skip_serializing_if = "Provision::is_empty")]
    pub provision: Provision,
    #[serde(default, skip_serializing_if = "is_default")]
    pub delivery: Option<OutputDelivery>,
    pub module: Module,
    pub policy: Policy,
    /// On its account's runs at one time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub guard: Guard,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pace: Option<Pace>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: BTreeSet<StatePath>,
    /// Changes when a secret that the resource reads changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets_digest: Option<String>,
    pub delete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Desired {
    pub declared: Declared,
    /// Starts at 1 and only rises.
    pub generation: u64,
    /// The commit that made this generation, and when it was applied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    pub changed_at: Timestamp,
    /// Of the generations since the last that was run.
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub orphaned: bool,
    /// The Module changed after `delete` was set, or the last Apply's could not be started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destroy_with_declared_module: bool,
    /// The spec was edited after a Destroy had failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destroy_with_declared_spec: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observed {
    /// 0 until an Apply succeeds.
    pub applied_generation: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub success: Option<Success>,
    /// Failures in a row.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parked: bool,
    /// The latest run that has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_run: Option<Run>,
    /// When the latest attempt ended; the drift interval counts from here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    /// A change waits for this resource, so its next run does not queue in the background.
    #[serde(rename = "hurried", default, skip_serializing_if = "is_default")]
    pub priority_boosted: bool,
    /// The last [`Fanout::relay`] passed on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub relayed: Option<Id>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub delivery: Option<DeliveryState>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: Option<Adopted>,
    /// Why its last run stopped short, to wait for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub findings: Option<Findings>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub consent: Option<Consent>,
    /// What a built-in type keeps from step to step, and from run to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Content>,
    #[serde(
        default = "InputCopy::unknown",
        skip_serializing_if = "InputCopy::is_unknown"
    )]
    pub input_copy: InputCopy,
}

/// Whether the secret store holds a copy of the parents' sensitive outputs that this resource read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputCopy {
    #[default]
    Absent,
    /// Committed with the run that is to write the copy, so no copy exists that its record does not know of.
    Present,
    /// Format 1 did not record it, so the secret store has to be asked.
    Unknown,
}

impl InputCopy {
    fn unknown() -> Self {
        Self::Unknown
    }

    fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }
}

/// The last successful Apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Success {
    pub run_id: Id,
    pub lane: Lane,
    /// [`Outputs`](crate::Outputs), with null for each sensitive value.
    pub outputs: Content,
    /// The entry in the secret store that holds those values. It is the run's own, so a slow worker
    /// cannot overwrite a later run's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitive_outputs: Option<String>,
    /// When what it made must be renewed. Failing to is retried for ever.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renew_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gauges: Vec<crate::Gauge>,
}

impl Success {
    /// A success from before adoption has the nil run id, and its outputs only in the Jobs' cluster.
    pub fn is_adopted(&self) -> bool {
        self.run_id == Id::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    pub exit_code: Option<i32>,
    /// The last lines that the module printed, masked.
    pub log_tail: String,
    /// See [`RunError::root_cause`](crate::RunError::root_cause).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_cause: Option<String>,
}

impl Failure {
    /// The cause, with the module's last words.
    pub fn summary(&self) -> String {
        match self
            .log_tail
            .lines()
            .last()
            .filter(|line| !line.ends_with(&self.cause))
        {
            Some(line) => format!("{}: {}", self.cause, limits::clip(line.trim(), 200)),
            None => self.cause.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    pub generation: u64,
    pub requests: u64,
    /// Each parent's last successful run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: BTreeMap<StatePath, Id>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub input: Content,
    /// Parent → name → value, for the outputs that `input` reads. Sensitive ones are left out.
    pub parent_outputs: Content,
    #[serde(default, skip_serializing_if = "Provision::is_empty")]
    pub provision: Provision,
    /// An adopted row's hash, which covers the secret values that `input` only names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted_hash: Option<String>,
    pub module: Module,
    /// Set if no Apply has succeeded with it, and one has failed or was held: a digest of how that one ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_with: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: Id,
    pub action: Action,
    pub generation: u64,
    pub attempt: u32,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    pub lane: Lane,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    pub place: Place,
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<Box<RunStep>>,
    /// Who said that its host is lost for good. A worker that cannot see it then ends it as interrupted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given_up_by: Option<String>,
    /// It stalled while nothing of it was going, so it gives its slots back until its next try.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_postponed: bool,
}

impl Run {
    pub fn first_cause(&self) -> &Cause {
        self.origin.first_cause.as_ref().unwrap_or(&self.cause)
    }

    /// Any worker can name it, though only the one that sees the run end reports it.
    pub fn span(&self) -> TraceParent {
        TraceParent::of(self.id, self.origin.trace)
    }

    pub fn timeout(&self) -> std::time::Duration {
        self.deadline.since(self.started_at)
    }
}

/// Where a run's evidence is kept, so that any worker that can reach it can finish the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// `dir_id` tells this directory from one of the same name on another host.
    Process {
        host: String,
        dir: PathBuf,
        dir_id: Id,
        /// Equal for workers that see the same processes and files: those of one boot and one container.
        #[serde(default, skip_serializing_if = "is_default")]
        system: Option<String>,
    },
    Job(JobPlace),
    /// A built-in handler, in the worker that holds the lease.
    Worker(Lease),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobPlace {
    pub name: String,
    /// `None` for a Job that qontract-reconcile made: it is in the workers' own namespace.
    pub namespace: Option<String>,
    /// Committed once, before the Job is unsuspended. A run that has one never creates another Job.
    pub uid: Option<String>,
    /// Committed before the Job is deleted, since afterwards nothing could say why.
    pub abort: Option<JobAbort>,
}

impl JobPlace {
    pub fn is_adopted(&self) -> bool {
        self.namespace.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobAbort {
    pub cause: String,
    pub log: String,
    /// No container of the Job had started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_stuck: bool,
}

/// One worker's turn at a step that runs inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: Id,
    pub until: Timestamp,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process { host, dir, .. } => {
                write!(f, "a process on {host}, tracked in {}", dir.display())
            }
            Self::Job(JobPlace {
                name,
                namespace: Some(namespace),
                ..
            }) => {
                write!(f, "Job {namespace}/{name}")
            }
            Self::Job(JobPlace { name, .. }) => {
                write!(f, "Job {name}, which qontract-reconcile started")
            }
            Self::Worker(_) => f.write_str("a built-in handler, inside a worker"),
        }
    }
}

/// Why a run is due.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Created,
    Changed,
    Deleted,
    Requested(Option<String>),
    Parent(StatePath),
    Retry,
    Drift,
    Renewal,
    Adopted,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Created => f.write_str("newly declared"),
            Self::Changed => f.write_str("declaration changed"),
            Self::Deleted => f.write_str("marked for deletion"),
            Self::Requested(None) => f.write_str("requested"),
            Self::Requested(Some(reason)) => write!(f, "requested: {reason}"),
            Self::Parent(parent) => write!(f, "parent {parent} ran"),
            Self::Retry => f.write_str("retry"),
            Self::Drift => f.write_str("drift check"),
            Self::Renewal => f.write_str("renewal"),
            Self::Adopted => f.write_str("in flight when adopted"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub count: u64,
    /// The latest ids, so that a redelivery counts once.
    pub recent: VecDeque<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_trace: Option<TraceParent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// No run has relied on this parent yet.
    Declared,
    /// What exists may rely on this parent, so the edge stays until an Apply succeeds without it.
    Used,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Due {
    pub at: Timestamp,
    pub lane: Lane,
    /// When a sweep first found it due and put it off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub swept_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error(
        "its record has format {0}, and this trimtab reads up to {FORMAT_VERSION}: upgrade trimtab"
    )]
    NewerFormat(u32),
    #[error("its row cannot be read: {0}")]
    Malformed(String),
    #[error("its row was not written by trimtab, and is left alone until `trimtab adopt` takes it")]
    Foreign,
}

impl Record {
    /// Sources that share a store may have Modules of one type, so the name holds both.
    pub fn rollout(&self) -> String {
        format!(
            "{} of source {}",
            self.path.module_type(),
            self.desired.declared.source
        )
    }

    /// The outbox, and what is left of earlier ones.
    pub fn outboxes(&self) -> impl Iterator<Item = &Outbox> {
        [&self.outbox]
            .into_iter()
            .chain(self.backlog.as_ref().map(|backlog| &backlog.outbox))
    }

    /// The path that modules know it by. They name what they make after it, so a move does not change it.
    pub fn original_path(&self) -> &StatePath {
        self.former_paths.first().unwrap_or(&self.path)
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a record has only string keys and UTF-8 paths")
    }

    pub fn decode(text: &str) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let decoded = serde_json::from_str::<Self>(text);
        let format = match &decoded {
            Ok(record) => Some(record.format),
            Err(_) => serde_json::from_str::<Versioned>(text)
                .ok()
                .map(|versioned| versioned.format),
        };
        match format {
            Some(format) if format > FORMAT_VERSION => Err(RecordError::NewerFormat(format)),
            _ => {
                let mut record =
                    decoded.map_err(|error| RecordError::Malformed(error.to_string()))?;
                if record.format == 1 {
                    crate::format_1::upgrade(&mut record);
                }
                Ok(record)
            }
        }
    }
}
