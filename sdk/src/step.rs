//! What a handler is given for one step, and what it can answer.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_schemas::changes::ObjectChange;
use trimtab_schemas::{
    Action, Findings, Gauge, Output, Outputs, StatePath, Timestamp, canonical, limits,
};

use crate::{Failed, Services};

/// The time that a step must have left for one more call, with its retries.
const TIME_FOR_A_CALL: Duration = Duration::from_secs(15);
/// How many lines of a held plan the record keeps. The run's log has them all.
const MOST_PLAN_LINES: usize = 40;
const PLAN_LINE_BYTES: usize = 400;
const PLAN_ID_DIGITS: usize = 16;

/// What a handler is given for one step. There is no `Debug`, since `spec` and `connection` hold
/// the values of their references, which may be secret.
pub struct StepContext<'a> {
    pub backends: &'a Backends,
    pub services: &'a Services,
    pub path: &'a StatePath,
    /// The paths that the resource had before it was renamed, oldest first.
    pub former_paths: Vec<StatePath>,
    /// The name of the source that declares the resource.
    pub source: &'a str,
    pub action: Action,
    pub dry_run: bool,
    pub spec: Value,
    pub connection: Value,
    /// `connection` as it was declared, with its references unresolved.
    pub written_connection: Value,
    /// What the previous step left. `None` in a run's first step.
    pub previous: Option<trimtab_schemas::RunStep>,
    /// Whether a person asked for this run, by a request, a changed declaration or a dry run. A
    /// retry, a drift check or a run that follows a parent's does not count.
    pub is_asked_for: bool,
    /// The handler's own data. It is committed with every outcome and lasts from run to run, so it
    /// must hold no secret.
    pub memory: Value,
    /// The time at which the worker cuts the step off.
    pub ends_by: Timestamp,
    /// Texts to mask. A handler adds any secret that it reads by itself.
    pub secrets: Vec<String>,
    pub log: Vec<String>,
    /// The id of the plan that a person has approved.
    pub approved_plan: Option<&'a str>,
    /// Set by [`require_approval`](Self::require_approval) when it holds the run.
    pub held_plan: Option<HeldPlan>,
    /// What the step would change, if its handler lists that. The worker masks the addresses, but
    /// the handler must mask each value before it is cut short.
    pub changes: Option<Vec<ObjectChange>>,
    /// When something that the resource grants lapses. If this step fails, the resource runs again
    /// then, even if it is parked or held.
    pub lapse_at: Option<Timestamp>,
}

