//! The `apply` command, and the loading and writing that `up` and `follow` share with it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use trimtab_backends::{Backends, IfMissing};
use trimtab_fleet::view::Scope;
use trimtab_producer::{ApplyOptions, ChangeKind, Checkout, Plan, Source};
use trimtab_schemas::{Glob, StatePath, TraceParent};
use trimtab_worker::{Span, Tracer};

use super::changes::{applied_totals, change_json, headline, report_problems};
use super::declarations::load;
use crate::args::{Apply, Format, Guards};
use crate::exit::Exit;
use crate::progress::Progress;
use crate::settings::Settings;
use crate::{output, summary};

const CHANGES_PER_PRINT: usize = 1000;

pub(super) async fn apply(settings: &Settings, args: Apply) -> Result<Exit> {
    let (mut source, checkout) = load_checkout(settings, &args.dir).await?;
    source.compares_all = args.full;
    let backends = settings.backends(IfMissing::Create).await?;
    let (plan, mut all_well) = write(&source, checkout, args.only, &args.guards, &backends).await?;
    backends.queue.close().await;
    match settings.format {
        Format::Json => {
            let mut list = output::JsonList::default();
            for some in plan.changes.chunks(CHANGES_PER_PRINT) {
                list.print(&Vec::from_iter(some.iter().map(change_json)));
            }
            list.end();
        }
        Format::Table => {
            plan.changes
                .iter()
                .for_each(|change| output::line(headline(change)));
            output::line(applied_totals(&plan));
        }
    }
    if args.wait && !plan.changes.is_empty() {
        let mut progress = Progress::start(
            backends.store,
            Scope::Paths(affected(&source, &plan)),
            settings,
        )
        .await?;
        progress.until_settled(args.timeout).await;
        // Standard output holds one JSON document, and that has been printed.
        if settings.format == Format::Table {
            summary::print(&mut progress, settings.format);
        }
        all_well &= summary::all_ready(&progress);
    }
    Ok(Exit::success_if(all_well))
}

/// Loads the source in `dir`, with its git checkout. Git is asked both before and after loading.
/// Otherwise a checkout in between could have older files applied under a newer commit's id.
pub(super) async fn load_checkout(
    settings: &Settings,
    dir: &Path,
) -> Result<(Source, Option<Checkout>)> {
    let checkout = Checkout::of(dir).await;
    let source = load(settings, dir)?;
    source.check_store(&settings.store)?;
    if checkout.is_some() && checkout != Checkout::of(dir).await {
        bail!(
            "the checkout in {} changed while it was being read; nothing was written",
            dir.display()
        );
    }
    let checkout = match checkout {
        Some(checkout) => Some(checkout.including(&source.files_read).await),
        None => None,
    };
    Ok((source, checkout))
}

/// Applies the valid resources, and prints the errors of the others. Returns the plan, and `true`
/// if there was no error.
pub(super) async fn write<'a>(
    source: &'a Source,
    checkout: Option<Checkout>,
    only: Option<Glob>,
    guards: &Guards,
    backends: &Backends,
) -> Result<(Plan<'a>, bool)> {
    let (tracer, clock) = (
        Tracer::from_environment().map_err(anyhow::Error::msg)?,
        &backends.clock,
    );
    let parent = std::env::var("TRACEPARENT")
        .ok()
        .and_then(|text| TraceParent::parse(&text));
    let (own, started_at) = (TraceParent::of(clock.fresh_id(), parent), clock.now());
    let trace = if tracer.is_some() { Some(own) } else { parent };
    let options = ApplyOptions {
        only,
        max_deletes: guards.max_deletes,
        force: guards.force,
        checkout,
        trace,
    };
    let applied = trimtab_producer::apply(source, &options, backends).await;
    if let Some(tracer) = tracer {
        let changes = applied
            .as_ref()
            .map_or(0, |applied| applied.plan.changes.len());
        let attributes = vec![
            ("source", source.name.clone()),
            ("changes", changes.to_string()),
        ];
        let error = applied.as_ref().err().map(ToString::to_string);
        tracer.report(Span {
            name: "apply",
            own,
            parent,
            times: (started_at, clock.now()),
            attributes,
            error,
        });
        tracer.close();
    }
    let applied = applied?;
    report_problems(source, &applied.plan);
    if let Some(error) = &applied.wake_error {
        output::error(format_args!(
            "{error}; the changes are stored, and workers will find them"
        ));
    }
    let all_well =
        source.errors.is_empty() && applied.plan.errors.is_empty() && applied.wake_error.is_none();
    Ok((applied.plan, all_well))
}

/// The resources that the plan changed, other than orphans, and their direct and indirect
/// dependants.
fn affected(source: &Source, plan: &Plan<'_>) -> BTreeSet<StatePath> {
    let changed = plan
        .changes
        .iter()
        .filter(|change| change.kind != ChangeKind::Orphan);
    let mut paths: BTreeSet<StatePath> = changed.map(|change| change.path.clone()).collect();
    for resource in &source.resources {
        if resource.parents.iter().any(|parent| paths.contains(parent)) {
            paths.insert(resource.path.clone());
        }
    }
    paths
}
