//! Taking, awaiting and giving back slots.
//!
//! Whoever frees a slot or leaves a line keeps the pool in its outbox until the line's head is due. So a
//! pool with a free slot and a waiter always has a record that is due, and a waiter needs no timer.

use trimtab_schemas::{Lane, Pool, PoolChange, Record, Run, Slot, Timestamp};

pub(crate) const LOCK: &str = "lock ";

const ACCOUNT: &str = "account ";

pub(crate) fn of_account(record: &Record) -> String {
    format!("{ACCOUNT}{}", record.path.account())
}

pub(crate) fn is_for_a_run(name: &str) -> bool {
    name.starts_with(LOCK) || name.starts_with(ACCOUNT)
}

/// The pools and their sizes, in the order of taking. A run that only waits keeps no other from running.
pub(crate) fn for_next_step(record: &Record, run: &Run) -> Vec<(String, usize)> {
    let step = run.step.as_deref().cloned().unwrap_or_default();
    if step.job.is_none()
        && (crate::is_superseded(record, run) || (step.time_left.is_some() && step.lock.is_none()))
    {
        return Vec::new();
    }
    let account = record
        .desired
        .declared
        .cap
        .map(|cap| (of_account(record), cap));
    account
        .into_iter()
        .chain(step.lock.map(|lock| (format!("{LOCK}{lock}"), 1)))
        .collect()
}

/// `None` if it is in the line already, and stays there.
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

pub(crate) fn give_back(record: &mut Record, name: &str, mut pool: Pool) -> PoolChange {
    let leaves = if let Some(Slot::Waiting(key)) = record.slots.remove(name) {
        Some(key)
    } else {
        None
    };
    pool.holders.remove(&record.path);
    record.outbox.pools.insert(name.to_owned());
    PoolChange {
        name: name.to_owned(),
        pool,
        joins: None,
        leaves,
    }
}
