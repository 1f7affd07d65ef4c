//! Finds which run left a Terraform state locked.

use trimtab_backends::Store;
use trimtab_backends::store::history;
use trimtab_engine as engine;
use trimtab_schemas::terraform::StateLock;
use trimtab_schemas::{Id, Record};

use crate::error::Result;

const ENTRIES_SEARCHED: usize = 1000;

/// The state lock that stopped the resource's last run, with the ended run that took the lock, if
/// one did.
pub(crate) async fn lock_of(
    store: &dyn Store,
    record: &Record,
) -> Result<Option<(StateLock, Option<Id>)>> {
    let Some(lock) = record
        .observed
        .findings
        .as_ref()
        .and_then(|findings| findings.lock.clone())
    else {
        return Ok(None);
    };
    let entries = history::list(store, &record.path, ENTRIES_SEARCHED).await?;
    let taker = engine::lock_taker(&lock, &entries).map(|entry| entry.id);
    Ok(Some((lock, taker)))
}
