//! Settings for ROSA upgrades, under the names that qontract-reconcile's upgrade scheduler gives
//! them.

use clap::Args;
use trimtab_rosa::{OcmSettings, RoleJobs};

use crate::exit::UsageError;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "ROSA upgrades", about = None, long_about = None)]
pub(crate) struct Rosa {
    /// The cluster for role Jobs, which upgrade IAM roles, if an Account has no `role_jobs`: a
    /// kubeconfig context, or in-cluster
    #[arg(
        long,
        global = true,
        env = "JOB_CONTROLLER_CLUSTER",
        value_name = "CONTEXT",
        hide_short_help = true
    )]
    job_controller_cluster: Option<String>,
    /// The namespace of role Jobs
    #[arg(
        long,
        global = true,
        env = "JOB_CONTROLLER_NAMESPACE",
        value_name = "NAME",
        hide_short_help = true
    )]
    job_controller_namespace: Option<String>,
    /// The service account of role Jobs
    #[arg(
        long,
        global = true,
        env = "ROSA_JOB_SERVICE_ACCOUNT",
        value_name = "NAME",
        hide_short_help = true
    )]
    rosa_job_service_account: Option<String>,
    /// The IAM role that role Jobs assume in each cluster's AWS account
    #[arg(
        long,
        global = true,
        env = "ROSA_ROLE",
        value_name = "NAME",
        hide_short_help = true
    )]
    rosa_role: Option<String>,
    /// The image of role Jobs
    #[arg(
        long,
        global = true,
        env = "ROSA_JOB_IMAGE",
        value_name = "IMAGE",
        hide_short_help = true
    )]
    rosa_job_image: Option<String>,
    /// Hold the upgrades of STS clusters; any value that is not empty turns this on
    #[arg(
        long,
        global = true,
        env = "IGNORE_STS_CLUSTERS",
        value_name = "ANY",
        hide_short_help = true
    )]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ignore_sts_clusters: Option<String>,
}

impl Rosa {
    pub(crate) fn settings(&self) -> Result<OcmSettings, UsageError> {
        let filled = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        let parts = [
            (
                "--job-controller-cluster (JOB_CONTROLLER_CLUSTER)",
                filled(&self.job_controller_cluster),
            ),
            (
                "--job-controller-namespace (JOB_CONTROLLER_NAMESPACE)",
                filled(&self.job_controller_namespace),
            ),
            (
                "--rosa-job-service-account (ROSA_JOB_SERVICE_ACCOUNT)",
                filled(&self.rosa_job_service_account),
            ),
            ("--rosa-role (ROSA_ROLE)", filled(&self.rosa_role)),
        ];
        let missing: Vec<&str> = parts
            .iter()
            .filter(|(_, value)| value.is_none())
            .map(|(name, _)| *name)
            .collect();
        let role_jobs = match parts.map(|(_, value)| value) {
            [None, None, None, None] => None,
            [Some(cluster), Some(namespace), Some(account), Some(role)] => Some(
                RoleJobs::new(
                    (cluster != "in-cluster").then_some(cluster),
                    namespace,
                    account,
                    role,
                )
                .map_err(|cause| UsageError(cause.to_string()))?,
            ),
            _ => {
                return Err(UsageError(format!(
                    "role Jobs also need {}",
                    missing.join(", ")
                )));
            }
        };
        Ok(OcmSettings {
            role_jobs,
            rosa_image: filled(&self.rosa_job_image),
            ignore_sts_clusters: filled(&self.ignore_sts_clusters).is_some(),
        })
    }
}
