//! What a worker and the driver say to each other: more input, and one more output.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_backends::Store;
use trimtab_backends::store::contents;
use trimtab_schemas::terraform::{Backend, Code, Consent, DriftMode, Findings, Guard};
use trimtab_schemas::{Action, Cause, Halt, Lane, Program, Record};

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
    pub(super) only_reports: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Verdict {
    /// Why it did not succeed.
    pub(super) cause: Option<String>,
    pub(super) halt: Option<Halt>,
    pub(super) findings: Box<Findings>,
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
        (Some(code), Some(text)) if *code == trimtab_schemas::Content::of(text) => {
            serde_json::from_str(text).ok()
        }
        (Some(code), _) => Some(contents::load(store, code).await?),
        (None, _) => None,
    };
    let (guard, observed) = (record.desired.declared.guard.clone(), &record.observed);
    let follows_from_drift = |run: &trimtab_schemas::Run| {
        run.action == Action::Apply
            && run.lane == Lane::Background
            && run.generation == observed.applied_generation
            && !matches!(run.cause, Cause::Requested(_))
    };
    let only_reports = guard.drift == DriftMode::Report
        && !invocation.dry_run
        && record.run.as_ref().is_some_and(follows_from_drift);
    let consent = observed.consent.clone().filter(|_| !invocation.dry_run).unwrap_or_default();
    let mut input: Value = invocation.resolved.input.parse().unwrap_or_default();
    input["terraform"] =
        json!(Order { code, backend: terraform.backend.clone(), guard, consent, only_reports });
    invocation.resolved.input = input.to_string();
    Ok(())
}

/// Takes the driver's verdict out of the outputs, and makes it the report's.
pub(crate) fn read_verdict(report: &mut Report, action: Action) -> Option<Findings> {
    let Ok(outputs) = &mut report.result else {
        // A Destroy has no outputs, so the lock that kept it out is read from its log.
        let Verdict { cause, findings, .. } =
            super::tool::locked_out(&report.log).filter(|_| action == Action::Destroy)?;
        report.result = Err(cause?);
        return Some(*findings);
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
