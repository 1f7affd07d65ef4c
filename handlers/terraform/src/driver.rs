//! The driver: one run of a `terraform:` module. Like any module, it reads an input file and writes
//! an outputs file, and what it prints is the run's log.

use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::terraform::{Approval, Findings, Memory};
use trimtab_schemas::{Invalid, RunHalt, canonical};

use super::context::Driver;
use super::copies::Circumstances;
use super::order::{
    CREATING, HOME_VARIABLE, Mending, ORDER, Order, STARTED, VERDICT, Verdict, refused,
};
use super::plan::{Changes, Plan};
use super::prepare::Clients;
use super::state::State;
use super::tool::Tool;
use super::work_folder::FixedName;
use super::{guard, rds, tgw};

/// Runs the driver in this process, and returns whether to exit 0.
///
/// An Apply exits 0 even if it fails, and puts its verdict in its outputs. A Destroy or a dry run
/// has no outputs, so if it fails, it logs its verdict and returns `false`.
pub async fn run_terraform() -> Result<bool, Invalid> {
    let variable = |name| {
        std::env::var(name)
            .map_err(|_| format!("{name} is not set; this command is for trimtab's own runs"))
    };
    let (work, text) = (
        PathBuf::from(variable("WORK")?),
        fs::read(variable("INPUT_FILE")?).map_err(|error| error.to_string())?,
    );
    println!("{STARTED}");
    let mut input = parsed(&text);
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
        dry_run: variable("DRY_RUN")? == "True",
        home: std::env::var_os(HOME_VARIABLE).map(PathBuf::from),
        dir: work.join(&order.settings.work_folder.root),
        work,
        order,
    };
    let (mut outputs, verdict) = driver
        .run()
        .await
        .unwrap_or_else(|verdict| (json!({}), verdict));
    if let Some(cause) = &verdict.cause {
        println!("{}: {cause}", RunHalt::result(verdict.halt, true));
        if driver.is_destroy || driver.dry_run {
            println!(
                "{VERDICT} {}",
                json!(Verdict {
                    memory: None,
                    ..verdict
                })
            );
            return Ok(false);
        } else if verdict.was_stopped {
            println!(
                "{VERDICT} {}",
                json!(Verdict {
                    memory: verdict.memory.clone(),
                    ..Verdict::default()
                })
            );
        }
    }
    outputs[VERDICT] = json!({"value": json!(verdict).to_string()});
    fs::write(driver.work.join("output.json"), outputs.to_string())
        .map_err(|error| error.to_string())?;
    Ok(true)
}

fn parsed(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

fn digest(value: &Value) -> String {
    canonical::sha256_hex(canonical::to_string(value).as_bytes())
}

impl Driver {
    async fn run(&self) -> Result<(Value, Verdict), Verdict> {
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

        let ((mut tool, clients), mut memory) =
            (self.prepare(&seen_as).await?, self.order.memory.clone());
        let mut result = self.plan_and_apply(&mut tool, &clients, &mut memory).await;
        let cause = result
            .as_ref()
            .err()
            .and_then(|verdict| verdict.cause.as_deref());
        if self.order.code.is_none() && cause.is_some_and(tgw::needs_second_pass) {
            result = self.plan_and_apply(&mut tool, &clients, &mut memory).await;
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

    async fn plan_and_apply(
        &self,
        tool: &mut Tool,
        clients: &Clients,
        memory: &mut Memory,
    ) -> Result<(Value, Verdict), Verdict> {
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
            // A plan would create the missing workspace, and a dry run must change nothing.
            if let Some(name) = location.workspace.as_ref().filter(|_| self.dry_run)
                && !tool.workspaces().await?.contains(name)
            {
                return Err(Verdict {
                    halt: Some(RunHalt::Held),
                    ..format!("there is no workspace `{name}`").into()
                });
            }
        }
        if order.code.is_none() {
            self.write_built_in(clients, &state).await?;
        } else if self.is_destroy && !state.has_resources() {
            // Skip the plan: the code may reject the resource's variables, and with nothing to
            // destroy they do not matter.
            println!("no changes");
            return Ok((json!({}), Verdict::default()));
        }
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
        let plan_file = self
            .work
            .join("trimtab.plan")
            .to_string_lossy()
            .into_owned();
        let out = format!("-out={plan_file}");
        let modes = [
            self.is_destroy.then_some("-destroy"),
            self.dry_run.then_some("-lock=false"),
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
                ..verdict
            });
        }
        let mut plan =
            Plan::parse(&tool.run(&["show", "-json", &plan_file]).await?).map_err(refused)?;
        let outputs = parsed(&tool.run(&["output", "-json"]).await?);
        let reviewed = rds::review(&mut plan, clients.own.as_ref()).await;
        let changes = plan.changes(&outputs);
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
        guard::protected(&plan).map(refused).map_or(Ok(()), Err)?;
        let mut is_creating_approved = false;
        if let Some(objection) = doubt.or_else(|| self.objection(&plan).filter(|_| !is_empty)) {
            self.require_approval(&objection, &state, &changes, notes)?;
            is_creating_approved = plan.created().next().is_some();
        }

        if is_empty {
            println!("no changes");
        } else if !self.dry_run {
            memory.scope = Some(order.scope.clone());
            self.apply(tool, memory, &plan, &plan_file).await?;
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

    /// Holds the run, unless a person has approved this very plan.
    fn require_approval(
        &self,
        objection: &str,
        state: &State,
        changes: &Changes,
        notes: Vec<String>,
    ) -> Result<(), Verdict> {
        let order = &self.order;
        let version = state.lineage.as_ref().map(|_| state.serial);
        let basis = json!([
            order.digest_key,
            self.original_path,
            self.data,
            order.code,
            order.scope,
            state.lineage,
            version,
            order.memory.unsaved_applies,
            changes.whole
        ]);
        let id = digest(&basis)[..16].to_owned();
        if order.consent.plan_id.as_ref() == Some(&id) {
            println!("plan {id} is approved");
            return Ok(());
        }
        let stale = if order.consent.plan_id.is_some() {
            "the approved plan is out of date; "
        } else {
            ""
        };
        let totals = if changes.lines.is_empty() {
            "no changes".to_owned()
        } else {
            changes.totals()
        };
        let summary = changes
            .summary()
            .into_iter()
            .chain(notes.into_iter().take(5))
            .collect();
        Err(Verdict {
            cause: Some(format!("{stale}{objection} ({totals})")),
            halt: Some(RunHalt::Held),
            findings: Box::new(Findings {
                plan_id: Some(id),
                summary,
                ..Findings::default()
            }),
            ..Verdict::default()
        })
    }

    async fn apply(
        &self,
        tool: &mut Tool,
        memory: &mut Memory,
        plan: &Plan,
        plan_file: &str,
    ) -> Result<(), Verdict> {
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
            .chain([plan_file]);
        let applied = tool.run(&Vec::from_iter(arguments)).await;
        if creates && tool.has_crashed {
            memory.note_unsaved_apply();
        }
        self.save_state(tool, memory).await?;
        applied.map(drop)
    }
}
