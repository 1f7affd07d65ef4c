//! `pause` and `resume`.

use anyhow::Result;
use trimtab_backends::IfMissing;
use trimtab_backends::store::pauses;
use trimtab_fleet::actions::pauses::{self as actions, describe};
use trimtab_fleet::rows::PauseRow;
use trimtab_schemas::{Glob, Lift, PauseRule, ResumeTarget};

use super::{print_paths, who};
use crate::args::{Format, Resume};
use crate::exit::Exit;
use crate::output::{self, counted, plain};
use crate::settings::Settings;

/// Pauses what `glob` matches. With no glob, lists the pauses.
pub(crate) async fn pause(
    settings: &Settings,
    glob: Option<Glob>,
    reason: Option<String>,
) -> Result<Exit> {
    let Some(glob) = glob else {
        return list(settings).await;
    };
    let (id, paths) = actions::pause(
        &settings.backends(IfMissing::Create).await?,
        &glob,
        &who(reason),
    )
    .await?;
    print_paths(settings.format, "paused", &paths);
    output::note(format_args!(
        "{glob} is paused: {} now, and any declared later. Runs under way go on. This is pause {id}",
        counted(paths.len(), "resource")
    ));
    Ok(Exit::Success)
}

async fn list(settings: &Settings) -> Result<Exit> {
    let pauses = pauses::get(&*settings.store().await?).await?.0;
    let row = |(place, rule): (usize, &PauseRule)| {
        let (id, state) = if rule.paused {
            (rule.id(), "paused".to_owned())
        } else {
            (
                "-".to_owned(),
                format!("exception to {}", pauses.excepted_by(place).join(", ")),
            )
        };
        let reason = plain(rule.reason.as_deref().unwrap_or("-"));
        [
            id,
            rule.glob.to_string(),
            state,
            format!("{:.0}", rule.at),
            plain(&rule.author.by),
            reason,
        ]
    };
    match settings.format {
        Format::Json => output::json(&PauseRow::all(&pauses)),
        Format::Table if pauses.rules.is_empty() => output::note("nothing is paused"),
        Format::Table => output::table(
            ["ID", "GLOB", "STATE", "SINCE", "BY", "REASON"],
            pauses.rules.iter().enumerate().map(row),
        ),
    }
    Ok(Exit::Success)
}

pub(crate) async fn resume(settings: &Settings, args: Resume) -> Result<Exit> {
    let target = actions::target(args.glob, args.id, args.rollout).map_err(anyhow::Error::msg)?;
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let resumed = actions::resume(&backends, &target, &who(args.reason)).await?;
    backends.queue.close().await;
    print_paths(settings.format, "resumed", &resumed.paths);
    if let Some(lift) = &resumed.lift {
        let verb = if matches!(lift, Lift::End(_)) {
            "ended"
        } else {
            "made an exception to"
        };
        lift.pauses()
            .iter()
            .for_each(|pause| output::note(plain(format_args!("{verb} {}", describe(pause)))));
    }
    resumed
        .rollouts
        .iter()
        .for_each(|name| output::note(format_args!("the rollout of {name} goes on")));
    actions::still_holding(&resumed)
        .iter()
        .for_each(output::warning);
    match target {
        _ if resumed.lift.is_some() || !resumed.rollouts.is_empty() => {}
        ResumeTarget::Glob(glob) => {
            output::note(format_args!("nothing in {glob} was paused or halted"))
        }
        ResumeTarget::Rollouts(glob) => {
            output::note(format_args!("no rollout in {glob} was halted"))
        }
        ResumeTarget::Pause { .. } => {}
    }
    Ok(Exit::Success)
}
