//! The types that trimtab's crates share, and that it stores and sends. Nothing here does I/O.
//!
//! Start at [`Record`], which is all that the store keeps for one resource, under its
//! [`StatePath`].
//!
//! - What users write: [`declaration`], with `reference`, `glob`, `time` and `retry` for its
//!   values, [`typed`] to read it, and [`limits`] to bound it.
//! - What runs a resource: `module`, [`job`], [`terraform`], [`aws`] and `step`.
//! - The parts of a record: `record`, `run`, `content`, `origin`, `outbox`, `filing` and `delivery`.
//! - What is stored beside the records: `history`, `pause`, `pool`, `rollout`, [`objects`], the
//!   [`changes`] of a held plan, and each [`follower`] of a repository.
//! - What travels on the queue: [`Message`].
//! - Compatibility: [`canonical`] and `qontract_row` for qontract-reconcile, and `format_1` for
//!   records in trimtab's older format.

pub mod aws;
pub mod canonical;
mod cap;
pub mod changes;
mod compact;
mod content;
pub mod declaration;
mod delivery;
mod error;
mod fault;
mod filing;
pub mod follower;
mod format_1;
mod glob;
mod history;
mod id;
mod integration;
pub mod job;
pub mod limits;
mod message;
mod module;
pub mod notice;
pub mod objects;
mod origin;
mod outbox;
mod path;
mod pause;
mod pool;
mod qontract_row;
mod record;
mod reference;
mod retry;
mod rollout;
mod run;
mod steering;
mod step;
pub mod terraform;
mod time;
pub mod typed;

pub use cap::Cap;
pub use content::Content;
pub use delivery::secret_claim;
pub use delivery::{DeliveryState, OutputDelivery};
pub use error::{ErrorClass, Invalid, RunError};
pub use fault::Fault;
pub use filing::Filing;
pub use glob::{Glob, GlobError};
pub use history::{Activity, DeclaredChange, HistoryEntry, HistoryEvent};
pub use id::Id;
pub use integration::{Integration, UserKey};
pub use job::{JobSettings, PullPolicy, Quantity, Resources, TreeModule};
pub use message::{Lane, Message, MessageError};
pub use module::{
    Action, EnvValue, Module, Output, Outputs, Policy, Program, Provision, input_document,
};
pub use origin::{CommitNote, Origin, TraceParent};
pub use outbox::{Backlog, Fanout, Outbox, ParkedNotice, Trouble, outputs_entry};
pub use path::{AccountName, ModuleType, PathError, StatePath, natural_key, natural_order};
pub use pause::{Author, Lift, PauseRule, Pauses, ResumeTarget};
pub use pool::{Extent, Pool, PoolChange, Share};
pub use qontract_row::{Adopted, QontractRow, QontractStatus};
pub use record::{
    Coverage, Declared, Dependants, Desired, Due, FORMAT_VERSION, Failure, InputCopy, Link,
    Observed, Record, RecordError, Requests, Snapshot, Success,
};
pub use reference::{
    OutputRef, Reference, ReferenceError, SecretEntry, SecretRef, references_in, resolve_references,
};
pub use retry::RetryPolicy;
pub use rollout::{Member, Pace, Rollout, RolloutState, WakeWave};
pub use run::{Cause, JobAbort, JobPlace, Lease, Place, Run};
pub use steering::{Cancel, ExecHold};
pub use step::{Gauge, RunHalt, RunStep, Slot, StepJob};
pub use terraform::Findings;
pub use time::{Interval, IntervalError, Timestamp};
