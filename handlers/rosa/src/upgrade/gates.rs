//! Version gates: the notices that OCM needs an agreement to before a minor upgrade.

use semver::Version;
use serde::Deserialize;
use serde_json::Value;
use trimtab_schemas::Timestamp;
use trimtab_sdk::Failed;

use super::policy::Subject;
use crate::client::Ocm;
use crate::cluster::Cluster;

pub(super) const OCP: &str = "api.openshift.com/gate-ocp";
pub(super) const STS: &str = "api.openshift.com/gate-sts";
const INGRESS: &str = "api.openshift.com/gate-ingress";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Gate {
    pub(super) id: String,
    pub(super) label: String,
    version_raw_id_prefix: String,
    sts_only: bool,
}

pub(super) fn minor_of(version: &Version) -> String {
    format!("{}.{}", version.major, version.minor)
}

/// Returns the open gates: those that apply to a minor upgrade and lack an agreement. Holds the run
/// if an open gate's label is not in `listed`, the spec's `agree_gates`.
pub(super) async fn open(
    ocm: &Ocm<'_>,
    cluster: &Cluster,
    target: &Version,
    listed: &[String],
    start: Timestamp,
) -> Result<Vec<Gate>, Failed> {
    // Only OCM can evaluate a gate's `cluster_condition`. It names the open gates when it refuses a
    // policy.
    let gates = match Subject::whole(cluster)
        .try_scheduling(ocm, target, start)
        .await
    {
        Ok(()) => Vec::new(),
        Err(error) if error.may_pass() => return Err(error.into()),
        Err(error) => {
            let named = error
                .details
                .iter()
                .filter_map(|detail| Gate::deserialize(detail).ok());
            let named = Vec::from_iter(named.filter(|gate| !gate.id.is_empty()));
            if named.is_empty() {
                open_by_label(ocm, cluster, target, listed).await?
            } else {
                named
            }
        }
    };
    let unlisted: Vec<&str> = gates
        .iter()
        .filter(|gate| !listed.contains(&gate.label))
        .map(|gate| gate.label.as_str())
        .collect();
    if unlisted.is_empty() {
        return Ok(gates);
    }
    Err(Failed::held(format!(
        "{} needs agreement to {}, which is not in agree_gates",
        minor_of(target),
        unlisted.join(" and ")
    )))
}

/// Finds the open gates by their labels alone. This is the fallback for when OCM refuses a policy
/// without naming gates, as it does for a cluster that is not ready.
async fn open_by_label(
    ocm: &Ocm<'_>,
    cluster: &Cluster,
    target: &Version,
    listed: &[String],
) -> Result<Vec<Gate>, Failed> {
    let agreements: Vec<Value> = ocm
        .list(&["clusters", &cluster.id, "gate_agreements"], &[])
        .await?;
    let mut gates: Vec<Gate> = ocm
        .list(&["version_gates"], &[("order", "creation_timestamp")])
        .await?;
    gates.retain(|gate| {
        let fits = match gate.label.as_str() {
            OCP | INGRESS => true,
            STS => cluster.has_sts(),
            // It is not known which clusters any other label applies to, so it counts only if
            // `agree_gates` lists it.
            _ => listed.contains(&gate.label) && (cluster.has_sts() || !gate.sts_only),
        };
        fits && gate.version_raw_id_prefix == minor_of(target)
            && agreements
                .iter()
                .all(|agreed| agreed["version_gate"]["id"] != gate.id)
    });
    Ok(gates)
}
