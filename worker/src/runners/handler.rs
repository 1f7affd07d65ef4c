//! Runs a built-in type's handler in this worker. The engine asks only while the lease is this worker's.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_engine::lease;
use trimtab_schemas::{Id, Module, Place, Record, Run, StatePath};

use super::{Invocation, Progress, Report, Runner, timed_out};
use crate::cluster::Clusters;
use crate::error::Result;
use crate::handlers::{self, Failed, Step};
use crate::room::Slot;
use crate::{inputs, mask};

pub(crate) struct HandlerRunner {
    pub(crate) backends: Backends,
    pub(crate) clusters: Arc<Clusters>,
    pub(crate) holder: Id,
}

#[async_trait]
impl Runner for HandlerRunner {
    fn place(&self, _: &StatePath, _: &Module) -> Place {
        Place::Worker(lease::fresh(self.holder, self.backends.clock.now()))
    }

    async fn advance(&self, record: &Record, run: &Run, _: Option<Slot>) -> Result<Progress> {
        let step = async {
            Ok(match inputs::invocation(&self.backends, record, run).await? {
                Ok(invocation) => execute(&self.backends, &self.clusters, invocation).await,
                Err(cause) => Report::not_started(cause),
            })
        };
        let limit = lease::STEP.min(run.timeout());
        tokio::time::timeout(limit, step)
            .await
            .unwrap_or_else(|_| Ok(Report::failure(timed_out(limit))))
            .map(Progress::Ended)
    }

    async fn clean_up(&self, _: &StatePath, _: &Run) -> Result<()> {
        Ok(())
    }
}

pub(crate) async fn execute(backends: &Backends, clusters: &Clusters, invocation: Invocation) -> Report {
    let Invocation { path, action, dry_run, resolved, .. } = invocation;
    let Some(handler) = handlers::of(&path) else {
        return Report::not_started(format!(
            "this worker has no built-in type {}; upgrade it",
            path.module_type()
        ));
    };
    let mut step = Step {
        backends,
        clusters,
        path: &path,
        action,
        dry_run,
        spec: resolved.input.parse::<Value>().unwrap_or_default()["data"].take(),
        secrets: resolved.masks(),
        connection: resolved.connection,
        log: Vec::new(),
    };
    let result = handler.step(&mut step).await;
    let masked = |text: String| mask::masked_log(text.as_bytes(), &step.secrets);
    let log = masked(step.log.iter().flat_map(|line| [line, "\n"]).collect());
    Report { result: result.map_err(|Failed(cause)| masked(cause)), executed: true, exit_code: None, log }
}
