//! Decides which patches a Shoot needs, from one reading of the Shoot and its Worker. Nothing here
//! does I/O.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_cluster::objects::each;
use trimtab_schemas::{Invalid, canonical};

use super::hash::{self, ROTATIONS};

const OPERATION: &str = "gardener.cloud/operation";

/// What a resource's record keeps between runs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Memory {
    /// The manually updated pools that were still pending after the last run.
    pub(super) pending: Vec<String>,
    /// A hash of the rotations and pool hashes for which trimtab last asked Gardener to reconcile.
    ///
    /// Gardener removes the annotation when it acts, and that change starts another run. Without
    /// this field, that run would ask again, and so on for ever.
    triggered: Option<String>,
}

/// What one run is to do: the patches to send, and what to remember afterwards.
#[derive(Default)]
pub(super) struct Pass {
    pub(super) memory: Memory,
    pub(super) status_patch: Option<Value>,
    pub(super) annotation_patch: Option<Value>,
    /// Lines for the run's log.
    pub(super) notes: Vec<String>,
}

/// Returns the namespace of the Shoot's Worker object.
pub(super) fn worker_namespace(shoot: &Value) -> Option<&str> {
    let is_self_hosted =
        each(&shoot["spec"]["provider"]["workers"]).any(|pool| !pool["controlPlane"].is_null());
    let namespace = if is_self_hosted {
        Some("kube-system")
    } else {
        shoot["status"]["technicalID"].as_str()
    };
    namespace.filter(|namespace| trimtab_schemas::job::is_kubernetes_name(namespace, false))
}

/// Whether a credentials rotation needs Gardener to reconcile the Shoot before it can go on.
fn is_waiting(rotation: &Value) -> bool {
    rotation["phase"] == "Preparing"
        || (rotation["phase"] == "WaitingForWorkersRollout"
            && rotation["pendingWorkersRollouts"].get(0).is_none())
}

/// Decides what a run is to do. `seed` is the Account's `seed_name`, and `last` is the last run's
/// memory.
pub(super) fn of(
    shoot: Option<&Value>,
    worker: Option<&Value>,
    seed: &str,
    last: &Memory,
) -> Result<Pass, Invalid> {
    let shoot = shoot.unwrap_or(&Value::Null);
    let lists = &shoot["status"]["inPlaceUpdates"]["pendingWorkerUpdates"];
    let listed: Vec<String> = each(&lists["manualInPlaceUpdate"])
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect();
    let mut pass = Pass {
        memory: Memory {
            pending: listed.clone(),
            triggered: last.triggered.clone(),
        },
        ..Pass::default()
    };
    let reached =
        &worker.unwrap_or(&Value::Null)["status"]["inPlaceUpdates"]["workerPoolToHashMap"];
    let obstacles = [
        (
            shoot.is_null() || !shoot["metadata"]["deletionTimestamp"].is_null(),
            "the Shoot is gone, or being deleted",
        ),
        (
            shoot["spec"]["seedName"].as_str().unwrap_or_default() != seed,
            "the Shoot is on another seed",
        ),
        (!reached.is_object(), "its Worker has no pool hashes"),
    ];
    if let Some((_, obstacle)) = obstacles.into_iter().find(|(applies, _)| *applies) {
        return Ok(Pass {
            notes: vec![format!("nothing to do: {obstacle}")],
            ..pass
        });
    }

    let mut outstanding = Vec::new();
    for pool in each(&shoot["spec"]["provider"]["workers"])
        .filter(|pool| pool["updateStrategy"] == "ManualInPlaceUpdate" && !listed.is_empty())
    {
        let name = pool["name"].as_str().unwrap_or_default();
        if reached[name]
            != hash::of_pool(shoot, pool).map_err(|cause| format!("pool {name}: {cause}"))?
        {
            outstanding.push(name);
        }
    }
    let (pending, finished): (Vec<String>, Vec<String>) = listed
        .into_iter()
        .partition(|name| outstanding.contains(&name.as_str()));
    let is_all_done = pending.is_empty() && lists["autoInPlaceUpdate"].get(0).is_none();
    if !finished.is_empty() {
        let left = json!({"pendingWorkerUpdates": {"manualInPlaceUpdate": (!pending.is_empty()).then_some(&pending)}});
        pass.status_patch =
            Some(json!({"status": {"inPlaceUpdates": (!is_all_done).then_some(left)}}));
        pass.notes
            .push(format!("clear the finished pools {}", finished.join(", ")));
    }

    let rotations = ROTATIONS.map(|name| &shoot["status"]["credentials"]["rotation"][name]);
    let operation = &shoot["metadata"]["annotations"][OPERATION];
    let set = |value: Value| Some(json!({"metadata": {"annotations": {OPERATION: value}}}));
    if pending.is_empty() && rotations.into_iter().any(is_waiting) {
        let occasion = Some(canonical::sha256_hex(
            canonical::to_string(&json!([rotations, reached])).as_bytes(),
        ));
        if (occasion != last.triggered || !finished.is_empty()) && operation != "reconcile" {
            pass.annotation_patch = set(json!("reconcile"));
            pass.notes
                .push("ask Gardener to reconcile, as a rotation is waiting".to_owned());
        }
        pass.memory.triggered = occasion;
    } else if is_all_done && operation == "force-in-place-update" {
        pass.annotation_patch = set(Value::Null);
        pass.notes
            .push("remove force-in-place-update from the Shoot's annotations".to_owned());
    }
    pass.memory.pending = pending;
    Ok(pass)
}
