//! Puts a preview together from a plan and its dry runs.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, MatchKind};
use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::Backends;
use trimtab_producer::{Plan, changed_fields_and_files};
use trimtab_schemas::changes::UNKNOWN;

use crate::reach::Reach;
use crate::rows::{Preview, Row};
use crate::stand_in::StandIns;
use crate::walk::{DryRuns, Result, Walk};

const READS_AT_ONCE: usize = 8;

/// Works out the whole effect of `plan`. Without `dry_runs`, it only names the dependants.
pub async fn preview<'a>(
    plan: &'a Plan<'a>,
    backends: &Backends,
    dry_runs: Option<DryRuns<'_>>,
) -> Result<Preview<'a>> {
    let reach = Reach::of(plan);
    let mut walk = Walk::new(plan, &reach, backends);
    let has_dry_runs = dry_runs.is_some();
    let mut visits = match dry_runs {
        Some(dry_runs) => walk.all(dry_runs).await?,
        None => HashMap::new(),
    };
    let fields = plan
        .changes
        .iter()
        .map(|change| changed_fields_and_files(change, &*backends.store));
    let fields: Vec<_> = stream::iter(fields)
        .buffered(READS_AT_ONCE)
        .try_collect()
        .await?;
    let mut fields =
        HashMap::<_, _>::from_iter(plan.changes.iter().map(|change| &change.path).zip(fields));

    // Dependants come after the changes that reach them. Without dry runs there are no such rows, and
    // the plan's own order stays.
    let mut order = if has_dry_runs {
        reach.levels().concat()
    } else {
        reach.reached.clone()
    };
    order.sort_by_key(|path| {
        reach
            .node(path)
            .change
            .is_some_and(|change| change.wanted.is_none())
    });
    let (mut rows, mut reruns) = (Vec::new(), Vec::new());
    for path in order {
        let (change, visit) = (reach.node(path).change, visits.remove(path));
        if change.is_none() && visit.is_none() {
            reruns.push(path);
            continue;
        }
        let (dry_run, inputs) = visit.unzip();
        let (dependants, has_more_dependants) = reach.dependants_of(path);
        let fields = [fields.remove(path), inputs]
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        rows.push(Row {
            path,
            change,
            fields,
            dependants,
            has_more_dependants,
            dry_run,
        });
    }
    show_as_unknown(&walk.stand_ins, &mut rows);
    let touched = reach
        .reached
        .iter()
        .filter(|path| reach.node(path).is_unchanged);
    Ok(Preview {
        plan,
        rows,
        reruns,
        untouched: plan.unchanged - touched.count(),
        edges: reach.edges(),
        has_dry_runs,
    })
}

/// Replaces the stand-ins in the rows' plans, which no reviewer should take for real values.
fn show_as_unknown(stand_ins: &StandIns, rows: &mut [Row<'_>]) {
    let quoted = stand_ins
        .texts
        .iter()
        .flat_map(|text| [format!("\"{text}\""), text.clone()]);
    let Ok(search) = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(quoted)
    else {
        return;
    };
    let words = vec![UNKNOWN; search.patterns_len()];
    let replace = |text: &mut String| *text = search.replace_all(text, &words);
    for row in rows.iter_mut().filter(|row| row.is_forecast()) {
        let Some(dry_run) = &mut row.dry_run else {
            continue;
        };
        dry_run
            .cause
            .iter_mut()
            .chain([&mut dry_run.log])
            .for_each(replace);
        for object in dry_run
            .changes
            .iter_mut()
            .flat_map(|changes| &mut changes.objects)
        {
            let attributes = object.attributes.iter_mut();
            let texts = attributes
                .flat_map(|attribute| attribute.new.iter_mut().chain([&mut attribute.name]));
            texts.chain([&mut object.address]).for_each(replace);
        }
        for field in row.fields.iter_mut().filter(|field| {
            field
                .new
                .as_ref()
                .is_some_and(|new| search.is_match(&new.to_string()))
        }) {
            field.new = Some(UNKNOWN.into());
        }
    }
}
