//! What a Job's and its Pods' statuses mean. Nothing here does I/O.

use std::time::Duration;

use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::{ContainerState, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use trimtab_schemas::{Interval, Timestamp};
use trimtab_sdk::timed_out;

use super::frame::MODULE_CONTAINER;
use super::manifest::OUTPUTS_CONTAINER;

/// A container's waiting reasons that will not go away with time.
const HOPELESS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];

fn condition<'a>(job: &'a Job, kind: &str) -> Option<&'a JobCondition> {
    job.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|found| found.type_ == kind && found.status == "True")
}

pub(super) fn has_succeeded(job: &Job) -> bool {
    condition(job, "Complete").is_some()
}

pub(super) fn is_finished(job: &Job) -> bool {
    has_succeeded(job) || condition(job, "Failed").is_some()
}

/// Whether the Job has exceeded its deadline. The cluster sets the condition as it begins to delete
/// the Pods, which is the last chance to read their logs.
pub(super) fn is_past_deadline(job: &Job) -> bool {
    let mut failures = ["FailureTarget", "Failed"]
        .into_iter()
        .filter_map(|kind| condition(job, kind));
    failures.any(|failure| failure.reason.as_deref() == Some("DeadlineExceeded"))
}

pub(super) fn is_suspended(job: &Job) -> bool {
    job.spec.as_ref().and_then(|spec| spec.suspend) == Some(true)
}

pub(super) fn is_being_deleted(job: &Job) -> bool {
    job.metadata.deletion_timestamp.is_some()
}