static_assertions::assert_not_impl_any!(StepContext<'static>: std::fmt::Debug);

/// A plan that waits for approval.
pub struct HeldPlan {
    pub cause: String,
    pub findings: Findings,
}

/// One line of a plan that may need approval.
pub struct Deletion {
    /// Tells the object from a later one of the same name, which an approval does not cover.
    pub uid: String,
    /// Such as `prune PersistentVolumeClaim data`.
    pub what: String,
    /// Why a person must approve the deletion. `None` for an object that needs no approval itself,
    /// but is deleted along with one that does.
    pub risk: Option<String>,
    /// The deletion as a plan shows it.
    pub change: ObjectChange,
}

impl Deletion {
    /// The deletion of a Kubernetes object.
    pub fn of(live: &Value, verb: &str, change: ObjectChange, risk: Option<String>) -> Self {
        Self::new(
            live["metadata"]["uid"].as_str().unwrap_or_default(),
            verb,
            change,
            risk,
        )
    }

    pub fn new(uid: &str, verb: &str, change: ObjectChange, risk: Option<String>) -> Self {
        Self {
            uid: uid.to_owned(),
            what: format!("{verb} {}", change.address),
            change: ObjectChange {
                note: risk.clone(),
                ..change
            },
            risk,
        }
    }

    /// Adds a reason why a person must approve the deletion.
    pub fn add_risk(&mut self, risk: &str) {
        let all = self
            .risk
            .as_ref()
            .map_or_else(|| risk.to_owned(), |first| format!("{first}; {risk}"));
        (self.risk, self.change.note) = (Some(all.clone()), Some(all));
    }

    fn line(&self) -> String {
        self.risk.as_ref().map_or_else(
            || self.what.clone(),
            |risk| format!("{}: {risk}", self.what),
        )
    }
}

impl StepContext<'_> {
    /// Returns the resource's first path. What the resource has created or found stays named after
    /// this path, even after a move.
    pub fn original_path(&self) -> &StatePath {
        self.former_paths.first().unwrap_or(self.path)
    }

    pub fn now(&self) -> Timestamp {
        self.backends.clock.now()
    }

    pub fn masked(&self, text: &str) -> String {
        crate::mask::masked_log(text.as_bytes(), &self.secrets)
    }

    pub fn masked_log(&self) -> String {
        self.masked(
            &self
                .log
                .iter()
                .flat_map(|line| [line, "\n"])
                .collect::<String>(),
        )
    }

    /// Reads the handler's memory, or returns the default if there is none. Memory that cannot be
    /// read parks the resource. It must not pass for empty, since it may list all that the resource
    /// has created.
    pub fn recall<T: DeserializeOwned + Default>(&self) -> Result<T, Failed> {
        let unreadable = |_| {
            Failed::refused(
                "the data that its earlier runs saved cannot be read; upgrade trimtab, or drop its record with `trimtab forget`",
            )
        };
        Ok(Option::<T>::deserialize(&self.memory)
            .map_err(unreadable)?
            .unwrap_or_default())
    }

    pub fn remember(&mut self, memory: &impl Serialize) {
        self.memory = serde_json::json!(memory);
    }

    /// Whether the step has too little time left for another call. If so, leave the rest to the
    /// next step.
    pub fn is_short_of_time(&self) -> bool {
        !self.dry_run && self.now() + TIME_FOR_A_CALL > self.ends_by
    }

    /// Holds the run for `trimtab approve`, unless a person has approved exactly these deletions. A
    /// dry run goes on, so that it shows all that would follow, and counts as held at its end.
    pub fn require_approval(&mut self, deletions: &[Deletion]) -> Result<(), Failed> {
        let mut deletions = Vec::from_iter(deletions);
        deletions.sort_by_key(|deletion| (deletion.risk.is_none(), &deletion.what, &deletion.uid));
        let objects = Vec::from_iter(
            deletions
                .iter()
                .map(|deletion| [&deletion.what, &deletion.uid]),
        );
        let mut id = canonical::sha256_hex(serde_json::json!(objects).to_string().as_bytes());
        id.truncate(PLAN_ID_DIGITS);
        if self.approved_plan == Some(id.as_str()) {
            return Ok(());
        }
        let lines = Vec::from_iter(deletions.iter().map(|deletion| deletion.line()));
        let shown = lines.iter().take(MOST_PLAN_LINES);
        let mut summary =
            Vec::from_iter(shown.map(|line| limits::clip(&self.masked(line), PLAN_LINE_BYTES)));
        if lines.len() > MOST_PLAN_LINES {
            summary.push(format!(
                "and {} more, which `trimtab logs` lists",
                lines.len() - MOST_PLAN_LINES
            ));
        }
        self.log.extend(
            lines
                .iter()
                .map(|line| format!("with approval, it would {line}")),
        );
        let outdated = if self.approved_plan.is_some() {
            "the approved plan is not this one; "
        } else {
            ""
        };
        let first = lines.first().map_or("", String::as_str);
        let cause = format!("{outdated}it needs approval to {first}");
        self.held_plan.get_or_insert(HeldPlan {
            cause: cause.clone(),
            findings: Findings {
                plan_id: Some(id),
                summary,
                ..Findings::default()
            },
        });
        if self.dry_run {
            return Ok(());
        }
        self.changes = Some(
            deletions
                .iter()
                .map(|deletion| deletion.change.clone())
                .collect(),
        );
        Err(Failed::held(cause))
    }

    /// Whether this step holds `lock`, which the previous step must have asked for.
    pub fn holds(&self, lock: &str) -> bool {
        self.previous
            .as_ref()
            .is_some_and(|step| step.lock.as_deref() == Some(lock))
    }

    /// Returns the purpose of the Job that succeeded just before this step. A Job that fails ends
    /// the run, so no step follows it.
    pub fn finished_job(&self) -> Option<&str> {
        Some(&self.previous.as_ref()?.job.as_ref()?.purpose)
    }
}

