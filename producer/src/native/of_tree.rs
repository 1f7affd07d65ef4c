//! Joins a tree's resources to their built-in types, and to any native Module and Account.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use trimtab_schemas::objects::MANIFESTS_TYPE;
use trimtab_schemas::{
    AccountName, EnvValue, Fault, Interval, Module, Policy, Program, Reference, StatePath, aws,
    canonical, limits, references_in,
};
use trimtab_sdk::BuiltinType;

use super::complete::{AWS_TYPE, Completion};
use super::module::{Served, Serving};
use super::owned::OBJECTS;
use crate::{Location, Login, Problem, Resource, TreeBuiltin};

/// How often a tree's built-in resources are checked for drift, unless a Module says otherwise.
/// They replace loops that ran every few minutes, so the usual day would be long.
const DRIFT_INTERVAL: Interval = Interval::from_secs(3600);

impl Completion<'_> {
    pub(super) fn of_tree(&mut self, mut resource: Resource, login: Login) -> Option<Resource> {
        self.connections(&resource.path.account())?;
        resource.cap = self.caps.get(&resource.path.account()).copied();
        if let Some(Serving::Tuning(tuning)) = self.serving(&resource.path)? {
            let module = Arc::make_mut(&mut resource.module);
            module.job = tuning.job_settings_or(std::mem::take(&mut module.job));
            resource.policy = tuning.policy_or(resource.policy);
        }
        if let Some(delivery) = &mut resource.delivery {
            let account = format!("kubernetes/{}", delivery.cluster).parse().ok();
            let native = match &account {
                Some(account) => self.native_connection(account, MANIFESTS_TYPE, &login)?,
                None => None,
            };
            if native.is_none() {
                Arc::make_mut(&mut resource.secrets).expected = login.expected;
            }
            delivery.connection = native.or(login.connection.and_then(Result::ok));
        }
        Some(resource)
    }

    /// Returns what a native Account gives `module_type`, if anything. The outer `None` means that
    /// the Account is broken.
    fn native_connection(
        &self,
        account: &AccountName,
        module_type: &str,
        login: &Login,
    ) -> Option<Option<Value>> {
        let mut connection = self.connections(account)?.remove(module_type);
        if let Some(Value::Object(fields)) = &mut connection
            && let Some(token) = fields.remove("admin_token").filter(|_| login.is_admin)
        {
            fields.insert("token".to_owned(), token);
        }
        Some(connection)
    }

    pub(super) fn builtin_of_tree(
        &mut self,
        path: &StatePath,
        location: Location,
        found: TreeBuiltin,
    ) -> Option<Resource> {
        let builtin = self
            .builtins
            .iter()
            .find(|builtin| builtin.module_type() == path.module_type().as_str())?;
        let native =
            self.native_connection(&path.account(), builtin.module_type(), &found.login)?;
        let serving = self.serving(path)?;
        let built = self.build(path, &location, found, builtin, native, serving);
        built.map_err(|problems| self.errors.extend(problems)).ok()
    }

    fn build(
        &self,
        path: &StatePath,
        location: &Location,
        found: TreeBuiltin,
        builtin: &Arc<dyn BuiltinType>,
        native: Option<Value>,
        serving: Option<&Serving>,
    ) -> Result<Resource, Vec<Problem>> {
        let TreeBuiltin {
            spec,
            mut parents,
            mut secrets,
            login,
            object_locations,
            delete,
        } = found;
        let locate = |faults: Vec<Fault>| {
            let place = |fault: &Fault| match &fault.field[..] {
                [top, key, ..] if top == OBJECTS => object_locations.get(key).unwrap_or(location),
                _ => location,
            };
            Vec::from_iter(
                faults
                    .iter()
                    .map(|fault| place(fault).problem(format!("{path}: {}", fault.cause))),
            )
        };
        let refuse = |cause: String| locate(vec![Fault::at(&[], cause)]);
        let checked = builtin.check_spec(path, &spec).map_err(locate)?;
        let data = canonical::to_string(&spec);
        if data.len() > limits::SPEC_BYTES {
            return Err(refuse(format!(
                "it comes to more than {} MiB",
                limits::SPEC_BYTES >> 20
            )));
        }
        parents.extend(checked.parents);
        if !limits::fit_as_parents(parents.iter(), 1) {
            return Err(refuse(format!(
                "a resource is limited to {} parents",
                limits::PARENTS
            )));
        }
        let connection = match (native, &login.connection) {
            (Some(connection), _) => connection,
            (None, Some(written)) => {
                secrets.expected.clone_from(&login.expected);
                builtin
                    .check_connection(written.as_ref().map_err(|problem| vec![problem.clone()])?)
                    .map_err(locate)?
            }
            (None, None) => Value::Null,
        };
        let usual = Policy {
            drift_interval: Some(DRIFT_INTERVAL),
            ..Policy::default()
        };
        let Served {
            mut module,
            policy,
            guard,
            ..
        } = match serving {
            Some(Serving::Program(served))
                if served.module.program.terraform().is_some() && !served.has_folder =>
            {
                served.clone()
            }
            Some(Serving::Program(_)) => {
                return Err(refuse(format!(
                    "the Module for {} replaces the built-in type, which the tree needs",
                    path.module_type()
                )));
            }
            Some(Serving::Tuning(tuning)) => {
                served(builtin.program(connection), tuning.policy_or(usual))
            }
            None => served(builtin.program(connection), usual),
        };
        let mut state_fault = None;
        if builtin.module_type() == AWS_TYPE {
            let module = Arc::make_mut(&mut module);
            let other = checked
                .other_account
                .filter(|other| *other != path.account());
            let accounts = [(path.account(), aws::OWN)]
                .into_iter()
                .chain(other.map(|other| (other, aws::OTHER)));
            for (account, prefix) in accounts {
                // The Module's own variables win.
                let mut variables = self.keys_of(&account, prefix, &login).map_err(refuse)?;
                variables.append(&mut module.env);
                module.env = variables;
            }
            if let Program::Terraform(terraform) = &mut module.program {
                state_fault = crate::terraform::locate(terraform, None, path, &data)
                    .err()
                    .map(String::from);
            }
        }
        secrets.present.extend(module.secrets());
        secrets.present.extend(
            references_in(&spec)
                .into_iter()
                .filter_map(Reference::into_secret),
        );
        Ok(Resource {
            path: path.clone(),
            location: location.clone(),
            data,
            provision: Default::default(),
            delivery: None,
            module,
            policy,
            parents,
            secrets: Arc::new(secrets),
            claims: checked.claims,
            cap: self.caps.get(&path.account()).copied(),
            pace: None,
            guard,
            moved_from: None,
            root: None,
            state_fault,
            reviewer: checked.needs_review.then(|| builtin.clone()),
            is_named_by_target: builtin.module_type() != AWS_TYPE,
            delete,
        })
    }

    /// The variables that give a run its credentials for an AWS account: a native Account's, or
    /// else the tree's keys.
    fn keys_of(
        &self,
        account: &AccountName,
        prefix: &str,
        login: &Login,
    ) -> Result<BTreeMap<String, EnvValue>, String> {
        let of_tree = || {
            login
                .aws_keys
                .get(account)
                .map(|keys| keys.variables(prefix))
        };
        let found = self.aws_variables(account, prefix).or_else(of_tree);
        found.ok_or_else(|| format!("the file of {account} has no automationToken, and no Account of that name has a `connection`"))
    }
}

fn served(program: Program, policy: Policy) -> Served {
    Served {
        module: Arc::new(Module::new(program)),
        policy,
        guard: Default::default(),
        has_folder: false,
    }
}
