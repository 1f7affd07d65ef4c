//! Taking, awaiting and giving back slots.
//!
//! Whoever frees a slot or leaves a line keeps the pool in its outbox until the line's head is due. So a
//! pool with a free slot and a waiter always has a record that is due, and a waiter needs no timer.

use trimtab_schemas::{Lane, Pool, PoolChange, Record, Slot, Timestamp};

pub(crate) const LOCK: &str = "lock ";

pub(crate) fn of_account(record: &Record) -> String {
    format!("account {}", record.path.account())
}

/// `None` if it is in the line already, and stays there.
pub(crate) fn take_or_join(
    record: &mut Record,
    name: &str,
    mut pool: Pool,
    lane: Lane,
    now: Timestamp,
) -> Option<PoolChange> {
    let old_key =
        if let Some(Slot::Waiting(key)) = record.slots.get(name) { Some(key.clone()) } else { None };
    let is_good = |key: &&String| Pool::waiter(key).is_some_and(|(own, _)| own <= lane);
    let key = old_key.as_ref().filter(is_good).cloned().unwrap_or_else(|| Pool::key(lane, now, &record.path));
    let joins = if pool.line.iter().filter(|other| **other < key).count() < pool.free() {
        pool.holders.insert(record.path.clone());
        None
    } else if old_key.as_ref() == Some(&key) {
        return None;
    } else {
        Some(key)
    };
    record.slots.insert(name.to_owned(), joins.clone().map_or(Slot::Held, Slot::Waiting));
    Some(PoolChange { name: name.to_owned(), pool, joins, leaves: old_key })
}

pub(crate) fn give_back(record: &mut Record, name: &str, mut pool: Pool) -> PoolChange {
    let leaves = if let Some(Slot::Waiting(key)) = record.slots.remove(name) { Some(key) } else { None };
    pool.holders.remove(&record.path);
    record.outbox.pools.insert(name.to_owned());
    PoolChange { name: name.to_owned(), pool, joins: None, leaves }
}
