//! trimtab's vocabulary. Nothing here does I/O.

pub mod canonical;
mod content;
pub mod declaration;
mod glob;
mod history;
mod id;
pub mod limits;
mod message;
mod module;
mod path;
mod record;
mod reference;
mod retry;
mod time;

pub use content::Content;
pub use glob::{Glob, GlobError};
pub use history::{HistoryEntry, HistoryEvent};
pub use id::Id;
pub use message::{Lane, Message, MessageError};
pub use module::{Action, EnvValue, Module, Output, Outputs, Policy, Program, input_document};
pub use path::{AccountName, ModuleType, PathError, StatePath};
pub use record::{
    Cause, Coverage, Declared, Desired, Due, FORMAT_VERSION, Failure, Fanout, Link, Observed, Outbox,
    ParkedNotice, Place, Record, RecordError, Requests, Run, Snapshot, Success,
};
pub use reference::{OutputRef, Reference, ReferenceError, SecretRef, references_in, resolve_references};
pub use retry::RetryPolicy;
pub use time::{Interval, IntervalError, Timestamp};