/// What a successful run produced.
#[derive(Default)]
pub struct Done {
    pub outputs: Outputs,
    pub gauges: Vec<Gauge>,
    pub renew_at: Option<Timestamp>,
}

pub enum StepOutcome {
    Done(Done),
    Next(Next),
    /// Runs a Job, and then takes another step. As with a module's Job, it starts only after its
    /// uid is committed to the record.
    Job(Box<JobOrder>),
}

impl StepOutcome {
    /// Ends the run successfully, with outputs that are not sensitive.
    pub fn done<const N: usize>(outputs: [(&str, Value); N]) -> Self {
        Self::Done(Done::with(outputs))
    }
}

impl Done {
    /// A success with outputs that are not sensitive.
    pub fn with<const N: usize>(outputs: [(&str, Value); N]) -> Self {
        let outputs = outputs.into_iter().map(|(name, value)| {
            (
                name.to_owned(),
                Output {
                    value,
                    sensitive: false,
                },
            )
        });
        Self {
            outputs: outputs.collect(),
            ..Self::default()
        }
    }
}

/// How long to wait before the next step.
#[derive(Clone, Copy, PartialEq)]
pub enum StepWait {
    None,
    /// Poll, at intervals that grow while the step's label stays the same, up to this length.
    Polling(Duration),
    Until(Timestamp),
}

/// A handler's request for another step.
pub struct Next {
    pub label: String,
    pub pause: StepWait,
    /// Whether the run only waits. Such time does not count against its timeout.
    pub is_waiting: bool,
    /// A lock that the resource must hold before the next step runs.
    pub lock: Option<String>,
}

impl Next {
    pub fn at_once(label: impl Into<String>) -> Self {
        Self {
            label: label.into(),
            pause: StepWait::None,
            is_waiting: false,
            lock: None,
        }
    }

    pub fn polling(label: impl Into<String>, longest: Duration) -> Self {
        Self {
            pause: StepWait::Polling(longest),
            ..Self::at_once(label)
        }
    }

    pub fn until(label: impl Into<String>, at: Timestamp) -> Self {
        Self {
            pause: StepWait::Until(at),
            ..Self::at_once(label)
        }
        .waiting()
    }

    pub fn waiting(self) -> Self {
        Self {
            is_waiting: true,
            ..self
        }
    }

    pub fn is_timed(&self) -> bool {
        self.pause != StepWait::None
    }

    /// Returns when the next step is due, or `None` for at once. `since` is when the run first had
    /// this label.
    pub fn time(&self, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        match self.pause {
            StepWait::None => None,
            StepWait::Polling(longest) => Some(
                now + (now.since(since) / 4)
                    .max(Duration::from_secs(1))
                    .min(longest),
            ),
            StepWait::Until(at) => Some(at),
        }
    }
}

impl From<Next> for StepOutcome {
    fn from(next: Next) -> Self {
        Self::Next(next)
    }
}

/// A Job for the worker to run between two steps. There is no `Debug`, since `input` holds secrets.
pub struct JobOrder {
    pub label: String,
    pub lock: Option<String>,
    /// One word that names the Job. A run has at most one Job for each purpose.
    pub purpose: &'static str,
    /// How to reach the Job's cluster, with references unresolved.
    pub connection: Value,
    pub namespace: String,
    /// Builds the Pod's spec, given the name of the Job's input Secret. The Pod's last container
    /// must be named `job`.
    pub pod: Box<dyn Fn(&str) -> Value + Send + Sync>,
    pub input: BTreeMap<String, String>,
}

static_assertions::assert_not_impl_any!(JobOrder: std::fmt::Debug);
