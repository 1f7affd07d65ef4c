//! Decides what people are told of, and gathers like notices into a few messages.

use std::time::Duration;

use trimtab_schemas::notice::{Batch, Mailbag, Notice, Topic};
use trimtab_schemas::{Cause, Id, Record, RetryPolicy, Timestamp, limits};

use crate::{Commit, generalise_cause, held_plan};

/// How long a cause's first notice waits for others.
const GATHERING: Duration = Duration::from_secs(2);
/// The least time after each message of one cause. The last is repeated.
const PAUSES_SECONDS: [u64; 4] = [10, 60, 300, 900];
/// After this long with nothing to tell, a cause's next message is a first one again.
const QUIET: Duration = Duration::from_secs(900);
/// Further causes share one thread for each topic.
const MOST_THREADS: usize = 20;
const OTHER_CAUSES: &str = "several causes";
const MOST_PATHS: usize = 10;
const REASON_BYTES: usize = 500;
/// How long a worker has to send a message before another may.
const SENDING_TIME: Duration = Duration::from_secs(20);
const MOST_REFUSALS: u32 = 8;
const RETRY: RetryPolicy = RetryPolicy::from_millis(1000, 120_000, u32::MAX);

/// Returns what to tell of `commit`, which replaces `old`. `fresh` gives unused ids.
pub fn of_commit(
    old: &Record,
    commit: &Commit,
    now: Timestamp,
    fresh: impl Fn() -> Id,
) -> Vec<Notice> {
    let new = &commit.record;
    let notice = |(topic, reason): (Topic, String)| {
        let failure = new
            .observed
            .failure
            .as_ref()
            .filter(|_| topic == Topic::Parked);
        let root = failure.and_then(|failure| failure.root_cause.as_ref());
        let cause = generalise_cause(root.unwrap_or(&reason), Some(&new.path));
        Notice {
            id: fresh(),
            at: now,
            topic,
            path: new.path.clone(),
            reason: limits::clip(&reason, REASON_BYTES),
            cause: limits::clip(&cause, REASON_BYTES),
            plan_id: held_plan(new)
                .filter(|_| topic == Topic::Held)
                .map(str::to_owned),
        }
    };
    let news = [
        (Topic::Held, newly_held(old, new)),
        (Topic::Parked, newly_parked(old, new)),
        (Topic::Recovered, recovered(old, new)),
        (Topic::Drift, new_drift(old, new)),
        (Topic::Halted, newly_halted(old, commit)),
    ];
    news.into_iter()
        .filter_map(|(topic, reason)| Some(notice((topic, reason?))))
        .collect()
}

/// A drift check that holds the same plan again is no news.
fn newly_held(old: &Record, new: &Record) -> Option<String> {
    let run = old.run.as_ref().filter(|_| new.run.is_none())?;
    let earlier = old
        .observed
        .findings
        .as_ref()
        .and_then(|findings| findings.plan_id.as_deref());
    let is_repeat = run.cause == Cause::Drift && earlier.is_some() && earlier == held_plan(new);
    new.observed.held.clone().filter(|_| !is_repeat)
}

fn parked_delivery(record: &Record) -> Option<&String> {
    let delivery = record
        .observed
        .delivery
        .as_ref()
        .filter(|delivery| delivery.parked)?;
    delivery.failure.as_ref()
}

fn newly_parked(old: &Record, new: &Record) -> Option<String> {
    let has_tried = new.observed.ended_at != old.observed.ended_at;
    // A refusal clears and sets the flag in one commit, and leaves a dead letter.
    let is_new = !old.observed.parked || (has_tried && new.outbox.dead_letter.is_some());
    if new.observed.parked && is_new {
        return new
            .observed
            .failure
            .as_ref()
            .map(|failure| failure.summary());
    }
    let failure = parked_delivery(new).filter(|_| parked_delivery(old).is_none())?;
    Some(format!("cannot deliver its outputs: {failure}"))
}

fn recovered(old: &Record, new: &Record) -> Option<String> {
    (old.observed.was_parked && !new.observed.was_parked).then(|| "a run has succeeded".to_owned())
}

fn new_drift(old: &Record, new: &Record) -> Option<String> {
    let [before, after] = [old, new].map(|record| {
        record
            .observed
            .findings
            .as_ref()
            .filter(|findings| findings.drift.is_some())
    });
    let is_same = before
        .zip(after)
        .is_some_and(|(before, after)| before.summary == after.summary);
    Some(format!(
        "drift was found and not mended: {}",
        after.filter(|_| !is_same)?.drift.as_ref()?
    ))
}

fn newly_halted(
    old: &Record,
    Commit {
        record, rollout, ..
    }: &Commit,
) -> Option<String> {
    let has_failed = |record: &Record| record.member.is_some_and(|member| member.failed);
    let is_its_halt = rollout.as_ref()?.halted_by.as_ref() == Some(&record.path);
    (is_its_halt && has_failed(record) && !has_failed(old))
        .then(|| format!("its failure has halted the rollout of {}", record.rollout()))
}

