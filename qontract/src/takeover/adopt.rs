//! The `adopt` command: turns qontract-reconcile's rows into records. Each row takes one
//! transaction, which is conditional on the row being as it was read.

use std::collections::{HashMap, HashSet};

use trimtab_backends::secrets::{DigestKey, Entries};
use trimtab_backends::store::{WriteOutcome, contents, edges, history, index, records};
use trimtab_backends::{Backends, Clock, Result, Store};
use trimtab_engine as engine;
use trimtab_producer::secret_needs::digest;
use trimtab_producer::{Resource, Source};
use trimtab_schemas::{Glob, HistoryEntry, HistoryEvent, Lane, QontractRow, Record, StatePath};

use super::RowResult::{Adopted, Failed, Skipped};
use super::as_last_run::restate;
use super::{RowReport, shared_table};

const MOST_DEPENDANTS: usize = 10_000;

/// Adopts each row that is not yet a record and matches `only`, and returns a report for each,
/// sorted by path. It sends no wake-ups.
pub async fn adopt(
    source: &Source,
    only: Option<&Glob>,
    dry_run: bool,
    backends: &Backends,
) -> Result<Vec<RowReport>> {
    let (store, secrets, clock) = (&*backends.store, &*backends.secrets, &*backends.clock);
    let is_chosen = |path: &StatePath| only.is_none_or(|glob| glob.matches(path));
    let (mut rows, mut reports) = (Vec::new(), Vec::new());
    for row in shared_table(store)?.qontract_rows().await? {
        match row {
            Ok(row) => rows.extend(is_chosen(&row.path).then_some(row)),
            Err(row) if row.key.parse().is_ok_and(|path| !is_chosen(&path)) => {}
            Err(row) => reports.push(Failed.of(row.key, row.cause)),
        }
    }
    // Initialise the store only after reading the table, so that a mistyped table name is an error
    // and not a new table.
    if !dry_run {
        store.init().await?;
    }
    let of_tree = source
        .resources
        .iter()
        .filter(|resource| resource.module.tree.is_some());
    let resources: HashMap<&StatePath, &Resource> =
        of_tree.map(|resource| (&resource.path, resource)).collect();
    let wanted = rows
        .iter()
        .filter_map(|row| resources.get(&row.path))
        .flat_map(|resource| resource.secrets.entries());
    let entries = secrets.read(wanted.collect()).await?;
    // Make the digest key before adopting any row, so that a login that may not make it leaves all
    // rows as they were.
    let reads_secrets =
        |resource: &&Resource| !resource.delete && !resource.secrets.present.is_empty();
    let needs_key = !dry_run
        && rows
            .iter()
            .filter_map(|row| resources.get(&row.path))
            .any(reads_secrets);
    let key = if needs_key {
        Some(DigestKey::obtain(store, secrets, clock).await?)
    } else {
        None
    };
    let adopter = Adopter {
        source,
        entries,
        key,
        dry_run,
        store,
        clock,
    };

    // A resource may have a legacy row and a row under its path. The second wins, since
    // qontract-reconcile reads that one.
    let legacy: Vec<StatePath> = rows
        .iter()
        .filter(|row| is_legacy(row))
        .map(|row| row.path.clone())
        .collect();
    let twins = store.get_many(&legacy).await?.into_iter();
    let twins: HashSet<String> = twins
        .map(|row| row.map_or_else(|row| row.key, |record| record.path.to_string()))
        .collect();
    rows.sort_by_key(is_legacy);
    for row in &rows {
        reports.push(match resources.get(&row.path) {
            _ if is_legacy(row) && twins.contains(row.path.as_str()) => {
                adopter.discard(row).await?
            }
            Some(resource) => adopter.take(row, resource).await?,
            None if source.left_out.contains(&row.path) => {
                Failed.of(&row.path, "its declaration is broken")
            }
            None => Skipped.of(
                &row.path,
                format!("{}; the tree does not declare it", row.status),
            ),
        });
    }
    if !dry_run {
        // This covers the records of an earlier `adopt` too, whose delivery may have ended since.
        let paths = Vec::from_iter(
            resources
                .keys()
                .copied()
                .filter(|path| is_chosen(path))
                .cloned(),
        );
        for path in super::outputs::import(&paths, backends).await? {
            adopter.nudge_dependants(&path).await?;
        }
    }
    reports.sort_by(|a, b| (&a.path, a.result).cmp(&(&b.path, b.result)));
    Ok(reports)
}

/// Whether the row's key is not its state path, but the hash that older versions of
/// qontract-reconcile used.
fn is_legacy(row: &QontractRow) -> bool {
    row.key != row.path.as_str()
}

