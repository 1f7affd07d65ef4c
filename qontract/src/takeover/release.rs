//! `release`: turns records back into rows that have only qontract-reconcile's attributes.

use std::collections::BTreeSet;

use serde_json::Value;
use trimtab_backends::store::{Handback, WriteOutcome, contents, edges, history, index, records};
use trimtab_backends::{Backends, Result};
use trimtab_engine::{self as engine, Fleet, Known, Phase};
use trimtab_producer::secret_needs::digest::{self, Comparison};
use trimtab_producer::{SecretNeeds, secret_needs};
use trimtab_schemas::{
    Glob, HistoryEntry, HistoryEvent, Lane, Record, Reference, SecretRef, StatePath, canonical,
    references_in,
};

use super::RowResult::{Failed, Released, Skipped};
use super::{RowReport, shared_table};

/// Hands each record that matches `glob` back to qontract-reconcile, and returns a report for each,
/// sorted by path.
pub async fn release(glob: &Glob, backends: &Backends) -> Result<Vec<RowReport>> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    shared_table(store)?;
    let records = records::scan_all(store).await?.records;
    let known: Known = records
        .into_iter()
        .map(|record| (record.path.clone(), Some(record)))
        .collect();
    let mut chosen: Vec<&Record> = known
        .values()
        .flatten()
        .filter(|record| glob.matches(&record.path))
        .collect();
    chosen.sort_by_key(|record| &record.path);

    let no_controls = engine::Controls::default();
    let (mut fleet, mut reports, mut parents) = (
        Fleet::new(&known, &no_controls, clock.now()),
        Vec::new(),
        BTreeSet::new(),
    );
    for record in chosen {
        let report = match fleet.status(record).phase {
            _ if record.desired.declared.module.tree.is_none() => {
                Skipped.of(&record.path, "it does not come from an app-interface tree")
            }
            Phase::Running => Failed.of(
                &record.path,
                "it is running; release it when the run has ended",
            ),
            _ if !record.slots.is_empty()
                || record.outboxes().any(|outbox| !outbox.pools.is_empty()) =>
            {
                Failed.of(
                    &record.path,
                    "it is in line for its account's cap; release it when it has run",
                )
            }
            _ if record.member.is_some()
                || record.outboxes().any(|outbox| outbox.wave.is_some()) =>
            {
                Failed.of(
                    &record.path,
                    "it is in a rollout; release it when that is done, or remove the `rollout`",
                )
            }
            phase => give_back(record, phase, backends).await?,
        };
        if report.result == Released {
            parents.extend(record.links.keys().cloned());
        }
        reports.push(report);
    }
    // Make the parents due only now. A parent's Destroy may have waited for a released dependant,
    // and must not start while that parent is itself being released.
    for parent in records::get_known_formats(store, &Vec::<StatePath>::from_iter(parents)).await? {
        records::update(store, clock, parent, |parent| {
            Some(engine::make_due(
                parent,
                Lane::Foreground,
                None,
                clock.now(),
            ))
        })
        .await?;
    }
    Ok(reports)
}

/// The largest spec that a released row can hold, since a DynamoDB item holds 400 KB.
const MOST_SPEC_BYTES: usize = 380_000;
/// The most edges to remove in one transaction, which holds 100 writes.
const EDGES_PER_COMMIT: usize = 80;
const CHANGED: &str = "it changed meanwhile; release it again";

/// Removes the record's edges until the rest fit in one transaction. The record is left due, so
/// that a worker puts the edges back if the release goes no further. Returns `None` if the record
/// has changed meanwhile.
async fn with_few_edges(record: &Record, backends: &Backends) -> Result<Option<Record>> {
    let mut record = record.clone();
    while record.links.len() > EDGES_PER_COMMIT {
        record = engine::make_due(&record, Lane::Foreground, None, backends.clock.now());
        let parents =
            Vec::from_iter(std::iter::from_fn(|| record.links.pop_first()).take(EDGES_PER_COMMIT));
        let mut writes = Vec::from_iter(
            parents
                .iter()
                .map(|(parent, _)| edges::remove(parent, &record.path)),
        );
        writes.extend(records::replace(&mut record, &*backends.clock));
        if backends.store.commit(writes).await? == WriteOutcome::Conflict {
            return Ok(None);
        }
    }
    Ok(Some(record))
}

