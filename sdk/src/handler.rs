//! The trait of a built-in type that runs inside a worker.

use async_trait::async_trait;

use crate::{BuiltinType, Failed, StepContext, StepOutcome};

/// Runs the resources of one type, in short steps that are safe to repeat.
#[async_trait]
pub trait Handler: BuiltinType {
    /// A dry run has one step, which logs all that a real run would do.
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed>;

    /// The last step of a run whose declaration has changed. `successor` is the new spec, with its references
    /// unresolved, or null if the resource is to be deleted.
    async fn withdraw(
        &self,
        _step: &mut StepContext<'_>,
        _successor: &serde_json::Value,
    ) -> Result<(), Failed> {
        Ok(())
    }

    /// Whether workers are to call [`news`](Self::news) between its runs.
    fn watches(&self) -> bool {
        false
    }

    /// An id for the present state of what it watches, if that calls for a run and is not the one `answered`.
    /// Otherwise it returns when there may be news.
    async fn news(
        &self,
        _step: &StepContext<'_>,
        _answered: &str,
    ) -> Result<Option<String>, Failed> {
        Ok(None)
    }
}
