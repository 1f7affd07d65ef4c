//! Starts and follows a Job that one step of a built-in type asks for. The step stores the Job's
//! uid, just as a module's run does.

use std::time::Duration;

use serde_json::Value;
use tracing::warn;
use trimtab_schemas::{JobPlace, Place, RunError, StepJob};
use trimtab_sdk::{Failed, JobOrder, Next, Report, mask, resolve_secrets};

use super::RunVisit;
use crate::error::{Result, WorkerError};
use crate::runners::job::{Frame, JobRun, Launch, Namespace, step_job_name};
use crate::runners::runner::Progress;

/// The longest pause between polls. These Jobs may be in any cluster, so no watch covers them.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

impl RunVisit<'_> {
    async fn job_run<'b>(
        &'b self,
        connection: &Value,
        place: &'b JobPlace,
    ) -> Result<Result<JobRun<'b>, RunError>> {
        let backends = &self.runner.backends;
        let connection = match resolve_secrets(&*backends.secrets, connection).await? {
            Ok(connection) => connection,
            Err(cause) => return Ok(Err(cause)),
        };
        Ok(self
            .runner
            .clusters
            .client(&connection)
            .await
            .map_err(|error| RunError::of(&error))
            .map(|client| JobRun {
                backends,
                namespace: Namespace::new(&client, place.namespace.as_deref().unwrap_or_default()),
                start_timeout: self.runner.job_start_timeout,
                record: self.record,
                run: self.run,
                deadline: self.deadline,
                place,
                is_module: false,
            }))
    }

    /// Creates the step's Job, suspended. No Pod can run until the Job's uid is committed, so each
    /// try can safely ask the handler for a new order.
    pub(super) async fn start_job(self, order: JobOrder, secrets: Vec<String>) -> Result<Progress> {
        let JobOrder {
            label,
            lock,
            purpose,
            connection,
            namespace,
            pod,
            input,
        } = order;
        let path = &self.record.path;
        let place = JobPlace {
            name: step_job_name(path, purpose),
            namespace: Some(namespace),
            ..JobPlace::default()
        };
        let timeout = self.deadline.since(self.runner.backends.clock.now());
        let frame = Frame {
            name: &place.name,
            path,
            run_id: self.run.id,
            timeout,
            dry_run: false,
        };
        let launch = async {
            Ok(Ok(Launch {
                frame,
                pod,
                input,
                masks: (secrets.clone(), Vec::new()),
            }))
        };
        let prepared = match self.job_run(&connection, &place).await? {
            Ok(job_run) => job_run.prepare(launch).await,
            Err(cause) => return Ok(self.fail(Failed::new(cause))),
        };
        Ok(match prepared {
            Ok(Progress::Moved(Place::Job(place))) => self.go_on(
                Next {
                    lock,
                    ..Next::at_once(label)
                },
                Some(StepJob {
                    purpose: purpose.to_owned(),
                    connection,
                    place,
                    result: None,
                }),
            ),
            Ok(Progress::Ended(Report { result, .. })) => self.fail(Failed::new(mask::masked_log(
                result
                    .err()
                    .map(String::from)
                    .unwrap_or_default()
                    .as_bytes(),
                &secrets,
            ))),
            Ok(_) => self.go_on(
                Next {
                    lock,
                    ..Next::polling(label, LONGEST_PAUSE)
                },
                None,
            ),
            Err(WorkerError::Cluster(error)) => self.fail(error.masked(&secrets).into()),
            Err(error) => return Err(error),
        })
    }

    /// Follows the step's Job until it ends, and returns its result to be committed. Once the
    /// result is committed, deletes the Job, and takes the next step or fails the run.
    pub(super) async fn follow_job(mut self, job: &StepJob) -> Result<Progress> {
        let step = self.run.step.as_deref().cloned().unwrap_or_default();
        let progress = match (
            self.job_run(&job.connection, &job.place).await?,
            &job.place.uid,
        ) {
            (Ok(job_run), _) if job.result.is_some() => {
                job_run.remove_job().await.map(|()| Progress::Running)
            }
            (Ok(job_run), uid) => job_run.follow(uid.as_deref().unwrap_or_default()).await,
            (Err(cause), _) => Err(trimtab_cluster::ClusterError::new(
                format!("follow Job {}", job.place.name),
                cause,
            )
            .into()),
        };
        let progress = match progress {
            Err(WorkerError::Cluster(error)) => {
                let connection =
                    resolve_secrets(&*self.runner.backends.secrets, &job.connection).await?;
                let error = error.masked(&mask::resolved_texts(
                    &job.connection,
                    &connection.unwrap_or_default(),
                ));
                if job.result.is_none() {
                    return Err(error.into());
                }
                warn!("{error}; the finished Job is left there");
                Progress::Running
            }
            other => other?,
        };
        let (next, job) = match (&job.result, progress) {
            (Some(Ok(())), _) => return self.step().await,
            (Some(Err(cause)), _) => {
                return Ok(self.fail(Failed::new(format!("{} failed: {cause}", step.label))));
            }
            (None, Progress::Moved(Place::Job(place))) => (
                Next::at_once(step.label),
                StepJob {
                    place,
                    ..job.clone()
                },
            ),
            (None, Progress::Ended(report)) => {
                self.log += &report.log;
                let place = JobPlace {
                    abort: None,
                    ..job.place.clone()
                };
                (
                    Next::at_once(step.label),
                    StepJob {
                        result: Some(report.result.map(drop)),
                        place,
                        ..job.clone()
                    },
                )
            }
            (None, _) => (Next::polling(step.label, LONGEST_PAUSE), job.clone()),
        };
        Ok(self.go_on(
            Next {
                lock: step.lock,
                ..next
            },
            Some(job),
        ))
    }
}
