//! Runs a dry run as a Job. The Job and its outputs Secret have names of their own, so they disturb
//! no real run.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::PropagationPolicy;
use tokio_util::sync::CancellationToken;
use trimtab_cluster::{self as cluster, ClusterError};
use trimtab_schemas::{Outputs, RunError};
use trimtab_sdk::{Invocation, Report, mask, timed_out};

use super::frame::Launch;
use super::namespace::Namespace;
use super::{JobRunner, collect, manifest, random_name, status};

const POLL_PAUSE: Duration = Duration::from_secs(1);

impl JobRunner {
    /// Creates the Job and waits for its result. The Job and its Secrets are deleted when the
    /// Job ends or `stop` is cancelled.
    pub(crate) async fn run_attached(
        &self,
        invocation: Invocation,
        stop: CancellationToken,
    ) -> Result<Report, ClusterError> {
        let namespace = self.namespace(None);
        let name = &random_name(
            &trimtab_schemas::job::job_name(&invocation.path, &invocation.module),
            "dry",
            &*self.backends.clock,
        );
        let path = &invocation.path.clone();
        let outputs = manifest::outputs_secret_of(&invocation, name);
        let launch = manifest::launch(invocation, path, name, &self.settings.outputs_image);
        let job = namespace.create_job(&launch, &*self.backends.clock).await?;
        let report = stop
            .run_until_cancelled(self.start_and_wait(&namespace, &job, &launch, outputs.as_deref()))
            .await;
        cluster::delete(&namespace.jobs, &job, PropagationPolicy::Background).await?;
        report.unwrap_or_else(|| Ok(Report::failure("interrupted")))
    }

    async fn start_and_wait(
        &self,
        namespace: &Namespace,
        job: &Job,
        launch: &Launch<'_>,
        outputs_secret: Option<&str>,
    ) -> Result<Report, ClusterError> {
        namespace.create_input(job, launch).await?;
        namespace.unsuspend(job, launch.frame.timeout).await?;
        let clock = &self.backends.clock;
        let deadline = clock.now() + launch.frame.timeout;
        loop {
            tokio::time::sleep(POLL_PAUSE).await;
            let Some(job) = namespace.job(&job.name_any()).await? else {
                return Ok(Report::failure("its Job was deleted"));
            };
            let pods = namespace.pods_of(&job.uid().unwrap_or_default()).await?;
            let pod = collect::deciding_pod(&pods);
            let mut result = if status::has_succeeded(&job) {
                take_outputs(namespace, outputs_secret, &pods)
                    .await?
                    .map_err(|error| error.cause)
            } else if status::is_finished(&job) {
                Err(status::failure(&job, pod, launch.frame.timeout))
            } else if clock.now() > deadline {
                Err(timed_out(launch.frame.timeout))
            } else if let Some(cause) =
                collect::stuck(namespace, &job, &pods, clock.now(), self.start_timeout).await
            {
                Err(cause)
            } else {
                continue;
            };
            let mut secrets = launch.secrets();
            if let Ok(outputs) = &mut result {
                mask::protect_outputs(outputs, &launch.masks.0);
                secrets.extend(mask::maskable_outputs(outputs));
            }
            let log = collect::log(namespace, pod, Some(&secrets)).await;
            let result =
                result.map_err(|cause| mask::masked_log(cause.as_bytes(), &secrets).into());
            return Ok(Report {
                exit_code: pod.and_then(status::exit_code),
                log,
                ..Report::of(result)
            });
        }
    }
}

/// Reads the outputs that a Job which succeeded left in the Secret `name`, and deletes that Secret.
async fn take_outputs(
    namespace: &Namespace,
    name: Option<&str>,
    pods: &[Pod],
) -> Result<Result<Outputs, RunError>, ClusterError> {
    let secret = match name {
        Some(name) => namespace.secret(name).await?,
        None => None,
    };
    let Some(secret) = secret else {
        return Ok(Ok(Outputs::new()));
    };
    cluster::delete(&namespace.secrets, &secret, PropagationPolicy::Background).await?;
    Ok(collect::outputs(&secret, pods))
}
