//! Writes a run's configuration into its scratch folder, and initialises it for a backend.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use trimtab_backends::files;
use trimtab_schemas::aws::{ACCOUNT_ID, OTHER, OWN};
use trimtab_schemas::terraform::StateLocation;

use super::aws::{Aws, Profiles};
use super::context::Driver;
use super::order::{Verdict, refused};
use super::state::State;
use super::tgw;
use super::tool::Tool;

const BUILT_IN_FILE: &str = "main.tf.json";

/// The AWS clients for the resource's Account, and for the second Account that a built-in type may
/// have.
pub(super) struct Clients {
    pub(super) own: Option<Aws>,
    other: Option<Aws>,
}

/// Refuses the run unless its credentials belong to the Account's `account_id`, if that is set.
/// `prefix` says which Account.
async fn check_account(aws: Option<&Aws>, prefix: &str) -> Result<(), Verdict> {
    let Ok(expected) = std::env::var(format!("{prefix}{ACCOUNT_ID}")) else {
        return Ok(());
    };
    let found = aws
        .ok_or_else(|| {
            refused(format!(
                "the run has no credentials to show that it is in account {expected}"
            ))
        })?
        .account_id()
        .await?;
    if found == expected {
        Ok(())
    } else {
        Err(refused(format!(
            "its credentials belong to account {found}, not {expected}"
        )))
    }
}

impl Driver {
    /// Writes a file whose name is relative to the root.
    pub(super) fn write(&self, name: &str, content: &[u8], mode: u32) -> std::io::Result<()> {
        let mut file = self.dir.clone();
        for part in Path::new(name).components() {
            match part {
                Component::Normal(part) => file.push(part),
                Component::ParentDir if files::parent_of(&file) != self.work => drop(file.pop()),
                _ => {
                    return Err(std::io::Error::other(format!(
                        "`{name}` is outside the run's folder"
                    )));
                }
            }
        }
        files::create_private_dir(files::parent_of(&file))?;
        fs::write(&file, content)?;
        fs::set_permissions(file, fs::Permissions::from_mode(mode))
    }

    /// Returns a file name that ends in `end` and sorts after all of the root's files. The tool
    /// reads files in the order of their names, and later ones win.
    pub(super) fn name_sorting_last(&self, end: &str) -> String {
        let own = self
            .order
            .code
            .iter()
            .flatten()
            .map(|(name, _)| name)
            .filter(|name| !name.contains('/'));
        let later = own
            .filter_map(|name| name.chars().next())
            .filter(|first| *first >= '~')
            .max();
        format!(
            "{}trimtab{end}",
            later
                .and_then(|first| char::from_u32(first as u32 + 1))
                .unwrap_or('~')
        )
    }

    /// Writes the `var_files` and the spec as `*.auto.tfvars` files, because `init`, `plan` and
    /// `apply` read those in every version of the tool.
    fn write_variables(&self, tool: &Tool) -> std::io::Result<()> {
        for (index, name) in self.order.settings.var_files.iter().enumerate() {
            let syntax = if name.ends_with(".json") { ".json" } else { "" };
            let copy = self.name_sorting_last(&format!("-{index:04}.auto.tfvars{syntax}"));
            self.write(&copy, &fs::read(self.dir.join(name))?, 0o600)?;
        }
        self.write(
            &self.name_sorting_last("-spec.auto.tfvars.json"),
            self.variables(tool.name).to_string().as_bytes(),
            0o600,
        )
    }

    /// Checks the AWS account, writes the configuration and finds the tool. `seen_as` is the path
    /// under which the code is to see its root.
    pub(super) async fn prepare(&self, seen_as: &Path) -> Result<(Tool, Clients), Verdict> {
        let (order, data) = (&self.order, &self.data);
        files::create_private_dir(&self.dir)?;
        let other_role = data["cluster"]["assume_role"]
            .as_str()
            .filter(|_| order.code.is_none());
        let profiles = Profiles::write(&self.work, other_role)?;
        let aws = profiles.client(false).await;
        check_account(aws.as_ref(), OWN).await?;
        let other = if profiles.has_other() && order.code.is_none() {
            profiles.client(true).await
        } else {
            None
        };
        if let Some(code) = &order.code {
            for (name, file) in code {
                let content = BASE64_STANDARD
                    .decode(&file.base64)
                    .map_err(|error| error.to_string())?;
                self.write(
                    name,
                    &content,
                    if file.is_executable { 0o700 } else { 0o600 },
                )?;
            }
        } else {
            check_account(other.as_ref().or(aws.as_ref()), OTHER).await?;
            self.write(
                BUILT_IN_FILE,
                tgw::requirements().to_string().as_bytes(),
                0o600,
            )?;
        }

        let mut env = profiles.variables();
        env.push(("PWD", seen_as.into()));
        if let Some(cache) = self.provider_cache() {
            files::create_private_dir(&cache)?;
            env.push(("TF_PLUGIN_CACHE_DIR", cache.into()));
            env.extend((!self.dir.join(".terraform.lock.hcl").exists()).then(|| {
                (
                    "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE",
                    "true".into(),
                )
            }));
        }
        let tool = Tool::find(order.settings.tool, self.dir.clone(), env)?;
        if order.code.is_some() {
            self.write_variables(&tool)?;
        }
        Ok((tool, Clients { own: aws, other }))
    }

