//! Counts the processes that outlived an earlier worker against this worker's limits.

use std::time::Duration;

use super::ledger::Ledger;
use crate::process_limiter::{ProcessKind, ProcessLimiter, ProcessPermit};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The runs that were going when the worker started. Each holds a process permit, unless there were
/// more runs than permits.
#[derive(Default)]
pub(crate) struct Survivors(Vec<(Ledger, Option<ProcessPermit>)>);

impl Survivors {
    pub(super) fn new(runs: Vec<(Ledger, ProcessKind)>, limiter: &ProcessLimiter) -> Self {
        let permit_for = |kind| {
            limiter
                .take(kind)
                .or_else(|| limiter.take(ProcessKind::Command))
        };
        Self(
            runs.into_iter()
                .map(|(ledger, kind)| (ledger, permit_for(kind)))
                .collect(),
        )
    }

    pub(crate) async fn release_as_they_end(self) {
        let mut runs = self.0;
        while !runs.is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
            let ended = runs.extract_if(.., |(ledger, _)| ledger.live_kind().is_none());
            let mut freed = Vec::from_iter(ended.filter_map(|(_, process_permit)| process_permit));
            runs.iter_mut()
                .filter(|(_, process_permit)| process_permit.is_none())
                .for_each(|(_, process_permit)| *process_permit = freed.pop());
        }
    }
}