struct Adopter<'a> {
    source: &'a Source,
    entries: Entries,
    /// The key for digests of secrets. `None` if no such digest is to be stored.
    key: Option<DigestKey>,
    dry_run: bool,
    store: &'a dyn Store,
    clock: &'a dyn Clock,
}

impl Adopter<'_> {
    /// Removes a legacy row that the row under its path supersedes, if that row is now a record
    /// that has run. Left behind, the legacy row would stand for the resource again after a
    /// Destroy.
    async fn discard(&self, row: &QontractRow) -> Result<RowReport> {
        let detail = format!(
            "legacy row {} is superseded by the row under this path",
            row.key
        );
        let has_run = matches!(self.store.get(&row.path).await?, Some(Ok(record)) if record.snapshot.is_some());
        if has_run
            && !self.dry_run
            && shared_table(self.store)?.discard(row).await? == WriteOutcome::Written
        {
            return Ok(Adopted.of(&row.path, format!("{detail}, and was removed")));
        }
        Ok(Skipped.of(&row.path, detail))
    }

    /// Makes the dependants of `path` due. A dependant that was adopted before its parent may have
    /// found no parent, and be waiting with no timer.
    async fn nudge_dependants(&self, path: &StatePath) -> Result<()> {
        let dependants = edges::dependants(self.store, path, None, MOST_DEPENDANTS).await?;
        for record in records::get_known_formats(self.store, &dependants).await? {
            let make_due = |record: &Record| {
                Some(engine::make_due(
                    record,
                    Lane::Foreground,
                    Some(self.clock.fresh_id()),
                    self.clock.now(),
                ))
            };
            records::update(self.store, self.clock, record, make_due).await?;
        }
        Ok(())
    }

    async fn take(&self, row: &QontractRow, resource: &Resource) -> Result<RowReport> {
        let (path, now) = (&row.path, self.clock.now());
        let mut declared = self.source.declared(resource, &self.entries);
        if let Some(key) = &self.key {
            digest::add_key(&mut declared, path, key);
        }
        let (declared, snapshot, data) = if row.input.is_empty() {
            (declared, None, resource.data.clone())
        } else if let Some(fault) = resource.secrets.faults(&self.entries, false).first() {
            return Ok(Failed.of(path, format!("it {fault}")));
        } else {
            match restate(row, resource, declared, &self.entries) {
                Ok(last) => (last.declared, Some(last.snapshot), last.data),
                Err(cause) => {
                    return Ok(Failed.of(path, format!("its row cannot be read: {cause}")));
                }
            }
        };
        let mut record = engine::adopt(row, declared, snapshot, now, self.clock.fresh_id());
        record.write_id = self.clock.fresh_id();
        let report = Adopted.of(path, describe(row, &record));
        if self.dry_run {
            return Ok(report);
        }

        contents::save(self.store, &data).await?;
        let entry = HistoryEntry {
            id: record.write_id,
            at: now,
            event: HistoryEvent::Adopted { status: row.status },
        };
        let mut writes = [history::add(path, &entry, ""), index::refile(&mut record)].concat();
        // The record may rest before any worker has introduced it to its parents.
        for parent in
            records::get_known_formats(self.store, &Vec::from_iter(record.links.keys().cloned()))
                .await?
        {
            records::update(self.store, self.clock, parent, engine::note_dependant).await?;
        }
        writes.extend(record.links.keys().map(|parent| edges::add(parent, path)));
        // If a reply was lost, the retried write conflicts with its own first try. So the row also
        // counts as adopted if a record is there now.
        let is_taken = shared_table(self.store)?.take(row, &record, writes).await?
            == WriteOutcome::Written
            || !records::get_known_formats(self.store, std::slice::from_ref(path))
                .await?
                .is_empty();
        self.nudge_dependants(path).await?;
        Ok(if is_taken {
            report
        } else {
            Failed.of(
                path,
                "its row changed meanwhile; is qontract-reconcile still running?",
            )
        })
    }
}

fn describe(row: &QontractRow, record: &Record) -> String {
    let observed = &record.observed;
    let next = match &observed.failure {
        Some(failure) if observed.parked => format!("; parked, as {}", failure.cause),
        Some(_) => "; a worker will retry it".to_owned(),
        None if record.run.is_some() => "; a worker will follow its Job".to_owned(),
        None if observed.delivery.is_some() => "; a worker will deliver its outputs".to_owned(),
        None if observed.success.is_none() && !record.desired.declared.delete => {
            "; a worker will run it".to_owned()
        }
        None => String::new(),
    };
    let moved = if is_legacy(row) {
        format!("; moved from key {}", row.key)
    } else {
        String::new()
    };
    format!("{}{next}{moved}", row.status)
}
