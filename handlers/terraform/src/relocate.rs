//! Finds a resource's state when the declarations have given it a new place, and moves ("carries")
//! it there.

use serde_json::json;
use trimtab_schemas::terraform::{Memory, StateLocation};

use super::context::Driver;
use super::order::{Verdict, refused};
use super::state::{CARRIED_TO, Forwarding, State};
use super::tool::Tool;

/// The most [`Forwarding`]s to follow in a row. Each is left by a run that carried the state and
/// was then cut off.
const MOST_FORWARDINGS: usize = 8;

/// What to do about a state whose place has changed.
#[derive(Debug, PartialEq)]
enum Relocation {
    Copy,
    /// The new place has the state: a person copied it, or a run did and was then cut off.
    IsThereAlready,
    /// The former place never held anything.
    NothingToCarry,
    FormerIsMissing,
    NewHoldsAnother,
}

/// Decides what to do, from the states in the `former` and the `new` place. `lineage` is that of
/// the resource's state, if a run has seen one. Some backends give a copy a new lineage.
fn next_step(lineage: Option<&str>, former: &State, new: &State) -> Relocation {
    let is_copy = new.lineage.is_some() && new.lineage.as_deref() == lineage;
    if lineage.is_none() && !former.has_resources() {
        Relocation::NothingToCarry
    } else if lineage.is_some_and(|own| former.lineage.as_deref() != Some(own)) {
        if is_copy {
            Relocation::IsThereAlready
        } else {
            Relocation::FormerIsMissing
        }
    } else if (is_copy && new.serial >= former.serial && new.forwarding().is_none())
        || (new.has_resources() && new.resources == former.resources)
    {
        Relocation::IsThereAlready
    } else if is_copy || !new.has_resources() {
        Relocation::Copy
    } else {
        Relocation::NewHoldsAnother
    }
}

impl Driver {
    /// Returns a place other than the declared one where the resource's state may be. A state that
    /// the record does not know of may lie in the root, or under home from a run with another
    /// store.
    fn former_location(&self, memory: &Memory) -> Option<StateLocation> {
        let settings = &self.order.settings;
        let at_home = StateLocation {
            workspace: settings.state.workspace.clone(),
            ..StateLocation::of_module(None, &self.path)
        };
        let unrecorded = [
            settings.state_in_root.clone(),
            Some(at_home).filter(|home| self.is_on_this_host(home)),
        ];
        let unrecorded = unrecorded
            .into_iter()
            .flatten()
            .filter(|_| memory.lineage.is_none());
        unrecorded
            .chain(memory.location.clone())
            .find(|former| former.address() != settings.state.address())
    }

    fn is_on_this_host(&self, location: &StateLocation) -> bool {
        let setting = if location.workspace.is_some() {
            "workspace_dir"
        } else {
            "path"
        };
        let block = self.backend_block(location).unwrap_or_default();
        block["local"][setting]
            .as_str()
            .is_some_and(|file| std::path::Path::new(file).exists())
    }

    async fn read_at(&self, tool: &mut Tool, location: &StateLocation) -> Result<State, Verdict> {
        self.open(tool, location).await?;
        // Some backends create a workspace that is read.
        match &location.workspace {
            Some(name) if !tool.workspaces().await?.contains(name) => Ok(State::default()),
            _ => State::pull(tool).await,
        }
    }

    /// Reads the state in the place that the declarations name. If a run carried the state away and
    /// was cut off before it could report that, `memory` is first updated to where the state went.
    async fn read_wanted(&self, tool: &mut Tool, memory: &mut Memory) -> Result<State, Verdict> {
        let wanted = &self.order.settings.state;
        for _ in 0..MOST_FORWARDINGS {
            let Some(last) = memory.location.clone().filter(|_| memory.lineage.is_some()) else {
                break;
            };
            let is_wanted = last.address() == wanted.address();
            if !is_wanted && last.is_local() && !self.is_on_this_host(&last) {
                break;
            }
            let state = match self
                .read_at(tool, if is_wanted { wanted } else { &last })
                .await
            {
                Err(_) if !is_wanted => break,
                read => read?,
            };
            match state
                .forwarding()
                .filter(|_| state.lineage == memory.lineage)
            {
                Some(next) => {
                    (memory.location, memory.lineage) = (Some(next.location), next.lineage)
                }
                None if is_wanted => return Ok(state),
                None => break,
            }
        }
        self.read_at(tool, wanted).await
    }

