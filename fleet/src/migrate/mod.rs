//! `migrate`: moves a fleet to another store.
//!
//! At most one of the two stores is ever open for work. The old one is closed before it is read, and
//! the new one is opened only after the old one says for good that the fleet has left. `copy` fences,
//! copies and compares the rows.

mod copy;

use futures::TryStreamExt;
use serde::Serialize;
use trimtab_backends::store::residence::{self, Residence, TRUST};
use trimtab_backends::store::{Row, WriteOutcome, records, sources};
use trimtab_backends::{Clock, Store};
use trimtab_schemas::terraform::Memory;
use trimtab_schemas::{Id, Record, RecordError, StatePath};

use self::copy::Copier;
use crate::error::{FleetError, Result};

/// How many resources a refusal names.
const MOST_NAMED: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct Migrated {
    pub records: usize,
    /// History, logs, pauses, rollouts and all else that is not a record.
    pub items: usize,
    /// The rows that belong to qontract-reconcile, which stay where they are.
    pub foreign_rows: usize,
    /// Whether any record relies on entries that trimtab has written to the secret store.
    pub needs_secrets: bool,
    /// Whether any module runs as a process.
    pub runs_commands: bool,
}

/// Is told the step that is under way, and how many rows that has done.
pub type Progress<'a> = &'a (dyn Fn(&str, usize) + Sync);

/// Moves the fleet from `old` to `new`. Both must have been opened for a migration.
pub async fn migrate(
    old: &dyn Store,
    new: &dyn Store,
    clock: &dyn Clock,
    progress: Progress<'_>,
) -> Result<Migrated> {
    if old.name() == new.name() {
        return Err(FleetError::Conflict(format!(
            "the fleet is in {} already",
            old.name()
        )));
    }
    let (of_old, old_version) = residence::get(old).await?;
    let has_left = of_old == Residence::LeftFor(new.name().to_owned());
    if let Some(refusal) = of_old
        .refusal()
        .filter(|_| !has_left && !matches!(of_old, Residence::LeavingFor(_)))
    {
        return Err(FleetError::Conflict(format!("{}: {refusal}", old.name())));
    }
    let mut found = survey(old, new, clock).await?;
    new.init().await?;
    let (of_new, new_version) = residence::get(new).await?;
    let arriving = Residence::ArrivingFrom(old.name().to_owned());
    if has_left {
        // An earlier try may have died just before its last step.
        if of_new == arriving {
            set(new, &Residence::Here, new_version, clock).await?;
        }
        found.items = copy::count_items(old).await?;
        return Ok(found);
    }
    let is_former_home = of_new == Residence::LeftFor(old.name().to_owned());
    if of_new != arriving
        && !is_former_home
        && (of_new != Residence::Here || !copy::is_empty(new).await?)
    {
        return Err(FleetError::Conflict(format!(
            "{} is not empty; migrate to a new store",
            new.name()
        )));
    }

    let new_version = set(new, &arriving, new_version, clock).await?;
    let old_version = set(
        old,
        &Residence::LeavingFor(new.name().to_owned()),
        old_version,
        clock,
    )
    .await?;
    let copier = Copier {
        old,
        new,
        new_version,
        clock,
        progress,
    };
    let copied = async {
        // After this, no process trusts the old store any more. A write that one had already decided
        // on is conditional on an epoch or a write id, and each of those is replaced before it is copied.
        tokio::time::sleep(TRUST + TRUST / 4).await;
        sources::overtake_all(old, clock.fresh_id()).await?;
        copier.clear().await?;
        copier.fence_and_copy_records().await?;
        copier.copy_items().await?;
        copier.compare().await?;
        Ok(Migrated {
            items: copy::count_items(new).await?,
            ..survey(new, new, clock).await?
        })
    };
    match copied.await {
        Ok(copied) => {
            set(
                old,
                &Residence::LeftFor(new.name().to_owned()),
                Some(old_version),
                clock,
            )
            .await?;
            set(new, &Residence::Here, Some(new_version), clock).await?;
            Ok(Migrated {
                foreign_rows: found.foreign_rows,
                ..copied
            })
        }
        Err(error) => {
            if let Err(error) = set(old, &Residence::Here, Some(old_version), clock).await {
                tracing::warn!(
                    "{error}; `trimtab migrate --undo` opens {} again",
                    old.name()
                );
            }
            Err(error)
        }
    }
}

