//! The Kubernetes API calls that Jobs need, within one namespace.

use std::collections::VecDeque;
use std::time::Duration;

use futures::AsyncReadExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use kube::api::{ListParams, LogParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tracing::warn;
use trimtab_cluster::{ClusterError, call};
use trimtab_sdk::mask::CAPTURED_BYTES;

use super::frame::{Launch, STARTED};
use super::random_name;

/// A Job that starts no later than this after its run began keeps its whole timeout.
const LATE_START: Duration = Duration::from_secs(60);
const LOG_LINES: i64 = 5000;

pub(crate) struct Namespace {
    pub(super) jobs: Api<Job>,
    pub(super) pods: Api<Pod>,
    pub(super) secrets: Api<Secret>,
    events: Api<Event>,
}

impl Namespace {
    pub(crate) fn new(client: &Client, name: &str) -> Self {
        Self {
            jobs: Api::namespaced(client.clone(), name),
            pods: Api::namespaced(client.clone(), name),
            secrets: Api::namespaced(client.clone(), name),
            events: Api::namespaced(client.clone(), name),
        }
    }

    pub(super) async fn job(&self, name: &str) -> Result<Option<Job>, ClusterError> {
        call(&format!("read Job {name}"), self.jobs.get_opt(name)).await
    }

    pub(super) async fn secret(&self, name: &str) -> Result<Option<Secret>, ClusterError> {
        call(&format!("read Secret {name}"), self.secrets.get_opt(name)).await
    }

    pub(super) async fn pods_labelled(
        &self,
        label: &str,
        value: &str,
    ) -> Result<Vec<Pod>, ClusterError> {
        Ok(call(
            "list its Pods",
            self.pods
                .list(&ListParams::default().labels(&format!("{label}={value}"))),
        )
        .await?
        .items)
    }

    pub(super) async fn pods_of(&self, job_uid: &str) -> Result<Vec<Pod>, ClusterError> {
        self.pods_labelled("controller-uid", job_uid).await
    }

    pub(super) async fn create_job(
        &self,
        launch: &Launch<'_>,
        clock: &dyn trimtab_backends::Clock,
    ) -> Result<Job, ClusterError> {
        let action = format!("create Job {}", launch.frame.name);
        let input_secret = random_name(launch.frame.name, "input", clock);
        let job = |is_restricted| {
            launch
                .job(&input_secret, is_restricted)
                .map_err(|error| ClusterError::new(&action, error))
        };
        let is_restricted = call(&action, self.asks_for_restricted(&job(false)?)).await?;
        call(
            &action,
            self.jobs
                .create(&PostParams::default(), &job(is_restricted)?),
        )
        .await
    }

    /// Returns whether the namespace asks for the `restricted` Pod Security standard. It creates
    /// the Job as a server-side dry run and reads the warnings, which is the only way to find out
    /// without the right to read the Namespace.
    async fn asks_for_restricted(&self, job: &Job) -> kube::Result<bool> {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let body = serde_json::to_vec(job).map_err(kube::Error::SerdeError)?;
        let request = Request::new(self.jobs.resource_url())
            .create(&params, body)
            .map_err(kube::Error::BuildRequest)?;
        let reply = self
            .jobs
            .clone()
            .into_client()
            .send(request.map(Into::into))
            .await?;
        let warnings = reply.headers().get_all("warning");
        Ok(warnings
            .iter()
            .filter_map(|warning| warning.to_str().ok())
            .any(trimtab_cluster::security::asks_for_restricted))
    }

    /// Creates the Job's input Secret. Its name is random, so a Secret that already has the name
    /// belongs to this Job, and is no error.
    pub(super) async fn create_input(
        &self,
        job: &Job,
        launch: &Launch<'_>,
    ) -> Result<(), ClusterError> {
        let secret = launch.input_secret(job);
        match call(
            "create its input Secret",
            self.secrets.create(&PostParams::default(), &secret),
        )
        .await
        {
            Err(error) if !error.is_conflict() => Err(error.masked(&launch.secrets())),
            _ => Ok(()),
        }
    }

    /// Starts the Job. The patch names the Job's uid, so the server refuses it if another Job has
    /// since taken the name.
    pub(super) async fn unsuspend(
        &self,
        job: &Job,
        time_left: Duration,
    ) -> Result<(), ClusterError> {
        let name = job.name_any();
        let mut patch = json!({"metadata": {"uid": job.uid(), "annotations": {STARTED: "true"}}, "spec": {"suspend": false}});
        // The cluster counts from now, and must stop it by the run's deadline even if no worker can reach it then.
        let allowed = job
            .spec
            .as_ref()
            .and_then(|spec| spec.active_deadline_seconds)
            .unwrap_or(0)
            .unsigned_abs();
        if allowed > (time_left + LATE_START).as_secs() {
            patch["spec"]["activeDeadlineSeconds"] = json!(time_left.as_secs() + 1);
        }
        call(
            &format!("start Job {name}"),
            self.jobs
                .patch(&name, &PatchParams::default(), &Patch::Merge(patch)),
        )
        .await
        .map(drop)
    }

    /// Returns the end of a container's log, or nothing if it cannot be read: a run's result does
    /// not wait for its log.
    pub(super) async fn log(&self, pod: &Pod, container: &str, secrets: &[String]) -> Vec<u8> {
        let params = LogParams {
            container: Some(container.to_owned()),
            tail_lines: Some(LOG_LINES),
            ..LogParams::default()
        };
        let read = async {
            let mut stream = std::pin::pin!(self.pods.log_stream(&pod.name_any(), &params).await?);
            let (mut tail, mut chunk) = (VecDeque::new(), vec![0; 16 * 1024]);
            while let length @ 1.. = stream
                .read(&mut chunk)
                .await
                .map_err(kube::Error::ReadEvents)?
            {
                tail.extend(&chunk[..length]);
                tail.drain(..tail.len().saturating_sub(CAPTURED_BYTES));
            }
            Ok(tail.into())
        };
        call("read its log", read).await.unwrap_or_else(|error| {
            // Status 400 means that the container never started.
            if !error.has_code(&[400]) {
                warn!("{}", error.masked(secrets));
            }
            Vec::new()
        })
    }

    /// Returns the latest warning event of the object with this `uid`. A missing Secret or an
    /// exceeded quota is reported nowhere else.
    pub(super) async fn last_warning(&self, uid: &str) -> Option<String> {
        let params =
            ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
        let events = call("list its events", self.events.list(&params))
            .await
            .ok()?
            .items;
        events
            .into_iter()
            .max_by_key(|event| event.last_timestamp.clone())?
            .message
    }
}
