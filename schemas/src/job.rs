//! Settings and names of the Kubernetes Jobs that run `image:` modules.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use sha3::digest::ExtendableOutput;

use crate::canonical::sha256_hex;
use crate::time::scalar_text;
use crate::{Invalid, StatePath};

/// A Module's settings for its Jobs. Changing them starts no run: the next run uses them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSettings {
    pub service_account: Option<String>,
    pub pull_policy: Option<PullPolicy>,
    pub pull_secrets: Vec<String>,
    pub resources: Resources,
    pub without_outputs: bool,
    #[serde(default, skip_serializing_if = "SecurityContext::is_empty")]
    pub security_context: SecurityContext,
}

/// Fields of a container's or a Pod's `securityContext`, as Kubernetes spells them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<String, serde_json::Value>")]
pub struct SecurityContext(pub BTreeMap<String, serde_json::Value>);

impl SecurityContext {
    /// The fields that only a Pod has.
    pub const OF_POD: [&str; 6] = [
        "fsGroup",
        "fsGroupChangePolicy",
        "seLinuxChangePolicy",
        "supplementalGroups",
        "supplementalGroupsPolicy",
        "sysctls",
    ];
    const OF_CONTAINER: [&str; 11] = [
        "allowPrivilegeEscalation",
        "appArmorProfile",
        "capabilities",
        "privileged",
        "procMount",
        "readOnlyRootFilesystem",
        "runAsGroup",
        "runAsNonRoot",
        "runAsUser",
        "seLinuxOptions",
        "seccompProfile",
    ];

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Refuses unknown fields, which the cluster would silently ignore.
impl TryFrom<BTreeMap<String, serde_json::Value>> for SecurityContext {
    type Error = Invalid;

    fn try_from(fields: BTreeMap<String, serde_json::Value>) -> Result<Self, Invalid> {
        let known = || Self::OF_POD.into_iter().chain(Self::OF_CONTAINER);
        match fields
            .keys()
            .find(|name| known().all(|known| known != *name))
        {
            Some(name) => {
                let hint = crate::typed::suggestion(name, known()).unwrap_or_default();
                Err(format!("a security context has no field `{name}`{hint}").into())
            }
            None => Ok(Self(fields)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

/// A container's resources, as Kubernetes spells them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a mapping with `requests` or `limits`"
)]
pub struct Resources {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}

/// A Kubernetes quantity, such as `250m`, `2` or `1Gi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Quantity(#[schemars(extend("type" = ["string", "number"]))] pub String);

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const UNITS: [&str; 15] = [
            "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "n", "u", "m", "k", "M", "G", "T", "P", "E",
        ];
        let text = scalar_text(deserializer)?;
        let number = UNITS
            .iter()
            .find_map(|unit| text.strip_suffix(unit))
            .unwrap_or(&text);
        match number.parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok(Self(text)),
            _ => Err(de::Error::custom(format!(
                "`{text}` is not a quantity such as 250m, 2 or 1Gi"
            ))),
        }
    }
}

/// The settings that only a module from an app-interface tree has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeModule {
    /// A digest of `module_overrides`. Of all changes to a tree's module, only a change to this
    /// makes a new generation. A new version in the module's channel waits for the next run.
    pub overrides: Option<String>,
    /// The image of the container that returns the outputs, with its tag.
    pub outputs_image: String,
    /// Whether an Apply that leaves no outputs counts as failed.
    pub must_output: bool,
}

pub fn image_name(image: &str, version: &str) -> String {
    format!(
        "{image}{}{version}",
        if version.starts_with("sha256:") {
            '@'
        } else {
            ':'
        }
    )
}

/// Returns the name of the resource's Job: qontract-reconcile's name for a tree's resource, if
/// Kubernetes accepts it, and otherwise trimtab's own.
pub fn job_name(path: &StatePath, module: &crate::Module) -> String {
    let theirs = module.tree.as_ref().map(|_| tree_job_name(path));
    theirs
        .filter(|name| is_kubernetes_name(name, false))
        .unwrap_or_else(|| native_job_name(path))
}

/// The name that qontract-reconcile gives the resource's Job.
pub fn tree_job_name(path: &StatePath) -> String {
    let hash = |text: &str| sha256_hex(format!("str:{text}").as_bytes());
    let joined = |parts: BTreeSet<String>| Vec::from_iter(parts).join(",");
    let fields = [
        "provision_provider",
        "provisioner_name",
        "provider",
        "identifier",
    ];
    let pair = |(field, value)| {
        hash(&format!(
            "tuple:{}",
            joined([hash(field), hash(value)].into())
        ))
    };
    let digest = hash(&format!(
        "ExternalResourceKey:{}",
        joined(fields.into_iter().zip(path.segments()).map(pair).collect())
    ));
    let [_, _, kind, identifier] = path.segments();
    format!("{:.52}-{digest:.10}", format!("er-{kind}-{identifier}"))
}

/// Returns trimtab's own name for a resource's Job: a readable DNS label that no other path shares.
pub fn native_job_name(path: &StatePath) -> String {
    let [_, _, kind, identifier] = path.segments();
    let readable = format!("tt-{kind}-{identifier}")
        .to_lowercase()
        .replace(['.', '_'], "-");
    format!("{readable:.42}-{:.20}", path.digest())
}

/// Returns the name of the Secret that a Job's outputs container writes.
pub fn outputs_secret_name(path: &StatePath) -> String {
    let mut digest = [0; 16];
    sha3::Shake128::digest_xof(path.segments().join("-"), &mut digest);
    format!("external-resources-output-{}", hex::encode(digest))
}

/// Whether `text` is a valid name for a Kubernetes namespace or, if `dots` is set, for most other
/// objects.
pub fn is_kubernetes_name(text: &str, dots: bool) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    if dots {
        text.len() <= 253 && text.split('.').all(is_label)
    } else {
        text.len() <= 63 && is_label(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_trees_names_are_those_of_qontract_reconcile() {
        for line in include_str!("../../tests/vectors/tree-expected.jsonl").lines() {
            let vector: Value = line.parse().unwrap();
            let path = vector["state_path"].as_str().unwrap().parse().unwrap();
            assert_eq!(tree_job_name(&path), vector["job_name"]);
            assert_eq!(outputs_secret_name(&path), vector["outputs_secret_name"]);
        }
    }

    #[test]
    fn any_path_has_a_valid_job_name_of_its_own() {
        let long = "x".repeat(200);
        let names = [
            "a/b/C/d_.e",
            "a/b/c/d--e",
            &format!("a/b/c/{long}1"),
            &format!("a/b/c/{long}2"),
        ]
        .map(|path| native_job_name(&path.parse().unwrap()));
        assert!(
            names.iter().all(|name| is_kubernetes_name(name, false)),
            "{names:?}"
        );
        assert_eq!(BTreeSet::from(names).len(), 4);
    }
}
