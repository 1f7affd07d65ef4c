//! The stored state of one resource. Only `trimtab-engine` changes it.

use crate::compact::is_default;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::terraform::{Consent, Findings, Guard};
use crate::{
    Action, Adopted, Backlog, Cap, CommitNote, Content, DeliveryState, ExecHold, Filing, Id, Lane,
    Member, Module, Origin, Outbox, OutputDelivery, Pace, Policy, Provision, Run, Slot, StatePath,
    Timestamp, TraceParent, Trouble, limits,
};

pub const FORMAT_VERSION: u32 = 2;

/// All that the store keeps for one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub path: StatePath,
    /// The paths that the resource was moved from, oldest first. When the list is trimmed, the
    /// oldest is always kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub former_paths: Vec<StatePath>,
    /// The token for compare-and-swap, which is new at every write.
    pub write_id: Id,
    pub desired: Desired,
    pub observed: Observed,
    /// What the latest attempt was started for. The resource needs a run when its generation, its
    /// requests or its parents' successes differ from this. So any number of changes during a run
    /// lead to exactly one more run.
    pub covered: Coverage,
    /// What the last Apply was started with. `None` means that there is nothing to destroy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: Option<Snapshot>,
    /// The snapshot that the running Apply replaced. It is restored if the module never executes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot_before_run: Option<Snapshot>,
    /// Set while the last Apply is a failed one: the snapshot of the last Apply that succeeded. If
    /// the module rejects the input of a Destroy, this changes places with `snapshot`, and they
    /// change back if that Destroy fails too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare_snapshot: Option<Box<Snapshot>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<Run>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: Requests,
    /// The parents to which this resource has an edge row. An entry and its row change in one
    /// transaction.
    #[serde(default, skip_serializing_if = "is_default")]
    pub links: BTreeMap<StatePath, Link>,
    /// The slots that the resource holds or waits for, by pool name. An entry and its pool change
    /// in one transaction.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slots: BTreeMap<String, Slot>,
    /// Set while the resource's change is part of a rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<Member>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outbox: Outbox,
    #[serde(default, skip_serializing_if = "is_default")]
    pub backlog: Option<Box<Backlog>>,
    /// Why workers cannot go on with the resource, for example to save its outputs or check on its
    /// run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stall: Option<Trouble>,
    /// When a worker must look at the record if no message comes. `None` if the record has nothing
    /// to do until something else wakes it.
    pub due: Option<Due>,
    /// What the index says of the record as it is stored. `None` if the index does not have it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub filing: Option<Filing>,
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
    /// The most runs that the resource's account may have at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub guard: Guard,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pace: Option<Pace>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: BTreeSet<StatePath>,
    /// The other sources whose resources may depend on this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readable_by: BTreeSet<String>,
    /// A digest that changes when any secret that the resource reads changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets_digest: Option<String>,
    pub delete: bool,
}

impl Declared {
    /// Whether a resource of `source` may depend on this one.
    pub fn is_readable_by(&self, source: &str) -> bool {
        self.source == source || self.readable_by.contains(source)
    }
}

/// A resource's declaration, with the generation that it makes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Desired {
    pub declared: Declared,
    /// Starts at 1 and only rises.
    pub generation: u64,
    /// The git commit that made this generation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    /// The author and subject of `revision`. `None` if the checkout had uncommitted changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit_note: Option<Box<CommitNote>>,
    /// When this generation was stored.
    pub changed_at: Timestamp,
    /// Where this generation came from. Its `fields` cover all the generations since the last one
    /// that was run.
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub orphaned: bool,
    /// Whether a Destroy uses the declared module instead of the last Apply's. Set if the Module
    /// changed after `delete` was set, or if the last Apply's module could not be started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destroy_with_declared_module: bool,
    /// Whether a Destroy uses the declared spec instead of the last Apply's. Set if the spec was
    /// edited after a Destroy had failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destroy_with_declared_spec: bool,
}

/// What the resource's runs and deliveries have led to so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observed {
    /// The generation of the last successful Apply, or 0 if there has been none.
    pub applied_generation: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub success: Option<Success>,
    /// How many attempts in a row have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parked: bool,
    /// Whether the resource has been parked since its last success, so that the next is a recovery.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_parked: bool,
    /// Whether the last run was cancelled. No timer or parent then starts another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_cancelled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: Option<Box<ExecHold>>,
    /// When something lapses that a failed run may have granted. The resource runs again then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lapse_at: Option<Timestamp>,
    /// The latest run that has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_run: Option<Run>,
    /// When the latest attempt ended; the drift interval counts from here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    /// A change waits for this resource, so its next run does not queue in the background.
    #[serde(rename = "hurried", default, skip_serializing_if = "is_default")]
    pub priority_boosted: bool,
    /// The id of the last [`Fanout::relay`](crate::Fanout::relay) that this record passed on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub relayed: Option<Id>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub delivery: Option<DeliveryState>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: Option<Adopted>,
    /// Why the last run stopped to wait for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub findings: Option<Findings>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub consent: Option<Consent>,
    /// What a built-in type or Terraform keeps from step to step, and from run to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Content>,
    #[serde(
        default = "InputCopy::unknown",
        skip_serializing_if = "InputCopy::is_unknown"
    )]
    pub input_copy: InputCopy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependants: Dependants,
    /// Whether the resource may be waiting to follow a parent, which nothing else in its own record
    /// would show.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_behind: bool,
    /// The account's lowest stored cap, as of the resource's latest try to start a run. `None` unless
    /// it was lower than the one in the resource's own declaration.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stored_cap: Option<Box<Cap>>,
}

