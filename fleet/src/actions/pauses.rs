//! Pausing and resuming, and how their outcome is put into words.

use trimtab_backends::Backends;
use trimtab_schemas::{Glob, Invalid, PauseRule, ResumeTarget, StatePath};

use crate::error::{FleetError, Result};
use crate::pause::Resumed;
use crate::who::Who;

/// Pauses `glob`. Returns the new pause's id, and the resources that it matches now.
pub async fn pause(
    backends: &Backends,
    glob: &Glob,
    who: &Who,
) -> Result<(String, Vec<StatePath>)> {
    let rule = PauseRule::pause(
        glob.clone(),
        who.author(),
        who.reason.clone(),
        backends.clock.now(),
    );
    Ok((rule.id(), crate::pause::pause(backends, rule).await?))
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
pub async fn resume(backends: &Backends, target: &ResumeTarget, who: &Who) -> Result<Resumed> {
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
        return Ok(resumed);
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
    Ok(resumed)
}

pub fn describe(pause: &PauseRule) -> String {
    format!("pause {} ({pause})", pause.id())
}

/// A line for each pause and halt that still holds something that the resume named.
pub fn still_holding(resumed: &Resumed) -> Vec<String> {
    let pauses = resumed
        .still_paused
        .iter()
        .map(|pause| format!("{} still holds", describe(pause)));
    pauses.chain(resumed.still_halted.iter().cloned()).collect()
}
