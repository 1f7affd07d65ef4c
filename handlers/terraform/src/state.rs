//! Reads a Terraform state, checks that it is the one that the last run left, and saves a state
//! that the backend failed to take.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_backends::files;
use trimtab_schemas::RetryPolicy;
use trimtab_schemas::terraform::{Memory, StateLocation};

use super::context::Driver;
use super::order::{Verdict, refused};
use super::tool::Tool;

/// The file to which the tool writes a state that its backend failed to save.
const UNSAVED: &str = "errored.tfstate";
const PUSHES: RetryPolicy = RetryPolicy::from_millis(1000, 30_000, 8);

/// The name of the only output in a state that was emptied after a move. It holds a [`Forwarding`].
pub(super) const CARRIED_TO: &str = "trimtab_carried_to";

/// Where a state was carried to, and the lineage that it has there.
#[derive(Serialize, Deserialize)]
pub(super) struct Forwarding {
    pub(super) location: StateLocation,
    pub(super) lineage: Option<String>,
}

/// A state, as `state pull` gives it. It holds secrets, so it has no `Debug`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// Terraform's id for the state. `None` if nothing has been saved yet.
    pub(super) lineage: Option<String>,
    pub(super) serial: u64,
    pub(super) resources: Vec<Value>,
    pub(super) outputs: Value,
    #[serde(skip)]
    pub(super) text: Vec<u8>,
}

static_assertions::assert_not_impl_any!(State: std::fmt::Debug);

impl State {
    pub(super) fn parse(text: Vec<u8>) -> Self {
        let state: Self = serde_json::from_slice(&text).unwrap_or_default();
        let is_saved = state.serial > 0 || !state.resources.is_empty();
        Self {
            lineage: state.lineage.filter(|_| is_saved),
            text,
            ..state
        }
    }

    pub(super) async fn pull(tool: &mut Tool) -> Result<Self, Verdict> {
        Ok(Self::parse(tool.run(&["state", "pull"]).await?))
    }

    fn managed(&self) -> impl Iterator<Item = &Value> {
        self.resources
            .iter()
            .filter(|resource| resource["mode"] == "managed")
    }

    pub(super) fn has_resources(&self) -> bool {
        self.managed().next().is_some()
    }

    /// Returns where the state was carried to, if this is the emptied state that the move left
    /// behind.
    pub(super) fn forwarding(&self) -> Option<Forwarding> {
        serde_json::from_str(
            self.outputs[CARRIED_TO]["value"]
                .as_str()
                .filter(|_| !self.has_resources())?,
        )
        .ok()
    }

    /// Returns the lineage to remember, or `None` for a state that a move left behind. A new
    /// resource that remembered that lineage would follow the forwarding to another resource's
    /// state.
    fn own_lineage(&self) -> Option<String> {
        self.lineage.clone().filter(|_| self.forwarding().is_none())
    }

    /// Returns the addresses of all managed instances, as plans spell them.
    pub(super) fn addresses(&self) -> std::collections::HashSet<String> {
        let mut addresses = std::collections::HashSet::new();
        for resource in self.managed() {
            let parts = Vec::from_iter(
                ["module", "type", "name"]
                    .into_iter()
                    .filter_map(|part| resource[part].as_str()),
            );
            for instance in resource["instances"].as_array().into_iter().flatten() {
                let index = instance
                    .get("index_key")
                    .map(|key| format!("[{key}]"))
                    .unwrap_or_default();
                addresses.insert(parts.join(".") + &index);
            }
        }
        addresses
    }

    /// Refuses the run if this is not the state that the last run left. Otherwise notes its lineage
    /// and `location` in `memory`.
    pub(super) fn check_is_own(
        self,
        memory: &mut Memory,
        location: &StateLocation,
    ) -> Result<Self, Verdict> {
        if let Some(own) = memory
            .lineage
            .as_ref()
            .filter(|own| Some(*own) != self.lineage.as_ref())
        {
            return Err(refused(format!(
                "its state, of lineage {own}, is missing or was replaced in {location}; put it back, or `trimtab forget` the resource to start afresh"
            )));
        }
        (memory.lineage, memory.location) = (self.own_lineage(), Some(location.clone()));
        Ok(self)
    }
}