/// Whether a success must wake any dependants. Knowing that there are none saves a query.
///
/// A dependant commits its edge, and then makes this `Some` before it relies on the parent. The
/// parent commits `None` only by compare-and-swap, after finding no edge. So either the parent finds
/// the edge, or the dependant's write fails that commit or follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dependants {
    #[default]
    Unknown,
    None,
    /// It has had a dependant. This never changes back.
    Some,
}

/// Whether the secret store holds a copy of the parents' sensitive outputs that this resource read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputCopy {
    #[default]
    Absent,
    /// A copy may exist. This is committed before the run writes the copy, so no copy exists that
    /// the record does not know of.
    Present,
    /// Format 1 did not record whether there is a copy, so the secret store has to be asked.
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
    /// The entry in the secret store that holds the sensitive values. Each run has an entry of its
    /// own, so a slow worker cannot overwrite a later run's values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitive_outputs: Option<String>,
    /// When what the run made, such as a certificate, must be renewed. A failed renewal is retried
    /// for ever.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renew_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gauges: Vec<crate::Gauge>,
}

impl Success {
    /// Whether this success is from before adoption, which the nil run id shows, and `adopt` found
    /// no delivered outputs for it.
    pub fn has_unknown_outputs(&self) -> bool {
        self.run_id == Id::default() && self.sensitive_outputs.is_none()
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
    /// Returns the cause, followed by the last line that the module printed.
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

/// The generation, the count of requests and the parents' successes that an attempt was started
/// for. See [`Record::covered`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    pub generation: u64,
    pub requests: u64,
    /// The id of each parent's last successful run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: BTreeMap<StatePath, Id>,
}

/// The input and module that an Apply was started with, kept so that a Destroy can use the same.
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
    /// A digest of how an Apply with this snapshot failed or was held. `None` if none has, or if an
    /// Apply has succeeded with this snapshot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_with: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub count: u64,
    /// The ids of the latest requests, so that a message that arrives twice counts once.
    pub recent: VecDeque<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_trace: Option<TraceParent>,
}

/// The state of a dependant's edge to one parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// No run has relied on this parent yet.
    Declared,
    /// The real resource may rely on this parent, so the edge stays until an Apply succeeds without
    /// the parent.
    Used,
}

/// A record's timer: when a worker must next look at it, and in which lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Due {
    pub at: Timestamp,
    pub lane: Lane,
    /// When a sweep first found the record due and put the timer off.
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
    /// Returns the name of the resource's rollout. It holds the source as well as the type, because
    /// sources that share a store may each have a Module of that type.
    pub fn rollout(&self) -> String {
        format!(
            "{} of source {}",
            self.path.module_type(),
            self.desired.declared.source
        )
    }

    /// Returns the lowest cap that the resource is known to be under.
    pub fn cap(&self) -> Option<usize> {
        let stored = self.observed.stored_cap.iter().map(|cap| cap.size);
        stored.chain(self.desired.declared.cap).min()
    }

    /// Whether a person has cancelled the present run or the last one. trimtab then requests no run
    /// of its own accord.
    pub fn is_cancelled(&self) -> bool {
        self.run
            .as_ref()
            .map_or(self.observed.is_cancelled, |run| run.cancel.is_some())
    }

    /// Returns the snapshot of the last Apply that succeeded.
    pub fn applied_snapshot(&self) -> Option<&Snapshot> {
        let is_applying = self
            .run
            .as_ref()
            .is_some_and(|run| run.action == Action::Apply);
        let last_ended = if is_applying {
            &self.snapshot_before_run
        } else {
            &self.snapshot
        };
        let mut snapshots = last_ended.iter().chain(self.spare_snapshot.as_deref());
        snapshots.find(|snapshot| snapshot.failed_with.is_none() && self.observed.success.is_some())
    }

    /// Returns the outbox, and then the backlog's outbox if there is one.
    pub fn outboxes(&self) -> impl Iterator<Item = &Outbox> {
        [&self.outbox]
            .into_iter()
            .chain(self.backlog.as_ref().map(|backlog| &backlog.outbox))
    }

    /// Returns the resource's first path, which is the one that modules are told. Modules name what
    /// they create after the path, so a move must not change it.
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