/// Opens a store again whose migration did not finish.
pub async fn undo(old: &dyn Store, clock: &dyn Clock) -> Result<()> {
    match residence::get(old).await? {
        (Residence::LeavingFor(_), version) => {
            set(old, &Residence::Here, version, clock).await.map(drop)
        }
        (Residence::LeftFor(other), _) => Err(FleetError::Conflict(format!(
            "the move to {other} has finished; to return, migrate that store to this one"
        ))),
        _ => Err(FleetError::Conflict(format!(
            "no fleet is moving out of {}",
            old.name()
        ))),
    }
}

/// Replaces the residence that has the version `read`, and returns its new version.
async fn set(
    store: &dyn Store,
    wanted: &Residence,
    read: Option<Id>,
    clock: &dyn Clock,
) -> Result<Id> {
    let version = clock.fresh_id();
    let outcome = store
        .commit(vec![residence::replace(wanted, read, version)])
        .await?;
    // A write whose reply was lost conflicts with itself.
    if outcome == WriteOutcome::Written || residence::get(store).await?.1 == Some(version) {
        return Ok(version);
    }
    Err(FleetError::Conflict(format!(
        "another `trimtab migrate` is at work on {}",
        store.name()
    )))
}

/// What keeps a resource from moving.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    LocalState,
    Busy,
}

impl Obstacle {
    fn of(record: &Record, new: &dyn Store, clock: &dyn Clock) -> Option<Self> {
        let declared = record
            .desired
            .declared
            .module
            .program
            .terraform()
            .map(|terraform| terraform.state.clone());
        let last_seen = declared.as_ref().and_then(|_| Memory::of(record)?.location);
        if !new.is_on_one_host()
            && declared
                .iter()
                .chain(&last_seen)
                .any(|state| state.is_local())
        {
            Some(Self::LocalState)
        } else {
            (record.run.is_some() || trimtab_engine::exec_hold(record, clock.now()).is_some())
                .then_some(Self::Busy)
        }
    }

    fn refusal(self, named: &[StatePath], count: usize) -> FleetError {
        let more = if count > named.len() {
            format!(" and {} more", count - named.len())
        } else {
            String::new()
        };
        let paths = Vec::from_iter(named.iter().map(StatePath::as_str)).join(", ") + &more;
        FleetError::Conflict(match self {
            Self::LocalState => format!(
                "the Terraform state of {paths} is a file on this host, which the workers of a shared store cannot use; \
                 give the Module a remote `backend`, run `trimtab up` to copy the state there, and then migrate"
            ),
            Self::Busy => format!(
                "a run or a command is going on in {paths}; run `trimtab pause '**'`, then `trimtab wait` or `trimtab cancel`, and then migrate"
            ),
        })
    }
}

/// Returns the row's record, or `None` if it is qontract-reconcile's.
fn own_record(row: Row) -> Result<Option<Record>> {
    match row {
        Err(row) if row.cause == RecordError::Foreign => Ok(None),
        Err(row) => Err(FleetError::Conflict(format!(
            "{row}; mend or remove that row, and then migrate"
        ))),
        Ok(record) => Ok(Some(record)),
    }
}

/// Counts the records of `store`, and refuses if any cannot move to `new`.
async fn survey(store: &dyn Store, new: &dyn Store, clock: &dyn Clock) -> Result<Migrated> {
    let (mut found, mut pages) = (Migrated::default(), records::pages(store, ""));
    let mut obstacles = std::collections::BTreeMap::<Obstacle, (Vec<StatePath>, usize)>::new();
    while let Some(rows) = pages.try_next().await? {
        for row in rows {
            let Some(record) = own_record(row)? else {
                found.foreign_rows += 1;
                continue;
            };
            let declared = &record.desired.declared;
            found.records += 1;
            found.needs_secrets |= declared.secrets_digest.is_some()
                || record
                    .observed
                    .success
                    .as_ref()
                    .is_some_and(|success| success.sensitive_outputs.is_some());
            found.runs_commands |= matches!(
                declared.module.program,
                trimtab_schemas::Program::Command { .. }
            ) || declared
                .module
                .program
                .terraform()
                .is_some_and(|terraform| terraform.image.is_none());
            if let Some(obstacle) = Obstacle::of(&record, new, clock) {
                let (named, count) = obstacles.entry(obstacle).or_default();
                named.extend((*count < MOST_NAMED).then_some(record.path));
                *count += 1;
            }
        }
    }
    obstacles
        .pop_first()
        .map_or(Ok(found), |(obstacle, (named, count))| {
            Err(obstacle.refusal(&named, count))
        })
}
