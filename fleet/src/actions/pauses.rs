//! Pausing and resuming, and how their outcome is put into words.

use trimtab_backends::Backends;
use trimtab_schemas::{Glob, Invalid, Lift, PauseRule, ResumeTarget};

use crate::error::{FleetError, Result};
use crate::pause::Resumed;
use crate::rows::{self, PauseRow};
use crate::who::Who;

/// Pauses `glob`, for the resources that it matches now and any declared later.
pub async fn pause(backends: &Backends, glob: &Glob, who: &Who) -> Result<rows::Paused> {
    let rule = PauseRule::pause(
        glob.clone(),
        who.author(),
        who.reason.clone(),
        backends.clock.now(),
    );
    Ok(rows::Paused {
        id: rule.id(),
        paused: crate::pause::pause(backends, rule).await?,
    })
}

/// Turns the arguments of `resume` into its target. Fails if they do not go together.
pub fn target(
    glob: Option<Glob>,
    id: Option<String>,
    rollout: bool,
) -> Result<ResumeTarget, Invalid> {
    match (glob, id, rollout) {
        (Some(glob), None, false) => Ok(ResumeTarget::Glob(glob)),
        (Some(glob), None, true) => Ok(ResumeTarget::Rollouts(glob)),
        (part, Some(id), false) => Ok(ResumeTarget::Pause { id, part }),
        (_, Some(_), true) => Err("`id` names a pause, so it cannot go with `rollout`".into()),
        (None, None, _) => Err("a resume needs a `glob`, or the `id` of a pause".into()),
    }
}

/// Resumes `target`. Fails if it names no existing pause, or if nothing was resumed although a
/// pause or a halted rollout holds the target.
pub async fn resume(
    backends: &Backends,
    target: &ResumeTarget,
    who: &Who,
) -> Result<rows::Resumed> {
    let resumed =
        crate::pause::resume(backends, target, &who.author(), who.reason.as_deref()).await?;
    let Some(resumed) = resumed else {
        let what = match target {
            ResumeTarget::Pause {
                part: Some(part), ..
            } => format!("has that id and holds part of {part}"),
            _ => "has that id".to_owned(),
        };
        return Err(FleetError::NotFound(format!(
            "no pause {what}; `trimtab pause` lists the pauses"
        )));
    };
    if resumed.lift.is_some() || !resumed.rollouts.is_empty() {
        return Ok(row_of(resumed, target));
    }
    let mut causes = resumed.still_halted.clone();
    if let ResumeTarget::Glob(glob) = target
        && !resumed.still_paused.is_empty()
    {
        let which = if resumed.is_ambiguous {
            "several pauses"
        } else {
            "no pause"
        };
        let pauses = Vec::from_iter(resumed.still_paused.iter().map(describe)).join("; ");
        let advice = "`trimtab resume --id ID` ends one pause, whoever made it";
        causes.insert(
            0,
            format!(
                "nothing was resumed, since you have {which} of {glob}. Still in force: {pauses}. {advice}"
            ),
        );
    }
    if !causes.is_empty() {
        return Err(FleetError::Conflict(causes.join("; ")));
    }
    Ok(row_of(resumed, target))
}

fn describe(pause: &PauseRule) -> String {
    format!("pause {} ({pause})", pause.id())
}

fn row_of(resumed: Resumed, target: &ResumeTarget) -> rows::Resumed {
    let (ended, excepted) = match &resumed.lift {
        Some(Lift::End(pauses)) => (&pauses[..], &[][..]),
        Some(Lift::Except(pauses)) => (&[][..], &pauses[..]),
        None => Default::default(),
    };
    let mut notes = Vec::from_iter(
        ended
            .iter()
            .map(|pause| format!("ended {}", describe(pause))),
    );
    notes.extend(
        excepted
            .iter()
            .map(|pause| format!("made an exception to {}", describe(pause))),
    );
    notes.extend(
        resumed
            .rollouts
            .iter()
            .map(|name| format!("the rollout of {name} goes on")),
    );
    match target {
        ResumeTarget::Glob(glob) if notes.is_empty() => {
            notes.push(format!("nothing in {glob} was paused or halted"))
        }
        ResumeTarget::Rollouts(glob) if notes.is_empty() => {
            notes.push(format!("no rollout in {glob} was halted"))
        }
        _ => {}
    }
    let holding = resumed
        .still_paused
        .iter()
        .map(|pause| format!("{} still holds", describe(pause)));
    let rows = |pauses: &[PauseRule]| Vec::from_iter(pauses.iter().map(PauseRow::from));
    rows::Resumed {
        ended: rows(ended),
        excepted: rows(excepted),
        still_paused: rows(&resumed.still_paused),
        warnings: holding.chain(resumed.still_halted).collect(),
        resumed: resumed.paths,
        rollouts: resumed.rollouts,
        notes,
    }
}
