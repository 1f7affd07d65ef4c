//! The stable name of each reason that a status can give.

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use trimtab_schemas::Cause;

/// Why a resource is in its phase. Programs may rely on these names, whereas the sentence in
/// `Status::reason` may be reworded in any release.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, VariantArray,
)]
#[serde(rename_all = "snake_case")]
pub enum ReasonCode {
    /// The last run succeeded, and nothing has changed since.
    UpToDate,
    /// A drift check found a difference and, as declared, only reported it.
    DriftReported,
    /// The resource waits for a worker to start its first run.
    NewlyDeclared,
    /// A changed declaration waits for a worker.
    DeclarationChanged,
    /// A Destroy waits for a worker.
    MarkedForDeletion,
    /// A requested run waits for a worker.
    Requested,
    /// A run that follows a parent's run waits for a worker.
    ParentRan,
    /// A drift check waits for a worker.
    DriftCheckDue,
    /// A renewal waits for a worker.
    RenewalDue,
    /// An Apply is running.
    Applying,
    /// A Destroy is running.
    Destroying,
    /// A built-in type is in a step of its run.
    StepRunning,
    /// A built-in type's run waits between two steps.
    StepWaiting,
    /// The resource's outputs are being delivered.
    Delivering,
    /// Nothing is left to destroy, and the record is being removed.
    Removing,
    /// The resource waits for a slot of its account, its rollout or a lock.
    WaitingForSlot,
    /// An ancestor is still changing.
    WaitingForParent,
    /// A Destroy waits until a dependant no longer depends on the resource.
    WaitingForDependant,
    /// An earlier wave of the rollout is still changing.
    WaitingForWave,
    /// The earlier waves of the rollout are soaking.
    WaveSoaking,
    /// An ancestor has no record.
    ParentMissing,
    /// An ancestor has settled without being ready.
    ParentNotReady,
    /// A settled dependant still depends on the resource, so the Destroy cannot start.
    StillNeeded,
    /// A member of an earlier wave has settled without being ready.
    WaveNotReady,
    /// The resource's dependencies form a cycle.
    DependencyCycle,
    /// Another resource's failure has halted the rollout.
    RolloutHalted,
    /// The last run failed, or could not be started.
    RunFailed,
    /// The last run found its Terraform state locked.
    StateLocked,
    /// The resource's outputs could not be delivered.
    DeliveryFailed,
    /// A plan waits for `trimtab approve`.
    NeedsApproval,
    /// The last run stopped at something that a person must resolve.
    RunHeld,
    /// Workers cannot go on for a cause that should pass, such as an outage, and keep trying.
    Stalled,
    /// Workers cannot go on until a person acts, for example by granting a permission.
    StalledNeedsPerson,
    /// No worker can see the run, so its host may be lost.
    RunOutOfSight,
    /// Only the record is left, and the housekeeping that must precede its removal keeps failing.
    HousekeepingFailed,
    /// A pause holds the resource.
    Paused,
    /// A person has cancelled the run, which has yet to stop.
    Cancelling,
    /// The last run was cancelled.
    Cancelled,
    /// A person's `trimtab exec` works in the resource's folder.
    WaitingForExec,
    /// A parent's source does not let the resource's source read it.
    ParentForbidden,
    /// The resource's source no longer declares it.
    Orphaned,
}

impl ReasonCode {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Returns the code for a resource whose next run is due for `cause`.
    pub(super) fn of_due_run(cause: &Cause) -> Self {
        match cause {
            Cause::Created | Cause::Adopted => Self::NewlyDeclared,
            Cause::Changed => Self::DeclarationChanged,
            Cause::Deleted => Self::MarkedForDeletion,
            Cause::Requested(_) => Self::Requested,
            Cause::Parent(_) => Self::ParentRan,
            Cause::Retry => Self::RunFailed,
            Cause::Drift => Self::DriftCheckDue,
            Cause::Renewal => Self::RenewalDue,
        }
    }
}

impl std::fmt::Display for ReasonCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
