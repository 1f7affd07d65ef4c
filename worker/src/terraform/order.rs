//! What a worker and the driver say to each other: more input, and one more output.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_backends::Store;
use trimtab_backends::store::contents;
use trimtab_schemas::terraform::{Backend, Code, Consent, DriftMode, Findings, Guard};
use trimtab_schemas::{Action, Cause, Content, Halt, Program, Record, Run};

use crate::error::Result;
use crate::runners::{Invocation, Report};

/// The binary must call [`run_terraform`](super::run_terraform) for this command.
pub const TERRAFORM_ARGUMENT: &str = "run-terraform";
/// For a process: where providers are cached and local state is kept.
pub(crate) const HOME_VARIABLE: &str = "TRIMTAB_TERRAFORM_HOME";
pub(super) const VERDICT: &str = "trimtab.verdict";

/// Of the worker's variables: those that say where things are, and grant nothing.
pub(crate) fn is_passed_on(name: &str) -> bool {
    ["TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR", "AWS_EC2_METADATA_DISABLED"].contains(&name)
        || name.starts_with("AWS_ENDPOINT_URL")
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) code: Option<Code>,
    pub(super) backend: Option<Backend>,
    pub(super) guard: Guard,
    pub(super) consent: Consent,
    pub(super) mending: Mending,
    pub(super) memory: Memory,
}

/// Whether a plan that is not empty is to be applied, or only reported.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Mending {
    Always,
    IfInputsChanged,
    Never,
}

/// What the record keeps from run to run.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Memory {
    /// Names its state. A state that is missing or another's would plan to create everything again.
    pub(super) lineage: Option<String>,
    /// A digest of the variables that were last applied.
    pub(super) inputs: Option<String>,
    /// A run made changes that its state may lack.
    pub(super) is_unsaved: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Verdict {
    /// Why it did not succeed.
    pub(super) cause: Option<String>,
    pub(super) halt: Option<Halt>,
    pub(super) findings: Box<Findings>,
    /// `None` if it did not get as far as its state.
    pub(super) memory: Option<Memory>,
}

/// `unstored` is code that `apply` has yet to store.
pub(crate) async fn add_order(
    store: &dyn Store,
    record: &Record,
    invocation: &mut Invocation,
    unstored: Option<&str>,
) -> Result<()> {
    let Program::Terraform(terraform) = &invocation.module.program else { return Ok(()) };
    let code = match (&terraform.code, unstored) {
        (Some(code), Some(text)) if *code == Content::of(text) => serde_json::from_str(text).ok(),
        (Some(code), _) => Some(contents::load(store, code).await?),
        (None, _) => None,
    };
    let (guard, observed) = (record.desired.declared.guard.clone(), &record.observed);
    let consent = observed.consent.clone().filter(|_| !invocation.dry_run).unwrap_or_default();
    let is_a_check = |run: &&Run| {
        guard.drift == DriftMode::Report
            && !invocation.dry_run
            && run.action == Action::Apply
            && run.generation == observed.applied_generation
    };
    let mending = match record.run.as_ref().filter(is_a_check).map(Run::first_cause) {
        Some(Cause::Drift) => Mending::Never,
        Some(Cause::Parent(_)) => Mending::IfInputsChanged,
        Some(_) if consent.lock_id.is_some() && consent.plan_id.is_none() => Mending::IfInputsChanged,
        _ => Mending::Always,
    };
    let memory = match &observed.memory {
        Some(memory) => contents::load(store, memory).await?,
        None => Memory::default(),
    };
    let mut input: Value = invocation.resolved.input.parse().unwrap_or_default();
    input["terraform"] =
        json!(Order { code, backend: terraform.backend.clone(), guard, consent, mending, memory });
    invocation.resolved.input = input.to_string();
    Ok(())
}

/// The last line of the driver's log says this, and then the cause.
pub(super) const LAST_WORDS: [(Option<Halt>, &str); 3] =
    [(Some(Halt::Held), "held: "), (Some(Halt::Refused), "refused: "), (None, "failed: ")];

/// For a run that has no outputs: a Destroy, or a dry run.
pub(crate) fn read_last_words(report: &mut Report) {
    let last = report.log.lines().last().unwrap_or_default();
    let said = LAST_WORDS.into_iter().find_map(|(halt, start)| Some((halt, last.strip_prefix(start)?)));
    if let Some((halt, cause)) = said.filter(|_| report.result.is_ok() || report.exit_code == Some(1)) {
        (report.result, report.halt) = (Err(cause.to_owned()), halt);
    }
}

/// Takes the driver's verdict out of the outputs, and makes it the report's.
pub(crate) fn read_verdict(report: &mut Report, record: &Record, action: Action) -> Option<Findings> {
    if action == Action::Destroy {
        read_last_words(report);
    }
    let Ok(outputs) = &mut report.result else {
        // It was cut off, perhaps after writing its first state.
        if record.observed.memory.is_none() && report.executed {
            report.memory = Some(Content::of("{}"));
        }
        return super::tool::locked_out(&report.log)
            .filter(|_| action == Action::Destroy)
            .map(|verdict| *verdict.findings);
    };
    let output = outputs.remove(VERDICT).filter(|_| action == Action::Apply);
    let read =
        output.as_ref().and_then(|output| serde_json::from_str::<Verdict>(output.value.as_str()?).ok());
    let (Some(output), Some(mut verdict)) = (output, read) else {
        // Its exit code alone does not say that it applied anything.
        if action == Action::Apply {
            report.result = Err("its outputs did not arrive".to_owned());
        }
        return None;
    };
    report.memory = verdict.memory.map(|memory| Content::of(&json!(memory).to_string()));
    // An address can hold a key that came from a secret.
    if output.sensitive {
        verdict.findings.summary =
            vec!["(the changes name a secret value; `trimtab logs` shows them masked)".to_owned()];
        verdict.cause =
            verdict.cause.map(|_| "see `trimtab logs`; the cause names a secret value".to_owned());
    }
    if let Some(cause) = verdict.cause {
        (report.result, report.halt, report.exit_code) = (Err(cause), verdict.halt, None);
    }
    Some(*verdict.findings).filter(|findings| *findings != Findings::default())
}
