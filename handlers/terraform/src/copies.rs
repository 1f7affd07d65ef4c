//! Decides whether a plan may make second copies of things that exist. Nothing here does I/O.
//!
//! Terraform creates whatever its state lacks. A doubt is a reason to think that the state lacks
//! something that exists. Any doubt holds the plan for approval, whatever the Module's `approval`
//! says.

use trimtab_schemas::terraform::{Code, Memory, Scope, Terraform, is_automatic_var_file};

use super::plan::{Entry, Plan};
use super::state::State;

/// What is known of a run besides its plan.
pub(super) struct Circumstances<'a> {
    pub(super) settings: &'a Terraform,
    pub(super) code: Option<&'a Code>,
    pub(super) scope: &'a Scope,
    pub(super) memory: &'a Memory,
    pub(super) state: &'a State,
    /// The backend's workspaces other than `default`. They are listed only when a first run finds
    /// no state.
    pub(super) other_workspaces: &'a [String],
}

impl Circumstances<'_> {
    /// Returns why a person must look at the plan, if there is a doubt. `is_empty` says that the
    /// plan changes nothing.
    pub(super) fn doubt(&self, plan: &Plan, is_empty: bool) -> Option<String> {
        let of_creating = || {
            plan.created()
                .next()
                .and_then(|_| self.doubt_about_creations(plan))
        };
        self.new_region()
            .or_else(of_creating)
            .or_else(|| self.unused_variables().filter(|_| !is_empty))
    }

    fn is_first_run(&self) -> bool {
        self.memory.inputs.is_none()
    }

    /// Returns a doubt if the region has changed while the state holds objects. A provider may then
    /// plan nothing and leave them in the old region, or find none of them and create them all
    /// again.
    fn new_region(&self) -> Option<String> {
        let (old, new) = (
            self.memory.scope.as_ref()?.region.as_ref()?,
            self.scope.region.as_ref(),
        );
        (Some(old) != new && self.state.has_resources()).then(|| {
            format!(
                "its region is now {}, but what it made stands in {old}, and no plan moves objects between regions. Set the region back, or approve if nothing is to move",
                new.map_or("unset", String::as_str)
            )
        })
    }

    fn doubt_about_creations(&self, plan: &Plan) -> Option<String> {
        if self.memory.is_unsaved || self.memory.unsaved_applies > 0 {
            return Some("an earlier run was cut off before it saved its state, so what this plan creates may exist already, outside the state. Import or remove any that does, and then `trimtab request` a new plan".to_owned());
        }
        if self.is_first_run() && !self.state.has_resources() {
            return if self.settings.has_guessed_key {
                Some("its folder's s3 backend names no key, and the default key holds no state. If this root has one, give its `key` in the Module's `backend`".to_owned())
            } else if let Some(name) = &self.settings.state.workspace {
                Some(format!(
                    "its workspace `{name}` holds no state. Check the name and the backend, or approve to start a new state there"
                ))
            } else {
                let names =
                    Some(self.other_workspaces.join(", ")).filter(|names| !names.is_empty())?;
                Some(format!(
                    "its state is empty, and its backend has other workspaces ({names}). If its state is in one of them, give that as the Module's `workspace`"
                ))
            };
        }
        let is_in_new_account = self.memory.scope.as_ref().is_some_and(|old| {
            match (&old.account_id, &self.scope.account_id) {
                (Some(old), Some(new)) => old != new,
                _ => old.account != self.scope.account,
            }
        });
        let in_state = self.state.addresses();
        let is_lost =
            |entry: &&Entry| entry.verb() == "create" && in_state.contains(&entry.address);
        let lost = plan.created().find(is_lost);
        lost.filter(|_| self.is_first_run() || is_in_new_account).map(|entry| {
            format!("{} is in its state but was not found, and would be created again. Check that its Account has the account and region in which that object was created", entry.address)
        })
    }

    /// Returns a doubt if a root that is being taken over has a tfvars file that is not read. Its
    /// plan may have changes only because it lacks the `-var-file` that people used to give.
    fn unused_variables(&self) -> Option<String> {
        let is_unused = |name: &&String| {
            !name.starts_with("../")
                && name.trim_end_matches(".json").ends_with(".tfvars")
                && (name.contains('/') || !is_automatic_var_file(name))
        };
        let is_taken_over = self.memory.scope.is_none() && self.state.has_resources();
        let name = self
            .code?
            .keys()
            .find(is_unused)
            .filter(|_| is_taken_over && self.settings.var_files.is_empty())?;
        Some(format!(
            "its first plan changes what exists, and {name} is not read. If it should be, name it in the Module's `var_files`"
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::guard::tests::vector;

    fn scope(account: &str, id: Option<&str>) -> Scope {
        Scope {
            account: account.parse().unwrap(),
            account_id: id.map(str::to_owned),
            region: None,
        }
    }

    #[test]
    fn creating_again_what_the_state_holds_is_doubted_on_a_first_run_and_in_another_account() {
        let plan = vector("tofu-data-create");
        let (kind, name) = plan.resource_changes[0].address.split_once('.').unwrap();
        let resource = json!({"mode": "managed", "type": kind, "name": name, "instances": [{}]});
        let state = State::parse(
            json!({"lineage": "l", "serial": 1, "resources": [resource]})
                .to_string()
                .into(),
        );
        let is_doubted = |before: Option<Scope>, scope: Scope| {
            let memory = Memory {
                inputs: before.as_ref().map(|_| String::new()),
                scope: before,
                ..Memory::default()
            };
            let settings = &Terraform::default();
            let all = Circumstances {
                settings,
                code: None,
                scope: &scope,
                memory: &memory,
                state: &state,
                other_workspaces: &[],
            };
            all.doubt(&plan, false).is_some()
        };
        assert!(is_doubted(None, scope("aws/a", None)));
        assert!(is_doubted(Some(scope("aws/a", None)), scope("aws/b", None)));
        assert!(is_doubted(
            Some(scope("aws/a", Some("1"))),
            scope("aws/a", Some("2"))
        ));
        assert!(!is_doubted(
            Some(scope("aws/a", Some("1"))),
            scope("aws/b", Some("1"))
        ));
        assert!(!is_doubted(
            Some(scope("aws/a", None)),
            scope("aws/a", None)
        ));
    }
}