/// Removes a resource's folder of states under home, with their backups, unless a state there still
/// lists an object or an output, or cannot be read.
pub(super) fn remove_if_empty(folder: &Path) -> io::Result<()> {
    #[derive(Deserialize)]
    struct Objects {
        resources: Vec<Value>,
        outputs: serde_json::Map<String, Value>,
    }
    if !folder.try_exists()? {
        return Ok(());
    }
    for entry in walkdir::WalkDir::new(folder) {
        let file = entry?.into_path();
        if file.extension().is_some_and(|kind| kind == "tfstate") {
            let text = fs::read(file)?;
            let is_empty = |state: Objects| {
                state.resources.iter().all(|one| one["mode"] != "managed")
                    && state.outputs.keys().all(|name| name == CARRIED_TO)
            };
            if !text.is_empty() && !serde_json::from_slice(&text).is_ok_and(is_empty) {
                return Ok(());
            }
        }
    }
    fs::remove_dir_all(folder)
}

impl Driver {
    /// Returns the file under home in which a process run keeps a state that it could not save.
    /// `None` in a Job.
    fn kept_state(&self) -> Option<PathBuf> {
        Some(
            self.home
                .as_ref()?
                .join("state")
                .join(self.path.as_str())
                .join(UNSAVED),
        )
    }

    /// Saves a state that an earlier run could not save, in the place that it was meant for.
    pub(super) async fn push_kept_state(
        &self,
        tool: &mut Tool,
        memory: &mut Memory,
    ) -> Result<(), Verdict> {
        let Some(kept) = self
            .kept_state()
            .filter(|kept| kept.exists() && !self.dry_run)
        else {
            return Ok(());
        };
        self.open(
            tool,
            memory
                .location
                .as_ref()
                .unwrap_or(&self.order.settings.state),
        )
        .await?;
        let pushed = tool
            .run(&["state", "push", "-lock=false", &kept.to_string_lossy()])
            .await;
        pushed.map_err(|_| {
            format!(
                "the state that an earlier run could not save is still in {}",
                kept.display()
            )
        })?;
        std::fs::remove_file(kept)?;
        memory.lineage = State::pull(tool).await?.lineage;
        memory.note_state_saved();
        println!("saved the state that an earlier run could not save");
        Ok(())
    }

    /// Pushes any state that the tool failed to save, and notes a new state's lineage. It is called
    /// after every apply, however that ended. The push takes no lock, since the apply may have left
    /// its own.
    pub(super) async fn save_state(
        &self,
        tool: &mut Tool,
        memory: &mut Memory,
    ) -> Result<(), Verdict> {
        let unsaved = self.dir.join(UNSAVED);
        if let Ok(state) = std::fs::read(&unsaved) {
            memory.note_unsaved_apply();
            let mut is_pushed = false;
            let kept = self.kept_state();
            if let Some(kept) = &kept {
                files::create_private_dir(files::parent_of(kept))?;
                let mut file = files::open_private(kept)?;
                std::io::Write::write_all(&mut file, &state).and_then(|()| file.sync_all())?;
            }
            // A process tries once, since the next run pushes the kept file. A Job keeps no file,
            // so it retries.
            for failures in 1..=if kept.is_some() { 1 } else { PUSHES.attempts } {
                if tool
                    .run(&["state", "push", "-lock=false", UNSAVED])
                    .await
                    .is_ok()
                {
                    memory.note_state_saved();
                    is_pushed = true;
                    kept.iter().try_for_each(std::fs::remove_file)?;
                    break;
                }
                tokio::time::sleep(PUSHES.delay(failures, 0)).await;
            }
            match kept.filter(|_| !is_pushed) {
                Some(kept) => {
                    return Err(format!(
                        "its backend failed to save its state, which is kept in {}",
                        kept.display()
                    )
                    .into());
                }
                None if !is_pushed => {
                    return Err(refused(
                        "its backend failed to save its state, which is lost; import what this run made"
                            .to_owned(),
                    ));
                }
                None => {}
            }
        }
        if memory.lineage.is_none() {
            memory.lineage = State::pull(tool).await?.own_lineage();
        }
        Ok(())
    }
}
