//! The changes that the producer makes to a record when a declaration is added, edited or removed.

use std::collections::BTreeSet;

use trimtab_schemas::{
    Action, CommitNote, Declared, Desired, FORMAT_VERSION, Fanout, Id, Lane, Origin, Record,
    StatePath, Timestamp, limits,
};

use crate::{delivery, due, rollout};

/// How many names of changed fields a record keeps, to explain why a run happened.
const MOST_FIELDS: usize = 12;
const FIELD_BYTES: usize = 120;

/// Where a change comes from: its git commit, and the changed fields and trace in `origin`.
#[derive(Clone, Debug, Default)]
pub struct Revision {
    pub commit: Option<String>,
    pub note: Option<CommitNote>,
    pub origin: Origin,
}

/// Whether going from `old` to `new` makes a new generation, and so a run. [`declare`] also
/// requests a run for a few changes that make no generation.
pub fn needs_new_generation(old: &Declared, new: &Declared) -> bool {
    if old.delete || new.delete {
        // A Destroy uses the input of the last Apply, so an edit of the spec makes no generation.
        let has_new_job_settings = old.module.tree.is_none() && old.module.job != new.module.job;
        return old.delete != new.delete
            || has_new_job_settings
            || !old.module.does_the_same_as(&new.module);
    }
    // A new image for a tree's module normally waits for the next run. Under a rollout it must make
    // a generation, or every wave would pick the image up at its next drift check.
    (new.pace.is_some() && !old.module.program.does_the_same_as(&new.module.program))
        || !old.module.does_the_same_as(&new.module)
        || (
            &old.input,
            &old.provision,
            &old.parents,
            &old.secrets_digest,
        ) != (
            &new.input,
            &new.provision,
            &new.parents,
            &new.secrets_digest,
        )
}

/// Returns the record updated to `declared`, or a new record if `stored` is `None`.
///
/// Returns `None` if there is nothing to write: the declaration is unchanged, or it deletes a
/// resource that has no record.
pub fn declare(
    path: &StatePath,
    stored: Option<&Record>,
    declared: &Declared,
    revision: &Revision,
    now: Timestamp,
    fresh: Id,
) -> Option<Record> {
    // If the previous generation has not run yet, the next run is also for its changed fields.
    let unrun = stored.filter(|stored| stored.covered.generation != stored.desired.generation);
    let all_fields = unrun
        .iter()
        .flat_map(|stored| &stored.desired.origin.fields)
        .chain(&revision.origin.fields);
    let fields = BTreeSet::from_iter(all_fields.map(|field| limits::clip(field, FIELD_BYTES)));
    let desired = |generation| Desired {
        origin: Origin {
            fields: fields.iter().take(MOST_FIELDS).cloned().collect(),
            ..revision.origin.clone()
        },
        declared: declared.clone(),
        generation,
        revision: revision.commit.clone(),
        commit_note: revision.note.clone().map(Box::new),
        changed_at: now,
        orphaned: false,
        destroy_with_declared_module: false,
        destroy_with_declared_spec: false,
    };
    let Some(stored) = stored else {
        let mut record = created(path, desired(1), now);
        rollout::enlist(&mut record, None);
        return (!declared.delete).then_some(record);
    };
    let old = &stored.desired;
    if old.declared == *declared && !old.orphaned {
        return None;
    }

    let mut next = stored.clone();
    if needs_new_generation(&old.declared, declared) {
        next.desired = desired(old.generation + 1);
        next.desired.destroy_with_declared_module = old.declared.delete && declared.delete;
        next.observed.attempts = 0;
        next.observed.retry_at = None;
        next.observed.parked = false;
        next.observed.held = None;
        next.observed.consent = None;
    } else {
        next.desired.declared = declared.clone();
        next.desired.orphaned = false;
        if old.declared.guard != declared.guard
            && !stored.is_cancelled()
            && (stored.observed.held.is_some() || stored.observed.parked || stored.run.is_some())
        {
            next.requests.count += 1;
            next.requests.last_reason = Some("its approval rules changed".to_owned());
        }
        // An orphan that is declared again may be ready without a run, and a new reader may have
        // been waiting. So wake the descendants.
        if old.orphaned || old.declared.readable_by != declared.readable_by {
            next.outbox.dependants = Some(Fanout {
                lane: Lane::Foreground,
                after: None,
                relay: Some(fresh),
            });
        }
    }
    // A spec that is edited after a failed Destroy is meant for the next Destroy, so request one
    // with that spec. Emptying the spec is only tidying up, and does not count as such an edit.
    let has_destroy_failed = stored.observed.failure.is_some()
        && stored
            .observed
            .last_run
            .as_ref()
            .is_some_and(|run| run.action == Action::Destroy);
    if old.declared.delete
        && declared.delete
        && declared
            .input
            .inline()
            .is_none_or(|spec| spec.trim() != "{}")
    {
        let is_edited = has_destroy_failed && old.declared.input != declared.input;
        next.desired.destroy_with_declared_spec = is_edited || old.destroy_with_declared_spec;
        if is_edited {
            next.requests.count += 1;
            next.requests.last_reason =
                Some("its spec was edited after its Destroy failed".to_owned());
        }
    } else {
        next.desired.destroy_with_declared_spec = false;
    }
    if old.declared.delivery != declared.delivery {
        delivery::renew(&mut next, now);
    }
    rollout::enlist(&mut next, Some(stored));
    next.due = due::at(now, Lane::Foreground);
    Some(next)
}

/// Replaces the record's digest of its secrets with another digest of the same values. No secret
/// has changed, so this makes no new generation.
pub fn restate_secrets_digest(stored: &Record, digest: String) -> Record {
    let mut next = stored.clone();
    next.desired.declared.secrets_digest = Some(digest);
    next
}

/// Returns a new record that has never run and is due now.
pub(crate) fn created(path: &StatePath, desired: Desired, now: Timestamp) -> Record {
    Record {
        format: FORMAT_VERSION,
        path: path.clone(),
        former_paths: Vec::new(),
        write_id: Id::default(),
        desired,
        observed: Default::default(),
        covered: Default::default(),
        snapshot: None,
        snapshot_before_run: None,
        spare_snapshot: None,
        run: None,
        requests: Default::default(),
        links: Default::default(),
        slots: Default::default(),
        member: None,
        outbox: Default::default(),
        backlog: None,
        stall: None,
        filing: None,
        due: due::at(now, Lane::Foreground),
    }
}

/// Marks a record as an orphan, because its source no longer declares it.
///
/// Returns `None` if the record is already an orphan, or is being deleted. Removing a
/// `delete: true` declaration is only tidying up, so the Destroy goes on.
pub fn orphan(stored: &Record, now: Timestamp) -> Option<Record> {
    if stored.desired.orphaned || stored.desired.declared.delete {
        return None;
    }
    let mut next = stored.clone();
    next.desired.orphaned = true;
    next.due = due::at(now, Lane::Foreground);
    Some(next)
}
