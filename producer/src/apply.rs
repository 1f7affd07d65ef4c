//! Applies a source: raises its epoch, writes the changed records with parents first, and wakes the
//! workers.
//!
//! The *epoch* is a counter in the store that each apply of a source raises. Records are written on
//! condition that it is unchanged, so an apply stops once a later one has begun.

mod caps;
mod digests;
mod moves;

use std::sync::Arc;
use std::time::Duration;

use trimtab_backends::progress::Tally;
use trimtab_backends::secrets::KEYS_FOLDER;
use trimtab_backends::store::sources::{self, SourceState};
use trimtab_backends::store::{
    Conflicts, WRITES_PER_COMMIT, Write, WriteOutcome, activity, contents, index, records, rollouts,
};
use trimtab_backends::{BackendError, Backends, queue};
use trimtab_engine as engine;
use trimtab_schemas::{
    DeclaredChange, Glob, HistoryEntry, HistoryEvent, Id, Lane, Origin, Record, TraceParent,
};

use crate::diff::changed_fields;
use crate::git::StaleCheckout;
use crate::{Change, ChangeKind, Checkout, Plan, Source, plan};

// Transactions that check the same epoch would conflict with each other, so they go one at a time,
// each with many records. DynamoDB allows 4 MB in a transaction, and a row is less than twice the
// size of its record.
const RECORDS_PER_COMMIT: usize = 32;
const BYTES_PER_COMMIT: usize = 1024 * 1024;
/// How long after saving a content an apply may count on it. That is far less than the time for
/// which [tidying](trimtab_backends::store::tidying) spares a content that nothing names.
const CONTENT_TRUST: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub struct ApplyOptions {
    pub only: Option<Glob>,
    pub max_deletes: usize,
    /// Applies a checkout that does not descend from the last one applied.
    pub force: bool,
    pub checkout: Option<Checkout>,
    /// The tracing span that this apply's runs descend from.
    pub trace: Option<TraceParent>,
}

#[derive(Debug)]
pub struct Applied<'a> {
    pub plan: Plan<'a>,
    /// The wake-ups could not be sent. The changes are stored, so a sweep will start them.
    pub wake_error: Option<BackendError>,
}

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error(
        "the Source declaration is broken, or may be in a file that cannot be read, so nothing was written"
    )]
    Unidentified,
    #[error(
        "this would delete {count} resources or pools, more than --max-deletes {max}; nothing was written"
    )]
    TooManyDeletes { count: usize, max: usize },
    #[error(transparent)]
    StaleCheckout(#[from] StaleCheckout),
    #[error(
        "{0}; nothing was applied. To notice changed secrets, this login must be able to read and create entries under `{folder}/` in the secret store",
        folder = KEYS_FOLDER
    )]
    NoDigestKey(BackendError),
    #[error("--only {0} matches nothing that is declared or stored")]
    NothingChosen(Glob),
    #[error("a later apply of source `{0}` began, so this one stopped")]
    Overtaken(String),
    #[error("{path} was taken by source `{owner}` during this apply")]
    Taken { path: String, owner: String },
    #[error("{path} {cause}; nothing after it was written")]
    CannotMove { path: String, cause: String },
    #[error(
        "source `{former}` cannot be renamed while {path} is in one of its rollouts; finish the rollout under the old name first"
    )]
    RenamedInRollout { former: String, path: String },
    #[error(transparent)]
    Backend(#[from] BackendError),
}