/// Adds `notice` to the next message about its cause.
pub fn gather(bag: &mut Mailbag, notice: Notice, now: Timestamp) {
    bag.threads
        .retain(|_, thread| thread.gathered.is_some() || now < thread.not_before + QUIET);
    // Tell what was gathered of this resource first, or its latest message would be out of date.
    for thread in bag.threads.values_mut() {
        let is_outdated =
            |batch: &Batch| batch.first.topic != notice.topic && batch.paths.contains(&notice.path);
        if thread.gathered.as_ref().is_some_and(is_outdated) {
            thread.not_before = thread.not_before.min(now);
        }
    }
    let name_of = |cause: &str| format!("{} {cause}", notice.topic.as_str());
    let has_room =
        bag.threads.len() < MOST_THREADS || bag.threads.contains_key(&name_of(&notice.cause));
    let cause = if has_room {
        &notice.cause
    } else {
        OTHER_CAUSES
    };
    let thread = bag.threads.entry(name_of(cause)).or_default();
    match &mut thread.gathered {
        Some(batch) if batch.paths == [notice.path.clone()] => {
            (batch.reason, batch.first.plan_id) = (notice.reason, notice.plan_id);
        }
        Some(batch) => {
            batch.count += usize::from(!batch.paths.contains(&notice.path));
            if batch.reason != notice.reason {
                batch.reason = cause.to_owned();
            }
            if batch.paths.len() < MOST_PATHS && !batch.paths.contains(&notice.path) {
                batch.paths.push(notice.path);
            }
        }
        None => {
            thread.not_before = thread.not_before.max(now + GATHERING);
            thread.gathered = Some(Batch {
                reason: notice.reason.clone(),
                count: 1,
                paths: vec![notice.path.clone()],
                first: notice,
            });
        }
    }
}

/// When [`claim`] will next have a message, if anything is still to be told.
pub fn next_due(bag: &Mailbag) -> Option<Timestamp> {
    let waiting = bag
        .threads
        .values()
        .filter(|thread| thread.gathered.is_some());
    let first = waiting.map(|thread| thread.not_before).min();
    bag.sending.as_ref().map(|_| bag.busy_until).or(first)
}

/// Takes the next message that is due by `due_by`, for the caller to send.
pub fn claim(bag: &mut Mailbag, now: Timestamp, due_by: Timestamp) -> Option<Batch> {
    if bag.sending.is_some() && bag.busy_until > now {
        return None;
    } else if bag.sending.is_none() {
        let due = bag
            .threads
            .values_mut()
            .filter(|thread| thread.gathered.is_some() && thread.not_before <= due_by);
        let thread =
            due.min_by_key(|thread| thread.gathered.as_ref().map(|batch| batch.first.at))?;
        let pause = PAUSES_SECONDS[thread.sent.min(PAUSES_SECONDS.len() - 1)];
        (thread.sent, thread.not_before) = (thread.sent + 1, now + Duration::from_secs(pause));
        bag.sending = thread.gathered.take();
    }
    bag.busy_until = now + SENDING_TIME;
    bag.sending.clone()
}

/// What came of posting a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Posted {
    Taken,
    /// The receiver refused this message, which says nothing against the next.
    Refused,
    Failed,
}

/// Records how the sending of the message `id` went. Returns whether the message is dropped, which
/// it is once it has been refused so often that the next must get its turn.
pub fn settle(bag: &mut Mailbag, id: Id, posted: Posted, now: Timestamp) -> bool {
    if bag
        .sending
        .as_ref()
        .is_none_or(|batch| batch.first.id != id)
    {
        return false;
    }
    bag.refusals += u32::from(posted == Posted::Refused);
    let is_dropped = bag.refusals >= MOST_REFUSALS;
    if posted == Posted::Taken || is_dropped {
        (bag.sending, bag.failures, bag.refusals) = (None, 0, 0);
    } else {
        bag.failures = bag.failures.saturating_add(1);
        bag.busy_until = now + RETRY.delay(bag.failures, id.seed());
    }
    is_dropped
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gathers a notice every 60 ms, and returns the messages that a sender would have sent.
    fn messages(count: usize, cause: impl Fn(usize) -> String) -> Vec<Batch> {
        let (mut bag, mut sent) = (Mailbag::default(), Vec::new());
        for step in 0..count + 20_000 {
            let now = Timestamp::from_millis(60 * step as i64);
            if step < count {
                let path = format!("t/a/k/r{step}").parse().unwrap();
                let notice = Notice {
                    id: Id::default(),
                    at: now,
                    topic: Topic::Parked,
                    path,
                    reason: cause(step),
                    cause: cause(step),
                    plan_id: None,
                };
                gather(&mut bag, notice, now);
            }
            if let Some(batch) = claim(&mut bag, now, now) {
                settle(&mut bag, batch.first.id, Posted::Taken, now);
                sent.push(batch);
            }
        }
        assert_eq!(sent.iter().map(|batch| batch.count).sum::<usize>(), count);
        sent
    }

    #[test]
    fn five_thousand_failures_in_five_minutes_make_a_few_messages_that_count_them_all() {
        assert_eq!(messages(5000, |_| "no quota".to_owned()).len(), 4);
        assert_eq!(
            messages(5000, |step| format!("cause {step}")).len(),
            MOST_THREADS + 4
        );
    }
}
