//! Collects the resources, errors and counts of a tree's integrations.

use std::collections::BTreeSet;

use serde_json::Value;
use trimtab_producer::{
    Coverage, Login, Problem, TreeBuiltin, TreeContents, TreeResource, TreeScope,
};
use trimtab_schemas::{Integration, StatePath};

use super::field::Field;
use super::files::{Files, Read};

pub(super) struct Reader<'a> {
    pub(super) files: &'a Files,
    pub(super) scope: &'a TreeScope,
    pub(super) contents: TreeContents,
    /// Whether every file under `data/` could be listed, and has a known kind or declares nothing.
    pub(super) is_listed_whole: bool,
}

/// One resource that an integration would manage, before it is built.
pub(super) struct Unit<'a> {
    pub(super) integration: Integration,
    pub(super) path: String,
    /// Where it is declared.
    pub(super) field: Field<'a>,
    /// How many objects, pools or members it has.
    pub(super) items: usize,
    /// The one namespace that it writes to, if it is a set of manifests.
    pub(super) namespace: Option<String>,
}

fn unit_of(integration: Integration) -> &'static str {
    use Integration::*;
    match integration {
        OpenshiftResources | OpenshiftVaultSecrets | OpenshiftRoutes => "object",
        OpenshiftRhcsCerts => "certificate",
        OpenshiftRolebindings | OpenshiftClusterrolebindings => "binding",
        OpenshiftGroups => "member",
        OcmMachinePools => "pool",
        ExternalResources
        | AdvancedUpgradeScheduler
        | OcmUpgradeSchedulerOrg
        | TerraformTgwAttachments => "resource",
    }
}

/// A resource with no parents, and no secrets but those of its references.
pub(super) fn builtin(spec: Value, login: Login) -> TreeBuiltin {
    TreeBuiltin {
        spec,
        parents: BTreeSet::new(),
        secrets: Default::default(),
        login,
        object_locations: Default::default(),
        delete: false,
    }
}

impl<'a> Reader<'a> {
    /// `errors` are those of files that may declare anything.
    pub(super) fn new(files: &'a Files, scope: &'a TreeScope, errors: BTreeSet<Problem>) -> Self {
        let coverage = Integration::ALL.iter().map(|&integration| Coverage {
            integration,
            managed: scope.integrations.contains(&integration),
            resources: 0,
            items: 0,
            unit: unit_of(integration),
        });
        Self {
            files,
            scope,
            is_listed_whole: errors.is_empty(),
            contents: TreeContents {
                may_hide_resources: !errors.is_empty(),
                errors,
                coverage: coverage.collect(),
                ..TreeContents::default()
            },
        }
    }

    pub(super) fn manages(&self, integration: Integration) -> bool {
        self.scope.integrations.contains(&integration)
    }

    /// Notes an error that may hide resources of `integration`. It matters only if that is managed.
    pub(super) fn may_hide(&mut self, integration: Integration, problem: Problem) {
        if self.manages(integration) {
            self.contents.may_hide_resources = true;
            self.contents.errors.insert(problem);
        }
    }

    /// Calls `read` for each file of `kind`. A broken file stops none of the others.
    pub(super) fn each_file(
        &mut self,
        integration: Integration,
        kind: &'static str,
        mut read: impl FnMut(&mut Self, Field<'a>) -> Read<()>,
    ) {
        for file in Field::roots_of_kind(self.files, kind) {
            if let Err(problem) = file.and_then(|file| read(self, file)) {
                self.may_hide(integration, problem);
            }
        }
    }

    pub(super) fn count(&mut self, integration: Integration, items: usize) {
        let all = self.contents.coverage.iter_mut();
        for coverage in all.filter(|coverage| coverage.integration == integration) {
            coverage.resources += 1;
            coverage.items += items;
        }
    }

    /// Counts `unit`, and builds it if its integration is managed. An error of `build` leaves out
    /// only this resource, and `build` may add warnings.
    pub(super) fn add(
        &mut self,
        unit: Unit<'a>,
        build: impl FnOnce(&mut Vec<Problem>) -> Read<TreeBuiltin>,
    ) -> Read<()> {
        self.count(unit.integration, unit.items);
        if !self.manages(unit.integration) {
            return Ok(());
        }
        let (path, location): (StatePath, _) = (
            unit.path
                .parse()
                .map_err(|error| unit.field.problem(error))?,
            unit.field.location(),
        );
        let built = build(&mut self.contents.warnings).and_then(|built| {
            self.files
                .budget
                .spend(built.spec.to_string().len(), &location)?;
            Ok(TreeResource::Builtin(Box::new(built)))
        });
        let resource = built
            .map_err(|problem| self.contents.errors.insert(problem))
            .ok();
        self.contents
            .namespaces
            .extend(unit.namespace.map(|namespace| (path.clone(), namespace)));
        self.contents.resources.push((path, location, resource));
        Ok(())
    }
}
