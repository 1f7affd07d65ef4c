//! A source after loading: its valid resources, and the errors of the others.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use trimtab_backends::StoreAddress;
use trimtab_backends::secrets::Entries;
use trimtab_schemas::{
    Content, Declared, Glob, Module, OutputDelivery, Policy, Provision, StatePath,
};
use trimtab_sdk::BuiltinType;

use crate::caps::DeclaredCaps;
use crate::{Conflict, Location, Problem, SecretNeeds, secret_needs};

/// A valid resource, joined to its Module and Account.
#[derive(Clone, Debug)]
pub struct Resource {
    pub path: StatePath,
    pub location: Location,
    /// The canonical spec, with its references unresolved.
    pub data: String,
    pub provision: Provision,
    pub delivery: Option<Box<OutputDelivery>>,
    pub module: Arc<Module>,
    pub policy: Policy,
    pub parents: BTreeSet<StatePath>,
    /// The secrets that the spec and the module need.
    pub secrets: Arc<SecretNeeds>,
    /// Names of the things that the resource writes. No other resource may write them.
    pub claims: Vec<String>,
    pub cap: Option<usize>,
    pub pace: Option<trimtab_schemas::Pace>,
    pub guard: trimtab_schemas::terraform::Guard,
    pub moved_from: Option<StatePath>,
    /// The Terraform folder that the resource's Module names.
    pub root: Option<Arc<crate::terraform::Root>>,
    /// Why the declarations give the resource's Terraform state no valid location, if they do not.
    pub state_fault: Option<String>,
    /// The built-in type that reviews the resource's changes in a plan, for warnings and deleted
    /// parts.
    pub reviewer: Option<Arc<dyn BuiltinType>>,
    /// Whether the path follows from what the resource manages, as a namespace's does. A resource
    /// at another path then manages something else, and cannot be a second copy.
    pub is_named_by_target: bool,
    pub delete: bool,
}

impl Resource {
    /// The plain digest of the secrets that the resource reads. One that is to be deleted has none.
    pub(crate) fn secrets_digest(&self, entries: &Entries) -> Option<String> {
        secret_needs::digest::plain(self.path.as_str(), &self.secrets, entries)
            .filter(|_| !self.delete)
    }

    /// The resource's Terraform code, as the text that is stored.
    pub fn code(&self) -> Option<&Arc<str>> {
        self.root.as_ref().map(|root| &root.code)
    }
}

/// Counts what an app-interface tree holds that trimtab does not manage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Ignored {
    pub files: usize,
    pub resources: usize,
}

/// The declarations of one folder, read and checked without a store.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// The source's former name.
    pub moved_from: Option<String>,
    /// The globs that each other source may read.
    pub(crate) readable_by: BTreeMap<String, Vec<Glob>>,
    /// The sources that hold the parents which this one does not declare.
    pub(crate) reads_from: BTreeSet<String>,
    pub(crate) caps: DeclaredCaps,
    /// The scripts and the files of Terraform code that were read, inside the source's folder or
    /// not.
    pub files_read: BTreeSet<std::path::PathBuf>,
    /// The only store that the source may be applied to, and where that is declared.
    pub store: Option<(StoreAddress, Location)>,
    /// Parents come before their dependants.
    pub resources: Vec<Resource>,
    /// The resources that are broken or depend on a broken one. Their records stay as they are.
    pub left_out: BTreeSet<StatePath>,
    /// False if something unreadable may declare any path, so that none can be called an orphan.
    pub is_complete: bool,
    /// False if the Source declaration is broken or may be in an unreadable file. Nothing can be
    /// applied then.
    pub is_identified: bool,
    /// Whether plans are to read every record, and not trust the store's index.
    pub compares_all: bool,
    pub errors: Vec<Problem>,
    pub conflicts: Vec<Conflict>,
    pub warnings: Vec<Problem>,
    /// What trimtab ignores in the tree. `None` unless the source is a tree.
    pub ignored: Option<Ignored>,
    /// What each integration has in the tree. Empty unless the source is a tree.
    pub coverage: Vec<crate::Coverage>,
    /// See [`TreeContents::namespaces`](crate::TreeContents::namespaces).
    pub(crate) namespaces: BTreeMap<StatePath, String>,
}

impl Source {
    /// Refuses a store that the source does not belong in.
    pub fn check_store(&self, store: &StoreAddress) -> Result<(), Problem> {
        match &self.store {
            Some((own, location)) if own != store => Err(location.problem(format!(
                "source `{}` belongs in {own}, not in {store}; set --store, or change `store` if the fleet has moved",
                self.name
            ))),
            _ => Ok(()),
        }
    }

    /// Every path that the source declares, including those of broken resources.
    pub(crate) fn declared_paths(&self) -> HashSet<&StatePath> {
        self.resources
            .iter()
            .map(|resource| &resource.path)
            .chain(&self.left_out)
            .collect()
    }

    pub fn declares_any(&self, glob: &Glob) -> bool {
        self.declared_paths()
            .into_iter()
            .any(|path| glob.matches(path))
    }

    /// The declaration of `resource` in the form that a record holds. Its digest of secrets is a
    /// plain one, which must be keyed before it is stored.
    pub fn declared(&self, resource: &Resource, entries: &Entries) -> Declared {
        self.declared_with(resource, resource.secrets_digest(entries))
    }

    pub(crate) fn declared_with(
        &self,
        resource: &Resource,
        secrets_digest: Option<String>,
    ) -> Declared {
        Declared {
            source: self.name.clone(),
            moved_from: resource.moved_from.clone(),
            input: Content::of(&resource.data),
            provision: resource.provision.clone(),
            delivery: resource.delivery.as_deref().cloned(),
            module: (*resource.module).clone(),
            policy: resource.policy,
            cap: resource.cap,
            pace: resource.pace,
            guard: resource.guard.clone(),
            parents: resource.parents.clone(),
            readable_by: self.readers_of(&resource.path),
            secrets_digest,
            delete: resource.delete,
        }
    }

    pub(crate) fn readers_of(&self, path: &StatePath) -> BTreeSet<String> {
        let readers = self
            .readable_by
            .iter()
            .filter(|(_, globs)| globs.iter().any(|glob| glob.matches(path)));
        readers.map(|(name, _)| name.clone()).collect()
    }

    /// Each resource's direct dependants that are not marked for deletion.
    pub fn dependants(&self) -> BTreeMap<&StatePath, BTreeSet<&StatePath>> {
        let mut dependants: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for resource in self.resources.iter().filter(|resource| !resource.delete) {
            for parent in &resource.parents {
                dependants.entry(parent).or_default().insert(&resource.path);
            }
        }
        dependants
    }
}
