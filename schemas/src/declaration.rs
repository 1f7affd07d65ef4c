//! The documents that users write. Their doc comments become `declaration.schema.json`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use crate::path::is_segment;
use crate::terraform::{
    Approval, Backend, DeletionApproval, DeletionRules, DriftMode, Guard, ToolName,
};
use crate::time::scalar_text;
use crate::{
    AccountName, EnvValue, Interval, JobSettings, ModuleType, Policy, PullPolicy, Resources,
    RetryPolicy, StatePath, limits,
};

pub const KINDS: [&str; 4] = ["Module", "Account", "Source", "Resource"];

/// One document of a trimtab source.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
pub enum Declaration {
    Module(Box<ModuleDeclaration>),
    Account(AccountDeclaration),
    Source(SourceDeclaration),
    Resource(ResourceDeclaration),
}

/// Says what runs the resources of one type. Give `command`, `terraform`, or `image` and `version`.
/// A Module with none of these adjusts the settings of a built-in type, or of a type in an
/// app-interface tree.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModuleDeclaration {
    /// The type that this Module runs. For example, `local/database` runs every
    /// `local/*/database/*`.
    #[serde(rename = "type")]
    pub module_type: ModuleType,
    /// The program and its arguments. It runs in this file's folder, with no shell.
    pub command: Option<Vec<String>>,
    /// A container image, without its tag.
    pub image: Option<String>,
    /// The image's tag.
    pub version: Option<String>,
    /// A folder of Terraform or OpenTofu code. With `image` and `version`, the code runs as a Job.
    /// This path, and those in `var_files`, may hold `{account}` and `{identifier}`.
    pub terraform: Option<String>,
    /// For Terraform: where the state is kept, or the settings that the folder's own `backend`
    /// block lacks. Text values may hold `{path}`, `{account}` and `{identifier}`.
    pub backend: Option<Backend>,
    /// For Terraform: the workspace. It may hold `{account}` and `{identifier}`.
    pub workspace: Option<String>,
    /// For Terraform: files to pass with `-var-file`, relative to the code's folder.
    pub var_files: Option<Vec<String>>,
    /// For Terraform: more files and folders that the code reads, relative to this file.
    pub files: Option<Vec<String>>,
    /// For Terraform: the program to run. Default: `tofu` if it is installed, and otherwise
    /// `terraform`.
    pub tool: Option<ToolName>,
    /// For Terraform: which plans wait for `trimtab approve`. Default `destructive`.
    pub approval: Option<Approval>,
    /// For Terraform: what a plan may delete or replace without approval.
    pub deletion: Option<DeletionRules>,
    /// For Terraform: whether a drift check mends drift or only reports it. Default `mend`.
    pub drift: Option<DriftMode>,
    /// Environment variables for the module.
    pub env: Option<BTreeMap<String, EnvValue>>,
    /// How long a run may take. Default 24h.
    pub timeout: Option<Interval>,
    /// How long to wait after a run before repeating it to mend drift, or `never`. Default 24h.
    #[schemars(with = "Option<Interval>")]
    pub drift_interval: Option<DriftInterval>,
    pub retry: Option<RetryPolicy>,
    pub rollout: Option<crate::Rollout>,
    /// For Jobs: the Pod's service account. Default: the namespace's default one.
    pub service_account: Option<String>,
    /// For Jobs: the image pull policy. Default: what Kubernetes chooses.
    pub pull_policy: Option<PullPolicy>,
    /// For Jobs: Secrets to pull the image with.
    pub pull_secrets: Option<Vec<String>>,
    /// For Jobs: the container's resource requests and limits.
    pub resources: Option<Resources>,
    /// For Jobs: `false` leaves out the container that returns outputs.
    pub outputs: Option<bool>,
    /// For Jobs: fields of the containers' or the Pod's `securityContext`.
    pub security_context: Option<crate::job::SecurityContext>,
}

impl ModuleDeclaration {
    pub fn guard(&self) -> Guard {
        let allow_types = self.deletion.clone().unwrap_or_default().allow_types;
        Guard {
            approval: self.approval.unwrap_or_default(),
            allow_types,
            deletion_approvals: Vec::new(),
            drift: self.drift.unwrap_or_default(),
        }
    }

