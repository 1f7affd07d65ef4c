//! Joins each resource to its Module or built-in type, and to its Account.
//!
//! A resource whose Module or Account is broken is left out with no error of its own, since that
//! declaration has one already.

use std::collections::BTreeMap;
use std::sync::Arc;

use trimtab_schemas::typed::suggestion;
use trimtab_schemas::{
    AccountName, Fault, Module, ModuleType, Policy, Program, StatePath, aws, limits,
};
use trimtab_sdk::BuiltinType;

use super::account::{self, Connections};
use super::module::{Served, Serving};
use super::named::Named;
use super::owned::OBJECTS;
use super::resource::Draft;
use super::terraform::Roots;
use super::typed;
use crate::{Location, Problem, Resource, SecretNeeds};

/// This type checks an AWS Account's connection, which all of the Account's modules get.
pub(super) const AWS_TYPE: &str = "aws/tgw-attachment";

pub(super) struct Completion<'a> {
    pub(super) modules: &'a Named<ModuleType, Serving>,
    pub(super) accounts: BTreeMap<AccountName, Option<Connections>>,
    pub(super) caps: &'a BTreeMap<AccountName, usize>,
    pub(super) roots: &'a mut Roots,
    pub(super) builtins: &'a [Arc<dyn BuiltinType>],
    /// Some file could not be read. It has its own error and may hold a missing Module or Account,
    /// so those are not reported.
    pub(super) has_unreadable: bool,
    /// If so, an undeclared Module counts as broken, and so does an undeclared Account that could
    /// have a connection.
    pub(super) may_hide_module: bool,
    pub(super) may_hide_account: bool,
    pub(super) errors: &'a mut Vec<Problem>,
    pub(super) warnings: &'a mut Vec<Problem>,
}

/// Gives each fault its file and line, which is in the spec or in a manifest's own file.
fn locate(faults: Vec<Fault>, draft: &Draft, location: &Location) -> Vec<Problem> {
    let locate_one = |mut fault: Fault| {
        let manifest = draft.manifests.iter().find(
            |manifest| matches!(&fault.field[..], [top, key, ..] if top == OBJECTS && *key == manifest.key),
        );
        match (manifest, &draft.spec) {
            (Some(manifest), _) => {
                fault.field.drain(..2);
                typed::locate(vec![fault], &manifest.node, &manifest.file)
            }
            (None, Some(spec)) => typed::locate_under("spec", vec![fault], spec, location),
            (None, None) => vec![location.problem("it needs a `spec`")],
        }
    };
    faults.into_iter().flat_map(locate_one).collect()
}

