//! Paces a change across a Module's resources, with waves, soaks and halts.
//!
//! A changed resource is a *member* of its Module's rollout until it is ready. A wave starts once
//! the earlier waves have no members and have *soaked*: stayed ready for a set time. Too many
//! parked members *halt* the rollout until a person resumes it.
//!
//! A member that waits for an earlier wave needs no timer. Each resource that leaves a wave keeps a
//! [`WakeWave`] in its outbox until the next wave's members have been made due.

use trimtab_schemas::{
    Declared, Lane, Member, Program, Record, RolloutState, StatePath, Timestamp, WakeWave,
};

use crate::due;

/// The prefix of the names of the pools that enforce a rollout's `max_concurrent`.
pub(crate) const POOL: &str = "rollout ";

/// Returns the name of the pool of the record's rollout.
pub(crate) fn pool(record: &Record) -> String {
    format!("{POOL}{}", record.rollout())
}

/// Whether the change from `old` to `new` must wait for its wave. New credentials alone (secret
/// values, or a built-in type's connection) do not wait, since the old ones may have stopped
/// working.
pub fn is_paced(old: &Declared, new: &Declared) -> bool {
    let is_builtin =
        |declared: &Declared| matches!(declared.module.program, Program::Builtin { .. });
    let has_same_module = old.module.program.does_the_same_as(&new.module.program)
        && old.module.does_the_same_as(&new.module);
    old.delete
        || (&old.input, &old.provision, &old.parents) != (&new.input, &new.provision, &new.parents)
        || !(has_same_module || is_builtin(old) && is_builtin(new))
}

/// Makes `next` a member of its rollout if it has a change to pace, or moves a member to its newly
/// declared wave. This is the producer's part. Members leave through [`apply_news`].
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
        call(next, WakeWave::IfAfter(old.wave));
    }
    next.member = Some(Member {
        wave: pace.wave,
        started: old.started && !is_new_change,
        ..old
    });
}

/// Adds a *call*, which is a wake-up for the rollout's members, to the outbox. The outbox holds one
/// call, so of two it keeps the one that wakes members in more cases.
fn call(record: &mut Record, call: WakeWave) {
    record.outbox.wave = Some(record.outbox.wave.map_or(call, |earlier| earlier.min(call)));
}

/// What a member with no run has yet to report to its rollout.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum News {
    /// The member's change has been applied.
    Ready,
    /// The member leaves without its change being applied, as when it is deleted or orphaned.
    Withdrawn,
    /// The member's change has started, and the resource is now parked.
    Failed,
}

/// Returns what the record has yet to report to its rollout, if anything.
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

/// Applies `news` to the record and to the rollout's `state`, and returns the new state. A failed
/// member stays in the rollout, and may halt it. Any other member leaves, and adds a call to wake
/// the next wave.
pub(crate) fn apply_news(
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
    // End the halt when the last member leaves and no failure remains. A halt that holds no
    // resource would go unnoticed until it held up the next change.
    let ends_halt = state.failures == 0 && !state.has_several && state.halted_by.take().is_some();
    call(
        record,
        if ends_halt {
            WakeWave::Always
        } else {
            WakeWave::IfAfter(member.wave)
        },
    );
    state
}

/// Takes a failed member out of its rollout, so that `trimtab resume` can let the rest go on.
/// Returns the new record and state, or `None` if the record is not a failed, parked member.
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
    let state = apply_news(&mut next, News::Withdrawn, state.clone(), now);
    Some((next, state))
}

/// Ends a rollout's halt, and resets its count of failures. `record` may be any resource of the
/// rollout: its outbox carries the call that wakes the members.
pub fn lift_halt(record: &Record, state: &RolloutState, now: Timestamp) -> (Record, RolloutState) {
    let mut next = record.clone();
    next.due = due::now_or_sooner(next.due, now, Lane::Foreground);
    call(&mut next, WakeWave::Always);
    (
        next,
        RolloutState {
            halted_by: None,
            failures: 0,
            ..state.clone()
        },
    )
}

/// Why a rollout does not let a member's change begin.
#[derive(Debug, PartialEq)]
pub(crate) enum Hold<'a> {
    /// The failure of this resource has halted the rollout.
    Halted(&'a StatePath),
    /// This earlier wave still has a member, at this path.
    Behind(usize, &'a StatePath),
    /// The earlier waves are soaking until this time.
    Soaking(Timestamp),
}

/// Returns why the record's change may not begin, or `None` if it may.
///
/// A member that has failed may try a new generation during a halt, or no fix could be shown to
/// work. The member that caused the halt does not wait for earlier waves either, since the halt is
/// holding those waves.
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

/// Whether the record's change is held back because its rollout is halted.
pub fn is_halted(record: &Record, state: &RolloutState) -> bool {
    matches!(
        hold(record, state, Timestamp::default()),
        Some(Hold::Halted(_))
    )
}

/// Whether the record's snapshot is of the generation that was last applied successfully. If so,
/// drift checks can run that snapshot while a rollout holds the change back.
pub(crate) fn has_old_version(record: &Record) -> bool {
    record.observed.success.is_some()
        && record.covered.generation == record.observed.applied_generation
}
