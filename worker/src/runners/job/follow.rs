//! Follows a run whose Job's uid is committed. The run ends only when that Job is finished or gone,
//! and none of its Pods is alive.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::PropagationPolicy;
use trimtab_cluster::{self as cluster, annotation};
use trimtab_schemas::job::outputs_secret_name;
use trimtab_schemas::{JobAbort, JobPlace, Outputs, limits};
use trimtab_sdk::{Report, Resolved, mask, timed_out};

use super::frame::{Masks, STARTED};
use super::manifest::has_outputs_container;
use super::{JobRun, collect, status};
use crate::error::Result;
use crate::inputs;
use crate::runners::runner::{CANCELLED, Progress, is_current};

const DELETED: &str = "interrupted: its Job was deleted";

impl JobRun<'_> {
    pub(crate) async fn follow(&self, uid: &str) -> Result<Progress> {
        let job = self
            .namespace
            .job(&self.place.name)
            .await?
            .filter(|job| job.uid().as_deref() == Some(uid));
        // List the Pods after reading the Job: a Job that was seen finished or gone creates no
        // more, so the list is complete.
        let pods = self.namespace.pods_of(uid).await?;
        let Some(job) = job else {
            return self.wait_for_orphan_pods(&pods).await;
        };
        if self.place.abort.is_none() && status::is_past_deadline(&job) {
            return self
                .abort(timed_out(self.timeout()), Some(&job), &pods)
                .await;
        }
        if status::is_finished(&job) && (self.place.abort.is_none() || status::has_succeeded(&job))
        {
            return if pods.iter().any(status::lives) {
                Ok(Progress::Ending)
            } else {
                self.finish(&job, &pods).await
            };
        }
        if self.place.abort.is_some() {
            if !status::is_being_deleted(&job) {
                cluster::delete(&self.namespace.jobs, &job, PropagationPolicy::Foreground).await?;
            }
            return Ok(Progress::Ending);
        }
        let cause = if status::is_being_deleted(&job) {
            DELETED.to_owned()
        } else if self.run.cancel.is_some() {
            CANCELLED.to_owned()
        } else if self.is_overdue() {
            timed_out(self.timeout())
        } else if status::is_suspended(&job) && annotation(&job, STARTED).is_none() {
            let time_left = self.deadline.since(self.backends.clock.now());
            return Ok(self
                .namespace
                .unsuspend(&job, time_left)
                .await
                .map(|()| Progress::Running)?);
        } else if status::is_suspended(&job) {
            "interrupted: its Job was suspended".to_owned()
        } else {
            let now = self.backends.clock.now();
            let Some(cause) =
                collect::stuck(&self.namespace, &job, &pods, now, self.start_timeout).await
            else {
                return Ok(Progress::Running);
            };
            cause
        };
        self.abort(cause, Some(&job), &pods).await
    }

    /// Begins to give the Job up: returns the cause and the log to be committed. The Job is deleted
    /// only after that commit, because its log goes with it.
    async fn abort(&self, cause: String, job: Option<&Job>, pods: &[Pod]) -> Result<Progress> {
        let secrets = self
            .masks(job)
            .await?
            .map(|(inputs, former)| [inputs, former].concat());
        let log = collect::log(
            &self.namespace,
            collect::deciding_pod(pods),
            secrets.as_deref(),
        )
        .await;
        let log = mask::log_tail_for_record(&log);
        let cause = mask::masked_log(cause.as_bytes(), secrets.as_deref().unwrap_or_default());
        let was_stuck = job.is_some_and(|job| status::never_started(job, pods));
        Ok(self.moved(JobPlace {
            abort: Some(JobAbort {
                cause: limits::clip(&cause, 1000),
                log,
                was_stuck,
            }),
            ..self.place.clone()
        }))
    }

    /// Handles a run whose Job is gone: deletes the Pods that remain, and ends the run once none is
    /// alive.
    async fn wait_for_orphan_pods(&self, pods: &[Pod]) -> Result<Progress> {
        let living: Vec<&Pod> = pods.iter().filter(|pod| status::lives(pod)).collect();
        let Some(abort) = &self.place.abort else {
            return self.abort(DELETED.to_owned(), None, pods).await;
        };
        if living.is_empty() {
            return Ok(Progress::Ended(Report {
                log: abort.log.clone(),
                was_stuck: abort.was_stuck,
                ..Report::failure(abort.cause.as_str())
            }));
        }
        let orphans: Vec<&Pod> = living
            .into_iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
            .collect();
        if !self.is_overdue()
            && self.run.cancel.is_none()
            && orphans.iter().any(|pod| pod.owner_references().is_empty())
        {
            // Someone deleted the Job and chose to keep its Pods, so let them run until the
            // deadline.
            return Ok(Progress::Running);
        }
        for pod in orphans {
            cluster::delete(&self.namespace.pods, pod, PropagationPolicy::Background).await?;
        }
        Ok(Progress::Ending)
    }

    /// Returns the texts to mask in the Job's log, or `None` if they cannot be known for sure.
    async fn masks(&self, job: Option<&Job>) -> Result<Option<Masks>> {
        if let Some(job) = job
            && let Some(masks) = collect::stored_masks(&self.namespace, job).await?
        {
            return Ok(Some(masks));
        }
        // The masks cannot be rebuilt for a step's Job, whose token was only in the input Secret.
        // Nor can they for a Job that qontract-reconcile started, whose secrets may have changed
        // since.
        if !self.is_module
            || (self.place.is_adopted() && self.record.desired.declared.secrets_digest.is_some())
        {
            return Ok(None);
        }
        let invocation = inputs::invocation_to_mask(self.backends, self.record, self.run).await?;
        // A secret may have been changed since the Job was given it, and today's value would mask
        // nothing.
        let resolved = invocation.ok().map(|invocation| invocation.resolved);
        let is_sure = |resolved: &Resolved| resolved.secrets.is_empty() || self.place.is_adopted();
        Ok(resolved
            .filter(is_sure)
            .map(|resolved| (resolved.secrets, resolved.former_outputs)))
    }

    async fn finish(&self, job: &Job, pods: &[Pod]) -> Result<Progress> {
        let (path, pod) = (&self.record.path, collect::deciding_pod(pods));
        let module = self
            .record
            .snapshot
            .as_ref()
            .map(|snapshot| &snapshot.module);
        let module = module
            .filter(|module| self.is_module && has_outputs_container(module, self.run.action));
        let name = outputs_secret_name(path);
        let secret = if module.is_some() {
            self.namespace.secret(&name).await?
        } else {
            None
        };
        let mut outputs = match &secret {
            Some(secret) => collect::outputs(secret, pods),
            None if module
                .and_then(|module| module.tree.as_ref())
                .is_some_and(|tree| tree.must_output) =>
            {
                Err(format!("its Job succeeded, but the outputs Secret {name} is missing").into())
            }
            None => Ok(Outputs::new()),
        };
        let masks = self.masks(Some(job)).await?;
        if let Ok(outputs) = &mut outputs {
            match &masks {
                Some((inputs, _)) => drop(mask::protect_outputs(outputs, inputs)),
                None => outputs
                    .values_mut()
                    .for_each(|output| output.sensitive = true),
            }
        }
        let made = outputs
            .as_ref()
            .map(mask::maskable_outputs)
            .unwrap_or_else(|_| {
                let values = secret
                    .iter()
                    .flat_map(|secret| secret.data.iter().flatten());
                values
                    .filter_map(|(_, value)| {
                        mask::maskable_value(&String::from_utf8_lossy(&value.0))
                    })
                    .collect()
            });
        let secrets = masks.map(|(inputs, former)| [inputs, former, made].concat());
        let log = collect::log(&self.namespace, pod, secrets.as_deref()).await;
        // If this worker was frozen for long, the outputs Secret may be a later run's. Its values
        // must not be saved as this run's, so check that the run is still current.
        if !is_current(&*self.backends.store, path, self.run).await? {
            return Ok(Progress::Running);
        }
        let result = if status::has_succeeded(job) {
            outputs
        } else {
            Err(status::failure(job, pod, self.timeout()).into())
        };
        let result = result.map_err(|error| {
            mask::masked_log(
                error.cause.as_bytes(),
                secrets.as_deref().unwrap_or_default(),
            )
            .into()
        });
        Ok(Progress::Ended(Report {
            exit_code: pod.and_then(status::exit_code),
            log,
            ..Report::of(result)
        }))
    }
}