impl<'a> Completion<'a> {
    /// The Module for `path`. Returns `Some(None)` if there is none, and `None` if it is broken.
    pub(super) fn serving(&self, path: &StatePath) -> Option<Option<&'a Serving>> {
        self.modules
            .0
            .get(&path.module_type())
            .map_or((!self.may_hide_module).then_some(None), |(_, serving)| {
                serving.as_ref().map(Some)
            })
    }

    /// The Account's connections, which are empty if it is not declared. Returns `None` if the
    /// Account is broken.
    pub(super) fn connections(&self, account: &AccountName) -> Option<Connections> {
        let may_have_one =
            || self.may_hide_account && account::users(account, self.builtins).next().is_some();
        let declared = self.accounts.get(account).cloned();
        declared.unwrap_or_else(|| (!may_have_one()).then(Connections::new))
    }

    fn missing<T>(&mut self, location: &Location, cause: String) -> Option<T> {
        self.errors
            .extend((!self.has_unreadable).then(|| location.problem(cause)));
        None
    }

    pub(super) fn native(
        &mut self,
        path: &StatePath,
        location: Location,
        mut draft: Draft,
    ) -> Option<Resource> {
        let connections = self.connections(&path.account())?;
        let writes_its_code =
            |served: &Served| served.module.program.terraform().is_some() && !served.has_folder;
        let Served {
            mut module,
            policy,
            mut guard,
            ..
        } = match self.serving(path)? {
            Some(Serving::Program(served)) if !writes_its_code(served) => served.clone(),
            serving => self.builtin(path, &location, &mut draft, connections, serving)?,
        };
        // The Module's own variables win.
        let of_account = self
            .aws_variables(&path.account(), aws::OWN)
            .filter(|variables| !variables.is_empty());
        if let Some(mut variables) =
            of_account.filter(|_| !matches!(module.program, Program::Builtin { .. }))
        {
            variables.extend(module.env.clone());
            Arc::make_mut(&mut module).env = variables;
        }
        guard.deletion_approvals = std::mem::take(&mut draft.deletion_approvals);
        if !guard.deletion_approvals.is_empty() && !matches!(module.program, Program::Terraform(_))
            || guard.deletion_approvals.len() > 100
        {
            self.errors.push(location.problem(
                "deletion_approvals is only for Terraform modules, and holds at most 100",
            ));
            return None;
        }
        if !limits::fit_as_parents(draft.parents.iter(), 1) {
            let (count, size) = (limits::PARENTS, limits::PARENT_BYTES >> 10);
            self.errors.push(location.problem(format!(
                "a resource is limited to {count} parents, with {size} KiB of paths"
            )));
            return None;
        }
        let root = self
            .roots
            .root_of(path)
            .transpose()
            .map_err(|problem| self.errors.push(problem))
            .ok()?;
        if let (Some(root), Some(spec), false) = (&root, &draft.spec, draft.delete) {
            let problems = super::terraform::check_spec(spec, root, &location);
            if !problems.is_empty() {
                self.errors.extend(problems);
                return None;
            }
        }
        let mut state_fault = None;
        if module.program.terraform().is_some()
            && let Program::Terraform(terraform) = &mut Arc::make_mut(&mut module).program
        {
            state_fault = crate::terraform::locate(terraform, root.as_deref(), path, &draft.data)
                .err()
                .map(String::from);
        }
        draft.secrets.extend(module.secrets());
        Some(Resource {
            path: path.clone(),
            location,
            data: draft.data,
            provision: Default::default(),
            delivery: None,
            module,
            policy,
            parents: draft.parents,
            secrets: SecretNeeds::of(draft.secrets),
            claims: draft.claims,
            guard,
            root,
            state_fault,
            moved_from: draft.moved_from,
            cap: self.caps.get(&path.account()).copied(),
            pace: None,
            reviewer: draft.reviewer,
            is_named_by_target: false,
            delete: draft.delete,
        })
    }

    pub(super) fn aws_variables(
        &self,
        account: &AccountName,
        prefix: &str,
    ) -> Option<BTreeMap<String, trimtab_schemas::EnvValue>> {
        let connection = self.connections(account)?.remove(AWS_TYPE)?;
        Some(
            serde_json::from_value::<aws::AwsConnection>(connection)
                .ok()?
                .variables(prefix),
        )
    }

    fn builtin(
        &mut self,
        path: &StatePath,
        location: &Location,
        draft: &mut Draft,
        mut connections: Connections,
        serving: Option<&Serving>,
    ) -> Option<Served> {
        let tuning = if let Some(Serving::Tuning(tuning)) = serving {
            Some(&**tuning)
        } else {
            None
        };
        let module_type = path.module_type();
        let Some(builtin) = self
            .builtins
            .iter()
            .find(|builtin| builtin.module_type() == module_type.as_str())
        else {
            let known = self
                .modules
                .0
                .keys()
                .map(ModuleType::as_str)
                .chain(self.builtins.iter().map(|b| b.module_type()));
            let (what, hint) = match tuning {
                Some(_) => (" with a `command` or an `image`", None),
                None => ("", suggestion(module_type.as_str(), known)),
            };
            let hint = hint.unwrap_or_default();
            return self.missing(
                location,
                format!(
                    "{path} needs a Module of type `{module_type}`{what}, and there is none{hint}"
                ),
            );
        };
        let spec = draft.data.parse().unwrap_or_default();
        let report = |faults| self.errors.extend(locate(faults, draft, location));
        let checked = builtin.check_spec(path, &spec).map_err(report).ok();
        let Some(connection) = connections.remove(builtin.module_type()) else {
            return self.missing(
                location,
                format!(
                    "{path} needs an Account `{}` with a `connection`",
                    path.account()
                ),
            );
        };
        let connection = builtin.connection_for(&spec, connection);
        let connection = connection
            .map_err(|cause| {
                self.errors
                    .push(location.problem(format!("{path} {cause}")))
            })
            .ok()?;
        let checked = checked?;
        self.warnings
            .extend(locate(checked.warnings, draft, location));
        draft.parents.extend(checked.parents);
        draft.claims = checked.claims;
        draft.reviewer = checked.needs_review.then(|| builtin.clone());
        let policy = tuning.map_or_else(Policy::default, |tuning| {
            tuning.policy_or(Policy::default())
        });
        let mut served = match serving {
            Some(Serving::Program(served)) => served.clone(),
            _ => {
                let program = builtin.program(connection);
                Served {
                    module: Arc::new(Module::new(program)),
                    policy,
                    guard: Default::default(),
                    has_folder: false,
                }
            }
        };
        if let Some(other) = checked
            .other_account
            .filter(|other| *other != path.account())
        {
            let Some(variables) = self.aws_variables(&other, aws::OTHER) else {
                return self.missing(
                    location,
                    format!("{path} needs an Account `{other}` with a `connection`"),
                );
            };
            Arc::make_mut(&mut served.module).env.extend(variables);
        }
        Some(served)
    }
}
