//! Lists the resources that a tree's namespaces declare.

use std::collections::HashMap;

use trimtab_producer::Problem;
use trimtab_schemas::StatePath;

use super::types::{self, Type};
use crate::tree::field::Field;
use crate::tree::files::Read;

pub(super) struct Declaration<'a> {
    pub(super) path: StatePath,
    pub(super) kind: &'static Type,
    pub(super) fields: Field<'a>,
    pub(super) account: Field<'a>,
    pub(super) namespace: Field<'a>,
}

/// Where a resource's outputs go.
pub(super) struct Target {
    pub(super) cluster: String,
    pub(super) namespace: String,
    pub(super) secret_name: String,
}

impl Target {
    pub(super) fn secret_store_path(&self, settings: &Field<'_>) -> Read<String> {
        let root = settings.text("vault_secrets_path")?;
        Ok(format!(
            "{}/{}/{}/{}",
            root.trim_end_matches('/'),
            self.cluster,
            self.namespace,
            self.secret_name
        ))
    }
}

impl Declaration<'_> {
    pub(super) fn identifier(&self) -> &str {
        self.path.segments()[3]
    }

    pub(super) fn output_prefix(&self) -> String {
        format!("{}-{}", self.identifier(), self.path.segments()[2])
    }

    pub(super) fn target(&self) -> Read<Target> {
        Ok(Target {
            cluster: self.namespace.need("cluster")?.text("name")?,
            namespace: self.namespace.text("name")?,
            secret_name: self
                .fields
                .filled("output_resource_name")?
                .unwrap_or_else(|| self.output_prefix()),
        })
    }

    pub(super) fn problem(&self, cause: impl std::fmt::Display) -> Problem {
        self.fields.problem(format!("{}: {cause}", self.path))
    }
}

#[derive(Default)]
pub(super) struct Inventory<'a> {
    pub(super) declarations: Vec<Declaration<'a>>,
    /// How many declared resources trimtab ignores, because they are not marked as managed or have
    /// a type that it does not know.
    pub(super) ignored: usize,
    /// The parts that could not be read. Each of them may hide a resource.
    pub(super) errors: Vec<Problem>,
    /// The index of each declaration, by its path.
    places: HashMap<String, usize>,
}

impl<'a> Inventory<'a> {
    pub(super) fn of(namespaces: impl Iterator<Item = Read<Field<'a>>>) -> Self {
        let mut inventory = Self::default();
        inventory.each(namespaces, Self::add_namespace);
        inventory
    }

    /// Calls `add` for each of `parts`. A broken part is noted in `errors`, and stops none of the
    /// others.
    fn each(
        &mut self,
        parts: impl IntoIterator<Item = Read<Field<'a>>>,
        add: impl Fn(&mut Self, Field<'a>) -> Read<()>,
    ) {
        for part in parts {
            if let Err(problem) = part.and_then(|part| add(self, part)) {
                self.errors.push(problem);
            }
        }
    }

    fn add_namespace(&mut self, namespace: Field<'a>) -> Read<()> {
        let is_managed = namespace.flag("managedExternalResources")?;
        self.each(namespace.list("externalResources")?, |inventory, group| {
            let resources = group.list("resources")?;
            if is_managed {
                inventory.each(resources, |inventory, fields| {
                    inventory.add(namespace, group, fields)
                });
            } else {
                inventory.ignored += resources.len();
            }
            Ok(())
        });
        Ok(())
    }

    fn add(&mut self, namespace: Field<'a>, group: Field<'a>, fields: Field<'a>) -> Read<()> {
        if fields.flag("managed_by_erv2")? {
            let (provider, type_name) = (group.text("provider")?, fields.text("provider")?);
            if let Some(kind) = types::find(&format!("{provider}/{type_name}")) {
                let account = group.need("provisioner")?;
                let path = format!(
                    "{provider}/{}/{type_name}/{}",
                    account.text("name")?,
                    fields.text("identifier")?
                );
                let path: StatePath = path.parse().map_err(|error| fields.problem(error))?;
                self.places
                    .insert(path.to_string(), self.declarations.len());
                self.declarations.push(Declaration {
                    path,
                    kind,
                    fields,
                    account,
                    namespace,
                });
                return Ok(());
            }
            // Report a misspelt type. Ignoring it as an unknown type would silently orphan the
            // resource.
            let tidy = |name: &str| {
                name.trim_matches(|c: char| !c.is_alphanumeric())
                    .to_lowercase()
            };
            let meant = format!("{}/{}", tidy(&provider), tidy(&type_name));
            if types::find(&meant).is_some() {
                let slip = if tidy(&provider) == provider {
                    fields
                } else {
                    group
                };
                let cause =
                    format!("unknown type `{provider}/{type_name}`; did you mean `{meant}`?");
                return Err(slip.need("provider")?.problem(cause));
            }
        }
        self.ignored += 1;
        Ok(())
    }

    /// Finds the resource that `field` of `from` names, in the same account only.
    pub(super) fn find(
        &self,
        from: &Declaration<'_>,
        field: &str,
        type_name: &str,
        identifier: &str,
    ) -> Read<&Declaration<'a>> {
        let account = from.path.account();
        let found = self
            .places
            .get(&format!("{account}/{type_name}/{identifier}"))
            .and_then(|place| self.declarations.get(*place));
        found.ok_or_else(|| {
            from.problem(format!(
                "{field}: {account} has no managed {type_name} `{identifier}`"
            ))
        })
    }
}
