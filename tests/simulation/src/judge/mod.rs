//! Checks the promises at each write to the store and at each start and end of a module.
//!
//! It keeps its own account of what the modules did, and holds the records against that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tokio::time::Instant;
use trimtab_backends::queue::DeadLetter;
use trimtab_backends::store::Item;
use trimtab_schemas::{Action, Content, Id, RolloutState, StatePath, Timestamp};

use crate::declarations::{Declarations, Rules};
use crate::moves::{first_path, renamed};
use crate::pauses::PauseJudge;
use crate::process::Role;
use crate::secrets::MARKER;
use crate::steps::StepJudge;

/// A run, as its Pod or its first step saw it.
pub(crate) struct Execution {
    pub(crate) path: StatePath,
    pub(crate) action: Action,
    pub(crate) generation: u64,
    pub(crate) image: String,
    pub(crate) spec: Value,
    pub(crate) started_at: Timestamp,
    pub(crate) end: Option<End>,
}

#[derive(Clone, Copy)]
pub(crate) struct End {
    pub(crate) succeeded: bool,
    pub(crate) has_outputs: bool,
    pub(crate) at: Timestamp,
}

/// A run, as it was committed.
struct Committed {
    parents: BTreeSet<StatePath>,
    deadline: Timestamp,
    is_paced: bool,
    /// Whether the account's cap binds the run.
    is_capped: bool,
    /// When a built-in type last answered that the run was done.
    done_at: Option<Timestamp>,
}

/// What `apply` wrote for one generation.
struct Generation {
    edit: Value,
    image: String,
    delete: bool,
}

/// One record's lifetime.
#[derive(Default)]
pub(crate) struct Life {
    generations: BTreeMap<u64, Generation>,
    /// Of the latest apply that wrote it.
    epoch: u64,
    pub(crate) last_executed: Option<Id>,
    /// When the latest request that was accepted began.
    pub(crate) requested_at: Option<Timestamp>,
    pub(crate) created_at: Timestamp,
    /// Whether an apply has written it since the stored cap began to bind all sources.
    is_under_stored_cap: bool,
    /// The parents that are stored for it.
    needs: BTreeSet<StatePath>,
    /// The parents that what exists may rely on.
    relies_on: BTreeSet<StatePath>,
    change: Option<Change>,
    /// The generation of a run that a cancel stopped, and the number of requests that it covered.
    cancelled: Option<(u64, u64)>,
    /// The end of the hold that an `exec` has written.
    exec_until: Option<Timestamp>,
}

/// A change that a later wave must wait for.
struct Change {
    epoch: u64,
    generation: u64,
    succeeded_at: Option<Timestamp>,
}

pub(crate) struct Judge {
    rules: Rules,
    pub(crate) breach: Option<String>,
    pub(crate) lives: BTreeMap<StatePath, Life>,
    pub(crate) executions: BTreeMap<Id, Execution>,
    committed: BTreeMap<Id, Committed>,
    /// The runs that people have meant to cancel.
    pub(crate) cancels: BTreeSet<Id>,
    /// Runs that a person cancelled or whose Job they deleted, or that were past their deadline.
    pub(crate) cut_short: BTreeSet<Id>,
    /// What each apply read, and the name of the source that it applied.
    pub(crate) sources: BTreeMap<Role, (Declarations, &'static str)>,
    /// Resources that a person has forgotten at some time.
    pub(crate) forgotten: BTreeSet<StatePath>,
    /// An apply cannot know what these need. Their edges still keep a parent from its Destroy.
    pub(crate) once_unreadable: BTreeSet<StatePath>,
    pub(crate) steps: StepJudge,
    /// Applies, in the order in which they raised the epoch.
    pub(crate) epochs: Vec<Role>,
    /// The first paths of the resources whose failure has halted the rollout.
    have_halted: BTreeSet<StatePath>,
    pub(crate) pauses: PauseJudge,
    /// When a cap was first stored.
    capped_at: Option<Instant>,
    /// Entries that may stay in the secret store: those that `forget` leaves, and those whose write landed after its run
    /// had ended, since that store has no conditional writes.
    pub(crate) excused_secrets: BTreeSet<String>,
}

macro_rules! demand {
    ($judge:ident, $holds:expr, $($breach:tt)+) => {
        if !$holds {
            let breach = format!($($breach)+);
            $judge.breach.get_or_insert(breach);
        }
    };
}

// After the macro, so that they can use it.
mod executions;
mod records;
mod steering;

pub(crate) fn inline(content: &Content) -> Value {
    content.inline().unwrap().parse().unwrap()
}

impl Judge {
    pub(crate) fn new(rules: Rules) -> Self {
        let (lives, executions, committed, cut_short, sources, forgotten) = Default::default();
        let (once_unreadable, steps, epochs, have_halted, pauses, excused_secrets) =
            Default::default();
        Self {
            rules,
            breach: None,
            lives,
            executions,
            committed,
            cancels: BTreeSet::new(),
            cut_short,
            sources,
            forgotten,
            once_unreadable,
            steps,
            epochs,
            have_halted,
            pauses,
            capped_at: None,
            excused_secrets,
        }
    }

    pub(crate) fn is_public(&mut self, what: &str, bytes: &[u8]) {
        demand!(
            self,
            !String::from_utf8_lossy(bytes).contains(MARKER),
            "promise 8: a secret is in {what}"
        );
    }

    pub(crate) fn fail(&mut self, breach: String) {
        self.breach.get_or_insert(breach);
    }

    /// Names the event, if it is one that the seeds must not miss.
    pub(crate) fn item_written(&mut self, by: Role, item: &Item) -> Option<&'static str> {
        self.is_public(&item.key.partition, &item.body);
        if item.key.partition == "source" {
            self.epochs.push(by);
        } else if item.key.partition.starts_with("rollout#") {
            self.have_halted.extend(
                serde_json::from_slice::<RolloutState>(&item.body)
                    .unwrap()
                    .halted_by
                    .as_ref()
                    .map(first_path),
            );
            demand!(
                self,
                self.pauses.may_lift_a_halt(by),
                "ending one pause changed a rollout"
            );
        } else if item.key.partition == "caps" {
            self.capped_at.get_or_insert_with(Instant::now);
        } else if item.key.partition == "pauses" {
            let paths = Vec::from_iter(
                self.lives
                    .keys()
                    .flat_map(|path| [path.clone(), renamed(path)]),
            );
            match self
                .pauses
                .written(by, serde_json::from_slice(&item.body).unwrap(), &paths)
            {
                Ok(event) => return event,
                Err(breach) => self.fail(breach),
            }
        }
        None
    }

    pub(crate) fn dead_lettered(&mut self, letter: &DeadLetter) {
        self.is_public("a dead letter", letter.cause.as_bytes());
        demand!(
            self,
            letter.cause.contains(" failed after ") || letter.cause.contains("upgrade trimtab"),
            "a dead letter that no failure explains: {}",
            letter.cause
        );
    }
}
