//! `terraform:` modules: their code, where their state is, and what their plans may do.

mod location;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

pub use self::location::{Backend, StateLocation};
use crate::record::is_default;
use crate::{Content, Timestamp};

/// The files of a root and of the local modules that it uses, by their path from the root, such as
/// `main.tf` or `../../modules/app/main.tf`.
pub type Code = BTreeMap<String, CodeFile>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeFile {
    pub base64: String,
    pub is_executable: bool,
}

/// Whether Terraform reads a file of this name in the root without being told to.
pub fn is_automatic_var_file(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

/// A `terraform:` Module, as it is for one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terraform {
    /// Its [`Code`]. `None` for a built-in type, which writes its own at each run.
    pub code: Option<Content>,
    /// The Module's `backend`, as written.
    pub backend: Option<Backend>,
    /// With its tag. If set, it runs as a Job.
    pub image: Option<String>,
    /// `None` takes the first that is installed.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Option<ToolName>,
    /// Names in its code, in rising order of precedence.
    #[serde(skip_serializing_if = "is_default")]
    pub var_files: Vec<String>,
    /// Where its state is to be.
    pub state: StateLocation,
    /// `state` is what the root's own `backend` or `cloud` block says, with the Module's settings added.
    /// Otherwise a run writes a block for it.
    #[serde(skip_serializing_if = "is_default")]
    pub uses_own_block: bool,
    /// The root's own block is for S3 and nothing names its key, so `state` has trimtab's default.
    #[serde(skip_serializing_if = "is_default")]
    pub has_guessed_key: bool,
    /// A state that lay in the root when it was read, if that is not `state` itself.
    #[serde(skip_serializing_if = "is_default")]
    pub state_in_root: Option<StateLocation>,
    /// The resource whose state was carried away from `state`, so that what is still there is a stale copy.
    #[serde(skip_serializing_if = "is_default")]
    pub former_owner_of_state: Option<crate::StatePath>,
    pub work_folder: WorkFolder,
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: Option<Inherited>,
}

impl Terraform {
    /// If not, going from one to the other makes a new generation.
    pub fn does_the_same_as(&self, other: &Self) -> bool {
        self.code_version() == other.code_version()
            && (&self.image, self.tool, &self.var_files, &self.state)
                == (&other.image, other.tool, &other.var_files, &other.state)
    }

    /// A digest that changes when the code is edited.
    pub fn code_version(&self) -> Option<&str> {
        let inherited = self
            .inherited
            .as_ref()
            .and_then(|inherited| inherited.code_version.as_deref());
        inherited.or(self.code.as_ref().map(Content::digest))
    }
}

/// The program that plans and applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolName {
    Tofu,
    Terraform,
}

/// Where runs put the code. Code can read this through `path.cwd`, so a resource keeps the one that it got first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkFolder {
    /// Tells the resource's folder from others on one host.
    pub id: String,
    /// The root's path inside it. It ends as the root's path in the checkout does.
    pub root: String,
}

/// What a resource keeps from format 1, which chose a folder's files by other rules and ignored its `backend` block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inherited {
    /// No `apply` has yet compared the record with its folder.
    pub is_uncompared: bool,
    /// Format 1's digest of the code, until the code is edited.
    pub code_version: Option<String>,
    /// A digest of the root's block and the Module's `backend`. The block stays unused until either is edited.
    pub unused_block: Option<String>,
}

/// What the record of a Terraform resource keeps from run to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Names its state. A state that is missing or another's would plan to create everything again.
    pub lineage: Option<String>,
    /// Where its state was last seen.
    pub location: Option<StateLocation>,
    /// A digest of the variables that were last applied. `None` until a run has succeeded.
    pub inputs: Option<String>,
    /// Where the things in its state were made.
    pub scope: Option<Scope>,
    /// Its last apply may have created things that its state lacks.
    pub is_unsaved: bool,
    /// How many applies may have done so since a person last approved a plan that creates. It is part of a plan's
    /// id, so an approval does not outlast such an apply.
    #[serde(skip_serializing_if = "is_default")]
    pub unsaved_applies: u32,
    /// The latest stale copies of its state: each one's [`StateLocation::digest`] and serial.
    #[serde(skip_serializing_if = "is_default")]
    pub left_behind: Vec<(String, u64)>,
}

