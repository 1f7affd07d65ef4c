//! The trait of a built-in type that runs inside a worker.

use async_trait::async_trait;

use crate::{BuiltinType, Failed, StepContext, StepOutcome};

/// Runs the resources of one type, in short steps that are safe to repeat.
#[async_trait]
pub trait Handler: BuiltinType {
    /// Takes the run's next step. A dry run has only one step, which logs all that a real run would
    /// do.
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed>;

    /// Takes the last step of a run that is cancelled or whose declaration has changed, to undo
    /// what is no longer wanted. `successor` is the new spec, with its references unresolved, or
    /// null after a cancel or `delete: true`.
    async fn withdraw(
        &self,
        _step: &mut StepContext<'_>,
        _successor: &serde_json::Value,
    ) -> Result<(), Failed> {
        Ok(())
    }

    /// Whether workers are to call [`poll_for_change`](Self::poll_for_change) between the runs of this type's resources.
    fn watches(&self) -> bool {
        false
    }

    /// Checks whether what the resource watches calls for a run.
    ///
    /// If it does, returns an id for the watched state, unless that id is `answered`, for which a
    /// run was already requested. Otherwise waits until something may have changed, and returns
    /// `None`.
    async fn poll_for_change(
        &self,
        _step: &StepContext<'_>,
        _answered: &str,
    ) -> Result<Option<String>, Failed> {
        Ok(None)
    }
}
