//! Restarts the workloads that read changed Secrets and ConfigMaps, once for each run.
//!
//! A restart sets a time stamp in the Pod template's annotations. A workload that is written anyway
//! gets the stamp in that same write, so its old image never runs with the new configuration.

use serde_json::{Value, json};
use trimtab_cluster::consumers::{self, RESTART_PENDING, RESTARTED_AT};
use trimtab_sdk::Failed;

use super::Manifests;
use super::apply::TRIES;
use super::spec::ObjectRef;

impl Manifests<'_, '_> {
    /// Returns the latest time stamp among the pending restarts.
    fn stamp(&self) -> Option<String> {
        self.memory.recycled.last().map(|(stamp, _)| stamp.clone())
    }

    /// Adds the stamp to `body` if `workload` reads a Secret or ConfigMap whose restart is pending.
    pub(super) fn stamp_if_reader(&self, workload: &ObjectRef, body: &mut Value) {
        let is_recycled = |used: &consumers::Use<'_>| {
            self.memory.recycled.iter().any(|(_, source)| {
                source.namespace == workload.namespace
                    && source.kind == used.kind
                    && source.name == used.name
            })
        };
        if consumers::is_restartable(&workload.kind)
            && consumers::uses(body).iter().any(is_recycled)
        {
            body["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = json!(self.stamp());
        }
    }

    pub(super) async fn restart_readers(&mut self) -> Result<(), Failed> {
        let Some(stamp) = self.stamp() else {
            return Ok(());
        };
        for (_, source) in self.memory.recycled.clone() {
            let (Some(namespace), Some((api, _))) =
                (&source.namespace, self.discover(&source).await?)
            else {
                continue;
            };
            let restarted = consumers::restart(
                &self.client,
                namespace,
                (&source.kind, &source.name),
                &stamp,
            )
            .await?;
            self.step.log.extend(
                restarted
                    .into_iter()
                    .map(|workload| format!("restarted {workload}")),
            );
            for tries_left in (0..TRIES).rev() {
                let Some(live) = api.get(&source.name).await? else {
                    break;
                };
                match api
                    .patch(
                        &live,
                        None,
                        json!({"metadata": {"annotations": {RESTART_PENDING: null}}}),
                    )
                    .await
                {
                    Err(error) if error.is_conflict() && tries_left > 0 => {}
                    Err(error) => return Err(error.without_detail().into()),
                    Ok(_) => break,
                }
            }
        }
        self.memory.recycled.clear();
        Ok(())
    }
}
