//! What a handler is given for one step, and what it can answer.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_schemas::terraform::Findings;
use trimtab_schemas::{Action, Gauge, Halt, Output, Outputs, StatePath, Timestamp, canonical, limits};

use super::Services;

/// Enough for one more call, with its retries.
const TIME_FOR_A_CALL: Duration = Duration::from_secs(15);
/// A held plan's lines lie in the record. The run's log has them all.
const MOST_PLAN_LINES: usize = 40;
const PLAN_LINE_BYTES: usize = 400;
const PLAN_ID_DIGITS: usize = 16;

/// It has no `Debug`, since `spec` and `connection` hold the values of their references.
pub(crate) struct Step<'a> {
    pub(crate) backends: &'a Backends,
    pub(crate) services: &'a Services,
    pub(crate) path: &'a StatePath,
    /// The paths that the resource had before it was renamed, oldest first.
    pub(crate) former_paths: Vec<StatePath>,
    /// The name of the source that declares the resource.
    pub(crate) source: &'a str,
    pub(crate) action: Action,
    pub(crate) dry_run: bool,
    pub(crate) spec: Value,
    pub(crate) connection: Value,
    /// The same, with its references unresolved.
    pub(crate) written_connection: Value,
    /// What the step before this one left. `None` at the first.
    pub(crate) previous: Option<trimtab_schemas::Step>,
    /// A person wanted this run: it is no retry, drift check or consequence of a parent's.
    pub(crate) is_asked_for: bool,
    /// The handler's own. It is committed with every outcome, lasts from run to run, and holds no secret.
    pub(crate) memory: Value,
    /// The step is cut off then.
    pub(crate) ends_by: Timestamp,
    /// Texts to mask. A handler adds those that it reads by itself.
    pub(crate) secrets: Vec<String>,
    pub(crate) log: Vec<String>,
    /// The id of the plan that a person has approved.
    pub(crate) approved_plan: Option<&'a str>,
    /// Set by [`require_approval`](Self::require_approval) when it holds the run.
    pub(crate) held_plan: Option<Findings>,
}

/// One line of a plan that may need approval.
pub(crate) struct Deletion {
    /// Tells the object from a later one of the same name, which an approval does not cover.
    pub(crate) uid: String,
    /// Such as `prune PersistentVolumeClaim data`.
    pub(crate) what: String,
    /// Why a person must approve it. `None` for an object that is only deleted along with such a one.
    pub(crate) risk: Option<String>,
}

impl Deletion {
    pub(crate) fn of(live: &Value, what: String, risk: Option<String>) -> Self {
        Self { uid: live["metadata"]["uid"].as_str().unwrap_or_default().to_owned(), what, risk }
    }

    fn line(&self) -> String {
        self.risk.as_ref().map_or_else(|| self.what.clone(), |risk| format!("{}: {risk}", self.what))
    }
}

impl Step<'_> {
    /// What the resource has made or found is named after this path, also after a move.
    pub(crate) fn original_path(&self) -> &StatePath {
        self.former_paths.first().unwrap_or(self.path)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.backends.clock.now()
    }

    pub(crate) fn masked(&self, text: &str) -> String {
        crate::mask::masked_log(text.as_bytes(), &self.secrets)
    }

    pub(crate) fn masked_log(&self) -> String {
        self.masked(&self.log.iter().flat_map(|line| [line, "\n"]).collect::<String>())
    }

    /// A memory that cannot be read is no empty one: it may list all that the resource has made.
    pub(crate) fn recall<T: DeserializeOwned + Default>(&self) -> Result<T, Failed> {
        let unreadable = |_| {
            Failed::refused(
                "what its earlier runs remembered cannot be read; upgrade trimtab, or `trimtab forget` it",
            )
        };
        Ok(Option::<T>::deserialize(&self.memory).map_err(unreadable)?.unwrap_or_default())
    }

    pub(crate) fn remember(&mut self, memory: &impl Serialize) {
        self.memory = serde_json::json!(memory);
    }

    /// If so, the rest belongs in another step.
    pub(crate) fn is_late(&self) -> bool {
        !self.dry_run && self.now() + TIME_FOR_A_CALL > self.ends_by
    }

    /// Holds the run for `trimtab approve`, unless a person has approved exactly these deletions.
    pub(crate) fn require_approval(&mut self, deletions: &[Deletion]) -> Result<(), Failed> {
        let mut deletions = Vec::from_iter(deletions);
        deletions.sort_by_key(|deletion| (deletion.risk.is_none(), &deletion.what, &deletion.uid));
        let objects = Vec::from_iter(deletions.iter().map(|deletion| [&deletion.what, &deletion.uid]));
        let mut id = canonical::sha256_hex(serde_json::json!(objects).to_string().as_bytes());
        id.truncate(PLAN_ID_DIGITS);
        if self.approved_plan == Some(id.as_str()) {
            return Ok(());
        }
        let lines = Vec::from_iter(deletions.iter().map(|deletion| deletion.line()));
        let shown = lines.iter().take(MOST_PLAN_LINES);
        let mut summary = Vec::from_iter(shown.map(|line| limits::clip(&self.masked(line), PLAN_LINE_BYTES)));
        if lines.len() > MOST_PLAN_LINES {
            summary.push(format!("and {} more, which `trimtab logs` lists", lines.len() - MOST_PLAN_LINES));
        }
        self.log.extend(lines.iter().map(|line| format!("with approval, it would {line}")));
        self.held_plan = Some(Findings { plan_id: Some(id), summary, ..Findings::default() });
        let outdated = if self.approved_plan.is_some() { "the approved plan is not this one; " } else { "" };
        let first = lines.first().map_or("", String::as_str);
        Err(Failed::held(format!("{outdated}it needs approval to {first}")))
    }

    pub(crate) fn holds(&self, lock: &str) -> bool {
        self.previous.as_ref().is_some_and(|step| step.lock.as_deref() == Some(lock))
    }

    /// The purpose of the Job that succeeded just before this step. One that fails ends the run.
    pub(crate) fn finished_job(&self) -> Option<&str> {
        Some(&self.previous.as_ref()?.job.as_ref()?.purpose)
    }
}

