//! A source as read: the resources that are sound, and what is wrong with the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trimtab_backends::StoreAddress;
use trimtab_schemas::{Glob, Module, Policy, SecretRef, StatePath};

use crate::{Location, Problem};

#[derive(Clone, Debug)]
pub struct Resource {
    pub path: StatePath,
    pub location: Location,
    /// The canonical spec, with its references unresolved.
    pub data: String,
    pub module: Arc<Module>,
    pub policy: Policy,
    pub parents: BTreeSet<StatePath>,
    /// Those of the spec and of the module's `env`.
    pub secrets: BTreeSet<SecretRef>,
    pub delete: bool,
}

#[derive(Debug)]
pub struct Source {
    pub name: String,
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
    pub warnings: Vec<Problem>,
}

impl Source {
    /// Refuses a store that the source does not belong in.
    pub fn check_store(&self, store: &StoreAddress) -> Result<(), Problem> {
        match &self.store {
            Some((own, location)) if own != store => Err(location
                .problem(format!("source `{}` belongs in {own}, not in {store}; set --store", self.name))),
            _ => Ok(()),
        }
    }

    pub fn declares_any(&self, glob: &Glob) -> bool {
        self.resources
            .iter()
            .map(|resource| &resource.path)
            .chain(&self.left_out)
            .any(|path| glob.matches(path))
    }

    /// Each resource's direct dependants that are not marked for deletion.
    pub(crate) fn dependants(&self) -> BTreeMap<&StatePath, BTreeSet<&StatePath>> {
        let mut dependants: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for resource in self.resources.iter().filter(|resource| !resource.delete) {
            for parent in &resource.parents {
                dependants.entry(parent).or_default().insert(&resource.path);
            }
        }
        dependants
    }
}
