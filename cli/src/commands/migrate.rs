//! `migrate`: moves the fleet to another store.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use trimtab_backends::{IfMissing, StoreAddress, SystemClock};
use trimtab_fleet::migrate::{self, Migrated};

use crate::args::{Format, Migrate};
use crate::exit::{Exit, UsageError};
use crate::output::{self, counted};
use crate::settings::Settings;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn migrate(settings: &Settings, args: Migrate) -> Result<Exit> {
    if args.stray.is_some() || (args.to.is_none() && !args.undo) {
        return Err(UsageError("give --to STORE, or --undo".to_owned()).into());
    } else if matches!(&settings.store, StoreAddress::Sqlite(file) if !file.exists()) {
        bail!(
            "{} does not exist; check --home and --store",
            settings.store
        );
    }
    let old = settings.store.open_for_migration(IfMissing::Await).await?;
    let Some(to) = args.to else {
        migrate::undo(&*old, &SystemClock, args.force).await?;
        output::note(format_args!("{} is open for work again", old.name()));
        return Ok(Exit::Success);
    };
    let to = StoreAddress::parse(&to, &std::env::current_dir()?)
        .map_err(|error| UsageError(format!("--to: {error}")))?;
    let new = to.open_for_migration(IfMissing::Create).await?;
    let told_at = Mutex::new(Instant::now());
    let progress = |step: &str, done: usize| {
        if let Some(mut told_at) = told_at
            .lock()
            .ok()
            .filter(|at| at.elapsed() > PROGRESS_INTERVAL)
        {
            *told_at = Instant::now();
            output::note(format_args!("{done} {step}"));
        }
    };
    let moved = tokio::select! {
        moved = migrate::migrate(&*old, &*new, &SystemClock, &progress) => moved?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted, perhaps with both stores closed; migrate again, or run `trimtab migrate --undo`"),
    };
    match settings.format {
        Format::Json => output::json(&moved),
        Format::Table => output::line(format_args!(
            "{} and {} are now in {to}",
            counted(moved.records, "record"),
            counted(moved.items, "other row")
        )),
    }
    next_steps(settings, &to, &moved)?
        .iter()
        .for_each(|step| output::note(format_args!("next: {step}")));
    Ok(Exit::Success)
}

fn next_steps(settings: &Settings, to: &StoreAddress, moved: &Migrated) -> Result<Vec<String>> {
    let (secrets, is_shared) = (settings.secrets()?, !matches!(to, StoreAddress::Sqlite(_)));
    let secrets = secrets.name();
    let steps = [
        (true, "give every command and worker the new --store, and change `store` in any Source that names the old one".to_owned()),
        (true, "run `trimtab init` there, to create its queue; dead letters stay in the old queue, and their resources stay parked".to_owned()),
        (moved.runs_commands, format!("keep the same --home, {}, on this host", settings.home().display())),
        (moved.runs_commands && is_shared, "give the workers --allow-commands, which a shared store needs for modules that run as processes".to_owned()),
        (moved.needs_secrets, format!("secrets were not moved: keep using {secrets}, or first copy all its entries, including those under `trimtab/`")),
        (moved.foreign_rows > 0, format!("{} of qontract-reconcile stay in the old table", counted(moved.foreign_rows, "row"))),
    ];
    Ok(steps
        .into_iter()
        .filter_map(|(applies, step)| applies.then_some(step))
        .collect())
}
