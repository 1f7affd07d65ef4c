//! Whether an applied object has come into effect. Nothing here does I/O.

use serde_json::Value;

use crate::cluster::objects::each;

const AWAITED: [&str; 8] = [
    "Deployment",
    "DeploymentConfig",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "Subscription",
    "ClowdApp",
    "ClowdJobInvocation",
];

pub(super) fn is_awaited(kind: &str) -> bool {
    AWAITED.contains(&kind)
}

/// An error is a failure that waiting does not mend.
pub(super) fn is_done(live: &Value) -> Result<bool, String> {
    let (spec, status) = (&live["spec"], &live["status"]);
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let is_observed = status["observedGeneration"].as_u64() >= live["metadata"]["generation"].as_u64();
    let failure = |is_it: &dyn Fn(&Value) -> bool| {
        each(&status["conditions"])
            .find(|found| is_it(found))
            .map_or(Ok(()), |found| Err(found["message"].as_str().unwrap_or("it failed").to_owned()))
    };
    let (wanted, strategy) = (spec["replicas"].as_u64().unwrap_or(1), &spec["updateStrategy"]);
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
                    || (is_updated && count("replicas") == wanted && count("readyReplicas") == wanted))
        }
        "DaemonSet" => {
            let nodes = count("desiredNumberScheduled");
            is_observed
                && count("numberReady") >= nodes
                && count("updatedNumberScheduled") >= nodes.saturating_sub(held_back)
        }
        "Job" => {
            failure(&|found| found["type"] == "Failed" && found["status"] == "True")?;
            count("succeeded") > 0 || spec["suspend"] == true
        }
        // Knative has a kind of this name too.
        "Subscription" => {
            status["state"] == "AtLatestKnown"
                || !live["apiVersion"].as_str().is_some_and(|version| version.starts_with("operators."))
        }
        "ClowdApp" => {
            status["deployments"].is_object()
                && status["deployments"]["managedDeployments"] == status["deployments"]["readyDeployments"]
        }
        "ClowdJobInvocation"
            if status["completed"] == true
                && status["jobMap"]
                    .as_object()
                    .is_some_and(|jobs| jobs.values().any(|end| end == "Failed")) =>
        {
            return Err("one of its Jobs failed".to_owned());
        }
        "ClowdJobInvocation" => status["completed"] == true,
        _ => true,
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
        assert_eq!([deployment(4, 2), deployment(5, 1), deployment(5, 2)], [Ok(false), Ok(false), Ok(true)]);
        let job = json!({"kind": "Job", "status": {"conditions": [{"type": "Failed", "status": "True", "message": "backoff"}]}});
        assert_eq!(is_done(&job), Err("backoff".to_owned()));
    }
}
