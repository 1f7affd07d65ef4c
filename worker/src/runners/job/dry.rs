//! A dry run's Job. It has a name of its own and no outputs container, so it disturbs no real run.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::PropagationPolicy;
use trimtab_schemas::Outputs;

use super::manifest::{self, Manifest};
use super::namespace::Namespace;
use super::{JobRunner, collect, random_name, status};
use crate::cluster::{self, ClusterError};
use crate::runners::{Invocation, Report, timed_out};

const LOOK_PAUSE: Duration = Duration::from_secs(1);

impl JobRunner {
    pub(crate) async fn run_attached(&self, invocation: &Invocation) -> Result<Report, ClusterError> {
        let namespace = self.namespace(None);
        let name =
            &random_name(&manifest::job_name(&invocation.path, &invocation.module), "dry", &self.backends);
        let (input_secret, outputs_image) = (&format!("{name}-input"), &self.settings.outputs_image);
        let job = namespace.create_job(&Manifest { invocation, name, input_secret, outputs_image }).await?;
        let report = self.see_through(&namespace, &job, invocation).await;
        cluster::delete(&namespace.jobs, &job, PropagationPolicy::Background).await?;
        report
    }

    async fn see_through(
        &self,
        namespace: &Namespace,
        job: &Job,
        invocation: &Invocation,
    ) -> Result<Report, ClusterError> {
        namespace.create_input(job, invocation).await?;
        namespace.unsuspend(job).await?;
        let clock = &self.backends.clock;
        let deadline = clock.now() + invocation.timeout;
        loop {
            tokio::time::sleep(LOOK_PAUSE).await;
            let Some(job) = namespace.job(&job.name_any()).await? else {
                return Ok(Report::failure("its Job was deleted"));
            };
            let pods = namespace.pods_of(&job.uid().unwrap_or_default()).await?;
            let pod = collect::deciding_pod(&pods);
            let result = if status::has_succeeded(&job) {
                Ok(Outputs::new())
            } else if status::is_finished(&job) {
                Err(status::failure(&job, pod, invocation.timeout))
            } else if clock.now() > deadline {
                Err(timed_out(invocation.timeout))
            } else if let Some(cause) =
                collect::stuck(namespace, &job, &pods, clock.now(), &self.settings).await
            {
                Err(cause)
            } else {
                continue;
            };
            let log = collect::log(namespace, pod, Some(&invocation.resolved.masks())).await;
            return Ok(Report { result, executed: true, exit_code: pod.and_then(status::exit_code), log });
        }
    }
}
