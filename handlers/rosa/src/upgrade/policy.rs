//! Reads, creates and cancels OCM's upgrade policies. The API differs for a classic cluster, a
//! hosted control plane and a node pool.

use reqwest::Method;
use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_schemas::Timestamp;

use crate::client::{Ocm, OcmError};
use crate::cluster::Cluster;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Policy {
    id: String,
    pub(super) version: Option<String>,
    schedule_type: String,
    upgrade_type: Option<String>,
    pub(super) next_run: Option<String>,
    state: Value,
}

impl Policy {
    pub(super) fn state(&self) -> &str {
        self.state["value"].as_str().unwrap_or("pending")
    }

    pub(super) fn description(&self) -> Option<&str> {
        self.state["description"]
            .as_str()
            .filter(|text| !text.is_empty())
    }

    pub(super) fn is_unstarted(&self) -> bool {
        matches!(self.state(), "pending" | "scheduled")
    }

    pub(super) fn is_automatic(&self) -> bool {
        self.schedule_type == "automatic"
    }

    pub(super) fn is_for(&self, version: &str) -> bool {
        self.version.as_deref() == Some(version)
    }
}

/// What a policy upgrades: a node pool or, if `node_pool` is `None`, the cluster or its hosted
/// control plane.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) node_pool: Option<&'a str>,
}

impl std::fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.node_pool {
            Some(pool) => write!(f, "node pool {pool}"),
            None => f.write_str(if self.cluster.is_hosted() {
                "the control plane"
            } else {
                "the cluster"
            }),
        }
    }
}

impl<'a> Subject<'a> {
    /// The cluster itself, or its hosted control plane.
    pub(super) fn whole(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            node_pool: None,
        }
    }

    /// The cluster itself, and each of `pools`.
    pub(super) fn all(cluster: &'a Cluster, pools: &'a [super::NodePool]) -> Vec<Self> {
        let of_pools = pools.iter().map(|pool| Self {
            cluster,
            node_pool: Some(&pool.id),
        });
        [Self::whole(cluster)].into_iter().chain(of_pools).collect()
    }

    fn route<'b>(&'b self, more: &[&'b str]) -> Vec<&'b str> {
        let owner: &[&str] = match &self.node_pool {
            Some(pool) => &["node_pools", pool],
            None if self.cluster.is_hosted() => &["control_plane"],
            None => &[],
        };
        [
            &["clusters", &self.cluster.id],
            owner,
            &["upgrade_policies"],
            more,
        ]
        .concat()
    }

    pub(super) async fn policies(&self, ocm: &Ocm<'_>) -> Result<Vec<Policy>, OcmError> {
        let mut policies: Vec<Policy> = ocm.list(&self.route(&[]), &[]).await?;
        policies.retain(|policy| {
            !policy
                .upgrade_type
                .as_ref()
                .is_some_and(|kind| kind.eq_ignore_ascii_case("addon"))
        });
        if self.cluster.is_hosted() {
            return Ok(policies);
        }
        for policy in &mut policies {
            policy.state = match ocm.get(&self.route(&[&policy.id, "state"])).await {
                // The policy has just been removed, as happens when it completes.
                Err(error) if error.is_not_found() => json!({"value": "completed"}),
                state => state?,
            };
        }
        Ok(policies)
    }

    fn policy(&self, version: &Version, at: Timestamp) -> Value {
        let mut body = json!({"version": version.to_string(), "schedule_type": "manual", "next_run": format!("{at:.0}")});
        if self.cluster.is_hosted() {
            body["cluster_id"] = json!(self.cluster.id);
            body["upgrade_type"] = json!(if self.node_pool.is_some() {
                "NodePool"
            } else {
                "ControlPlane"
            });
        }
        body
    }

    pub(super) async fn schedule(
        &self,
        ocm: &Ocm<'_>,
        version: &Version,
        at: Timestamp,
    ) -> Result<(), OcmError> {
        ocm.write(Method::POST, &self.route(&[]), &self.policy(version, at))
            .await
    }

    pub(super) async fn try_scheduling(
        &self,
        ocm: &Ocm<'_>,
        version: &Version,
        at: Timestamp,
    ) -> Result<(), OcmError> {
        ocm.try_creating(&self.route(&[]), &self.policy(version, at))
            .await
    }

    pub(super) async fn cancel(&self, ocm: &Ocm<'_>, policy: &Policy) -> Result<(), OcmError> {
        ocm.delete(&self.route(&[&policy.id])).await
    }
}