    /// Returns the resource's state, and leaves the tool initialised for it. A state in a former
    /// place is carried to the declared one, except that a dry run and a Destroy use it where it
    /// is.
    pub(super) async fn find_state(
        &self,
        tool: &mut Tool,
        memory: &mut Memory,
    ) -> Result<State, Verdict> {
        let wanted = &self.order.settings.state;
        self.push_kept_state(tool, memory).await?;
        let new = self.read_wanted(tool, memory).await?;
        if let Some(owner) = &self.order.settings.former_owner_of_state
            && memory.lineage.is_none()
            && new.has_resources()
        {
            return Err(refused(format!(
                "{wanted} holds a stale copy of the state of {owner}, which was carried elsewhere. Remove that copy, or give this resource another place"
            )));
        }
        let Some(from) = self
            .former_location(memory)
            .filter(|_| memory.lineage.is_some() || !new.has_resources())
        else {
            return new.check_is_own(memory, wanted);
        };
        let is_out_of_reach = from.is_local() && !self.is_on_this_host(&from);
        let former = match if is_out_of_reach {
            Ok(State::default())
        } else {
            self.read_at(tool, &from).await
        } {
            Err(_) if memory.lineage.is_none() || new.lineage == memory.lineage => State::default(),
            read => read.map_err(|verdict| {
                format!(
                    "its state cannot be read from {from}, to be carried to {wanted}: {}",
                    verdict.cause.unwrap_or_default()
                )
            })?,
        };
        let step = match next_step(memory.lineage.as_deref(), &former, &new) {
            Relocation::NewHoldsAnother
                if memory.left_behind.contains(&(wanted.digest(), new.serial)) =>
            {
                Relocation::Copy
            }
            step => step,
        };
        let state = match step {
            Relocation::Copy if self.dry_run || self.is_destroy => {
                println!(
                    "using its state in {from}{}",
                    if self.dry_run {
                        format!("; a run would carry it to {wanted}")
                    } else {
                        String::new()
                    }
                );
                return former.check_is_own(memory, &from);
            }
            Relocation::Copy => self.copy(tool, &former, &new).await?,
            Relocation::IsThereAlready => new,
            Relocation::NothingToCarry
                if self.order.settings.state_in_root.as_ref() != Some(&from) =>
            {
                new
            }
            Relocation::NothingToCarry | Relocation::FormerIsMissing => {
                return Err(refused(format!(
                    "its state is not in {wanted}, and this run does not find it in {from}. Copy it to the new place with `init -migrate-state`, or set the backend back"
                )));
            }
            Relocation::NewHoldsAnother => {
                return Err(refused(format!(
                    "its state is in {from}, and cannot be carried to {wanted}, which holds another state. Move that one away, or name another place"
                )));
            }
        };
        // Empty a former state whose place follows from the path. The next resource at that path
        // would otherwise take over all that this one has made.
        let is_inherited_by_path = from.named_after.is_some()
            && (from.backend.is_none() || from.named_after != wanted.named_after);
        if is_inherited_by_path && former.has_resources() && !self.dry_run {
            self.empty(tool, &from, &former, &state).await?;
        } else if former.has_resources() {
            memory.note_left_behind(&from, former.serial);
        }
        self.open(tool, wanted).await?;
        memory.lineage = None;
        state.check_is_own(memory, wanted)
    }

    async fn copy(&self, tool: &mut Tool, former: &State, new: &State) -> Result<State, Verdict> {
        let wanted = &self.order.settings.state;
        self.open(tool, wanted).await?;
        self.push(tool, &former.text, new.lineage.is_some()).await?;
        let copy = State::pull(tool).await?;
        if copy.resources != former.resources {
            return Err(
                format!("the copy of its state in {wanted} differs from the original").into(),
            );
        }
        println!("carried its state to {wanted}");
        Ok(copy)
    }

    /// Replaces the `former` state at `location` with one that holds only a [`Forwarding`] to
    /// `copy`.
    async fn empty(
        &self,
        tool: &mut Tool,
        location: &StateLocation,
        former: &State,
        copy: &State,
    ) -> Result<(), Verdict> {
        let forwarding = Forwarding {
            location: self.order.settings.state.clone(),
            lineage: copy.lineage.clone(),
        };
        let emptied = json!({
            "version": 4,
            "lineage": former.lineage,
            "serial": former.serial + 1,
            "outputs": {CARRIED_TO: {"type": "string", "value": json!(forwarding).to_string()}},
            "resources": [],
        });
        self.open(tool, location).await?;
        self.push(tool, emptied.to_string().as_bytes(), false).await
    }

    /// Writes `state` to the open backend. Unless `is_forced`, the tool refuses to overwrite a
    /// newer state or one of another lineage.
    async fn push(&self, tool: &mut Tool, state: &[u8], is_forced: bool) -> Result<(), Verdict> {
        let file = self.work.join("carried.tfstate");
        std::fs::write(&file, state)?;
        tool.run(&[
            "state",
            "push",
            &format!("-force={is_forced}"),
            &file.to_string_lossy(),
        ])
        .await
        .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(lineage: &str, serial: u64, name: Option<&str>, carried_to: Option<&str>) -> State {
        let resources =
            Vec::from_iter(name.map(
                |name| json!({"mode": "managed", "type": "t", "name": name, "instances": [{}]}),
            ));
        let outputs = carried_to.map_or(json!({}), |lineage| {
            let forwarding = Forwarding {
                location: StateLocation::default(),
                lineage: Some(lineage.to_owned()),
            };
            json!({CARRIED_TO: {"value": json!(forwarding).to_string()}})
        });
        State::parse(
            json!({"lineage": lineage, "serial": serial, "resources": resources, "outputs": outputs})
                .to_string()
                .into(),
        )
    }

    #[test]
    fn a_state_is_carried_once_whichever_step_was_cut_off_and_never_over_another() {
        let (own, none) = (|| state("own", 5, Some("a"), None), State::default);
        for (former, new, step) in [
            (own(), none(), Relocation::Copy),
            (
                own(),
                state("own", 2, Some("stale"), None),
                Relocation::Copy,
            ),
            (own(), state("own", 9, None, Some("own")), Relocation::Copy),
            (
                own(),
                state("copy", 1, Some("a"), None),
                Relocation::IsThereAlready,
            ),
            (none(), own(), Relocation::IsThereAlready),
            (none(), none(), Relocation::FormerIsMissing),
            (
                own(),
                state("other", 1, Some("b"), None),
                Relocation::NewHoldsAnother,
            ),
        ] {
            assert_eq!(
                next_step(Some("own"), &former, &new),
                step,
                "{:?} {:?}",
                former.lineage,
                new.lineage
            );
        }
        assert_eq!(
            next_step(None, &none(), &none()),
            Relocation::NothingToCarry
        );
    }
}