const MOST_LEFT_BEHIND: usize = 16;

impl Memory {
    pub fn note_unsaved_apply(&mut self) {
        (self.is_unsaved, self.unsaved_applies) = (true, self.unsaved_applies.saturating_add(1));
    }

    /// The latest such apply's state has been saved after all.
    pub fn note_state_saved(&mut self) {
        self.unsaved_applies = self.unsaved_applies.saturating_sub(1);
        self.is_unsaved &= self.unsaved_applies > 0;
    }

    pub fn note_left_behind(&mut self, location: &StateLocation, serial: u64) {
        self.left_behind.insert(0, (location.digest(), serial));
        self.left_behind.truncate(MOST_LEFT_BEHIND);
    }

    /// `None` unless a run of the record has got as far as its state, or was cut off.
    pub fn of(record: &crate::Record) -> Option<Self> {
        serde_json::from_str(record.observed.memory.as_ref()?.inline()?).ok()
    }

    /// The limit on a backend's settings keeps it small enough for the record itself.
    pub fn to_content(&self) -> Content {
        Content::of(&serde_json::json!(self).to_string())
    }
}

/// The account and region that a run acts in, as far as declarations say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub account: crate::AccountName,
    pub account_id: Option<String>,
    pub region: Option<String>,
}

impl Scope {
    pub fn of(path: &crate::StatePath, module: &crate::Module) -> Self {
        let variable = |name: &str| {
            Some(module.env.get(name)?.text().to_owned()).filter(|text| !text.is_empty())
        };
        Self {
            account: path.account(),
            account_id: variable(&[crate::aws::OWN, crate::aws::ACCOUNT_ID].concat()),
            region: variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")),
        }
    }
}

/// Changing it starts no run, but has a held or parked resource looked at again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub approval: Approval,
    pub allow_types: Vec<String>,
    pub deletion_approvals: Vec<DeletionApproval>,
    pub drift: DriftMode,
}

/// Which plans wait for `trimtab approve`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    Always,
    #[default]
    Destructive,
    Never,
}

/// What a drift check does with a plan that is not empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriftMode {
    #[default]
    Mend,
    Report,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeletionRules {
    /// Resource types that a plan may delete or replace.
    pub allow_types: Vec<String>,
}

/// Lets plans delete or replace one Terraform resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeletionApproval {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    /// YYYY-MM-DD. It is good through that day, in UTC.
    #[serde(deserialize_with = "day")]
    pub expiration: String,
}

fn day<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = crate::time::scalar_text(deserializer)?;
    let is_day = text
        .parse::<jiff::civil::Date>()
        .is_ok_and(|date| date.to_string() == text);
    if is_day {
        Ok(text)
    } else {
        Err(de::Error::custom(format!(
            "`{text}` is not a day such as 2027-01-31"
        )))
    }
}

impl DeletionApproval {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        now.to_string()
            .get(..10)
            .is_some_and(|today| today <= self.expiration.as_str())
    }
}

/// What its last run found out, besides succeeding or not. It holds no value from a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// A digest of the held plan, with the inputs, code and state that it was made from.
    pub plan_id: Option<String>,
    /// A line for each change of the plan that is held, or was only reported.
    pub summary: Vec<String>,
    /// What a drift check left as it was, in a few words.
    pub drift: Option<String>,
    pub lock: Option<StateLock>,
}

/// A lock on the state that kept a run out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLock {
    pub id: String,
    /// `user@host`.
    pub who: String,
    pub created_at: Timestamp,
}

/// What a person has allowed its next runs. Each lasts until a run succeeds or the generation changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consent {
    pub plan_id: Option<String>,
    pub lock_id: Option<String>,
}

/// The key in `provision` that says where Terraform keeps the resource's state.
pub const STATE_PLACE: &str = "module_provision_data";
