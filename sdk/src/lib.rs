//! The traits and types with which a built-in type is written.
//!
//! Start at [`BuiltinType`], which every type implements so that the producer can check its
//! declarations. A type then runs in one of two ways:
//!
//! - A [`Handler`] runs inside the worker. Each step gets a [`StepContext`], and returns a
//!   [`StepOutcome`] or a [`Failed`].
//! - A [`Driver`] runs as a process or a Job. It prepares the run's [`Invocation`], and reads its
//!   [`Report`]. In a preview, it is also told what is [`Upstream`], and answers with [`Foresight`].
//!
//! A type's crate adds the type to the [`Registry`], which also holds the [`Deliverer`] of outputs.
//! An [`ObjectMaker`] completes manifests that read secrets, and [`mask`] keeps secret values out of logs and errors.

mod builtin;
mod deliverer;
mod driver;
mod failed;
mod foresight;
mod handler;
mod invocation;
pub mod mask;
mod object_maker;
mod registry;
mod report;
mod services;
mod step;
mod values;

pub use builtin::{BuiltinType, CheckedSpec, Review};
pub use deliverer::{Deliverer, DeliveryContext};
pub use driver::{Driver, DriverInput, EndedRun};
pub use failed::Failed;
pub use foresight::{Foresight, PlannedState, Upstream};
pub use handler::Handler;
pub use invocation::{Invocation, Resolved};
pub use object_maker::ObjectMaker;
pub use registry::Registry;
pub use report::{Report, timed_out};
pub use services::{Services, check_url};
pub use step::{Deletion, Done, HeldPlan, JobOrder, Next, StepContext, StepOutcome, StepWait};
pub use values::{resolve_secrets, text_of};