async fn give_back(record: &Record, phase: Phase, backends: &Backends) -> Result<RowReport> {
    let (store, clock, path) = (&*backends.store, &*backends.clock, &record.path);
    let observed = &record.observed;
    // qontract-reconcile delivers outputs from a Secret that only its own runs leave. So if trimtab
    // ran the resource and has not delivered, qontract-reconcile must run it again.
    let is_undelivered = observed
        .delivery
        .as_ref()
        .is_some_and(|delivery| delivery.pending);
    let is_waiting = matches!(phase, Phase::Queued | Phase::Waiting | Phase::Blocked);
    let mut is_behind = if is_undelivered {
        observed.adopted.is_none()
    } else {
        is_waiting && observed.adopted.is_none()
    };
    let mut data = None;
    if let Some(snapshot) = &record.snapshot {
        let spec: Value = contents::load(store, &snapshot.input).await?;
        let secrets: BTreeSet<SecretRef> = references_in(&spec)
            .into_iter()
            .filter_map(Reference::into_secret)
            .collect();
        let wanted = secrets
            .iter()
            .map(SecretRef::entry)
            .chain(digest::key_entry(record));
        let entries = backends.secrets.read(wanted.collect()).await?;
        // qontract-reconcile destroys a resource with the input in its row, so that needs the values.
        let needs = SecretNeeds::of(secrets);
        if let Some(fault) = needs.faults(&entries, false).first() {
            return Ok(Failed.of(path, format!("its row {fault}")));
        }
        match digest::compare(record, &needs, &entries) {
            Comparison::Same => {}
            Comparison::KeyForbidden(key) => {
                let cause = format!(
                    "the key `{}` of its secrets' digest {}",
                    key.path,
                    entries.absence(&key)
                );
                return Ok(Failed.of(path, cause));
            }
            Comparison::Changed | Comparison::KeyLost(_) => {
                is_behind |= record.desired.declared.secrets_digest.is_some();
            }
        }
        let revealed = secret_needs::revealed(&spec, &entries);
        let hash = snapshot
            .adopted_hash
            .clone()
            .unwrap_or_else(|| canonical::sha256_hex(revealed.as_bytes()));
        data = Some((revealed, hash));
    }

    if data
        .as_ref()
        .is_some_and(|(spec, _)| spec.len() > MOST_SPEC_BYTES)
    {
        let cause = format!(
            "its spec is over {} KB, and qontract-reconcile's row could not hold it",
            MOST_SPEC_BYTES / 1000
        );
        return Ok(Failed.of(path, cause));
    }
    let Some(record) = &with_few_edges(record, backends).await? else {
        return Ok(Failed.of(path, CHANGED));
    };
    let mut writes = history::add(
        path,
        &HistoryEntry {
            id: clock.fresh_id(),
            at: clock.now(),
            event: HistoryEvent::Released,
        },
        "",
    );
    writes.extend(
        record
            .links
            .keys()
            .map(|parent| edges::remove(parent, path)),
    );
    writes.extend(index::unfile(record, clock.fresh_id()));
    // If a reply was lost, the retried write conflicts with its own first try. So a conflict is a
    // failure only if the record is still there.
    if shared_table(store)?
        .give_back(
            Handback {
                record,
                data,
                is_behind,
            },
            writes,
        )
        .await?
        == WriteOutcome::Conflict
        && matches!(store.get(path).await?, Some(Ok(_)))
    {
        return Ok(Failed.of(path, CHANGED));
    }
    if let Some(entry) = observed
        .success
        .as_ref()
        .and_then(|success| success.sensitive_outputs.as_ref())
    {
        backends.secrets.remove(entry).await?;
    }
    Ok(Released.of(path, format!("it was {phase}")))
}
