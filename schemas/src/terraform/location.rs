//! Where a Terraform state is kept.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::compact::is_default;
use crate::{StatePath, canonical};

/// The settings that, in any type of backend, choose one state among many.
pub const ADDRESS_SETTINGS: [&str; 14] = [
    "hostname",
    "organization",
    "address",
    "conn_str",
    "storage_account_name",
    "container_name",
    "namespace",
    "bucket",
    "prefix",
    "key",
    "path",
    "schema_name",
    "secret_suffix",
    "workspaces",
];
/// These choose a state only in a workspace other than the default one.
const WORKSPACE_SETTINGS: [&str; 2] = ["workspace_key_prefix", "workspace_dir"];

/// One type of backend with its settings, such as `{s3: {bucket: NAME, region: REGION}}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    try_from = "BTreeMap<String, Map<String, Value>>",
    into = "BTreeMap<String, Map<String, Value>>"
)]
pub struct Backend {
    pub kind: String,
    pub settings: Map<String, Value>,
}

impl TryFrom<BTreeMap<String, Map<String, Value>>> for Backend {
    type Error = &'static str;

    fn try_from(mut kinds: BTreeMap<String, Map<String, Value>>) -> Result<Self, Self::Error> {
        match kinds.pop_first() {
            Some((kind, settings)) if kinds.is_empty() => Ok(Self { kind, settings }),
            _ => Err("give one type and its settings, as in {s3: {bucket: NAME, region: REGION}}"),
        }
    }
}

impl From<Backend> for BTreeMap<String, Map<String, Value>> {
    fn from(backend: Backend) -> Self {
        [(backend.kind, backend.settings)].into()
    }
}

impl Backend {
    /// The settings, with the placeholders filled in.
    pub fn settings_for(&self, path: &StatePath) -> Map<String, Value> {
        let filled = |value: &Value| {
            value
                .as_str()
                .map_or(value.clone(), |text| path.fill_in(text).into())
        };
        self.settings
            .iter()
            .map(|(name, value)| (name.clone(), filled(value)))
            .collect()
    }

    /// Whether the state's address contains `{path}`, so that each resource gets a state of its
    /// own.
    pub fn names_path(&self) -> bool {
        let mut texts = ADDRESS_SETTINGS
            .iter()
            .filter_map(|name| self.settings.get(*name)?.as_str());
        texts.any(|text| text.contains("{path}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLocation {
    /// The backend. With `None`, the state is under the worker's home, in a folder named after
    /// `named_after`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backend: Option<Backend>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: Option<String>,
    /// The resource path from which the location is derived, if it is. A later resource at that
    /// path would get the same location.
    #[serde(default, skip_serializing_if = "is_default")]
    pub named_after: Option<StatePath>,
}

impl StateLocation {
    /// Returns a short digest of the [`address`](Self::address).
    pub fn digest(&self) -> String {
        canonical::sha256_hex(self.address().as_bytes())[..16].to_owned()
    }

    /// Returns the location that the Module's `backend` gives the resource at `path`. This is for a
    /// root with no `backend` block of its own.
    pub fn of_module(backend: Option<&Backend>, path: &StatePath) -> Self {
        let Some(backend) = backend else {
            return Self {
                named_after: Some(path.clone()),
                ..Self::default()
            };
        };
        let mut settings = backend.settings_for(path);
        let mut is_named_after_path = backend.names_path();
        if backend.kind == "s3" {
            is_named_after_path |= !settings.contains_key("key");
            settings
                .entry("key")
                .or_insert_with(|| Self::default_key(path));
            if !settings.contains_key("dynamodb_table") {
                settings.entry("use_lockfile").or_insert(true.into());
            }
        }
        Self {
            backend: Some(Backend {
                kind: backend.kind.clone(),
                settings,
            }),
            workspace: None,
            named_after: is_named_after_path.then(|| path.clone()),
        }
    }

    /// Returns the default key of a resource's state in an S3 bucket.
    pub(crate) fn default_key(path: &StatePath) -> Value {
        format!("{path}/terraform.tfstate").into()
    }

    /// Whether the state is on one host's disk.
    pub fn is_local(&self) -> bool {
        self.backend
            .as_ref()
            .is_none_or(|backend| backend.kind == "local")
    }

    pub fn is_address_setting(name: &str) -> bool {
        ADDRESS_SETTINGS.contains(&name) || WORKSPACE_SETTINGS.contains(&name)
    }

    fn address_settings<'a>(
        &self,
        backend: &'a Backend,
    ) -> impl Iterator<Item = (&'static str, &'a Value)> {
        let of_workspace = self
            .workspace
            .as_ref()
            .map(|_| WORKSPACE_SETTINGS)
            .into_iter()
            .flatten();
        let names = ADDRESS_SETTINGS.into_iter().chain(of_workspace);
        names.filter_map(|name| Some((name, backend.settings.get(name)?)))
    }

    /// Returns a text that identifies the state. Two locations of one state have the same address,
    /// even if they differ in how the state is reached or locked.
    pub fn address(&self) -> String {
        let place = match &self.backend {
            Some(backend) => {
                serde_json::json!([backend.kind, Vec::from_iter(self.address_settings(backend))])
            }
            None => serde_json::json!(self.named_after),
        };
        canonical::to_string(&serde_json::json!([place, self.workspace]))
    }
}

/// Describes the location, without the settings that may hold a password.
impl fmt::Display for StateLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.backend, &self.named_after) {
            (Some(backend), _) => {
                write!(f, "the {} backend", backend.kind)?;
                for (name, value) in self.address_settings(backend) {
                    let text = value
                        .as_str()
                        .map_or_else(|| value.to_string(), str::to_owned);
                    if name != "conn_str" && !text.contains('@') {
                        write!(f, ", {name} {text}")?;
                    }
                }
            }
            (None, Some(path)) => write!(f, "terraform/state/{path} under trimtab's home")?,
            (None, None) => f.write_str("trimtab's home")?,
        }
        self.workspace
            .iter()
            .try_for_each(|workspace| write!(f, ", workspace {workspace}"))
    }
}
