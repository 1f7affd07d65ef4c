//! Sends wake-up messages for records that have been made due.

use trimtab_backends::{BackendError, Queue, queue};
use trimtab_schemas::{Lane, StatePath, TraceParent};

/// Sends each path's wake-up on its lane. A lane that fails does not keep the other from being
/// tried.
pub async fn by_lane(
    queue: &dyn Queue,
    paths: &[(Lane, &StatePath)],
    reason: &str,
    trace: Option<TraceParent>,
) -> Result<(), BackendError> {
    let mut result = Ok(());
    for lane in Lane::ALL {
        let in_lane = Vec::from_iter(
            paths
                .iter()
                .filter(|(own, _)| *own == lane)
                .map(|(_, path)| *path),
        );
        result = result.and(queue::wake_in_trace(queue, lane, in_lane, reason, trace).await);
    }
    result
}
