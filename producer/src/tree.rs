//! What the producer needs of a tree: a repository that declares resources in qontract-reconcile's
//! format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use trimtab_schemas::aws::KeyPair;
use trimtab_schemas::{AccountName, Integration, SecretRef, StatePath, UserKey};

use crate::budget::Budget;
use crate::{Ignored, Location, Problem, Resource, SecretNeeds};

/// Opens a folder as a tree, leaving out the given files. Returns `None` if the folder is not one.
pub type TreeReader = fn(&Path, &[PathBuf], &Budget) -> Result<Option<Box<dyn Tree>>, Problem>;

/// A tree whose files have been listed. It is read only after the native declarations beside it,
/// since their Source says what to take from it.
pub trait Tree {
    /// Whether a tree has its own module for a type such as `aws/rds`.
    fn has_type(&self, module_type: &str) -> bool;

    fn read(&self, scope: &TreeScope) -> TreeContents;
}

/// Which of qontract-reconcile's integrations trimtab replaces, and with which of their flags.
#[derive(Clone, Debug)]
pub struct TreeScope {
    pub integrations: BTreeSet<Integration>,
    pub support_role_ref: bool,
    pub enforced_user_keys: Vec<UserKey>,
}

impl Default for TreeScope {
    fn default() -> Self {
        Self {
            integrations: [Integration::ExternalResources].into(),
            support_role_ref: false,
            enforced_user_keys: Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct TreeContents {
    /// A resource is `None` if its declaration is broken.
    pub resources: Vec<(StatePath, Location, Option<TreeResource>)>,
    /// The one namespace that each resource of manifests writes to, even if it is broken.
    pub namespaces: BTreeMap<StatePath, String>,
    /// The errors. They are a set, since one broken file may give many resources the same error.
    pub errors: BTreeSet<Problem>,
    pub warnings: Vec<Problem>,
    /// A file that could not be read may declare resources, so a missing resource must not be
    /// orphaned.
    pub may_hide_resources: bool,
    pub ignored: Ignored,
    pub coverage: Vec<Coverage>,
}

pub enum TreeResource {
    /// A resource that one of the tree's own modules runs. The login is for its delivery.
    External(Box<Resource>, Login),
    Builtin(Box<TreeBuiltin>),
}

/// A resource of a built-in type, before the type has checked it.
pub struct TreeBuiltin {
    pub spec: Value,
    pub parents: BTreeSet<StatePath>,
    /// What the spec needs of the secret store, besides its `$secret` references.
    pub secrets: SecretNeeds,
    pub login: Login,
    /// Where to report a fault in each of the spec's `objects`, by key.
    pub object_locations: BTreeMap<String, Location>,
    pub delete: bool,
}

/// How the tree says to reach what a resource manages. A native Account's connection wins over it.
#[derive(Clone, Default)]
pub struct Login {
    /// In the form of an Account's `connection`, or why the tree gives none.
    pub connection: Option<Result<Value, Problem>>,
    /// Whether to use a native Account's `admin_token`, if it has one.
    pub is_admin: bool,
    /// See [`SecretNeeds::expected`].
    pub expected: BTreeMap<SecretRef, String>,
    /// The keys of the AWS accounts that the resource works in.
    pub aws_keys: BTreeMap<AccountName, KeyPair>,
}

/// How much a tree declares for one integration.
#[derive(Clone, Debug, Serialize)]
pub struct Coverage {
    pub integration: Integration,
    /// Whether the Source lists it.
    pub managed: bool,
    pub resources: usize,
    /// How many of `unit` those resources hold.
    pub items: usize,
    /// Such as `object` or `pool`.
    pub unit: &'static str,
}
