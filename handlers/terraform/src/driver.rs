//! The driver: one run of a `terraform:` module. Like any module, it reads an input file and writes
//! an outputs file, and what it prints is the run's log.

use std::convert::Infallible;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::terraform::{
    Approval, Backend, Findings, MarkExtent, Memory, SecretsInState, StateLocation,
};
use trimtab_schemas::{Invalid, RunHalt};

use super::approval::{Objection, digest};
use super::context::Driver;
use super::copies::Circumstances;
use super::order::{
    CREATING, DETAILS, Details, HOME_VARIABLE, Mending, ORDER, Order, STARTED, VERDICT, Verdict,
    refused,
};
use super::plan::Plan;
use super::prepare::Clients;
use super::preview::{self, Untyped};
use super::secrets_in_state::{mark_values, marked_values};
use super::shown::Hider;
use super::state::State;
use super::tool::Tool;
use super::work_folder::FixedName;
use super::{guard, rds, tgw};

const PLAN_FILE: &str = "trimtab.plan";

/// Runs the driver in this process. It succeeds even if the run fails, and puts its verdict in its
/// outputs.
pub async fn run_terraform() -> Result<(), Invalid> {
    let variable = |name| {
        std::env::var(name)
            .map_err(|_| format!("{name} is not set; this command is for trimtab's own runs"))
    };
    let (work, text) = (
        PathBuf::from(variable("WORK")?),
        fs::read(variable("INPUT_FILE")?).map_err(|error| error.to_string())?,
    );
    let dry_run = variable("DRY_RUN")? == "True";
    let mut input = parsed(&text);
    if !dry_run && input[ORDER]["command"].is_null() {
        println!("{STARTED}");
    }
    let order = Order::deserialize(&input[ORDER]).map_err(
        |_| "this version of trimtab cannot read the run's input; use the workers' version in the image",
    )?;
    let driver = Driver {
        data: input["data"].take(),
        path: variable("TRIMTAB_CURRENT_PATH")?
            .parse()
            .map_err(|error| format!("{error}"))?,
        original_path: variable("TRIMTAB_PATH")?,
        is_destroy: variable("ACTION")? == "Destroy",
        dry_run,
        home: std::env::var_os(HOME_VARIABLE).map(PathBuf::from),
        dir: work.join(&order.settings.work_folder.root),
        work,
        order,
    };
    if let Some(command) = &driver.order.command {
        let Err(verdict) = driver.become_command(command).await;
        return Err(verdict.cause.unwrap_or_default().into());
    }
    let mut details = Details::default();
    let (mut outputs, mut verdict) = driver
        .run(&mut details)
        .await
        .unwrap_or_else(|verdict| (json!({}), verdict));
    if driver.dry_run || driver.is_destroy {
        let planned = details.foresight.outputs.as_mut().map(std::mem::take);
        outputs = json!(planned.unwrap_or_default());
    }
    details.foresight.is_failure_certain = verdict.is_certain || details.changes.is_some();
    if driver.dry_run || !verdict.findings.summary.is_empty() {
        match details.pack() {
            Some(packed) => outputs[DETAILS] = json!({"value": packed}),
            // No one could review such a plan, so no one may approve it.
            None => {
                verdict = Verdict {
                    memory: verdict.memory,
                    ..refused(
                        "its plan destroys too many objects to list. Make the change in parts, or name their types in `deletion.allow_types`",
                    )
                }
            }
        }
    }
    if let Some(cause) = verdict.cause.as_ref().filter(|_| !driver.dry_run) {
        println!("{}: {cause}", RunHalt::result(verdict.halt, true));
        if verdict.was_stopped {
            let memory = verdict.memory.clone();
            println!(
                "{VERDICT} {}",
                json!(Verdict {
                    memory,
                    ..Verdict::default()
                })
            );
        }
    }
    outputs[VERDICT] = json!({"value": json!(verdict).to_string()});
    fs::write(driver.work.join("output.json"), outputs.to_string())
        .map_err(|error| error.to_string().into())
}

