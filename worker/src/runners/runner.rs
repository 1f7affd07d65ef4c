//! What every runner does, and how it says where a run stands.

use async_trait::async_trait;
use trimtab_backends::Store;
use trimtab_schemas::{Module, Place, Record, Run, StatePath};
use trimtab_sdk::Report;

use crate::error::Result;
use crate::process_limiter::ProcessPermit;

#[derive(Debug)]
pub(crate) enum Progress {
    Going,
    /// About to change, in a way that nothing will announce.
    Ending,
    /// It can go on only once this is committed.
    Moved(Place),
    Stepped(Box<trimtab_engine::Stepped>),
    /// Nothing of the run is alive any more.
    Ended(Report),
    /// It is a process that has not been started, and the caller gave no slot for it.
    NeedsRoom,
}

#[async_trait]
pub(crate) trait Runner: Send + Sync {
    /// Where a run that begins now would be kept.
    fn place(&self, path: &StatePath, module: &Module) -> Result<Place>;

    /// Starts the record's run if that has not been done, and says how it is. A process keeps `process_permit` for
    /// as long as it lasts.
    async fn advance(
        &self,
        record: &Record,
        run: &Run,
        process_permit: Option<ProcessPermit>,
    ) -> Result<Progress>;

    /// Removes what a run left, once its result is committed.
    async fn clean_up(&self, path: &StatePath, run: &Run) -> Result<()>;
}

/// Whether the record names the run now. Fences rest on when this is read.
pub(super) async fn is_current(store: &dyn Store, path: &StatePath, run: &Run) -> Result<bool> {
    let record = store.get(path).await?.transpose()?;
    Ok(record
        .and_then(|record| record.run)
        .is_some_and(|current| current.id == run.id))
}
