//! An OCM Account's `connection`, and what a worker's flags can add to it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_cluster as cluster;
use trimtab_schemas::job::{SecurityContext, is_kubernetes_name};
use trimtab_schemas::{EnvValue, Fault, Invalid, typed};

/// The worker's settings for the OCM types, from its flags.
#[derive(Clone, Debug, Default)]
pub struct OcmSettings {
    /// The `role_jobs` for Accounts that have none of their own.
    pub role_jobs: Option<RoleJobs>,
    /// The image for `role_jobs` that name none.
    pub rosa_image: Option<String>,
    pub ignore_sts_clusters: bool,
}

/// Where, and as whom, to run the Jobs in which the `rosa` command upgrades a cluster's IAM roles.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RoleJobs {
    /// The connection to the Kubernetes cluster that runs the Jobs.
    pub(super) via: Value,
    pub(super) namespace: String,
    pub(super) service_account: String,
    /// The IAM role to assume in each cluster's AWS account.
    pub(super) role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) image: Option<String>,
    #[serde(default, skip_serializing_if = "SecurityContext::is_empty")]
    pub(super) security_context: SecurityContext,
}

impl RoleJobs {
    /// Checks the names and makes the settings. `context` names a context of the kubeconfig; `None`
    /// is the cluster that this process runs in.
    pub fn new(
        context: Option<String>,
        namespace: String,
        service_account: String,
        role: String,
    ) -> Result<Self, Invalid> {
        Self {
            via: json!(cluster::Connection::of_context(context)),
            namespace,
            service_account,
            role,
            image: None,
            security_context: SecurityContext::default(),
        }
        .checked()
    }

    fn checked(self) -> Result<Self, Invalid> {
        // The role is written into an AWS configuration file, so allow only the characters of IAM
        // names.
        let is_role = !self.role.is_empty()
            && self
                .role
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+=,.@_/-".contains(c));
        let checks = [
            (
                is_kubernetes_name(&self.namespace, false),
                "a namespace",
                &self.namespace,
            ),
            (
                is_kubernetes_name(&self.service_account, true),
                "a service account",
                &self.service_account,
            ),
            (is_role, "an IAM role", &self.role),
        ];
        let fault = checks
            .into_iter()
            .find(|(is_valid, ..)| !is_valid)
            .map(|(_, what, name)| format!("`{name}` is not the name of {what}"));
        fault.map_or(Ok(self), |fault| Err(fault.into()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Connection {
    pub(super) url: String,
    pub(super) token_url: String,
    pub(super) client_id: EnvValue,
    pub(super) client_secret: EnvValue,
    /// Limits the search for clusters, for credentials that see several organisations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) organization_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) role_jobs: Option<RoleJobs>,
}

impl Connection {
    pub(super) fn check(written: &Value) -> Result<Self, Vec<Fault>> {
        let given = written.get("role_jobs").filter(|jobs| jobs.is_object());
        let missing = ["via", "namespace", "service_account", "role"]
            .into_iter()
            .filter(|name| given.is_some_and(|jobs| jobs.get(name).is_none()));
        if let missing @ [_, ..] = &missing.collect::<Vec<_>>()[..] {
            return Err(vec![Fault::at(
                &["role_jobs"],
                format!("role_jobs lacks {}", missing.join(", ")),
            )]);
        }
        let mut connection: Self = typed::strict(written)?;
        for (field, url) in [
            ("url", &connection.url),
            ("token_url", &connection.token_url),
        ] {
            trimtab_sdk::check_url(field, url)?;
        }
        // The id is written into a search, so it may hold no quote.
        let is_id = |id: &String| {
            id.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if !connection.organization_id.iter().all(is_id) {
            return Err(vec![Fault::at(
                &["organization_id"],
                "organization_id: it may have only letters, digits, `-` and `_`",
            )]);
        }
        if let Some(jobs) = connection.role_jobs.take() {
            let jobs = RoleJobs {
                via: cluster::Connection::check(&jobs.via)?,
                ..jobs
            };
            connection.role_jobs =
                Some(jobs.checked().map_err(|cause| {
                    vec![Fault::at(&["role_jobs"], format!("role_jobs: {cause}"))]
                })?);
        }
        Ok(connection)
    }
}
