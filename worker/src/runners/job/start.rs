//! Creates or adopts the Job of a run that has none yet. Nothing here starts a Pod: the result is a
//! uid for the engine to commit.

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::PropagationPolicy;
use tracing::info;
use trimtab_cluster::{self as cluster, annotation};
use trimtab_schemas::{ErrorClass, JobPlace, RunError};
use trimtab_sdk::{Report, timed_out};

use super::frame::{Launch, RUN_ID};
use super::{JobRun, status};
use crate::error::{Result, WorkerError};
use crate::runners::runner::{CANCELLED, Progress, is_current};

impl JobRun<'_> {
    /// Creates the run's Job, suspended, and its input Secret. `launch` is awaited only if they are
    /// needed. Its inner error says why the run cannot have its input.
    pub(crate) async fn prepare<'a>(
        &self,
        launch: impl Future<Output = Result<Result<Launch<'a>, RunError>>>,
    ) -> Result<Progress> {
        if self.run.cancel.is_some() {
            return Ok(Progress::Ended(Report::not_started(CANCELLED)));
        } else if self.is_overdue() {
            return Ok(Progress::Ended(Report::not_started(format!(
                "{} before its Job could start",
                timed_out(self.timeout())
            ))));
        }
        match self.create(launch).await {
            Err(WorkerError::Cluster(error)) if error.class() != ErrorClass::Passing => {
                Ok(Progress::Ended(Report::not_started(error.to_string())))
            }
            Err(WorkerError::Cluster(error)) if error.is_conflict() => Ok(Progress::Ending),
            progress => progress,
        }
    }

    async fn create<'a>(
        &self,
        launch: impl Future<Output = Result<Result<Launch<'a>, RunError>>>,
    ) -> Result<Progress> {
        let name = &self.place.name;
        let found = match self.namespace.job(name).await? {
            Some(job)
                if annotation(&job, RUN_ID) != Some(&self.run.id.to_string())
                    || status::is_being_deleted(&job) =>
            {
                return self.delete_stale_job(&job).await;
            }
            found => found,
        };
        let launch = match launch.await? {
            Ok(launch) => launch,
            Err(cause) => return Ok(Progress::Ended(Report::not_started(cause))),
        };
        let job = match found {
            Some(job) => job,
            None => {
                self.namespace
                    .create_job(&launch, &*self.backends.clock)
                    .await?
            }
        };
        self.namespace.create_input(&job, &launch).await?;
        if self.is_module {
            // If the old outputs stay, this run has moved on and the next commit will fail.
            super::remove_old_outputs(&self.namespace, self.backends, &self.record.path).await?;
        }
        Ok(self.moved(JobPlace {
            uid: job.uid(),
            ..self.place.clone()
        }))
    }

    /// Deletes `other`, which holds the name that this run's Job needs. An unfinished Job that
    /// trimtab did not create is waited for instead.
    ///
    /// The record is read after the Job was seen, and must still name this run. So a worker that
    /// was frozen cannot delete a later run's Job.
    async fn delete_stale_job(&self, other: &Job) -> Result<Progress> {
        let name = &self.place.name;
        if annotation(other, RUN_ID).is_none() && !status::is_finished(other) {
            let cause = format!(
                "it is waiting for Job {name}, which trimtab did not start; is qontract-reconcile still running?"
            );
            return Err(cluster::ClusterError::new("start its Job", cause).into());
        }
        if !status::is_being_deleted(other)
            && is_current(&*self.backends.store, &self.record.path, self.run).await?
        {
            info!("deleting Job {name}, which an earlier run left");
            // Foreground deletion keeps the name taken for as long as the Job has a Pod.
            cluster::delete(&self.namespace.jobs, other, PropagationPolicy::Foreground).await?;
        }
        Ok(Progress::Ending)
    }

    /// Finds the Job of a run that qontract-reconcile started, and returns its uid to be committed.
    /// If that Job is gone, the run fails once none of its Pods is alive.
    pub(super) async fn take_over(&self) -> Result<Progress> {
        let is_the_runs = |job: &Job| {
            annotation(job, RUN_ID).is_none()
                && status::action_of(job) == Some(&self.run.action.to_string())
        };
        if let Some(job) = self
            .namespace
            .job(&self.place.name)
            .await?
            .filter(is_the_runs)
        {
            return Ok(self.moved(JobPlace {
                uid: job.uid(),
                ..self.place.clone()
            }));
        }
        Ok(
            if self
                .namespace
                .pods_labelled("job-name", &self.place.name)
                .await?
                .iter()
                .any(status::lives)
            {
                Progress::Running
            } else {
                Progress::Ended(Report::failure(
                    "interrupted: the Job that qontract-reconcile started is gone",
                ))
            },
        )
    }
}
