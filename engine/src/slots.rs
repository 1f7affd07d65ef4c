//! Takes, waits for and gives back slots. A *pool* holds the slots of one account's cap, one lock
//! or one rollout, and its *line* holds the resources that wait for one.
//!
//! A resource that frees a slot or leaves a line keeps the pool's name in its outbox until the head
//! of the line has been made due. So whenever a pool has both a free slot and a waiter, some record
//! is due, and waiters need no timer.

use trimtab_schemas::{AccountName, Lane, Pool, PoolChange, Record, Run, Slot, Timestamp};

/// The prefix of the name of a lock's pool, which has one slot.
pub(crate) const LOCK: &str = "lock ";

/// The prefix of the name of an account's pool.
const ACCOUNT: &str = "account ";

/// Returns the name of an account's pool.
pub fn account_pool(account: &AccountName) -> String {
    format!("{ACCOUNT}{account}")
}

/// Returns the name of the pool of the record's account.
pub(crate) fn of_account(record: &Record) -> String {
    account_pool(&record.path.account())
}

/// Whether the pool `name` is an account's or a lock's. Such slots are held for one run at most,
/// whereas a rollout's slot is held across retries.
pub(crate) fn is_for_a_run(name: &str) -> bool {
    name.starts_with(LOCK) || name.starts_with(ACCOUNT)
}

/// Returns the name and size of each pool in which a built-in type's next step needs a slot, in the
/// order in which to take them. A run that only waits, or is about to end as superseded, needs
/// none.
pub(crate) fn for_next_step(record: &Record, run: &Run) -> Vec<(String, usize)> {
    let step = run.step.as_deref().cloned().unwrap_or_default();
    if step.job.is_none()
        && (crate::is_superseded(record, run) || (step.time_left.is_some() && step.lock.is_none()))
    {
        return Vec::new();
    }
    let account = record.cap().map(|cap| (of_account(record), cap));
    account
        .into_iter()
        .chain(step.lock.map(|lock| (format!("{LOCK}{lock}"), 1)))
        .collect()
}

/// Takes a slot if the pool has one to spare after the waiters ahead of this record, and otherwise
/// joins the line. Returns the change to commit, or `None` if the record is already in line and
/// keeps its place.
pub(crate) fn take_or_join(
    record: &mut Record,
    name: &str,
    mut pool: Pool,
    lane: Lane,
    now: Timestamp,
) -> Option<PoolChange> {
    let old_key = if let Some(Slot::Waiting(key)) = record.slots.get(name) {
        Some(key.clone())
    } else {
        None
    };
    // A waiter keeps its place, unless it is moving from the background lane to the foreground.
    let is_good = |key: &&String| Pool::waiter(key).is_some_and(|(own, _)| own <= lane);
    let key = old_key
        .as_ref()
        .filter(is_good)
        .cloned()
        .unwrap_or_else(|| Pool::key(lane, now, &record.path));
    let joins = if pool.line.iter().filter(|other| **other < key).count() < pool.free() {
        pool.holders.insert(record.path.clone());
        None
    } else if old_key.as_ref() == Some(&key) {
        return None;
    } else {
        pool.has_no_line = false;
        Some(key)
    };
    record.slots.insert(
        name.to_owned(),
        joins.clone().map_or(Slot::Held, Slot::Waiting),
    );
    Some(PoolChange {
        name: name.to_owned(),
        pool,
        joins,
        leaves: old_key,
    })
}

/// Gives back the record's slot or its place in line, and has the outbox wake any next waiters.
pub(crate) fn give_back(record: &mut Record, name: &str, mut pool: Pool) -> PoolChange {
    let leaves = if let Some(Slot::Waiting(key)) = record.slots.remove(name) {
        Some(key)
    } else {
        None
    };
    pool.holders.remove(&record.path);
    // A waiter that joins meanwhile changes the pool's version, and so fails this commit.
    if !pool.has_no_line {
        record.outbox.pools.insert(name.to_owned());
    }
    PoolChange {
        name: name.to_owned(),
        pool,
        joins: None,
        leaves,
    }
}
