//! The parts that every Job has, whatever runs in it: the annotations that fencing relies on, and
//! the input Secret.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use trimtab_cluster::annotation;
use trimtab_schemas::{Id, StatePath};

pub(super) const MODULE_CONTAINER: &str = "job";
/// The annotations that hold a path's segments.
pub(super) const SEGMENTS: [&str; 4] = [
    "provision_provider",
    "provisioner",
    "provider",
    "identifier",
];
pub(super) const RUN_ID: &str = "trimtab/run-id";
pub(super) const INPUT_SECRET: &str = "trimtab/input-secret";
/// The annotation that is set when the Job is unsuspended. It tells a Job that has not begun from
/// one that someone suspended later.
pub(super) const STARTED: &str = "trimtab/started";
pub(super) const DRY_RUN: &str = "trimtab/dry-run";
/// The key in the input Secret with the texts to mask in the log. It is not mounted.
pub(super) const MASKS: &str = "masks.json";
/// How long a finished dry run's Job stays if `plan` was interrupted before deleting it. A real
/// run's Job has no time to live: it stays until its result is recorded.
const DRY_RUN_TTL_SECONDS: u32 = 600;

/// The texts to mask: a run's secret inputs, and the previous run's sensitive outputs.
pub(super) type Masks = (Vec<String>, Vec<String>);

/// A Job's name and timeout, and the run that it belongs to.
pub(crate) struct Frame<'a> {
    pub(crate) name: &'a str,
    pub(crate) path: &'a StatePath,
    pub(crate) run_id: Id,
    pub(crate) timeout: Duration,
    pub(crate) dry_run: bool,
}

/// All that is needed to create a Job and its input Secret. This type has no `Debug`, because it
/// holds secrets.
pub(crate) struct Launch<'a> {
    pub(crate) frame: Frame<'a>,
    /// Builds the Pod's spec, given the name of the input Secret.
    pub(crate) pod: Box<dyn Fn(&str) -> Value + Send + Sync + 'a>,
    pub(crate) input: BTreeMap<String, String>,
    pub(crate) masks: Masks,
}

static_assertions::assert_not_impl_any!(Launch<'static>: std::fmt::Debug);

pub(crate) fn step_job_name(path: &StatePath, purpose: &str) -> String {
    let readable = path.segments()[3].to_lowercase().replace(['.', '_'], "-");
    format!("{purpose:.20}-{readable:.21}-{:.20}", path.digest())
}

impl Launch<'_> {
    pub(super) fn secrets(&self) -> Vec<String> {
        [&self.masks.0[..], &self.masks.1].concat()
    }

    /// Builds the Job, suspended.
    pub(super) fn job(&self, input_secret: &str, is_restricted: bool) -> serde_json::Result<Job> {
        let Frame {
            name,
            path,
            run_id,
            timeout,
            dry_run,
        } = self.frame;
        let of_pod: BTreeMap<&str, &str> = SEGMENTS.into_iter().zip(path.segments()).collect();
        let (mut of_job, mut pod) = (json!(of_pod), (self.pod)(input_secret));
        of_job[RUN_ID] = json!(run_id);
        of_job[INPUT_SECRET] = json!(input_secret);
        if dry_run {
            of_job[DRY_RUN] = json!("true");
        }
        pod["restartPolicy"] = json!("Never");
        let pod = if is_restricted {
            trimtab_cluster::security::restricted(pod)
        } else {
            pod
        };
        serde_json::from_value(json!({
            "metadata": {"name": name, "annotations": of_job, "labels": {"app.kubernetes.io/managed-by": "trimtab"}},
            "spec": {
                "suspend": true,
                "backoffLimit": 0,
                "podReplacementPolicy": "Failed",
                "activeDeadlineSeconds": timeout.as_millis().div_ceil(1000) as u64,
                "ttlSecondsAfterFinished": dry_run.then_some(DRY_RUN_TTL_SECONDS),
                "template": {"metadata": {"annotations": of_pod}, "spec": pod},
            },
        }))
    }

    /// Builds the input Secret. `job` owns it, so the cluster deletes it with the Job.
    pub(super) fn input_secret(&self, job: &Job) -> Secret {
        let data = self
            .input
            .clone()
            .into_iter()
            .chain([(MASKS.to_owned(), json!(self.masks).to_string())]);
        Secret {
            metadata: ObjectMeta {
                name: annotation(job, INPUT_SECRET).map(str::to_owned),
                owner_references: Some(job.owner_ref(&()).into_iter().collect()),
                ..ObjectMeta::default()
            },
            immutable: Some(true),
            data: Some(
                data.map(|(key, value)| (key, ByteString(value.into_bytes())))
                    .collect(),
            ),
            ..Secret::default()
        }
    }
}
