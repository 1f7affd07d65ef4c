//! `migrate`: moves a fleet to another store.
//!
//! At most one of the two stores is ever open for work. The old one is closed before it is read, and
//! the new one is opened only after the old one says for good that the fleet has left. `copy` fences,
//! copies and compares the rows.

mod copy;

use futures::TryStreamExt;
use serde::Serialize;
use trimtab_backends::store::residence::{self, Residence, Stay, TRUST};
use trimtab_backends::store::{Row, WriteOutcome, records, sources};
use trimtab_backends::{Clock, Store};
use trimtab_schemas::terraform::Memory;
use trimtab_schemas::{Id, Record, StatePath};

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
    let (of_old, mut old_version) = residence::get(old).await?;
    let refusal = || {
        FleetError::Conflict(format!(
            "{}: {}",
            old.name(),
            of_old.stay.refusal().unwrap_or_default()
        ))
    };
    let fleet = of_old.fleet.or_else(|| Some(clock.fresh_id()));
    let with = |stay| Residence { fleet, stay };
    match of_old.stay {
        Stay::Here | Stay::LeavingFor(_) => {}
        Stay::ArrivingFrom(_) => return Err(refusal()),
        Stay::LeftFor(_, copy) => {
            // Only the last step is left, of a migration that died just before it.
            if residence::get(new).await?.1 != Some(copy) {
                return Err(refusal());
            }
            set(new, &with(Stay::Here), Some(copy), clock).await?;
            return summary(new, clock).await;
        }
    }
    let foreign_rows = survey(old, new, clock).await?.foreign_rows;
    new.init().await?;
    if of_old.fleet.is_none() {
        old_version = Some(set(old, &with(Stay::Here), old_version, clock).await?);
    }
    let new_version = reserve(new, &with(Stay::ArrivingFrom(old.name().to_owned())), clock).await?;
    let old_version = set(
        old,
        &with(Stay::LeavingFor(new.name().to_owned())),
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
        // After this, no process trusts the old store any more, and none reports a write to it as done.
        // A late write to a record is conditional on an epoch or a write id, and those are replaced.
        tokio::time::sleep(TRUST + TRUST / 4).await;
        sources::overtake_all(old, clock.fresh_id()).await?;
        copier.clear().await?;
        copier.fence_and_copy_records().await?;
        copier.copy_items().await?;
        copier.compare().await?;
        summary(new, clock).await
    };
    match copied.await {
        Ok(copied) => {
            set(
                old,
                &with(Stay::LeftFor(new.name().to_owned(), new_version)),
                Some(old_version),
                clock,
            )
            .await?;
            set(new, &with(Stay::Here), Some(new_version), clock).await?;
            Ok(Migrated {
                foreign_rows,
                ..copied
            })
        }
        Err(error) => {
            if let Err(error) = set(old, &with(Stay::Here), Some(old_version), clock).await {
                tracing::warn!(
                    "{error}; `trimtab migrate --undo` opens {} again",
                    old.name()
                );
            }
            Err(error)
        }
    }
}

/// Marks `new` as `arriving`, and returns that version. The store must be empty, or hold only a closed
/// copy of the same fleet.
async fn reserve(new: &dyn Store, arriving: &Residence, clock: &dyn Clock) -> Result<Id> {
    let (Residence { fleet, stay }, version) = residence::get(new).await?;
    let cause = match (fleet == arriving.fleet, stay) {
        (true, Stay::LeftFor(..) | Stay::ArrivingFrom(_)) => None,
        (true, _) => Some("holds this fleet already"),
        (false, Stay::Here) if copy::is_empty(new).await? => None,
        (false, _) => Some("is not empty; migrate to a new store"),
    };
    match cause {
        Some(cause) => Err(FleetError::Conflict(format!("{} {cause}", new.name()))),
        None => set(new, arriving, version, clock).await,
    }
}

async fn summary(store: &dyn Store, clock: &dyn Clock) -> Result<Migrated> {
    Ok(Migrated {
        items: copy::count_items(store).await?,
        ..survey(store, store, clock).await?
    })
}

/// Opens a store again whose migration did not finish. With `force`, it does so after one that did.
pub async fn undo(old: &dyn Store, clock: &dyn Clock, force: bool) -> Result<()> {
    let (Residence { fleet, stay }, version) = residence::get(old).await?;
    let refusal = match stay {
        Stay::LeftFor(other, _) if !force => format!(
            "the move to {other} has finished; to return, migrate that store to this one. Only if that store is lost for good, add --force"
        ),
        Stay::LeavingFor(_) | Stay::LeftFor(..) => {
            return set(
                old,
                &Residence {
                    fleet,
                    stay: Stay::Here,
                },
                version,
                clock,
            )
            .await
            .map(drop);
        }
        Stay::ArrivingFrom(other) => {
            format!("this is the new store; run `migrate --undo` on {other}")
        }
        Stay::Here => format!("no fleet is moving out of {}", old.name()),
    };
    Err(FleetError::Conflict(refusal))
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
        Err(row) if !row.is_own() => Ok(None),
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