    /// Returns the Job settings, taking from `default` each one that this Module leaves out.
    pub fn job_settings_or(&self, default: JobSettings) -> JobSettings {
        JobSettings {
            service_account: self.service_account.clone().or(default.service_account),
            pull_policy: self.pull_policy.or(default.pull_policy),
            pull_secrets: self.pull_secrets.clone().unwrap_or(default.pull_secrets),
            resources: self.resources.clone().unwrap_or(default.resources),
            without_outputs: self
                .outputs
                .map_or(default.without_outputs, |outputs| !outputs),
            security_context: self
                .security_context
                .clone()
                .unwrap_or(default.security_context),
        }
    }

    /// Returns the policy, taking from `default` each setting that this Module leaves out.
    pub fn policy_or(&self, default: Policy) -> Policy {
        Policy {
            timeout: self.timeout.unwrap_or(default.timeout),
            drift_interval: self
                .drift_interval
                .map_or(default.drift_interval, |declared| declared.0),
            retry: self.retry.unwrap_or(default.retry),
        }
    }
}

/// A duration, or `None` for `never`.
#[derive(Clone, Copy, Debug)]
pub struct DriftInterval(Option<Interval>);

impl<'de> Deserialize<'de> for DriftInterval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match scalar_text(deserializer)?.trim() {
            "never" => Ok(Self(None)),
            text => match text.parse() {
                Ok(interval) => Ok(Self(Some(interval))),
                Err(error) => Err(de::Error::custom(format!(
                    "{error}; `never` turns drift checks off"
                ))),
            },
        }
    }
}

/// Settings that the resources of one account share.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AccountDeclaration {
    pub name: AccountName,
    /// A cap on the account's runs across all workers. Default: none.
    pub max_concurrent_runs: Option<NonZeroU32>,
    /// How built-in types reach the account, or `{via: ACCOUNT}` to use another Account's
    /// connection.
    pub connection: Option<Map<String, Value>>,
}

/// Names the source. A source may have at most one such document.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceDeclaration {
    /// The source's name. Sources with different names cannot take each other's paths. Default
    /// `default`.
    #[serde(default, deserialize_with = "source_name")]
    pub name: Option<String>,
    /// The source's former name. The next apply takes over all that was stored under it.
    #[serde(default, deserialize_with = "source_name")]
    pub moved_from: Option<String>,
    /// The store that this source belongs in. If set, `up`, `plan` and `apply` refuse any other
    /// store.
    pub store: Option<String>,
    /// The other sources that may depend on this one's resources and read their outputs, sensitive
    /// ones too. Each has the globs of what it may read. Default none.
    #[serde(default)]
    pub readable_by: std::collections::BTreeMap<String, Vec<crate::Glob>>,
    /// The other sources whose resources this one depends on.
    #[serde(default)]
    pub reads_from: std::collections::BTreeSet<String>,
    /// For an app-interface tree: the integrations of qontract-reconcile that trimtab replaces.
    /// Default `[external-resources]`.
    pub integrations: Option<Vec<crate::Integration>>,
    /// For a tree: set it if openshift-rolebindings ran with `--support-role-ref`, so that an access
    /// entry's `role` names a Role and not a ClusterRole.
    #[serde(default)]
    pub support_role_ref: bool,
    /// For a tree: set it if openshift-rolebindings ran with `--enforced-user-keys`.
    #[serde(default)]
    pub enforced_user_keys: Vec<crate::UserKey>,
}

fn source_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Option::<String>::deserialize(deserializer)? {
        Some(name) if !is_segment(&name) || name.len() > limits::PATH_BYTES => {
            Err(de::Error::custom(
                "a source's name starts with a letter or digit and holds up to 255 letters, digits, `.`, `_` and `-`",
            ))
        }
        name => Ok(name),
    }
}

/// One thing to keep in its declared state.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResourceDeclaration {
    pub path: StatePath,
    /// The resource's former path, from which its record, history, outputs and state move here. To
    /// take a resource over from another source, give the same path as `path`.
    pub moved_from: Option<StatePath>,
    /// Resources that must be ready first. This resource runs again after each of their successful
    /// runs.
    pub depends_on: Option<Vec<StatePath>>,
    /// `true` destroys the resource. Nothing else does.
    #[serde(default)]
    pub delete: bool,
    /// For Terraform: what this resource's plans may delete or replace without approval.
    pub deletion_approvals: Option<Vec<DeletionApproval>>,
    /// The module's input. Any value may be `{$output: PATH, key: NAME}` or `{$secret: PATH, field:
    /// NAME}`.
    pub spec: Option<Map<String, Value>>,
}
