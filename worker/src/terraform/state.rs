//! Makes sure that a run has the state that the last one left, and leaves its own.

use std::path::PathBuf;

use serde_json::Value;
use trimtab_backends::files;
use trimtab_schemas::RetryPolicy;

use super::driver::{Driver, parsed, refused};
use super::order::{Memory, Verdict};
use super::tool::Tool;

/// Where the tool writes a state that its backend did not take.
const UNSAVED: &str = "errored.tfstate";
const PUSHES: RetryPolicy = RetryPolicy::from_millis(1000, 30_000, 8);

impl Driver {
    fn kept_state(&self) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join("state").join(&self.path).join(UNSAVED))
    }

    /// Null if there is none yet, where Terraform fails and OpenTofu prints nothing.
    pub(super) async fn read_state(&self, tool: &mut Tool, memory: &mut Memory) -> Result<Value, Verdict> {
        if let Some(kept) = self.kept_state().filter(|kept| kept.exists() && !self.dry_run) {
            let pushed = tool.run(&["state", "push", "-lock=false", &kept.to_string_lossy()]).await;
            pushed.map_err(|_| {
                format!("the state that an earlier run could not save is still in {}", kept.display())
            })?;
            std::fs::remove_file(kept)?;
            memory.is_unsaved = false;
            println!("saved the state that an earlier run could not");
        }
        let state = match tool.run(&["state", "pull"]).await {
            Err(_) if memory.lineage.is_none() => Value::Null,
            pulled => parsed(&pulled?),
        };
        let found = state["lineage"].as_str().filter(|_| state["serial"] != 0).map(str::to_owned);
        if let Some(own) = memory.lineage.as_ref().filter(|own| Some(*own) != found.as_ref()) {
            return Err(refused(format!(
                "its state, of lineage {own}, is missing or was replaced; put it back, or `trimtab forget` the resource to start afresh"
            )));
        }
        memory.lineage = found;
        Ok(state)
    }

    /// After an apply, however that ended. Its own lock may be left too, so the push takes none.
    pub(super) async fn save_state(&self, tool: &mut Tool, memory: &mut Memory) -> Result<(), Verdict> {
        let unsaved = self.dir.join(UNSAVED);
        if let Ok(state) = std::fs::read(&unsaved) {
            memory.is_unsaved = true;
            let kept = self.kept_state();
            if let Some(kept) = &kept {
                files::create_private_dir(files::parent_of(kept))?;
                let mut file = files::open_private(kept)?;
                std::io::Write::write_all(&mut file, &state).and_then(|()| file.sync_all())?;
            }
            // One that is kept is pushed by the next run. A Job has only this chance.
            for failures in 1..=if kept.is_some() { 1 } else { PUSHES.attempts } {
                if tool.run(&["state", "push", "-lock=false", UNSAVED]).await.is_ok() {
                    memory.is_unsaved = false;
                    kept.iter().try_for_each(std::fs::remove_file)?;
                    break;
                }
                tokio::time::sleep(PUSHES.delay(failures, 0)).await;
            }
            match kept.filter(|_| memory.is_unsaved) {
                Some(kept) => {
                    return Err(format!(
                        "its backend did not take its state, which is kept in {}",
                        kept.display()
                    )
                    .into());
                }
                None if memory.is_unsaved => {
                    return Err(refused(
                        "its backend did not take its state, which is lost; import what this run made"
                            .to_owned(),
                    ));
                }
                None => {}
            }
        }
        if memory.lineage.is_none() {
            self.read_state(tool, memory).await?;
        }
        Ok(())
    }
}
