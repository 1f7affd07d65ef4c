//! Trouble that outlasts the other faults. It hits one resource, or rows that are no resource's, and all else must converge.

use std::collections::BTreeSet;

use fastrand::Rng;
use trimtab_backends::{BackendError, CallError, Result};
use trimtab_schemas::{Record, StatePath};

use super::declarations::Declarations;
use super::moves::first_path;
use super::outcome::Statuses;
use super::world::World;

const CAUSE: &str = "a policy forbids it";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Call {
    RemoveOutputs,
    WriteOutputs,
    SendDeadLetter,
}

/// One kind of call is refused for one resource, until a person mends the policy.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    call: Call,
    path: StatePath,
}

impl Refusal {
    pub(super) fn draw(path: StatePath, has_drift: bool, rng: &mut Rng) -> Self {
        // Drift checks would keep reviving a resource whose outputs cannot be saved, so that it never settled.
        let of_outputs = if has_drift {
            Call::RemoveOutputs
        } else {
            Call::WriteOutputs
        };
        let calls = [
            Call::RemoveOutputs,
            Call::RemoveOutputs,
            of_outputs,
            Call::SendDeadLetter,
        ];
        Self {
            call: calls[rng.usize(..calls.len())],
            path,
        }
    }
}

impl World {
    pub(super) fn refuses(&self, call: Call, path: &StatePath) -> bool {
        self.refusal
            .as_ref()
            .is_some_and(|refusal| refusal.call == call && refusal.path == first_path(path))
    }

    pub(super) fn permit(&mut self, call: Call, path: Option<StatePath>) -> Result<()> {
        if !path.is_some_and(|path| self.refuses(call, &path)) {
            return Ok(());
        }
        self.count("refused call");
        Err(BackendError::new(
            "simulated",
            format!("{call:?}"),
            CallError::needs_person(CAUSE),
        ))
    }

    /// Whether the record's timer is only for housekeeping that is still refused.
    pub(super) fn only_retries_what_is_refused(&self, record: &Record) -> bool {
        let is_hit = self
            .refusal
            .as_ref()
            .is_some_and(|refusal| refusal.path == first_path(&record.path));
        is_hit
            && record
                .backlog
                .as_ref()
                .is_some_and(|backlog| backlog.trouble.cause.contains(CAUSE))
    }

    /// The resources that need not converge while the refusal lasts. Only outputs that cannot be saved hold any up.
    pub(super) fn held_up(&self, declarations: &Declarations) -> BTreeSet<StatePath> {
        let Some(Refusal {
            call: Call::WriteOutputs,
            path,
        }) = &self.refusal
        else {
            return BTreeSet::new();
        };
        let behind = declarations.descendants(path);
        // What fails keeps its former parents from their Destroy, and halts its rollout.
        let is_held = |other: &&StatePath| {
            behind.contains(*other) || declarations.wishes[*other].delete || self.rules.has_rollout
        };
        declarations
            .wishes
            .keys()
            .filter(is_held)
            .cloned()
            .collect()
    }

    pub(super) fn shows_what_is_refused(
        &self,
        statuses: &Statuses,
    ) -> std::result::Result<(), String> {
        let mut troubled = self
            .tables
            .records
            .values()
            .filter(|record| self.only_retries_what_is_refused(record));
        match troubled.find(|record| !statuses[&first_path(&record.path)].reason.contains(CAUSE)) {
            Some(record) => Err(format!(
                "the status of {} does not name what is refused",
                record.path
            )),
            None => Ok(()),
        }
    }
}
