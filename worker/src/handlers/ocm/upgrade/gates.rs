//! Version gates: what must be agreed to before a minor upgrade.

use semver::Version;
use serde::Deserialize;
use serde_json::Value;

use crate::handlers::Failed;
use crate::handlers::ocm::client::Ocm;
use crate::handlers::ocm::cluster::Cluster;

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

/// The gates that apply to a minor upgrade and lack an agreement. One that is not `listed` holds it.
pub(super) async fn open(
    ocm: &Ocm<'_>,
    cluster: &Cluster,
    target: &Version,
    listed: &[String],
) -> Result<Vec<Gate>, Failed> {
    let agreements: Vec<Value> = ocm.list(&["clusters", &cluster.id, "gate_agreements"], &[]).await?;
    let mut gates: Vec<Gate> = ocm.list(&["version_gates"], &[("order", "creation_timestamp")]).await?;
    gates.retain(|gate| {
        let fits = match gate.label.as_str() {
            OCP | INGRESS => true,
            STS => cluster.has_sts(),
            // Nothing says which clusters another label is for, so only listing it does.
            _ => listed.contains(&gate.label) && (cluster.has_sts() || !gate.sts_only),
        };
        fits && gate.version_raw_id_prefix == minor_of(target)
            && agreements.iter().all(|agreed| agreed["version_gate"]["id"] != gate.id)
    });
    let unlisted: Vec<&str> =
        gates.iter().filter(|gate| !listed.contains(&gate.label)).map(|gate| gate.label.as_str()).collect();
    if unlisted.is_empty() {
        return Ok(gates);
    }
    Err(Failed::held(format!(
        "{} needs agreement to {}, which is not in agree_gates",
        minor_of(target),
        unlisted.join(" and ")
    )))
}
