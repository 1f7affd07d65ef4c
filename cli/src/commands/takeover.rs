//! `adopt` and `release`, which take resources over from qontract-reconcile and hand them back.

use std::path::Path;

use anyhow::{Result, bail};
use trimtab_backends::IfMissing;
use trimtab_qontract::{RowReport, RowResult};
use trimtab_schemas::Glob;

use super::declarations::load;
use crate::args::Format;
use crate::exit::Exit;
use crate::output::{self, plain};
use crate::settings::Settings;

pub(super) async fn adopt(
    settings: &Settings,
    dir: &Path,
    only: Option<Glob>,
    dry_run: bool,
) -> Result<Exit> {
    let source = load(settings, dir)?;
    source.check_store(&settings.store)?;
    if source.ignored.is_none() {
        bail!(
            "{} is not an app-interface tree: no file under data/ has a `$schema`",
            dir.display()
        );
    } else if !source.is_identified {
        bail!(
            "the Source declaration is broken, or may be in a file that cannot be read, so nothing was adopted"
        );
    }
    if let Some(only) = only.as_ref().filter(|only| !source.declares_any(only)) {
        bail!("--only {only} matches nothing that is declared");
    }
    let backends = settings.backends_without_queue().await?;
    let reports = trimtab_qontract::adopt(&source, only.as_ref(), dry_run, &backends).await?;
    let all_well = print(&reports, settings.format);
    if dry_run {
        output::note("this was a dry run; nothing was written");
    }
    Ok(Exit::success_if(all_well && source.errors.is_empty()))
}

pub(super) async fn release(settings: &Settings, glob: &Glob) -> Result<Exit> {
    let reports =
        trimtab_qontract::release(glob, &settings.backends(IfMissing::TreatAsEmpty).await?).await?;
    if reports.is_empty() {
        bail!(
            "nothing to release: no resource in {} matches",
            settings.store
        );
    }
    Ok(Exit::success_if(print(&reports, settings.format)))
}

/// Prints the reports. Returns `true` if no row failed.
fn print(reports: &[RowReport], format: Format) -> bool {
    let count = |result| {
        reports
            .iter()
            .filter(|report| report.result == result)
            .count()
    };
    match format {
        Format::Json => output::json(&reports),
        Format::Table if reports.is_empty() => output::line("no row is left to adopt"),
        Format::Table => {
            let cells = |report: &RowReport| {
                [
                    plain(&report.path),
                    report.result.to_string(),
                    plain(&report.detail),
                ]
            };
            output::table(["PATH", "RESULT", "DETAIL"], reports.iter().map(cells));
            let counts = RowResult::ALL
                .into_iter()
                .filter(|result| count(*result) > 0);
            output::line(
                counts
                    .map(|result| format!("{} {result}", count(result)))
                    .collect::<Vec<_>>()
                    .join(", "),
            );
        }
    }
    count(RowResult::Failed) == 0
}
