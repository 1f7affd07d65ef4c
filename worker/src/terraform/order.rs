//! What a worker and the driver say to each other: more input, and one more output.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_backends::Backends;
use trimtab_backends::secrets::DigestKey;
use trimtab_backends::store::contents;
use trimtab_schemas::terraform::{Code, Consent, DriftMode, Findings, Guard, Memory, Scope, Terraform};
use trimtab_schemas::{Action, Cause, Content, Halt, Program, Record, Run};

use crate::error::Result;
use crate::runners::{Invocation, Report};

/// The binary must call [`run_terraform`](super::run_terraform) for this command.
pub const TERRAFORM_ARGUMENT: &str = "run-terraform";
/// For a process: where providers are cached and local state is kept.
pub(crate) const HOME_VARIABLE: &str = "TRIMTAB_TERRAFORM_HOME";
/// The key of the input that holds the [`Order`]. A Job's image may hold another version of trimtab, which must
/// fail on an order that it would misread, so the key changes whenever the order's meaning does.
pub(super) const ORDER: &str = "terraform_order_2";
/// The output that holds the [`Verdict`]. A run that fails and has no outputs, or is stopped, logs it after this name.
pub(super) const VERDICT: &str = "trimtab.verdict";
/// The first line of the driver's log, and the one before the tool applies a plan that creates something.
pub(super) const STARTED: &str = "preparing the folder";
pub(super) const CREATING: &str = "applying a plan that creates resources";

/// Of the worker's variables: those that say where things are, and grant nothing.
pub(crate) fn is_passed_on(name: &str) -> bool {
    ["TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR", "AWS_EC2_METADATA_DISABLED"].contains(&name)
        || name.starts_with("AWS_ENDPOINT_URL")
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) code: Option<Code>,
    pub(super) settings: Terraform,
    pub(super) scope: Scope,
    /// Goes into each digest of its variables, if any is secret, so that a reader of the store cannot test guesses.
    pub(super) digest_key: Option<String>,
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

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Verdict {
    /// Why it did not succeed.
    pub(super) cause: Option<String>,
    pub(super) halt: Option<Halt>,
    pub(super) findings: Box<Findings>,
    /// `None` if it did not get as far as its state.
    pub(super) memory: Option<Box<Memory>>,
    /// It was asked to stop, as at its timeout, after which no one collects its outputs.
    #[serde(skip)]
    pub(super) was_stopped: bool,
}

/// `unstored` is code that `apply` has yet to store.
pub(crate) async fn add_order(
    Backends { store, secrets, clock, .. }: &Backends,
    record: &Record,
    invocation: &mut Invocation,
    unstored: Option<&str>,
) -> Result<()> {
    let Program::Terraform(terraform) = &invocation.module.program else { return Ok(()) };
    let code = match (&terraform.code, unstored) {
        (Some(code), Some(text)) if *code == Content::of(text) => serde_json::from_str(text).ok(),
        (Some(code), _) => Some(contents::load(&**store, code).await?),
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
    let (settings, memory) = ((**terraform).clone(), Memory::of(record).unwrap_or_default());
    let scope = Scope::of(&record.path, &invocation.module);
    // Nothing of a dry run is stored.
    let needs_key = !invocation.dry_run && !invocation.resolved.secrets.is_empty();
    let key = if needs_key { Some(DigestKey::obtain(&**store, &**secrets, &**clock).await?) } else { None };
    let digest_key = key.map(|key| key.mac(&format!("terraform {}", record.original_path())));
    let mut input: Value = invocation.resolved.input.parse().unwrap_or_default();
    input[ORDER] = json!(Order { code, settings, scope, digest_key, guard, consent, mending, memory });
    invocation.resolved.input = input.to_string();
    Ok(())
}

/// Takes the verdict's line out of the log.
fn take_from_log(log: &mut String) -> Option<Verdict> {
    let start = log.rfind(&format!("\n{VERDICT} "))? + 1;
    let end = log[start..].find('\n').map_or(log.len(), |length| start + length + 1);
    let verdict = serde_json::from_str(&log[start + VERDICT.len()..end]).ok()?;
    log.replace_range(start..end, "");
    Some(verdict)
}

/// For a run that has no outputs: a Destroy, or a dry run. Makes the verdict in its log the report's.
pub(crate) fn read_logged_verdict(report: &mut Report) -> Option<Findings> {
    let verdict = take_from_log(&mut report.log).filter(|_| report.exit_code == Some(1))?;
    (report.result, report.halt, report.exit_code) = (Err(verdict.cause?), verdict.halt, None);
    Some(*verdict.findings).filter(|findings| *findings != Findings::default())
}

/// The memory after an Apply that ended with no verdict, as when it was killed.
fn memory_after_cut_off(report: &Report, record: &Record) -> Option<Content> {
    let module = &record.snapshot.as_ref()?.module;
    let has_line = |wanted| report.log.lines().any(|line| line == wanted);
    // Only a log that has its beginning shows that nothing was being created. A Job that never began has none.
    let may_have_created = has_line(CREATING) || (!has_line(STARTED) && report.executed && !report.was_stuck);
    let mut memory = Memory::of(record).unwrap_or_default();
    if may_have_created {
        memory.note_unsaved_apply();
        memory.location.get_or_insert(module.program.terraform()?.state.clone());
    }
    may_have_created.then(|| memory.to_content())
}

/// Takes the driver's verdict out of the outputs, and makes it the report's.
pub(crate) fn read_verdict(report: &mut Report, record: &Record, action: Action) -> Option<Findings> {
    if action == Action::Destroy {
        return read_logged_verdict(report);
    }
    let memory_when_stopped = take_from_log(&mut report.log).and_then(|verdict| verdict.memory);
    let output = report.result.as_mut().ok().and_then(|outputs| outputs.remove(VERDICT));
    let read =
        output.as_ref().and_then(|output| serde_json::from_str::<Verdict>(output.value.as_str()?).ok());
    let (Some(output), Some(mut verdict)) = (output, read) else {
        // Its exit code alone does not say that it applied anything.
        if report.result.is_ok() {
            report.result = Err("its outputs did not arrive".to_owned());
        }
        report.memory = memory_when_stopped
            .map(|memory| memory.to_content())
            .or_else(|| memory_after_cut_off(report, record));
        return None;
    };
    // A driver that an earlier version started names neither location nor scope.
    let before = Memory::of(record).unwrap_or_default();
    report.memory = verdict.memory.map(|memory| {
        Memory {
            location: memory.location.or(before.location),
            scope: memory.scope.or(before.scope),
            ..*memory
        }
        .to_content()
    });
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
