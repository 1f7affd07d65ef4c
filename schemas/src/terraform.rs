//! `terraform:` modules: their code, where their state is, and what their plans may do.

mod files;
mod location;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

pub use self::files::{files_in_order, is_automatic_var_file, is_config};
pub use self::location::{ADDRESS_SETTINGS, Backend, StateLocation};
use crate::compact::is_default;
use crate::{Content, Timestamp};

/// The files of a root and of the local modules that it uses, by their path from the root, such as
/// `main.tf` or `../../modules/app/main.tf`.
pub type Code = BTreeMap<String, CodeFile>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeFile {
    pub base64: String,
    pub is_executable: bool,
}

/// The type of data source with which code reads the outputs of another root's state.
pub const REMOTE_STATE: &str = "terraform_remote_state";

/// A `terraform:` Module's settings as they apply to one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terraform {
    /// The module's [`Code`]. `None` for a built-in type, which generates its code for each run.
    pub code: Option<Content>,
    /// The Module's `backend`, as written.
    pub backend: Option<Backend>,
    /// The image, with its tag. If set, the module runs as a Job.
    pub image: Option<String>,
    /// The tool to run. `None` means `tofu` if it is installed, and otherwise `terraform`.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Option<ToolName>,
    /// The variable files, by their names in `code`. Later files take precedence.
    #[serde(skip_serializing_if = "is_default")]
    pub var_files: Vec<String>,
    /// Where the resource's state is to be kept.
    pub state: StateLocation,
    /// Whether `state` comes from the root's own `backend` or `cloud` block, with the Module's
    /// settings added. If not, each run writes a block for `state`.
    #[serde(skip_serializing_if = "is_default")]
    pub uses_own_block: bool,
    /// Whether `state` has trimtab's default key, because the root's own block is for S3 and
    /// nothing names a key.
    #[serde(skip_serializing_if = "is_default")]
    pub has_guessed_key: bool,
    /// A state that was found in the root's folder when the code was read, unless it is `state`
    /// itself.
    #[serde(skip_serializing_if = "is_default")]
    pub state_in_root: Option<StateLocation>,
    /// The resource that used to keep its state at `state`, and has moved it elsewhere. Whatever is
    /// still there is a stale copy.
    #[serde(skip_serializing_if = "is_default")]
    pub former_owner_of_state: Option<crate::StatePath>,
    /// Whether the code mentions [`REMOTE_STATE`], and so may read outputs that no `$output` names.
    #[serde(skip_serializing_if = "is_default")]
    pub reads_remote_state: bool,
    pub work_folder: WorkFolder,
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: Option<Inherited>,
}

impl Terraform {
    /// Whether the state is a local file that the next run might not find.
    pub fn strands_state(&self, has_one_host: bool) -> bool {
        self.state.is_local() && (self.image.is_some() || !has_one_host)
    }

    /// Whether the two settings are equivalent. A change to one that is not makes a new generation.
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

/// The folder in which runs put the code. The code can see its location through `path.cwd`, so a
/// resource always keeps its first work folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkFolder {
    /// Tells the resource's folder from others on one host.
    pub id: String,
    /// The root's path inside the work folder. Its last components are those of the root's path in
    /// the checkout.
    pub root: String,
}

/// What a resource keeps from record format 1, which chose a folder's files by other rules and
/// ignored the root's `backend` block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inherited {
    /// True until an `apply` has compared the record with the code's folder.
    pub is_uncompared: bool,
    /// Format 1's digest of the code. It stands in for the current digest until the code is edited.
    pub code_version: Option<String>,
    /// A digest of the root's block and the Module's `backend`. The block stays unused until either
    /// is edited.
    pub unused_block: Option<String>,
}

