//! Waves, soaks and halts.
//!
//! A change makes its resource a member until it is ready. A member that waits for an earlier wave has no timer:
//! whoever leaves a wave keeps a call in its outbox until the next wave is due.

use trimtab_schemas::{
    Declared, Lane, Member, Program, Record, RolloutState, StatePath, Timestamp, WaveCall,
};

use crate::due;

pub(crate) const POOL: &str = "rollout ";

pub(crate) fn pool(record: &Record) -> String {
    format!("{POOL}{}", record.rollout())
}

/// New credentials alone are not held up, since the old ones may have stopped working.
pub fn is_paced(old: &Declared, new: &Declared) -> bool {
    let is_builtin =
        |declared: &Declared| matches!(declared.module.program, Program::Builtin { .. });
    let has_same_module = old.module.program.does_the_same_as(&new.module.program)
        && old.module.does_the_same_as(&new.module);
    old.delete
        || (&old.input, &old.provision, &old.parents) != (&new.input, &new.provision, &new.parents)
        || !(has_same_module || is_builtin(old) && is_builtin(new))
}

/// The producer's part, which only adds members and moves them. Workers take them out.
pub(crate) fn enlist(next: &mut Record, stored: Option<&Record>) {
    let declared = &next.desired.declared;
    let Some(pace) = declared.pace.filter(|_| !declared.delete) else {
        return;
    };
    let is_new_change = stored.is_none_or(|stored| {
        let old = &stored.desired;
        let was_unpaced = (old.orphaned || old.declared.pace.is_none())
            && next.covered.generation != next.desired.generation;
        was_unpaced
            || (old.generation != next.desired.generation && is_paced(&old.declared, declared))
    });
    let Some(old) = next.member.or(is_new_change.then(Member::default)) else {
        return;
    };
    if next.member.is_some() && old.wave != pace.wave {
        call(next, WaveCall::IfAfter(old.wave));
    }
    next.member = Some(Member {
        wave: pace.wave,
        started: old.started && !is_new_change,
        ..old
    });
}

fn call(record: &mut Record, call: WaveCall) {
    record.outbox.wave = Some(record.outbox.wave.map_or(call, |earlier| earlier.min(call)));
}

/// What a member that is not running has yet to tell its rollout.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum News {
    Ready,
    Withdrawn,
    Failed,
}

pub(crate) fn news(record: &Record) -> Option<News> {
    let (member, desired) = (record.member?, &record.desired);
    if desired.declared.delete || desired.orphaned || desired.declared.pace.is_none() {
        Some(News::Withdrawn)
    } else if record.observed.applied_generation == desired.generation {
        Some(News::Ready)
    } else {
        (member.started && record.observed.parked && !member.failed).then_some(News::Failed)
    }
}

pub(crate) fn tell(
    record: &mut Record,
    news: News,
    mut state: RolloutState,
    now: Timestamp,
) -> RolloutState {
    let Some(member) = record.member.take() else {
        return state;
    };
    if news == News::Failed {
        state.failures += 1;
        if record
            .desired
            .declared
            .pace
            .is_some_and(|pace| state.failures >= pace.max_failures)
        {
            state.halted_by.get_or_insert_with(|| record.path.clone());
        }
        record.member = Some(Member {
            failed: true,
            ..member
        });
        return state;
    }
    state.failures = state.failures.saturating_sub(member.failed.into());
    state
        .ready_at
        .extend((news == News::Ready).then_some((member.wave, now)));
    // A halt that holds nothing would go unseen until it caught the next change.
    let ends_halt = state.failures == 0 && !state.has_several && state.halted_by.take().is_some();
    call(
        record,
        if ends_halt {
            WaveCall::Always
        } else {
            WaveCall::IfAfter(member.wave)
        },
    );
    state
}

/// `resume` lets the rollout go on without this member, if it has failed. `None` if it has not.
pub fn skip_failed_member(
    record: &Record,
    state: &RolloutState,
    now: Timestamp,
) -> Option<(Record, RolloutState)> {
    record
        .member
        .filter(|member| member.failed && member.started && record.observed.parked)?;
    let mut next = record.clone();
    next.due = due::now_or_sooner(next.due, now, Lane::Foreground);
    let state = tell(&mut next, News::Withdrawn, state.clone(), now);
    Some((next, state))
}

/// Ends a halt. `record` is any of the rollout's, and carries the call.
pub fn lift_halt(record: &Record, state: &RolloutState, now: Timestamp) -> (Record, RolloutState) {
    let mut next = record.clone();
    next.due = due::now_or_sooner(next.due, now, Lane::Foreground);
    call(&mut next, WaveCall::Always);
    (
        next,
        RolloutState {
            halted_by: None,
            failures: 0,
            ..state.clone()
        },
    )
}

/// Why a change may not begin.
#[derive(Debug, PartialEq)]
pub(crate) enum Hold<'a> {
    Halted(&'a StatePath),
    Behind(usize, &'a StatePath),
    Soaking(Timestamp),
}

/// A member that failed may try a new generation during a halt, or no mend could be shown to work. The one that
/// caused the halt goes ahead of earlier waves too, since they are held.
pub(crate) fn hold<'a>(
    record: &Record,
    state: &'a RolloutState,
    now: Timestamp,
) -> Option<Hold<'a>> {
    let member = record.member.filter(|member| !member.started)?;
    if let Some(failed) = state.halted_by.as_ref().filter(|_| !member.failed) {
        return Some(Hold::Halted(failed));
    } else if state.halted_by.as_ref() == Some(&record.path) {
        return None;
    } else if let Some((wave, path)) = state.first.as_ref().filter(|(wave, _)| *wave < member.wave)
    {
        return Some(Hold::Behind(*wave, path));
    }
    let ready_at = state
        .ready_at
        .range(..member.wave)
        .map(|(_, at)| *at)
        .max()?;
    Some(ready_at + record.desired.declared.pace?.soak?.duration())
        .filter(|until| *until > now)
        .map(Hold::Soaking)
}

/// Whether the halt of its rollout is what keeps it.
pub fn is_halted(record: &Record, state: &RolloutState) -> bool {
    matches!(
        hold(record, state, Timestamp::default()),
        Some(Hold::Halted(_))
    )
}

/// Whether drift checks can go on meanwhile: its snapshot is of what was applied.
pub(crate) fn has_old_version(record: &Record) -> bool {
    record.observed.success.is_some()
        && record.covered.generation == record.observed.applied_generation
}