/// Stores the changes that `source` declares, and wakes their resources. A resource with an error
/// is left out, and keeps its stored record.
pub async fn apply<'a>(
    source: &'a Source,
    options: &ApplyOptions,
    backends: &Backends,
) -> Result<Applied<'a>, ApplyError> {
    if !source.is_identified {
        return Err(ApplyError::Unidentified);
    }
    let guarded_plan = async || {
        let plan = plan(
            source,
            options.only.as_ref(),
            &*backends.store,
            &*backends.secrets,
        )
        .await?;
        if let Some(only) = options.only.as_ref().filter(|only| {
            !source.declares_any(only) && plan.changes.is_empty() && plan.earlier_orphans.is_empty()
        }) {
            return Err(ApplyError::NothingChosen(only.clone()));
        }
        if let Some((former, path)) = plan
            .moves
            .former_source
            .as_ref()
            .zip(plan.in_former_rollouts.first())
        {
            return Err(ApplyError::RenamedInRollout {
                former: former.clone(),
                path: path.to_string(),
            });
        }
        match plan.count_with_deleted_parts(ChangeKind::Delete) {
            count if count > options.max_deletes => Err(ApplyError::TooManyDeletes {
                count,
                max: options.max_deletes,
            }),
            _ => Ok(plan),
        }
    };
    // Raising the epoch stops any apply that is under way. So if a guard might refuse this apply,
    // check the guards first.
    if options
        .only
        .as_ref()
        .is_some_and(|only| !source.declares_any(only))
        || source
            .resources
            .iter()
            .filter(|resource| resource.delete)
            .count()
            > options.max_deletes
        || source
            .resources
            .iter()
            .any(|resource| resource.reviewer.is_some())
        || source.moved_from.is_some()
    {
        guarded_plan().await?;
    }
    // The table is read after the raise, so no older apply can change what was found unchanged.
    let epoch = raise_epoch(source, options, backends).await?;
    let plan = guarded_plan().await?;
    let writer = Writer {
        source: &source.name,
        checkout: options.checkout.as_ref(),
        trace: options.trace,
        epoch,
        backends,
    };
    // If stored digests were keyed just now, their records have changed, so plan again.
    let mut plan = if writer.key_stored_digests(&plan).await? {
        guarded_plan().await?
    } else {
        plan
    };
    writer.key_new_digests(&mut plan).await?;
    if let Some(others) = &plan.rows_beside_index {
        index::note_as_complete(&*backends.store, others).await?;
    }
    // Store the list of objects before any record. When an object moves between two resources, a
    // worker that sees the change to one of them can then find the other.
    crate::objects::publish(source, &plan, epoch, backends).await?;
    writer.write_caps(&plan.caps).await?;
    writer.make_moves(&plan.moves).await?;
    writer.write_all(&plan.changes).await?;

    let relinked = plan.moves.relinks.iter().map(|relink| &relink.dependant);
    let paths = plan
        .changes
        .iter()
        .map(|change| &change.path)
        .chain(relinked);
    let woken = queue::wake_in_trace(
        &*backends.queue,
        Lane::Foreground,
        paths,
        "apply",
        options.trace,
    )
    .await;
    let wake_error = woken
        .and(caps::wake_waiters(&plan.caps, backends).await)
        .err();
    Ok(Applied { plan, wake_error })
}

/// Raises the source's epoch, after checking that the checkout is not outdated. Returns the version
/// that this apply's writes are conditional on.
///
/// While a source is being renamed, the epoch of its former name is raised too. That name's last
/// commit is used if the new name has none.
async fn raise_epoch(
    source: &Source,
    options: &ApplyOptions,
    backends: &Backends,
) -> Result<Id, ApplyError> {
    let (source, former_name) = (&source.name, source.moved_from.as_ref());
    let Backends { store, clock, .. } = backends;
    let clean = options
        .checkout
        .as_ref()
        .and_then(|checkout| Some((checkout, checkout.clean_commit()?)));
    let mut conflicts = Conflicts::new(&**store, &**clock, "the source's epoch");
    loop {
        let (last, version) = sources::get(&**store, source).await?.unzip();
        let mut last = last.unwrap_or_default();
        let mut writes = Vec::new();
        if let Some(name) = former_name.filter(|name| last.moved_from.as_ref() != Some(name))
            && let Some((mut former, version)) = sources::get(&**store, name).await?
        {
            last.commit = last.commit.or(former.commit.clone());
            former.epoch += 1;
            writes.push(sources::raise(
                name,
                &former,
                Some(version),
                clock.fresh_id(),
            ));
        }
        if let (Some((checkout, _)), Some(applied), false) = (clean, &last.commit, options.force) {
            checkout.check_descends_from(applied).await?;
        }
        if options.checkout.is_none() && last.commit.is_some() && !conflicts.has_any() {
            tracing::warn!(
                "source `{source}` was last applied from git, and git cannot say how old this directory is"
            );
        }
        let next = SourceState {
            epoch: last.epoch + 1,
            commit: clean.map(|(_, head)| head.clone()).or(last.commit),
            moved_from: last.moved_from.filter(|name| Some(name) == former_name),
        };
        let epoch = clock.fresh_id();
        writes.push(sources::raise(source, &next, version, epoch));
        if store.commit(writes).await? == WriteOutcome::Written {
            return Ok(epoch);
        }
        conflicts.wait().await?;
    }
}