fn parsed(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

impl Driver {
    /// Returns the path under which the code is to see its root, and what keeps that path valid.
    fn name_root(&self) -> std::io::Result<(PathBuf, Option<FixedName>)> {
        let folder = &self.order.settings.work_folder;
        // A Job's scratch folder has a fixed name already, and a built-in type's code does not
        // depend on the folder's name.
        let needs_fixed_name = self.home.is_some() && self.order.code.is_some();
        let fixed_name = needs_fixed_name
            .then(|| FixedName::take(&folder.id, &self.work))
            .transpose()?;
        let seen_as = fixed_name
            .as_ref()
            .map_or(&self.work, |name| &name.link)
            .join(&folder.root);
        Ok((seen_as, fixed_name))
    }

    /// Prepares and initialises the root, and replaces this process with a person's `command`.
    async fn become_command(&self, command: &[String]) -> Result<Infallible, Verdict> {
        let ((seen_as, _fixed_name), order) = (self.name_root()?, &self.order);
        let (mut tool, clients) = self.prepare(&seen_as).await?;
        // The state stays where it was last seen. Only a run carries it to a new place.
        self.open(
            &mut tool,
            order
                .memory
                .location
                .as_ref()
                .unwrap_or(&order.settings.state),
        )
        .await?;
        if order.code.is_none() {
            self.write_built_in(&clients, &State::pull(&mut tool).await?)
                .await?;
        }
        let (program, arguments) = command
            .split_first()
            .ok_or("there is no command".to_owned())?;
        let error = tool.surrounded(program.as_ref()).args(arguments).exec();
        Err(format!("cannot run {program}: {error}").into())
    }

    async fn run(&self, details: &mut Details) -> Result<(Value, Verdict), Verdict> {
        let (seen_as, _fixed_name) = self.name_root()?;
        let ((mut tool, clients), mut memory) =
            (self.prepare(&seen_as).await?, self.order.memory.clone());
        let mut result = self
            .plan_and_apply(&mut tool, &clients, &mut memory, details)
            .await;
        let cause = result
            .as_ref()
            .err()
            .and_then(|verdict| verdict.cause.as_deref());
        if self.order.code.is_none() && cause.is_some_and(tgw::needs_second_pass) {
            result = self
                .plan_and_apply(&mut tool, &clients, &mut memory, details)
                .await;
        }
        let (outputs, verdict) = result.unwrap_or_else(|verdict| (json!({}), verdict));
        Ok((
            outputs,
            Verdict {
                memory: Some(Box::new(memory)),
                was_stopped: tool.was_stopped,
                ..verdict
            },
        ))
    }

    /// Finds the state, and leaves the tool initialised for it.
    async fn open_state(&self, tool: &mut Tool, memory: &mut Memory) -> Result<State, Verdict> {
        let order = &self.order;
        // `force-unlock` frees only the lock with this id, and its failure is ignored since that
        // lock may be gone already.
        if let Some(id) = &order.consent.lock_id {
            self.open(
                tool,
                memory.location.as_ref().unwrap_or(&order.settings.state),
            )
            .await?;
            if tool
                .run(&["force-unlock", "-force", "--", id])
                .await
                .is_ok()
            {
                println!("freed lock {id}");
            }
        }
        let state = self.find_state(tool, memory).await?;
        if let Some(location) = memory.location.as_ref().filter(|_| !state.has_resources()) {
            println!("its state holds nothing; trimtab looked in {location}");
            // A plan would create the missing workspace, and a dry run must change nothing. So it
            // plans with an empty state in its scratch folder.
            if let Some(name) = location.workspace.as_ref().filter(|_| self.dry_run)
                && !tool.workspaces().await?.contains(name)
            {
                println!("there is no workspace `{name}`");
                let settings = [(
                    "workspace_dir".to_owned(),
                    json!(self.work.join("workspaces")),
                )];
                let backend = Backend {
                    kind: "local".to_owned(),
                    settings: settings.into_iter().collect(),
                };
                let scratch = StateLocation {
                    backend: Some(backend),
                    workspace: Some(name.clone()),
                    named_after: None,
                };
                self.open(tool, &scratch).await?;
            }
        }
        let key = order.mark_key.as_deref();
        tool.former_secrets = marked_values(&mut memory.secrets_in_state, key, &state);
        mark_values(
            &mut memory.secrets_in_state,
            key,
            &state,
            &self.secrets(tool),
        );
        Ok(state)
    }

    /// The run's secrets, with the former ones that its state still holds.
    fn secrets(&self, tool: &Tool) -> Vec<String> {
        [&self.order.secrets[..], &tool.former_secrets].concat()
    }

    /// Returns the digest of the run's variables that the record is to remember.
    fn inputs_digest(&self, memory: &mut Memory) -> Option<String> {
        let order = &self.order;
        let unkeyed = digest(&json!([self.original_path, self.data]));
        let inputs = Some(
            order
                .digest_key
                .as_ref()
                .map_or(unkeyed.clone(), |key| digest(&json!([key, unkeyed]))),
        );
        // Records of format 1 stored the digest without a key. That form also means that the inputs
        // are unchanged.
        if memory.inputs == Some(unkeyed) {
            memory.inputs.clone_from(&inputs);
        }
        inputs
    }

    /// Makes a plan, and saves it in `file`.
    pub(super) async fn make_plan(
        &self,
        tool: &mut Tool,
        file: &Path,
        locks: bool,
    ) -> Result<Plan, Verdict> {
        let file = file.to_string_lossy();
        let out = format!("-out={file}");
        let modes = [
            self.is_destroy.then_some("-destroy"),
            (!locks).then_some("-lock=false"),
        ];
        let arguments = Vec::from_iter(
            ["plan", "-no-color", &out]
                .into_iter()
                .chain(modes.into_iter().flatten()),
        );
        if let Err(verdict) = tool.run(&arguments).await {
            let is_invalid = verdict.halt.is_none()
                && verdict.findings.lock.is_none()
                && tool.finds_code_invalid().await;
            return Err(Verdict {
                halt: verdict.halt.or(is_invalid.then_some(RunHalt::Refused)),
                is_certain: verdict.is_certain || is_invalid,
                ..verdict
            });
        }
        Plan::parse(&tool.run(&["show", "-json", &file]).await?).map_err(refused)
    }

    /// Makes a dry run's plan, with what the ancestors would output.
    async fn make_dry_plan(&self, tool: &mut Tool, details: &mut Details) -> Result<Plan, Verdict> {
        let (file, mut untyped) = (self.work.join(PLAN_FILE), Untyped::AsText);
        self.redirect_remote_states(tool, untyped)?;
        let mut plan = self.make_plan(tool, &file, false).await;
        if plan.as_ref().is_err_and(|verdict| !verdict.is_certain) && self.reads_untyped_state() {
            println!("planning again, with unknown values in the place of the stand-ins");
            untyped = Untyped::Unread;
            self.redirect_remote_states(tool, untyped)?;
            plan = self.make_plan(tool, &file, false).await;
        }
        self.note_states_read(plan.as_ref().ok(), untyped, &mut details.foresight);
        plan
    }

    async fn plan_and_apply(
        &self,
        tool: &mut Tool,
        clients: &Clients,
        memory: &mut Memory,
        details: &mut Details,
    ) -> Result<(Value, Verdict), Verdict> {
        let order = &self.order;
        let state = self.open_state(tool, memory).await?;
        if order.code.is_none() {
            self.write_built_in(clients, &state).await?;
        } else if self.is_destroy && !state.has_resources() {
            // Skip the plan: the code may reject the resource's variables, and with nothing to
            // destroy they do not matter.
            println!("no changes");
            return Ok((json!({}), Verdict::default()));
        }
        let inputs = self.inputs_digest(memory);
        let mut plan = if self.dry_run {
            self.make_dry_plan(tool, details).await?
        } else {
            self.make_plan(tool, &self.work.join(PLAN_FILE), true)
                .await?
        };
        let outputs = parsed(&tool.run(&["output", "-json"]).await?);
        let reviewed = rds::review(&mut plan, clients.own.as_ref()).await;
        let hides_all_old = memory.secrets_in_state.extent != MarkExtent::All;
        let hider = Hider::new(&plan, &outputs, &self.secrets(tool), hides_all_old);
        let mut changes = plan.changes(&outputs);
        changes
            .lines
            .iter_mut()
            .for_each(|(_, line)| *line = hider.masked(line));
        details.changes = Some(hider.changes(&plan, &outputs));
        if self.dry_run && !self.is_destroy {
            preview::foresee(&plan, &outputs, &mut details.foresight);
        }
        changes
            .lines
            .iter()
            .map(|(_, line)| line)
            .chain(reviewed.iter().flatten())
            .for_each(|line| println!("{line}"));

        let is_empty = changes.lines.is_empty();
        let only_reports = order.mending == Mending::Never
            || (order.mending == Mending::IfInputsChanged && memory.inputs == inputs);
        let doubt = if self.is_destroy {
            None
        } else {
            self.doubt(tool, memory, &state, &plan, is_empty).await
        };
        if only_reports && !is_empty && doubt.is_none() {
            let findings = Findings {
                drift: Some(changes.totals()),
                summary: changes.summary(),
                ..Findings::default()
            };
            return Ok((
                plan.with_null_outputs(outputs),
                Verdict {
                    findings: Box::new(findings),
                    ..Verdict::default()
                },
            ));
        }
        let notes = if is_empty { Vec::new() } else { reviewed? };
        if let Some(refusal) = guard::protected(&plan) {
            return Err(refused(hider.masked(&refusal)));
        }
        let mut is_creating_approved = false;
        if let Some(objection) = doubt.or_else(|| self.objection(&plan).filter(|_| !is_empty)) {
            let objection = Objection {
                cause: hider.masked(&objection),
                plan: &plan,
                changes: &changes,
                notes,
            };
            self.require_approval(tool, &state, objection).await?;
            is_creating_approved = plan.created().next().is_some();
        }

        if is_empty {
            println!("no changes");
            self.mark_applied(tool, memory, &state);
        } else if !self.dry_run {
            memory.scope = Some(order.scope.clone());
            self.apply(tool, memory, &plan).await?;
            println!("applied: {}", changes.totals());
        }
        (memory.inputs, memory.scope, memory.is_unsaved) =
            (inputs, Some(order.scope.clone()), false);
        if is_creating_approved {
            memory.unsaved_applies = 0;
        }
        let outputs = if is_empty {
            outputs
        } else {
            parsed(&tool.run(&["output", "-json"]).await?)
        };
        Ok((plan.with_null_outputs(outputs), Verdict::default()))
    }

    /// Returns why the plan may make a second copy of something, if it may.
    async fn doubt(
        &self,
        tool: &mut Tool,
        memory: &Memory,
        state: &State,
        plan: &Plan,
        is_empty: bool,
    ) -> Option<String> {
        let Order {
            settings,
            code,
            scope,
            ..
        } = &self.order;
        let mut other_workspaces = Vec::new();
        // Some backends have no workspaces, and fail to list them.
        if memory.inputs.is_none()
            && !state.has_resources()
            && (settings.state.workspace.is_none() && settings.state.named_after.is_none())
            && let Ok(names) = tool.workspaces().await
        {
            other_workspaces.extend(names.into_iter().filter(|name| name != "default").take(10));
        }
        let circumstances = Circumstances {
            settings,
            code: code.as_ref(),
            scope,
            memory,
            state,
            other_workspaces: &other_workspaces,
        };
        circumstances.doubt(plan, is_empty)
    }

    /// Returns why the Module's rules require approval of a plan that is not empty, if they do.
    fn objection(&self, plan: &Plan) -> Option<String> {
        match self.order.guard.approval {
            _ if !self.is_destroy => guard::objection(plan, &self.order.guard, SystemClock.now()),
            Approval::Always => Some(
                "its Destroy needs approval, since its Module has `approval: always`".to_owned(),
            ),
            Approval::Destructive | Approval::Never => None,
        }
    }

    async fn apply(
        &self,
        tool: &mut Tool,
        memory: &mut Memory,
        plan: &Plan,
    ) -> Result<(), Verdict> {
        let plan_file = self.work.join(PLAN_FILE).to_string_lossy().into_owned();
        let creates = plan.created().next().is_some();
        if creates {
            println!("{CREATING}");
        }
        // Without this flag, OpenTofu fails a Destroy that forgets an object instead of deleting
        // it, although the code asks for that.
        let flag = "-suppress-forget-errors";
        let forgets = self.is_destroy
            && plan
                .resource_changes
                .iter()
                .any(|entry| entry.does("forget"));
        let has_flag = forgets
            && String::from_utf8_lossy(&tool.run(&["apply", "-help"]).await?).contains(flag);
        let arguments = ["apply", "-no-color"]
            .into_iter()
            .chain(has_flag.then_some(flag))
            .chain([&*plan_file]);
        let applied = tool.run(&Vec::from_iter(arguments)).await;
        if creates && tool.has_crashed {
            memory.note_unsaved_apply();
        }
        let saved = self.save_state(tool, memory).await;
        // Without a key there is nothing to mark, so the state need not be read.
        let state = match self.order.mark_key {
            Some(_) => State::pull(tool).await,
            None => Ok(State::default()),
        };
        match state {
            Ok(state) if saved.is_ok() && applied.is_ok() => {
                self.mark_applied(tool, memory, &state)
            }
            Ok(state) if saved.is_ok() => mark_values(
                &mut memory.secrets_in_state,
                self.order.mark_key.as_deref(),
                &state,
                &self.secrets(tool),
            ),
            _ => memory.secrets_in_state.extent = MarkExtent::Partial,
        }
        saved.and(applied.map(drop))
    }

    /// Marks the secrets in a `state` that matches the run's inputs. Whatever earlier inputs left
    /// without a mark has been overwritten by now.
    fn mark_applied(&self, tool: &Tool, memory: &mut Memory, state: &State) {
        memory.secrets_in_state = SecretsInState {
            extent: MarkExtent::All,
            ..SecretsInState::default()
        };
        mark_values(
            &mut memory.secrets_in_state,
            self.order.mark_key.as_deref(),
            state,
            &self.secrets(tool),
        );
    }
}
