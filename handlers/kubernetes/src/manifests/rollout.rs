//! Decides whether an applied object has rolled out. Nothing here does I/O.

use serde_json::Value;
use trimtab_cluster::objects::each;
use trimtab_schemas::Invalid;

/// The built-in kinds that have no rollout to wait for, so a run need not read them again.
const NEVER_AWAITED: [&str; 10] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "ConfigMap",
    "Namespace",
    "NetworkPolicy",
    "Role",
    "RoleBinding",
    "Secret",
    "Service",
    "ServiceAccount",
];

pub(super) fn is_awaited(api_version: &str, kind: &str) -> bool {
    let is_built_in = api_version
        .split_once('/')
        .is_none_or(|(group, _)| group.ends_with(".k8s.io"));
    !(is_built_in && NEVER_AWAITED.contains(&kind))
}

/// Whether no controller has written the object's status yet.
pub(super) fn has_no_status(live: &Value) -> bool {
    live["status"]
        .as_object()
        .is_none_or(|status| status.is_empty())
}

/// Like [`is_done`], for a kind that has no rule of its own there. It follows Kubernetes' kstatus.
fn is_current(live: &Value) -> Result<bool, Invalid> {
    let (status, generation) = (&live["status"], live["metadata"]["generation"].as_i64());
    let is_outdated = |of: &Value| {
        of["observedGeneration"]
            .as_i64()
            .zip(generation)
            .is_some_and(|(seen, latest)| seen < latest)
    };
    let condition = |kind: &str| each(&status["conditions"]).find(|found| found["type"] == kind);
    let holds =
        |kind| condition(kind).filter(|found| found["status"] == "True" && !is_outdated(found));
    if is_outdated(status) || holds("Reconciling").is_some() {
        return Ok(false);
    } else if let Some(stalled) = holds("Stalled") {
        return Err(stalled["message"]
            .as_str()
            .unwrap_or("it has stalled")
            .to_owned()
            .into());
    }
    let has_ended = live["kind"] == "Pod" && status["phase"] == "Succeeded";
    Ok(has_ended || condition("Ready").is_none() || holds("Ready").is_some())
}

/// Returns the message or reason of the object's `Ready` condition, if that is not true.
pub(super) fn complaint(live: &Value) -> Option<&str> {
    let ready = each(&live["status"]["conditions"])
        .find(|found| found["type"] == "Ready" && found["status"] != "True")?;
    ready["message"].as_str().or(ready["reason"].as_str())
}

/// Whether `live` has rolled out. An error is a failure that waiting would not fix.
pub(super) fn is_done(live: &Value) -> Result<bool, Invalid> {
    let (spec, status) = (&live["spec"], &live["status"]);
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let is_observed =
        status["observedGeneration"].as_u64() >= live["metadata"]["generation"].as_u64();
    let failure = |is_it: &dyn Fn(&Value) -> bool| {
        each(&status["conditions"])
            .find(|found| is_it(found))
            .map_or(Ok(()), |found| {
                Err(found["message"].as_str().unwrap_or("it failed").to_owned())
            })
    };
    let (wanted, strategy) = (
        spec["replicas"].as_u64().unwrap_or(1),
        &spec["updateStrategy"],
    );
    let held_back = if strategy["type"] == "OnDelete" {
        u64::MAX
    } else {
        strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0)
    };
    Ok(match live["kind"].as_str().unwrap_or_default() {
        "Deployment" | "DeploymentConfig" | "StatefulSet" => {
            failure(&|found| is_observed && found["reason"] == "ProgressDeadlineExceeded")?;
            let is_updated = count("updatedReplicas") >= wanted.saturating_sub(held_back);
            is_observed
                && (wanted == 0
                    || spec["paused"] == true
                    || (is_updated
                        && count("replicas") == wanted
                        && count("readyReplicas") == wanted))
        }
        "DaemonSet" => {
            let nodes = count("desiredNumberScheduled");
            is_observed
                && count("numberReady") >= nodes
                && count("updatedNumberScheduled") >= nodes.saturating_sub(held_back)
        }
        "Job" => {
            failure(&|found| found["type"] == "Failed" && found["status"] == "True")?;
            each(&status["conditions"])
                .any(|found| found["type"] == "Complete" && found["status"] == "True")
                || spec["suspend"] == true
        }
        // Knative has a kind of this name too.
        "Subscription"
            if live["apiVersion"]
                .as_str()
                .is_some_and(|version| version.starts_with("operators.")) =>
        {
            status["state"] == "AtLatestKnown"
        }
        "Pod" if status["phase"] == "Failed" => return Err("it failed".into()),
        "Pod" if status["phase"] == "Pending" => false,
        "ClowdApp" => {
            status["deployments"].is_object()
                && status["deployments"]["managedDeployments"]
                    == status["deployments"]["readyDeployments"]
        }
        "ClowdJobInvocation"
            if status["completed"] == true
                && status["jobMap"]
                    .as_object()
                    .is_some_and(|jobs| jobs.values().any(|end| end == "Failed")) =>
        {
            return Err("one of its Jobs failed".into());
        }
        "ClowdJobInvocation" => status["completed"] == true,
        _ => is_current(live)?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_status_counts_only_once_it_is_of_the_present_generation() {
        let deployment = |observed: u64, updated: u64| {
            let status = json!({"observedGeneration": observed, "replicas": 2, "readyReplicas": 2, "updatedReplicas": updated});
            is_done(
                &json!({"kind": "Deployment", "metadata": {"generation": 5}, "spec": {"replicas": 2}, "status": status}),
            )
        };
        assert_eq!(
            [deployment(4, 2), deployment(5, 1), deployment(5, 2)],
            [Ok(false), Ok(false), Ok(true)]
        );
        let job = json!({"kind": "Job", "status": {"conditions": [{"type": "Failed", "status": "True", "message": "backoff"}]}});
        assert_eq!(is_done(&job), Err("backoff".into()));
    }

    #[test]
    fn any_other_kind_is_judged_by_its_conditions_and_a_job_by_its_completion() {
        let of = |kind: &str, status: Value| {
            is_done(&json!({"kind": kind, "metadata": {"generation": 2}, "status": status}))
        };
        let says = |kind: &str, value: &str, seen: u8| json!({"conditions": [{"type": kind, "status": value, "observedGeneration": seen}]});
        for (status, is_ready) in [
            (json!({"phase": "anything"}), true),
            (json!({"observedGeneration": 1}), false),
            (says("Ready", "False", 2), false),
            (says("Ready", "Unknown", 2), false),
            (says("Ready", "True", 1), false),
            (says("Ready", "True", 2), true),
            (says("Reconciling", "True", 2), false),
        ] {
            assert_eq!(of("Database", status.clone()), Ok(is_ready), "{status}");
        }
        assert!(of("Database", says("Stalled", "True", 2)).is_err());
        assert_eq!(
            [
                of("Job", json!({"succeeded": 1})),
                of("Job", says("Complete", "True", 2))
            ],
            [Ok(false), Ok(true)]
        );
    }
}
