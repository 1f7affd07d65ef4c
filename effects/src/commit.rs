//! Writes what the engine has decided, in one transaction.

use trimtab_backends::store::{Write, WriteOutcome, edges, history, pools, records, rollouts};
use trimtab_backends::{Backends, Result};
use trimtab_engine::Commit;
use trimtab_schemas::Record;

/// Writes `commit` if `stored` is still the latest version, and stamps `commit.record` with its new
/// write id.
///
/// `log` is stored with the commit's history entry, if it has one. `notices` are committed with it.
pub async fn write(
    backends: &Backends,
    stored: &Record,
    commit: &mut Commit,
    log: &str,
    notices: Vec<Write>,
) -> Result<WriteOutcome> {
    let Commit {
        record,
        edges_added,
        edges_removed,
        history,
        pool,
        rollout,
        ..
    } = commit;
    let clock = &*backends.clock;
    let mut writes = records::replace(record, clock);
    writes.extend(
        edges_added
            .iter()
            .map(|parent| edges::add(parent, &record.path)),
    );
    writes.extend(
        edges_removed
            .iter()
            .map(|parent| edges::remove(parent, &record.path)),
    );
    writes.extend(
        pool.take()
            .into_iter()
            .flat_map(|change| pools::change(&*backends.store, change, clock.fresh_id())),
    );
    writes.extend(rollouts::membership(stored.member, record));
    writes.extend(
        rollout
            .iter()
            .map(|state| rollouts::replace(&record.rollout(), state, clock.fresh_id())),
    );
    writes.extend(
        history
            .iter()
            .flat_map(|entry| history::add(&record.path, entry, log)),
    );
    writes.extend(notices);
    backends.store.commit(writes).await
}

/// Deletes the record if it is still the latest version, and notes that its path once had one.
pub async fn remove(backends: &Backends, record: &Record) -> Result<WriteOutcome> {
    let mut writes = records::delete(record, &*backends.clock);
    writes.push(history::note_removal(&record.path, backends.clock.now()));
    backends.store.commit(writes).await
}