/// What the record of a Terraform resource keeps from run to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The lineage that identifies the resource's state. It is remembered because a missing state,
    /// or another resource's, would plan to create everything again.
    pub lineage: Option<String>,
    /// Where the state was last seen.
    pub location: Option<StateLocation>,
    /// A digest of the variables that were last applied. `None` until a run has succeeded.
    pub inputs: Option<String>,
    /// The account and region in which the objects in the state were created.
    pub scope: Option<Scope>,
    /// Whether the last apply may have created objects that are missing from the state.
    pub is_unsaved: bool,
    /// How many applies may have created objects that are missing from the state, since a person
    /// last approved a plan that creates objects. The count is part of a plan's id, so another such
    /// apply voids an approval.
    #[serde(skip_serializing_if = "is_default")]
    pub unsaved_applies: u32,
    /// The latest stale copies of the state, each as its [`StateLocation::digest`] and its serial.
    #[serde(skip_serializing_if = "is_default")]
    pub left_behind: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    pub secrets_in_state: SecretsInState,
}

/// Which values in a resource's state hold a secret, so that a plan still hides them after the
/// secret has been rotated or its reference removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SecretsInState {
    /// A short keyed digest of each such value, all in one text.
    pub marks: String,
    /// A digest that tells whether a key is the one with which `marks` were made.
    pub key_check: String,
    pub extent: MarkExtent,
}

/// Whether [`SecretsInState::marks`] covers all the secrets in the state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkExtent {
    /// The last apply made no marks: it was killed, or an earlier version ran it. What follows
    /// depends on whether that apply had any secret.
    #[default]
    Unchecked,
    All,
    /// The state may hold a secret that has no mark, so a plan hides all old values.
    Partial,
}

const MOST_LEFT_BEHIND: usize = 16;

impl Memory {
    pub fn note_unsaved_apply(&mut self) {
        (self.is_unsaved, self.unsaved_applies) = (true, self.unsaved_applies.saturating_add(1));
    }

    /// Undoes the latest [`note_unsaved_apply`](Self::note_unsaved_apply), because that apply's
    /// state has been saved after all.
    pub fn note_state_saved(&mut self) {
        self.unsaved_applies = self.unsaved_applies.saturating_sub(1);
        self.is_unsaved &= self.unsaved_applies > 0;
    }

    pub fn note_left_behind(&mut self, location: &StateLocation, serial: u64) {
        self.left_behind.insert(0, (location.digest(), serial));
        self.left_behind.truncate(MOST_LEFT_BEHIND);
    }

    /// Reads the record's memory. There is none until a run has reached its Terraform state, or has
    /// been cut off.
    pub fn of(record: &crate::Record) -> Option<Self> {
        serde_json::from_str(record.observed.memory.as_ref()?.inline()?).ok()
    }

    /// Encodes the memory for the record. The limit on a backend's settings keeps it small enough
    /// to be inline.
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

/// The rules for which plans need approval, and for what a drift check does. Changing them makes no
/// new generation, but requests a run of a resource that is held, parked or running.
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
    /// The last day on which the approval is valid, as YYYY-MM-DD in UTC.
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

/// What a resource's last run found out, besides whether it succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// A digest of the held plan, with the inputs, code and state that it was made from.
    pub plan_id: Option<String>,
    /// The first changes of the plan that is held or was only reported, a line each, without values.
    pub summary: Vec<String>,
    /// That plan's [`PlanChanges`](crate::changes::PlanChanges).
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Option<Content>,
    /// A short description of drift that a drift check reported and did not mend.
    pub drift: Option<String>,
    pub lock: Option<StateLock>,
}

/// A lock on a Terraform state that kept a run from using the state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLock {
    pub id: String,
    /// The lock's holder, as `user@host`.
    pub who: String,
    pub created_at: Timestamp,
}

/// What a person has allowed a resource's next runs to do: apply one plan, or break one lock. It
/// lasts until a run succeeds or is halted, or the generation changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consent {
    pub plan_id: Option<String>,
    pub lock_id: Option<String>,
}

/// The key in `provision` that says where Terraform keeps the resource's state.
pub const STATE_PLACE: &str = "module_provision_data";
