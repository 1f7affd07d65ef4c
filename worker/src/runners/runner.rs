//! The trait that every runner implements, and how a runner reports where a run stands.

use async_trait::async_trait;
use trimtab_backends::Store;
use trimtab_backends::store::live::Piece;
use trimtab_schemas::{Module, Place, Record, Run, StatePath};
use trimtab_sdk::Report;

use crate::error::Result;
use crate::process_limiter::ProcessPermit;

/// Where a run stands.
#[derive(Debug)]
pub(crate) enum Progress {
    Running,
    /// The run is about to change, and nothing will announce that, so it must be checked again
    /// soon.
    Ending,
    /// The run can continue only once this new place, such as its Job's uid, is committed.
    Moved(Place),
    /// A built-in type has taken a step, and has more to take.
    Stepped(Box<trimtab_engine::Stepped>),
    /// Nothing of the run is alive any more.
    Ended(Report),
    /// The run is a process that has not been started, and the caller gave no permit for it.
    NeedsRoom,
}

/// What a running module prints.
#[async_trait]
pub(crate) trait LiveOutput: Send {
    /// Returns the masked output from byte `from` on, or `None` if it cannot be read yet.
    async fn since(&mut self, from: u64) -> Result<Option<Piece>>;
}

/// The cause with which a runner ends a cancelled run. The engine replaces it with who and why.
pub(super) const CANCELLED: &str = "cancelled";

#[async_trait]
pub(crate) trait Runner: Send + Sync {
    /// Returns the place to record for a run that begins now.
    fn place(&self, path: &StatePath, module: &Module) -> Result<Place>;

    /// Starts the record's run if that has not been done, and returns where it stands. A process
    /// holds `process_permit` for as long as it runs.
    async fn advance(
        &self,
        record: &Record,
        run: &Run,
        process_permit: Option<ProcessPermit>,
    ) -> Result<Progress>;

    /// Does what a call for attention asks of a run that this worker can see: passes a cancel on, and
    /// returns its output for followers. Returns `None` if the run is out of sight or has no output.
    async fn attend(&self, _record: &Record, _run: &Run) -> Result<Option<Box<dyn LiveOutput>>> {
        Ok(None)
    }

    /// Removes what a run left, once its result is committed.
    async fn clean_up(&self, record: &Record, run: &Run) -> Result<()>;
}

/// Reads the record, and returns whether `run` is still its run. Fences depend on when this read
/// happens, so do not move a call to it.
pub(super) async fn is_current(store: &dyn Store, path: &StatePath, run: &Run) -> Result<bool> {
    let record = store.get(path).await?.transpose()?;
    Ok(record
        .and_then(|record| record.run)
        .is_some_and(|current| current.id == run.id))
}
