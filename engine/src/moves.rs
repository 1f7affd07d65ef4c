//! Moves a record to another path or another source.
//!
//! Runs, slots and rollout memberships are stored under the record's path or its source's name. So
//! a record moves only while it has none of them, in one transaction that deletes the old row. A
//! worker that read the old row then can neither commit a run nor start one: a commit is
//! conditional on that row, and a runner reads the row again before it starts anything.

use trimtab_schemas::terraform::Memory;
use trimtab_schemas::{
    Fanout, Id, InputCopy, Lane, Outbox, Program, Record, StatePath, Timestamp, limits,
};

use crate::{due, rollout};

const MOST_FORMER_PATHS: usize = 8;

/// What keeps a record from being moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The resource has a run, a slot, or outbox work that depends on its path.
    Busy,
    /// See [`is_in_rollout`].
    InRollout,
    BeingDeleted,
    /// The last Terraform run may have created things that are missing from its state.
    UnsavedState,
    /// The resource has more edges than one transaction can move.
    TooManyParents,
}

/// Whether the record has a membership, a slot or an unsent wake-up in a rollout. These are stored
/// under the rollout's name, which includes the source's name.
pub fn is_in_rollout(record: &Record) -> bool {
    let mut pools = record
        .slots
        .keys()
        .chain(record.outboxes().flat_map(|outbox| &outbox.pools));
    record.member.is_some()
        || record.outboxes().any(|outbox| outbox.wave.is_some())
        || pools.any(|name| name.starts_with(rollout::POOL))
}

/// Returns what keeps `record` from moving to the path `to`, if anything does. For a move to
/// another source alone, pass the record's own path.
pub fn obstacle(record: &Record, to: &StatePath) -> Option<Obstacle> {
    let changes_path = record.path != *to;
    // The parts of an outbox that are cleared here do not block a move. A move wakes the dependants
    // anyway, and old secrets can be removed and a dead letter sent from any path.
    let needs_path = |outbox: &Outbox| {
        let (dependants, dead_letter, stale_secret, older_secrets, abandoned_secrets) =
            Default::default();
        !Outbox {
            dependants,
            dead_letter,
            stale_secret,
            older_secrets,
            abandoned_secrets,
            ..outbox.clone()
        }
        .is_empty()
    };
    let is_busy = record.run.is_some()
        || record.observed.exec.is_some()
        || !record.slots.is_empty()
        || record.outboxes().any(needs_path);
    let obstacles = [
        (record.desired.declared.delete, Obstacle::BeingDeleted),
        (changes_path && is_busy, Obstacle::Busy),
        (is_in_rollout(record), Obstacle::InRollout),
        (
            changes_path && Memory::of(record).is_some_and(|memory| memory.is_unsaved),
            Obstacle::UnsavedState,
        ),
        (
            changes_path && record.links.len() > limits::PARENTS_OF_MOVED,
            Obstacle::TooManyParents,
        ),
    ];
    obstacles
        .into_iter()
        .find_map(|(applies, obstacle)| applies.then_some(obstacle))
}

/// Returns the record as it is to be stored at the path `to`. Check for an [`obstacle`] first.
pub fn moved(record: &Record, to: &StatePath, now: Timestamp, fresh: Id) -> Record {
    let mut next = record.clone();
    if record.path == *to {
        return next;
    }
    next.path = to.clone();
    next.former_paths.push(record.path.clone());
    if next.former_paths.len() > MOST_FORMER_PATHS {
        // Drop the second oldest. The oldest is the path that modules know the resource by.
        next.former_paths.remove(1);
    }
    next.outbox.input_copy_from =
        (record.observed.input_copy != InputCopy::Absent).then(|| record.path.clone());
    // Built-in types mark and watch their objects by path, so request a run to update the marks and
    // watches.
    if matches!(
        record.desired.declared.module.program,
        Program::Builtin { .. }
    ) {
        next.requests.count += 1;
        next.requests.last_reason = Some(format!("moved from {}", record.path));
    }
    wake_descendants(next, now, fresh)
}

/// Returns the record as one of `source`. It and its descendants are woken, since one that was
/// checked while the two belonged to different sources waits with no timer.
pub fn given_to(record: &Record, source: &str, now: Timestamp, fresh: Id) -> Record {
    let mut next = record.clone();
    if next.desired.declared.source == source {
        return next;
    }
    next.desired.declared.source = source.to_owned();
    wake_descendants(next, now, fresh)
}

/// Makes the record due, and has it wake all its descendants. A descendant that a worker checked
/// during the move found an ancestor missing, and now waits with no timer.
fn wake_descendants(mut record: Record, now: Timestamp, fresh: Id) -> Record {
    record.outbox.dependants = Some(Fanout {
        lane: Lane::Foreground,
        after: None,
        relay: Some(fresh),
    });
    record.due = due::at(now, Lane::Foreground);
    record
}

/// Points `dependant` at the new path `to` of its parent `from`, so that the parent's Destroy still
/// waits for it. Returns `None` if it does not depend on `from`.
pub fn relinked(
    dependant: &Record,
    from: &StatePath,
    to: &StatePath,
    now: Timestamp,
    fresh: Id,
) -> Option<Record> {
    let mut next = dependant.clone();
    let (link, is_declared) = (
        next.links.remove(from),
        next.desired.declared.parents.remove(from),
    );
    if link.is_none() && !is_declared {
        return None;
    }
    if let Some(link) = link.max(link.and(next.links.get(to).copied())) {
        next.links.insert(to.clone(), link);
    }
    next.desired
        .declared
        .parents
        .extend(is_declared.then(|| to.clone()));
    if let Some(run) = next.covered.parents.remove(from) {
        next.covered.parents.entry(to.clone()).or_insert(run);
    }
    Some(wake_descendants(next, now, fresh))
}