#[derive(Default)]
pub(crate) struct Done {
    pub(crate) outputs: Outputs,
    pub(crate) gauges: Vec<Gauge>,
    pub(crate) renew_at: Option<Timestamp>,
}

pub(crate) enum Outcome {
    Done(Done),
    Next(Next),
    /// Runs a Job, behind the same fence as a module's, and then takes another step.
    Job(Box<JobOrder>),
}

impl Outcome {
    /// With outputs that are not sensitive.
    pub(crate) fn done<const N: usize>(outputs: [(&str, Value); N]) -> Self {
        let outputs =
            outputs.into_iter().map(|(name, value)| (name.to_owned(), Output { value, sensitive: false }));
        Self::Done(Done { outputs: outputs.collect(), ..Done::default() })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pause {
    None,
    /// Looks thin out as the step ages, to one in this long.
    Polling(Duration),
    Until(Timestamp),
}

pub(crate) struct Next {
    pub(crate) label: String,
    pub(crate) pause: Pause,
    /// Nothing is under way, so the time does not count against the timeout.
    pub(crate) is_waiting: bool,
    pub(crate) lock: Option<String>,
}

impl Next {
    pub(crate) fn at_once(label: impl Into<String>) -> Self {
        Self { label: label.into(), pause: Pause::None, is_waiting: false, lock: None }
    }

    pub(crate) fn polling(label: impl Into<String>, longest: Duration) -> Self {
        Self { pause: Pause::Polling(longest), ..Self::at_once(label) }
    }

    pub(crate) fn until(label: impl Into<String>, at: Timestamp) -> Self {
        Self { pause: Pause::Until(at), ..Self::at_once(label) }.waiting()
    }

    pub(crate) fn waiting(self) -> Self {
        Self { is_waiting: true, ..self }
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.pause != Pause::None
    }

    /// `now` is within a step that got its label at `since`.
    pub(crate) fn time(&self, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        match self.pause {
            Pause::None => None,
            Pause::Polling(longest) => {
                Some(now + (now.since(since) / 4).max(Duration::from_secs(1)).min(longest))
            }
            Pause::Until(at) => Some(at),
        }
    }
}

impl From<Next> for Outcome {
    fn from(next: Next) -> Self {
        Self::Next(next)
    }
}

/// It has no `Debug`, since `input` holds secrets.
pub(crate) struct JobOrder {
    pub(crate) label: String,
    pub(crate) lock: Option<String>,
    /// A word. A run has at most one Job for each.
    pub(crate) purpose: &'static str,
    /// With its references unresolved.
    pub(crate) connection: Value,
    pub(crate) namespace: String,
    /// Gives the Pod's spec, from the name of the Job's input Secret. Its last container is `job`.
    pub(crate) pod: Box<dyn Fn(&str) -> Value + Send + Sync>,
    pub(crate) input: BTreeMap<String, String>,
}

/// Why a step did not succeed.
pub(crate) struct Failed {
    pub(crate) cause: String,
    pub(crate) halt: Option<Halt>,
}

impl Failed {
    /// It is retried.
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), halt: None }
    }

    pub(crate) fn refused(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), halt: Some(Halt::Refused) }
    }

    pub(crate) fn held(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), halt: Some(Halt::Held) }
    }
}

impl<E: std::error::Error> From<E> for Failed {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}
