//! Writes a run's configuration into its scratch folder, and initialises it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use trimtab_backends::files;
use trimtab_schemas::aws::{ACCOUNT_ID, OTHER, OWN};

use super::aws::{Aws, Profiles};
use super::driver::{Driver, parsed, refused};
use super::order::Verdict;
use super::tgw;
use super::tool::Tool;

pub(super) const VARIABLES_FILE: &str = "trimtab.tfvars.json";

async fn check_account(aws: Option<&Aws>, prefix: &str) -> Result<(), Verdict> {
    let Ok(expected) = std::env::var(format!("{prefix}{ACCOUNT_ID}")) else { return Ok(()) };
    let found = aws
        .ok_or_else(|| refused(format!("it has no credentials to show that it is in account {expected}")))?
        .account_id()
        .await?;
    if found == expected {
        Ok(())
    } else {
        Err(refused(format!("its credentials belong to account {found}, not {expected}")))
    }
}

impl Driver {
    fn write(&self, name: &str, content: &[u8]) -> std::io::Result<PathBuf> {
        if !Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_))) {
            return Err(std::io::Error::other(format!("`{name}` is not inside the module")));
        }
        let file = self.dir.join(name);
        files::create_private_dir(files::parent_of(&file))?;
        files::open_private(&file)?.write_all(content).map(|()| file)
    }

    fn backend(&self) -> Result<Value, Verdict> {
        Ok(match (&self.input.terraform.backend, &self.home) {
            (Some(backend), _) => {
                let mut settings = json!(backend.s3);
                settings["key"] = json!(format!("{}/terraform.tfstate", self.path));
                if settings.get("dynamodb_table").is_none() {
                    settings["use_lockfile"] = json!(true);
                }
                json!({"s3": settings})
            }
            (None, Some(home)) => {
                let folder = home.join("state").join(&self.path);
                files::create_private_dir(&folder)?;
                json!({"local": {"path": folder.join("terraform.tfstate")}})
            }
            (None, None) => {
                return Err(refused(
                    "a Job has nowhere to keep its state; give its Module a `backend`".to_owned(),
                ));
            }
        })
    }

    /// Writes the configuration and initialises it.
    pub(super) async fn prepare(&self) -> Result<(Tool, Option<Aws>), Verdict> {
        let (order, data) = (&self.input.terraform, &self.input.data);
        files::create_private_dir(&self.dir)?;
        let other_role = data["cluster"]["assume_role"].as_str().filter(|_| order.code.is_none());
        let profiles = Profiles::write(files::parent_of(&self.dir), other_role)?;
        let aws = profiles.client(false).await;
        check_account(aws.as_ref(), OWN).await?;
        for (name, file) in order.code.iter().flatten() {
            let written =
                self.write(name, &BASE64_STANDARD.decode(&file.base64).map_err(|error| error.to_string())?)?;
            fs::set_permissions(
                written,
                fs::Permissions::from_mode(if file.is_executable { 0o700 } else { 0o600 }),
            )?;
        }
        if order.code.is_none() {
            let other = if profiles.has_other() { profiles.client(true).await } else { None };
            check_account(other.as_ref().or(aws.as_ref()), OTHER).await?;
            let configuration =
                tgw::configuration(&self.path, data, aws.as_ref(), other.as_ref(), self.is_destroy).await?;
            self.write("main.tf.json", format!("{configuration:#}").as_bytes())?;
        }
        self.write(
            VARIABLES_FILE,
            if order.code.is_some() { data.to_string() } else { "{}".to_owned() }.as_bytes(),
        )?;
        self.write(
            "trimtab_override.tf.json",
            json!({"terraform": {"backend": self.backend()?}}).to_string().as_bytes(),
        )?;

        let mut env = profiles.variables();
        let cache = std::env::var_os("TF_PLUGIN_CACHE_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join("providers")));
        // The cache is not safe for two at once.
        let mut _cache_lock = None;
        if let Some(cache) = cache {
            files::create_private_dir(&cache)?;
            _cache_lock.insert(files::open_private(&cache.join(".trimtab-lock"))?).lock()?;
            env.push(("TF_PLUGIN_CACHE_DIR", cache.into()));
            env.extend(
                (!self.dir.join(".terraform.lock.hcl").exists())
                    .then(|| ("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "true".into())),
            );
        }
        let mut tool = Tool::find(self.dir.clone(), env)?;
        tool.run(&["init", "-no-color"]).await?;
        self.check_backend()?;
        Ok((tool, aws))
    }

    /// An override file of the module's own can win over ours, and the state would then go with the scratch folder.
    fn check_backend(&self) -> Result<(), Verdict> {
        let (ours, used) =
            (self.backend()?, parsed(&fs::read(self.dir.join(".terraform/terraform.tfstate"))?));
        let settings = &ours[used["backend"]["type"].as_str().unwrap_or_default()];
        if settings.is_object()
            && ["bucket", "key", "path"].iter().all(|name| settings[name] == used["backend"]["config"][name])
        {
            return Ok(());
        }
        Err(refused(
            "an override file in its folder sets the backend, which is the Module's to set".to_owned(),
        ))
    }
}
