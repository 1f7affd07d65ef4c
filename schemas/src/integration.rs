//! The integrations of qontract-reconcile whose work trimtab can take over from a tree.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// One of qontract-reconcile's integrations, under its own name.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Integration {
    ExternalResources,
    OpenshiftResources,
    OpenshiftVaultSecrets,
    OpenshiftRoutes,
    OpenshiftRhcsCerts,
    OpenshiftRolebindings,
    OpenshiftClusterrolebindings,
    OpenshiftGroups,
    OcmMachinePools,
    AdvancedUpgradeScheduler,
    OcmUpgradeSchedulerOrg,
    TerraformTgwAttachments,
}

impl Integration {
    pub const ALL: &[Self] = Self::VARIANTS;
}

/// The field of a user's file that holds the name under which a cluster knows the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UserKey {
    GithubUsername,
    OrgUsername,
}

impl UserKey {
    pub fn field(self) -> &'static str {
        match self {
            Self::GithubUsername => "github_username",
            Self::OrgUsername => "org_username",
        }
    }
}