    /// Writes a built-in type's full configuration, which depends on what AWS and `state` hold now.
    pub(super) async fn write_built_in(
        &self,
        Clients { own, other }: &Clients,
        state: &State,
    ) -> Result<(), Verdict> {
        let configuration = tgw::configuration(
            &self.original_path,
            &self.data,
            own.as_ref(),
            other.as_ref(),
            state,
            self.is_destroy,
        )
        .await?;
        Ok(self.write(
            BUILT_IN_FILE,
            format!("{configuration:#}").as_bytes(),
            0o600,
        )?)
    }

    fn provider_cache(&self) -> Option<PathBuf> {
        std::env::var_os("TF_PLUGIN_CACHE_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join("providers")))
    }

    /// Returns the content of the `backend` block for `location`.
    pub(super) fn backend_block(&self, location: &StateLocation) -> Result<Value, Verdict> {
        match (&location.backend, &location.named_after, &self.home) {
            (Some(backend), ..) => Ok(json!(backend)),
            (None, Some(path), Some(home)) => {
                let folder = home.join("state").join(path.as_str());
                Ok(
                    json!({"local": {"path": folder.join("terraform.tfstate"), "workspace_dir": folder.join("terraform.tfstate.d")}}),
                )
            }
            _ => Err(refused(format!(
                "a Job cannot reach {location}; run it once as a process, with the remote `backend`, to carry its state over"
            ))),
        }
    }

    /// Initialises the root, so that the tool's next commands use the state at `location`.
    pub(super) async fn open(
        &self,
        tool: &mut Tool,
        location: &StateLocation,
    ) -> Result<(), Verdict> {
        let (settings, override_name) = (
            &self.order.settings,
            self.name_sorting_last("_override.tf.json"),
        );
        let mut arguments = vec!["init".to_owned(), "-no-color".to_owned()];
        arguments.extend(self.dry_run.then(|| "-lock=false".to_owned()));
        // Remove the traces of the last backend, so that the tool does not ask about migrating the
        // state.
        for file in [&override_name, ".terraform/terraform.tfstate"] {
            let _ = fs::remove_file(self.dir.join(file));
        }
        if settings.uses_own_block && *location == settings.state {
            let is_added = |name: &str| {
                settings
                    .backend
                    .as_ref()
                    .is_some_and(|given| given.settings.contains_key(name))
                    || (settings.has_guessed_key && ["key", "use_lockfile"].contains(&name))
            };
            let all = location
                .backend
                .iter()
                .flat_map(|backend| backend.settings.clone());
            let added = serde_json::Map::from_iter(all.filter(|(name, _)| is_added(name)));
            if !added.is_empty() {
                // Give a relative name. The tool would make an absolute one relative to `PWD`,
                // which is a link.
                let name = self.name_sorting_last("-backend.json");
                self.write(&name, Value::from(added).to_string().as_bytes(), 0o600)?;
                arguments.push(format!("-backend-config=./{name}"));
            }
        } else {
            let block = self.backend_block(location)?;
            if let Some(file) = block["local"]["path"]
                .as_str()
                .filter(|_| location.backend.is_none() && !self.dry_run)
            {
                files::create_private_dir(files::parent_of(Path::new(file)))?;
            }
            let block = if block["cloud"].is_object() {
                block
            } else {
                json!({"backend": block})
            };
            self.write(
                &override_name,
                json!({"terraform": block}).to_string().as_bytes(),
                0o600,
            )?;
        }
        // `init` fails for a workspace that does not exist yet, but HCP Terraform needs one to be
        // named.
        let is_hosted = location
            .backend
            .iter()
            .any(|backend| ["cloud", "remote"].contains(&backend.kind.as_str()));
        tool.workspace = location.workspace.clone().filter(|_| is_hosted);
        // The provider cache is not safe for two `init` commands at once.
        let cache_lock = self
            .provider_cache()
            .map(|cache| files::open_private(&cache.join(".trimtab-lock")))
            .transpose()?;
        cache_lock.iter().try_for_each(fs::File::lock)?;
        tool.run(&Vec::from_iter(arguments.iter().map(String::as_str)))
            .await?;
        tool.workspace.clone_from(&location.workspace);
        Ok(())
    }
}