/// Writes the records of one apply, on condition that its epoch is still current.
struct Writer<'a> {
    source: &'a str,
    checkout: Option<&'a Checkout>,
    trace: Option<TraceParent>,
    epoch: Id,
    backends: &'a Backends,
}

impl Writer<'_> {
    async fn write_all(&self, mut changes: &[Change<'_>]) -> Result<(), ApplyError> {
        let (clock, mut tally) = (&self.backends.clock, Tally::of("resources stored"));
        let (mut saved_code, mut saved_since) = (Vec::new(), clock.now());
        while !changes.is_empty() {
            let (writes, taken) = self.next_batch(changes).await?;
            let (batch, rest) = changes.split_at(taken);
            self.save_contents(batch, &mut saved_code).await?;
            // A worker may have changed a record of the batch. Retry the records one by one, so
            // that a busy record cannot starve the others.
            if self.commit(writes).await? == WriteOutcome::Conflict {
                for change in batch {
                    self.write_one(change).await?;
                }
            }
            if clock.now() > saved_since + CONTENT_TRUST {
                (saved_code, saved_since) = (Vec::new(), clock.now());
                self.save_contents(batch, &mut saved_code).await?;
            }
            tally.add(taken);
            changes = rest;
        }
        Ok(())
    }

    /// Returns the writes for as many of the first `changes` as fit one transaction, and how many
    /// those are.
    async fn next_batch(&self, changes: &[Change<'_>]) -> Result<(Vec<Write>, usize), ApplyError> {
        let (mut writes, mut taken, mut bytes) = (Vec::new(), 0, 0);
        for change in changes
            .iter()
            .take(self.backends.store.page_size(RECORDS_PER_COMMIT))
        {
            if let Some(record) = self.next_record(change, change.stored.as_deref()).await? {
                bytes += record.encode().len();
                let own = self.put_listed(change.kind, record, change.stored.as_deref());
                if taken > 0
                    && (bytes > BYTES_PER_COMMIT || writes.len() + own.len() >= WRITES_PER_COMMIT)
                {
                    break;
                }
                writes.extend(own);
                writes = index::merged(writes);
            }
            taken += 1;
        }
        Ok((writes, taken))
    }

    /// Saves the specs and the code that are too large for the records of `batch`.
    async fn save_contents(
        &self,
        batch: &[Change<'_>],
        saved_code: &mut Vec<Arc<str>>,
    ) -> Result<(), ApplyError> {
        let store = &*self.backends.store;
        for wanted in batch.iter().filter_map(|change| change.wanted.as_ref()) {
            contents::save(store, &wanted.resource.data).await?;
            if let Some(code) = wanted.resource.code()
                && !saved_code.iter().any(|saved| Arc::ptr_eq(saved, code))
            {
                contents::save(store, code).await?;
                saved_code.push(code.clone());
            }
        }
        Ok(())
    }

    async fn write_one(&self, change: &Change<'_>) -> Result<(), ApplyError> {
        let Backends { store, clock, .. } = self.backends;
        let mut conflicts = Conflicts::new(&**store, &**clock, change.path.as_str());
        loop {
            let stored = records::get(&**store, &change.path).await?;
            let owner = stored
                .as_ref()
                .map(|record| &record.desired.declared.source);
            if let Some(owner) = owner.filter(|owner| *owner != self.source) {
                return Err(ApplyError::Taken {
                    path: change.path.to_string(),
                    owner: owner.clone(),
                });
            }
            let Some(record) = self.next_record(change, stored.as_ref()).await? else {
                return Ok(());
            };
            if self
                .commit(self.put_listed(change.kind, record, stored.as_ref()))
                .await?
                == WriteOutcome::Written
            {
                return Ok(());
            }
            conflicts.wait().await?;
        }
    }

    async fn next_record(
        &self,
        change: &Change<'_>,
        stored: Option<&Record>,
    ) -> Result<Option<Record>, ApplyError> {
        let Backends { store, clock, .. } = self.backends;
        let Some(wanted) = &change.wanted else {
            return Ok(stored.and_then(|stored| engine::orphan(stored, clock.now())));
        };
        let mut origin = Origin {
            trace: self.trace,
            ..Origin::default()
        };
        if matches!(change.kind, ChangeKind::Update | ChangeKind::Move) && change.makes_generation()
        {
            origin.fields = changed_fields(change, &**store)
                .await?
                .into_iter()
                .map(|changed| changed.field)
                .collect();
        }
        let revision = engine::Revision {
            commit: self.checkout.map(Checkout::revision),
            note: self.checkout.and_then(Checkout::note).cloned(),
            origin,
        };
        Ok(engine::declare(
            &change.path,
            stored,
            &wanted.declared(),
            &revision,
            clock.now(),
            clock.fresh_id(),
        ))
    }

    /// The writes for a change that the fleet's activity lists.
    fn put_listed(&self, kind: ChangeKind, record: Record, stored: Option<&Record>) -> Vec<Write> {
        let is_new_generation =
            stored.is_none_or(|stored| stored.desired.generation != record.desired.generation);
        let change = DeclaredChange {
            change: kind.as_str().to_owned(),
            source: self.source.to_owned(),
            generation: record.desired.generation,
            fields: if is_new_generation {
                record.desired.origin.fields.clone()
            } else {
                Vec::new()
            },
            revision: self.checkout.map(Checkout::revision),
            commit_note: self.checkout.and_then(Checkout::note).cloned(),
        };
        let entry = HistoryEntry {
            id: self.backends.clock.fresh_id(),
            at: self.backends.clock.now(),
            event: HistoryEvent::Declared(Box::new(change)),
        };
        let listing = activity::add((&record.path).into(), entry);
        [vec![listing], self.put(record, stored)].concat()
    }

    fn put(&self, mut record: Record, stored: Option<&Record>) -> Vec<Write> {
        let clock = &*self.backends.clock;
        let mut writes = rollouts::membership(stored.and_then(|stored| stored.member), &record);
        writes.extend(match stored {
            Some(_) => records::replace(&mut record, clock),
            None => records::create(&mut record, clock),
        });
        writes
    }

    /// Commits `writes` on condition that the epoch is unchanged, and fails with `Overtaken` if it
    /// has changed. So a returned `Conflict` is always about a record.
    async fn commit(&self, mut writes: Vec<Write>) -> Result<WriteOutcome, ApplyError> {
        let store = &*self.backends.store;
        writes.push(sources::unchanged(self.source, self.epoch));
        let outcome = store.commit(writes).await?;
        if outcome == WriteOutcome::Conflict
            && sources::get(store, self.source)
                .await?
                .is_none_or(|(_, epoch)| epoch != self.epoch)
        {
            return Err(ApplyError::Overtaken(self.source.to_owned()));
        }
        Ok(outcome)
    }
}
