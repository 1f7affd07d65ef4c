//! What runs a resource, and the contract between it and trimtab.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use crate::{
    Interval, JobSettings, Reference, RetryPolicy, SecretRef, StatePath, TreeModule, canonical,
    references_in,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Apply,
    Destroy,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Apply => "Apply",
            Self::Destroy => "Destroy",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// `dir` is the folder of the Module's declaration, where the command runs.
    Command {
        argv: Vec<String>,
        dir: PathBuf,
    },
    Image {
        image: String,
        version: String,
    },
    Terraform(Box<crate::terraform::Terraform>),
    /// A built-in type, run by the handler for the path's type. `connection` comes from the
    /// resource's Account.
    Builtin {
        connection: Value,
    },
}

impl Program {
    /// Whether the two programs are equivalent. A change to one that is not makes a new generation.
    pub fn does_the_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Terraform(own), Self::Terraform(other)) => own.does_the_same_as(other),
            _ => self == other,
        }
    }

    pub fn terraform(&self) -> Option<&crate::terraform::Terraform> {
        if let Self::Terraform(terraform) = self {
            Some(terraform)
        } else {
            None
        }
    }

    /// Whether the program may read its ancestors' outputs from their Terraform states.
    pub fn reads_remote_state(&self) -> bool {
        self.terraform()
            .is_some_and(|terraform| terraform.reads_remote_state)
    }

    /// Whether the module is trimtab's own binary, driving a tool such as Terraform. Such a tool
    /// needs more time to stop, and more of the host's resources, than other modules.
    pub fn has_driver(&self) -> bool {
        matches!(self, Self::Terraform(_))
    }

    /// The image in which the program runs as a Kubernetes Job, if it does.
    pub fn image(&self) -> Option<String> {
        match self {
            Self::Image { image, version } => Some(crate::job::image_name(image, version)),
            Self::Terraform(terraform) => terraform.image.clone(),
            Self::Command { .. } | Self::Builtin { .. } => None,
        }
    }

    /// Whether the program runs on the worker's own host.
    pub fn is_process(&self) -> bool {
        matches!(self, Self::Command { .. })
            || matches!(self, Self::Terraform(terraform) if terraform.image.is_none())
    }
}

/// The value of one of a module's environment variables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum EnvValue {
    Text(#[schemars(extend("type" = ["string", "integer", "boolean"]))] String),
    Secret(SecretRef),
}

impl EnvValue {
    /// Returns the value's text, which is empty for a secret reference that has not been resolved.
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self {
            text
        } else {
            ""
        }
    }
}

impl<'de> Deserialize<'de> for EnvValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        match (value.as_object().and_then(Reference::read), value) {
            (Some(Ok(Reference::Secret(secret))), _) => Ok(Self::Secret(secret)),
            (Some(Err(error)), _) => Err(de::Error::custom(error)),
            (_, Value::String(text)) => Ok(Self::Text(text)),
            (_, Value::Bool(flag)) => Ok(Self::Text(flag.to_string())),
            // A float is refused because `1.10` would lose a digit.
            (_, Value::Number(number)) if !number.is_f64() => Ok(Self::Text(number.to_string())),
            _ => Err(de::Error::custom(
                "expected text (quote it) or {$secret: PATH, field: NAME}",
            )),
        }
    }
}

/// The part of a Module that decides what a run does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    pub program: Program,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, EnvValue>,
    #[serde(default, skip_serializing_if = "crate::compact::is_default")]
    pub job: JobSettings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<TreeModule>,
    /// A digest of each script that a command names. `None` for any other program, and in a record
    /// of format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scripts: Option<BTreeMap<String, String>>,
}

impl Module {
    pub fn new(program: Program) -> Self {
        Self {
            program,
            env: BTreeMap::new(),
            job: JobSettings::default(),
            tree: None,
            scripts: None,
        }
    }

    /// Whether the two modules are equivalent. A change to one that is not makes a new generation.
    pub fn does_the_same_as(&self, other: &Self) -> bool {
        match (&self.tree, &other.tree) {
            (Some(own), Some(other)) => own.overrides == other.overrides,
            (None, None) => {
                // A record that has no digest of its scripts cannot show that they were edited.
                let is_edited = matches!((&self.scripts, &other.scripts), (Some(own), Some(other)) if own != other);
                self.program.does_the_same_as(&other.program) && self.env == other.env && !is_edited
            }
            _ => false,
        }
    }

    /// Whether the outputs of a run are read. A driver reports through its outputs, even in a Destroy.
    pub fn returns_outputs(&self, action: Action) -> bool {
        action == Action::Apply || self.program.has_driver()
    }

    pub fn secrets(&self) -> Vec<SecretRef> {
        let mut secrets = Vec::new();
        for value in self.env.values() {
            if let EnvValue::Secret(secret) = value {
                secrets.push(secret.clone());
            }
        }
        if let Program::Builtin { connection } = &self.program {
            secrets.extend(
                references_in(connection)
                    .into_iter()
                    .filter_map(Reference::into_secret),
            );
        }
        secrets
    }
}

/// The part of a Module that decides when runs happen. Changing it starts no run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub timeout: Interval,
    pub drift_interval: Option<Interval>,
    pub retry: RetryPolicy,
}

impl Policy {
    pub(crate) const DAY: Interval = Interval::from_secs(86_400);

    /// Returns the wait before a drift check: the interval, plus up to a tenth more to spread the
    /// checks out. The extra is always the same for one path.
    pub fn drift_delay(&self, path: &StatePath) -> Option<Duration> {
        let interval = self.drift_interval?.duration();
        let tenth = interval.as_millis() as u64 / 10;
        Some(interval + Duration::from_millis(path.spread() % (tenth + 1)))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            timeout: Self::DAY,
            drift_interval: Some(Self::DAY),
            retry: RetryPolicy::default(),
        }
    }
}

/// One entry of a module's `output.json`. Other keys, such as Terraform's `type`, are ignored.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub value: Value,
    #[serde(default)]
    pub sensitive: bool,
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sensitive {
            f.write_str("<sensitive>")
        } else {
            self.value.fmt(f)
        }
    }
}

pub type Outputs = BTreeMap<String, Output>;

/// The fields of `provision` in a module's input, other than the four segments of the path.
pub type Provision = Map<String, Value>;

/// The text of a module's `INPUT_FILE`, given the canonical text of its data.
pub fn input_document(path: &StatePath, canonical_data: &str, more: &Provision) -> String {
    let names = [
        "provision_provider",
        "provisioner",
        "provider",
        "identifier",
    ]
    .map(str::to_owned);
    let mut provision = more.clone();
    provision.extend(names.into_iter().zip(path.segments().map(Value::from)));
    format!(
        r#"{{"data": {canonical_data}, "provision": {}}}"#,
        canonical::to_string(&provision.into())
    )
}
