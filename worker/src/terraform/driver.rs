//! One run of a `terraform:` module, under the module contract. What it prints is the run's log.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_backends::{Clock, SystemClock, files};
use trimtab_schemas::aws::{ACCOUNT_ID, OTHER, OWN};
use trimtab_schemas::terraform::Findings;
use trimtab_schemas::{Halt, canonical};

use super::aws::{Aws, Profiles};
use super::order::{HOME_VARIABLE, Order, VERDICT, Verdict};
use super::plan::Plan;
use super::tool::Tool;
use super::{guard, rds, tgw};

const PLAN_FILE: &str = "trimtab.plan";
const VARIABLES_FILE: &str = "trimtab.tfvars.json";

#[derive(Deserialize)]
struct Input {
    data: Value,
    terraform: Order,
}

struct Driver {
    input: Input,
    path: String,
    is_destroy: bool,
    dry_run: bool,
    home: Option<PathBuf>,
    dir: PathBuf,
}

pub(super) fn refused(cause: String) -> Verdict {
    Verdict { halt: Some(Halt::Refused), ..cause.into() }
}

/// Whether to exit 0. An Apply does, and says in its outputs how it went; nothing else has outputs.
pub async fn run_terraform() -> Result<bool, String> {
    let variable = |name| {
        std::env::var(name).map_err(|_| format!("{name} is not set; this command is for trimtab's own runs"))
    };
    let (work, text) = (
        PathBuf::from(variable("WORK")?),
        fs::read(variable("INPUT_FILE")?).map_err(|error| error.to_string())?,
    );
    let driver = Driver {
        input: serde_json::from_slice(&text)
            .map_err(|_| "its input is not one that this version of trimtab reads")?,
        path: variable("TRIMTAB_PATH")?,
        is_destroy: variable("ACTION")? == "Destroy",
        dry_run: variable("DRY_RUN")? == "True",
        home: std::env::var_os(HOME_VARIABLE).map(PathBuf::from),
        dir: work.join("module"),
    };
    let (mut outputs, verdict) = driver.run().await.unwrap_or_else(|verdict| (json!({}), verdict));
    if let Some(cause) = &verdict.cause {
        println!("{}{cause}", if verdict.halt == Some(Halt::Held) { "held: " } else { "" });
    }
    outputs[VERDICT] = json!({"value": json!(verdict).to_string()});
    fs::write(work.join("output.json"), outputs.to_string()).map_err(|error| error.to_string())?;
    Ok(verdict.cause.is_none() || verdict.halt == Some(Halt::Held) || !(driver.is_destroy || driver.dry_run))
}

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

fn parsed(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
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
    async fn prepare(&self) -> Result<(Tool, Option<Aws>), Verdict> {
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
            self.write("main.tf.json", configuration.to_string().as_bytes())?;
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
        Ok((tool, aws))
    }

    async fn run(&self) -> Result<(Value, Verdict), Verdict> {
        let (order, (mut tool, aws)) = (&self.input.terraform, self.prepare().await?);
        // It frees only the lock with that id, so one that is gone already is no matter.
        if let Some(id) = &order.consent.lock_id
            && tool.run(&["force-unlock", "-force", "--", id]).await.is_ok()
        {
            println!("freed lock {id}");
        }
        let (out, variables) = (format!("-out={PLAN_FILE}"), format!("-var-file={VARIABLES_FILE}"));
        let modes = [self.is_destroy.then_some("-destroy"), self.dry_run.then_some("-lock=false")];
        tool.run(&Vec::from_iter(
            ["plan", "-no-color", &out, &variables].into_iter().chain(modes.into_iter().flatten()),
        ))
        .await?;
        let mut plan = Plan::parse(&tool.run(&["show", "-json", PLAN_FILE]).await?).map_err(refused)?;
        let outputs = parsed(&tool.run(&["output", "-json"]).await?);
        let reviewed = rds::review(&mut plan, aws.as_ref()).await;
        let changes = plan.changes(&outputs);
        changes
            .lines
            .iter()
            .map(|(_, line)| line)
            .chain(reviewed.iter().flatten())
            .for_each(|line| println!("{line}"));

        if changes.lines.is_empty() {
            println!("no changes");
            return Ok((outputs, Verdict::default()));
        } else if order.only_reports {
            let findings =
                Findings { drift: Some(changes.totals()), summary: changes.summary(), ..Findings::default() };
            return Ok((outputs, Verdict { findings: Box::new(findings), ..Verdict::default() }));
        }
        let notes =
            reviewed.and_then(|notes| guard::protected(&plan).map_or(Ok(notes), Err)).map_err(refused)?;
        if let Some(objection) =
            guard::objection(&plan, &order.guard, SystemClock.now()).filter(|_| !self.is_destroy)
        {
            // With no state yet, Terraform fails where OpenTofu prints nothing.
            let state =
                if plan.has_state() { parsed(&tool.run(&["state", "pull"]).await?) } else { Value::Null };
            let basis = json!([
                self.path,
                self.input.data,
                order.code,
                state["lineage"],
                state["serial"],
                changes.whole
            ]);
            let id = canonical::sha256_hex(canonical::to_string(&basis).as_bytes())[..16].to_owned();
            if order.consent.plan_id.as_ref() != Some(&id) {
                let stale =
                    if order.consent.plan_id.is_some() { "the approved plan is out of date; " } else { "" };
                let cause = format!("{stale}{objection} ({})", changes.totals());
                let summary = changes.summary().into_iter().chain(notes.into_iter().take(5)).collect();
                return Err(Verdict {
                    cause: Some(cause),
                    halt: Some(Halt::Held),
                    findings: Box::new(Findings { plan_id: Some(id), summary, ..Findings::default() }),
                });
            }
            println!("plan {id} is approved");
        }
        if !self.dry_run {
            tool.run(&["apply", "-no-color", PLAN_FILE]).await?;
            println!("applied: {}", changes.totals());
        }
        Ok((parsed(&tool.run(&["output", "-json"]).await?), Verdict::default()))
    }
}
