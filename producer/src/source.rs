//! A source as read: the resources that are sound, and what is wrong with the rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use trimtab_backends::StoreAddress;
use trimtab_backends::secrets::Entries;
use trimtab_schemas::{
    Content, Declared, Glob, Module, OutputDelivery, Policy, Provision, StatePath,
};
use trimtab_sdk::BuiltinType;

use crate::{Conflict, Location, Problem, SecretNeeds, secret_needs};

#[derive(Clone, Debug)]
pub struct Resource {
    pub path: StatePath,
    pub location: Location,
    /// The canonical spec, with its references unresolved.
    pub data: String,
    pub provision: Provision,
    pub delivery: Option<OutputDelivery>,
    pub module: Arc<Module>,
    pub policy: Policy,
    pub parents: BTreeSet<StatePath>,
    /// Those of the spec and of the module.
    pub secrets: SecretNeeds,
    /// Names what it writes, which no other resource may.
    pub claims: Vec<String>,
    pub cap: Option<usize>,
    pub pace: Option<trimtab_schemas::Pace>,
    pub guard: trimtab_schemas::terraform::Guard,
    pub moved_from: Option<StatePath>,
    /// Its Module's Terraform folder.
    pub root: Option<Arc<crate::terraform::Root>>,
    /// Why the declarations give its Terraform state no sound place.
    pub state_fault: Option<String>,
    /// The type that is to review its changes.
    pub reviewer: Option<Arc<dyn BuiltinType>>,
    pub delete: bool,
}

impl Resource {
    /// The text that its module's `code` names.
    pub fn code(&self) -> Option<&Arc<str>> {
        self.root.as_ref().map(|root| &root.code)
    }
}

/// What an app-interface tree holds that is not trimtab's to manage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Ignored {
    pub files: usize,
    pub resources: usize,
}

#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// Its former name.
    pub moved_from: Option<String>,
    /// The scripts and the files of Terraform code that were read, inside the source's folder or not.
    pub files_read: BTreeSet<std::path::PathBuf>,
    /// The only store that it may be applied to, and where that is said.
    pub store: Option<(StoreAddress, Location)>,
    /// Parents come before their dependants.
    pub resources: Vec<Resource>,
    /// Declared, but broken or dependent on something broken. They keep their last good state.
    pub left_out: BTreeSet<StatePath>,
    /// False if something unreadable may declare any path, so that none can be called an orphan.
    pub is_complete: bool,
    /// False if the Source declaration is in doubt, so that nothing can be applied.
    pub is_identified: bool,
    pub errors: Vec<Problem>,
    pub conflicts: Vec<Conflict>,
    pub warnings: Vec<Problem>,
    /// `None` unless it is a tree.
    pub ignored: Option<Ignored>,
}

impl Source {
    /// Refuses a store that the source does not belong in.
    pub fn check_store(&self, store: &StoreAddress) -> Result<(), Problem> {
        match &self.store {
            Some((own, location)) if own != store => Err(location.problem(format!(
                "source `{}` belongs in {own}, not in {store}; set --store",
                self.name
            ))),
            _ => Ok(()),
        }
    }

    /// Those of broken resources too.
    pub fn declared_paths(&self) -> HashSet<&StatePath> {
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

    /// Its digest of secrets is a plain one, which must be keyed before it is stored.
    pub fn declared(&self, resource: &Resource, entries: &Entries) -> Declared {
        Declared {
            source: self.name.clone(),
            moved_from: resource.moved_from.clone(),
            input: Content::of(&resource.data),
            provision: resource.provision.clone(),
            delivery: resource.delivery.clone(),
            module: (*resource.module).clone(),
            policy: resource.policy,
            cap: resource.cap,
            pace: resource.pace,
            guard: resource.guard.clone(),
            parents: resource.parents.clone(),
            secrets_digest: secret_needs::digest::plain(
                resource.path.as_str(),
                &resource.secrets.present,
                entries,
            )
            .filter(|_| !resource.delete),
            delete: resource.delete,
        }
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
