//! One run of a `terraform:` module, under the module contract. What it prints is the run's log.

use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::terraform::Findings;
use trimtab_schemas::{Halt, canonical};

use super::aws::Aws;
use super::order::{HOME_VARIABLE, LAST_WORDS, Memory, Mending, Order, VERDICT, Verdict};
use super::plan::Plan;
use super::prepare::VARIABLES_FILE;
use super::tool::Tool;
use super::{guard, rds};

const PLAN_FILE: &str = "trimtab.plan";

#[derive(Deserialize)]
pub(super) struct Input {
    pub(super) data: Value,
    pub(super) terraform: Order,
}

pub(super) struct Driver {
    pub(super) input: Input,
    pub(super) path: String,
    pub(super) is_destroy: bool,
    pub(super) dry_run: bool,
    pub(super) home: Option<PathBuf>,
    pub(super) dir: PathBuf,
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
        let start = LAST_WORDS.iter().find(|(halt, _)| *halt == verdict.halt).map_or("", |(_, start)| start);
        println!("{start}{cause}");
    }
    outputs[VERDICT] = json!({"value": json!(verdict).to_string()});
    fs::write(work.join("output.json"), outputs.to_string()).map_err(|error| error.to_string())?;
    Ok(verdict.cause.is_none() || verdict.halt == Some(Halt::Held) || !(driver.is_destroy || driver.dry_run))
}

pub(super) fn parsed(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

impl Driver {
    async fn run(&self) -> Result<(Value, Verdict), Verdict> {
        let ((mut tool, aws), mut memory) = (self.prepare().await?, self.input.terraform.memory.clone());
        let result = self.plan_and_apply(&mut tool, aws.as_ref(), &mut memory).await;
        let (outputs, verdict) = result.unwrap_or_else(|verdict| (json!({}), verdict));
        Ok((outputs, Verdict { memory: Some(memory), ..verdict }))
    }

    async fn plan_and_apply(
        &self,
        tool: &mut Tool,
        aws: Option<&Aws>,
        memory: &mut Memory,
    ) -> Result<(Value, Verdict), Verdict> {
        let order = &self.input.terraform;
        // It frees only the lock with that id, so one that is gone already is no matter.
        if let Some(id) = &order.consent.lock_id
            && tool.run(&["force-unlock", "-force", "--", id]).await.is_ok()
        {
            println!("freed lock {id}");
        }
        let state = self.read_state(tool, memory).await?;
        let inputs = Some(canonical::sha256_hex(
            canonical::to_string(&json!([self.path, self.input.data])).as_bytes(),
        ));
        let (out, variables) = (format!("-out={PLAN_FILE}"), format!("-var-file={VARIABLES_FILE}"));
        let modes = [self.is_destroy.then_some("-destroy"), self.dry_run.then_some("-lock=false")];
        tool.run(&Vec::from_iter(
            ["plan", "-no-color", &out, &variables].into_iter().chain(modes.into_iter().flatten()),
        ))
        .await?;
        let mut plan = Plan::parse(&tool.run(&["show", "-json", PLAN_FILE]).await?).map_err(refused)?;
        let outputs = parsed(&tool.run(&["output", "-json"]).await?);
        let reviewed = rds::review(&mut plan, aws).await;
        let changes = plan.changes(&outputs);
        let given = self.input.data.as_object().filter(|_| order.code.is_some()).into_iter().flatten();
        given
            .filter(|(name, _)| !plan.variables.contains_key(*name))
            .for_each(|(name, _)| println!("warning: the module has no variable `{name}`"));
        changes
            .lines
            .iter()
            .map(|(_, line)| line)
            .chain(reviewed.iter().flatten())
            .for_each(|line| println!("{line}"));

        if changes.lines.is_empty() {
            println!("no changes");
            memory.inputs = inputs;
            return Ok((outputs, Verdict::default()));
        } else if order.mending == Mending::Never
            || (order.mending == Mending::IfInputsChanged && memory.inputs == inputs)
        {
            let findings =
                Findings { drift: Some(changes.totals()), summary: changes.summary(), ..Findings::default() };
            return Ok((outputs, Verdict { findings: Box::new(findings), ..Verdict::default() }));
        }
        let notes =
            reviewed.and_then(|notes| guard::protected(&plan).map_or(Ok(notes), Err)).map_err(refused)?;
        let unsaved = memory.is_unsaved.then(|| "its state may lack what an earlier run made".to_owned());
        if let Some(objection) =
            unsaved.or(guard::objection(&plan, &order.guard, SystemClock.now())).filter(|_| !self.is_destroy)
        {
            let basis = json!([
                self.path,
                self.input.data,
                order.code,
                memory.lineage,
                memory.lineage.as_ref().map(|_| &state["serial"]),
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
                    memory: None,
                });
            }
            println!("plan {id} is approved");
        }
        if !self.dry_run {
            let applied = tool.run(&["apply", "-no-color", PLAN_FILE]).await;
            self.save_state(tool, memory).await?;
            applied?;
            (memory.inputs, memory.is_unsaved) = (inputs, false);
            println!("applied: {}", changes.totals());
        }
        Ok((parsed(&tool.run(&["output", "-json"]).await?), Verdict::default()))
    }
}
