//! Shows the whole effect of a change before it is applied, for `trimtab plan`. Nothing here writes
//! to a store or prints.
//!
//! Start at [`preview()`]. It takes the producer's plan, and returns a [`Preview`] with a [`Row`] for
//! each resource that changes or is affected.
//!
//! - `reach` finds the dependants that a change runs again, and `walk` does their dry runs in order.
//!   `assemble` turns the results into rows.
//! - `outlook` holds what a dry run says a resource would output, and `inputs` gives that to its
//!   dependants. `stand_in` invents a value for an output that only an apply can tell.
//! - [`markdown`] writes a preview as a comment, and [`graph`] draws dependencies.

mod assemble;
pub mod graph;
mod inputs;
pub mod markdown;
mod outlook;
mod reach;
mod rows;
mod stand_in;
mod walk;

pub use assemble::preview;
pub use rows::{DryResult, DryRun, Preview, Row, totals};
pub use walk::{DryRuns, USUAL_EXTRA_DRY_RUNS};