/// Returns the `ACTION` variable that the Job's module was given.
pub(super) fn action_of(job: &Job) -> Option<&str> {
    let pod = job.spec.as_ref()?.template.spec.as_ref()?;
    let variables = pod
        .init_containers
        .iter()
        .flatten()
        .chain(&pod.containers)
        .flat_map(|container| container.env.iter().flatten());
    variables
        .filter(|variable| variable.name == "ACTION")
        .find_map(|variable| variable.value.as_deref())
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub(super) fn pod_succeeded(pod: &Pod) -> bool {
    phase(pod) == Some("Succeeded")
}

/// Whether the Job has started no container, has lost no Pod, and is neither suspended nor being
/// deleted.
pub(super) fn never_started(job: &Job, pods: &[Pod]) -> bool {
    let has_started = |pod: &Pod| {
        let statuses = pod
            .status
            .iter()
            .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
        let mut states = statuses
            .flatten()
            .flatten()
            .flat_map(|container| [&container.state, &container.last_state])
            .flatten();
        states.any(|state| state.running.is_some() || state.terminated.is_some())
    };
    let has_lost_a_pod = job
        .status
        .as_ref()
        .is_some_and(|status| status.failed > Some(0));
    !is_being_deleted(job) && !is_suspended(job) && !has_lost_a_pod && !pods.iter().any(has_started)
}

pub(super) fn lives(pod: &Pod) -> bool {
    !matches!(phase(pod), Some("Succeeded" | "Failed"))
}

/// Each container's name and state, in the order of running.
fn containers(pod: &Pod) -> impl Iterator<Item = (&str, &ContainerState)> {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists
        .flatten()
        .flatten()
        .filter_map(|container| Some((container.name.as_str(), container.state.as_ref()?)))
}

pub(super) fn began_outputs(pod: &Pod) -> bool {
    containers(pod).any(|(name, state)| {
        name == OUTPUTS_CONTAINER && (state.running.is_some() || state.terminated.is_some())
    })
}

/// Returns the names of the containers that failed, other than the module's.
pub(super) fn failed_containers(pod: &Pod) -> Vec<&str> {
    let has_failed = |(name, state): &(&str, &ContainerState)| {
        *name != MODULE_CONTAINER
            && state
                .terminated
                .as_ref()
                .is_some_and(|end| end.exit_code != 0)
    };
    containers(pod)
        .filter(has_failed)
        .map(|(name, _)| name)
        .collect()
}

pub(super) fn exit_code(pod: &Pod) -> Option<i32> {
    containers(pod)
        .find(|(name, _)| *name == MODULE_CONTAINER)
        .and_then(|(_, state)| Some(state.terminated.as_ref()?.exit_code))
}

fn joined<const N: usize>(parts: [&Option<String>; N]) -> String {
    Vec::from_iter(
        parts
            .into_iter()
            .flatten()
            .map(|part| part.trim())
            .filter(|part| !part.is_empty()),
    )
    .join(": ")
}

/// Why a Job failed. `pod` is the one whose log is shown.
pub(super) fn failure(job: &Job, pod: Option<&Pod>, timeout: Duration) -> String {
    if is_past_deadline(job) {
        return timed_out(timeout);
    }
    let status = pod.and_then(|pod| pod.status.as_ref());
    if let Some(status) = status.filter(|status| status.reason.is_some()) {
        return format!(
            "interrupted: its Pod ended with {}",
            joined([&status.reason, &status.message])
        );
    }
    let mut ended = pod
        .into_iter()
        .flat_map(containers)
        .filter_map(|(name, state)| Some((name, state.terminated.as_ref()?)));
    let Some((name, end)) = ended.find(|(_, end)| end.exit_code != 0) else {
        let cause = condition(job, "Failed")
            .map(|failed| joined([&failed.reason, &failed.message]))
            .unwrap_or_default();
        return format!(
            "{}: {cause}",
            if pod.is_some() {
                "its Job failed"
            } else {
                "interrupted: its Pod is gone"
            }
        );
    };
    let cause = match end.reason.as_deref() {
        Some("OOMKilled") => "out of memory (OOMKilled)".to_owned(),
        None | Some("Error") => format!("exit code {}", end.exit_code),
        Some(_) => format!(
            "exit code {} ({})",
            end.exit_code,
            joined([&end.reason, &end.message])
        ),
    };
    if name == MODULE_CONTAINER {
        cause
    } else {
        format!("its {name} container failed: {cause}")
    }
}

/// Returns why an unfinished Job should be given up: none of its containers has run for `patience`,
/// or its image can never be pulled. Returns `None` to keep waiting.
pub(super) fn stuck(job: &Job, pods: &[Pod], now: Timestamp, patience: Duration) -> Option<String> {
    let states = || pods.iter().flat_map(containers).map(|(_, state)| state);
    if states().any(|state| state.running.is_some())
        || pods
            .iter()
            .any(|pod| phase(pod).is_some_and(|phase| phase != "Pending"))
    {
        return None;
    }
    let waiting = states()
        .filter_map(|state| state.waiting.as_ref())
        .find(|waiting| waiting.reason.as_deref() != Some("PodInitializing"));
    let reason = waiting
        .and_then(|waiting| waiting.reason.as_deref())
        .unwrap_or_default();
    let ends = states().filter_map(|state| state.terminated.as_ref()?.finished_at.as_ref());
    let Time(last_progress) = ends.chain(&job.status.as_ref()?.start_time).max()?;
    if !HOPELESS.contains(&reason)
        && now.since(Timestamp::from_millis(last_progress.as_millisecond())) < patience
    {
        return None;
    }
    let mut conditions = pods
        .iter()
        .filter_map(|pod| pod.status.as_ref()?.conditions.as_ref())
        .flatten();
    let unscheduled =
        conditions.find(|found| found.type_ == "PodScheduled" && found.status == "False");
    let patience = Interval::from_millis(patience.as_millis() as u64);
    Some(match (waiting, unscheduled) {
        (Some(waiting), _) if reason.contains("Image") => {
            format!(
                "cannot pull its image: {}",
                joined([&waiting.reason, &waiting.message])
            )
        }
        (Some(waiting), _) => format!(
            "its Pod did not start within {patience}: {}",
            joined([&waiting.reason, &waiting.message])
        ),
        (None, Some(found)) => format!("its Pod is unschedulable: {}", joined([&found.message])),
        (None, None) if pods.is_empty() => format!("its Job made no Pod within {patience}"),
        (None, None) => format!("its Pod did not start within {patience}"),
    })
}
