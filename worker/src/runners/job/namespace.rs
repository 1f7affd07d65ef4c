//! The calls that Jobs need, in one namespace.

use std::collections::VecDeque;

use futures::AsyncReadExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use kube::api::{ListParams, LogParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tracing::warn;

use super::frame::{Launch, STARTED};
use super::random_name;
use crate::cluster::{ClusterError, call};
use crate::mask::CAPTURED_BYTES;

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

    pub(super) async fn pods_labelled(&self, label: &str, value: &str) -> Result<Vec<Pod>, ClusterError> {
        Ok(call("list its Pods", self.pods.list(&ListParams::default().labels(&format!("{label}={value}"))))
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
        let job = launch
            .job(&random_name(launch.frame.name, "input", clock))
            .map_err(|error| ClusterError::new(&action, error))?;
        call(&action, self.jobs.create(&PostParams::default(), &job)).await
    }

    /// One that exists is this Job's, since its name is random.
    pub(super) async fn create_input(&self, job: &Job, launch: &Launch<'_>) -> Result<(), ClusterError> {
        let secret = launch.input_secret(job);
        match call("create its input Secret", self.secrets.create(&PostParams::default(), &secret)).await {
            Err(error) if !error.is_conflict() => Err(error.masked(&launch.secrets())),
            _ => Ok(()),
        }
    }

    /// The server refuses it if the name has since gone to another Job.
    pub(super) async fn unsuspend(&self, job: &Job) -> Result<(), ClusterError> {
        let name = job.name_any();
        let patch = json!({"metadata": {"uid": job.uid(), "annotations": {STARTED: "true"}}, "spec": {"suspend": false}});
        call(
            &format!("start Job {name}"),
            self.jobs.patch(&name, &PatchParams::default(), &Patch::Merge(patch)),
        )
        .await
        .map(drop)
    }

    /// The end of a container's log. A run's result does not wait for a log that cannot be had.
    pub(super) async fn log(&self, pod: &Pod, container: &str, secrets: &[String]) -> Vec<u8> {
        let params = LogParams {
            container: Some(container.to_owned()),
            tail_lines: Some(LOG_LINES),
            ..LogParams::default()
        };
        let read = async {
            let mut stream = std::pin::pin!(self.pods.log_stream(&pod.name_any(), &params).await?);
            let (mut tail, mut chunk) = (VecDeque::new(), vec![0; 16 * 1024]);
            while let length @ 1.. = stream.read(&mut chunk).await.map_err(kube::Error::ReadEvents)? {
                tail.extend(&chunk[..length]);
                tail.drain(..tail.len().saturating_sub(CAPTURED_BYTES));
            }
            Ok(tail.into())
        };
        call("read its log", read).await.unwrap_or_else(|error| {
            // 400 is a container that never started.
            if !error.has_code(&[400]) {
                warn!("{}", error.masked(secrets));
            }
            Vec::new()
        })
    }

    /// The cluster's latest complaint about an object, which for a missing Secret or quota is the only word.
    pub(super) async fn last_warning(&self, uid: &str) -> Option<String> {
        let params = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
        let events = call("list its events", self.events.list(&params)).await.ok()?.items;
        events.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
    }
}
