//! The worker's side of a Terraform run: adds the [`Order`] to the driver's input, and takes the
//! [`Verdict`] out of the run's report.

use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::{Value, json};

use trimtab_backends::store::contents;
use trimtab_backends::{Backends, Result};
use trimtab_schemas::terraform::{DriftMode, MarkExtent, Memory, Scope};
use trimtab_schemas::{Action, Cause, Content, Findings, Program, Record, Run, Timestamp};
use trimtab_sdk::{Driver, DriverInput, EndedRun, Invocation, Report, mask};

use crate::order::{
    CREATING, DETAILS, Details, HOME_VARIABLE, LOCKING, Mending, ORDER, Order, STARTED,
    TERRAFORM_ARGUMENT, UNLOCKED, VERDICT, Verdict,
};
use crate::run_secrets;

pub(crate) struct Hooks {
    pub(crate) home: PathBuf,
}

#[async_trait]
impl Driver for Hooks {
    fn drives(&self, program: &Program) -> bool {
        program.terraform().is_some()
    }

    fn remove_files_of(&self, path: &trimtab_schemas::StatePath) -> std::io::Result<()> {
        crate::state::remove_if_empty(&self.home.join("state").join(path.as_str()))
    }

    async fn prepare(
        &self,
        backends: &Backends,
        record: &Record,
        invocation: &mut Invocation,
        extra: DriverInput<'_>,
    ) -> Result<()> {
        invocation.driver_command = Some(TERRAFORM_ARGUMENT.to_owned());
        if invocation.module.program.is_process() {
            let env = &mut invocation.resolved.env;
            for (name, value) in std::env::vars_os() {
                if let (Some(name), Some(value)) = (
                    name.to_str().filter(|name| is_passed_on(name)),
                    value.to_str(),
                ) {
                    env.entry(name.to_owned())
                        .or_insert_with(|| value.to_owned());
                }
            }
            env.insert(
                HOME_VARIABLE.to_owned(),
                self.home.to_string_lossy().into_owned(),
            );
        }
        add_order(backends, record, invocation, extra).await
    }

    fn read_report(&self, report: &mut Report, record: &Record, ended: EndedRun) {
        read_details(report, ended);
        let findings = read_verdict(report, record, ended);
        report.findings = findings.map(Box::new);
        report.locked_since = locked_since(&report.log);
    }
}

/// Whether a process run inherits the worker's variable `name`. Those that it inherits say where
/// things are, and grant no access.
fn is_passed_on(name: &str) -> bool {
    [
        "TF_CLI_CONFIG_FILE",
        "TF_PLUGIN_CACHE_DIR",
        "AWS_EC2_METADATA_DISABLED",
    ]
    .contains(&name)
        || name.starts_with("AWS_ENDPOINT_URL")
}

/// Adds the [`Order`] to the invocation's input.
async fn add_order(
    backends: &Backends,
    record: &Record,
    invocation: &mut Invocation,
    extra: DriverInput<'_>,
) -> Result<()> {
    let store = &backends.store;
    let Program::Terraform(terraform) = &invocation.module.program else {
        return Ok(());
    };
    let code = match (&terraform.code, extra.unstored_code) {
        (Some(code), Some(text)) if *code == Content::of(text) => serde_json::from_str(text).ok(),
        (Some(code), _) => Some(contents::load(&**store, code).await?),
        (None, _) => None,
    };
    let (guard, observed) = (record.desired.declared.guard.clone(), &record.observed);
    let consent = observed
        .consent
        .clone()
        .filter(|_| !invocation.dry_run)
        .unwrap_or_default();
    let is_a_check = |run: &&Run| {
        guard.drift == DriftMode::Report
            && !invocation.dry_run
            && run.action == Action::Apply
            && run.generation == observed.applied_generation
    };
    let mending = match record.run.as_ref().filter(is_a_check).map(Run::first_cause) {
        Some(Cause::Drift) => Mending::Never,
        Some(Cause::Parent(_)) => Mending::IfInputsChanged,
        Some(_) if consent.lock_id.is_some() && consent.plan_id.is_none() => {
            Mending::IfInputsChanged
        }
        _ => Mending::Always,
    };
    let (settings, scope) = (
        (**terraform).clone(),
        Scope::of(&record.path, &invocation.module),
    );
    let memory = run_secrets::checked_memory(&**store, record).await?;
    let resolved = &mut invocation.resolved;
    let mut of_states = run_secrets::of_ancestors(backends, record, &settings).await?;
    of_states.extend(
        extra
            .upstream
            .states
            .iter()
            .flat_map(|state| mask::maskable_outputs(&state.outputs)),
    );
    let has_secret_inputs = !resolved.secrets.is_empty();
    resolved.secrets.extend(of_states);
    // A plan must also hide an output that is no longer declared, and a field of a JSON secret.
    let fields = resolved
        .secrets
        .iter()
        .filter_map(|text| text.parse::<Value>().ok());
    let derived = fields
        .filter(Value::is_object)
        .flat_map(|value| mask::texts_of(&value));
    let derived = derived.chain(resolved.former_outputs.iter().cloned());
    let all_secrets = Vec::from_iter(
        resolved
            .secrets
            .iter()
            .cloned()
            .chain(derived.filter_map(|text| mask::maskable_value(&text))),
    );
    let key = run_secrets::key(
        backends,
        &memory,
        !invocation.dry_run && extra.command.is_none() && !all_secrets.is_empty(),
    )
    .await?;
    let mark_key = key
        .as_ref()
        .map(|key| key.mac(&format!("marks {}", record.original_path())));
    // This key protects stored digests of the variables, and a dry run stores nothing.
    let key = key.filter(|_| !invocation.dry_run && has_secret_inputs);
    let digest_key = key.map(|key| key.mac(&format!("terraform {}", record.original_path())));
    let mut input: Value = invocation.resolved.input.parse().unwrap_or_default();
    input[ORDER] = json!(Order {
        code,
        settings,
        scope,
        digest_key,
        mark_key,
        secrets: all_secrets,
        upstream: extra.upstream,
        guard,
        consent,
        mending,
        memory,
        command: extra.command.map(<[String]>::to_vec),
    });
    invocation.resolved.input = input.to_string();
    Ok(())
}

/// Takes the verdict's line out of the log.
fn take_from_log(log: &mut String) -> Option<Verdict> {
    let start = log.rfind(&format!("\n{VERDICT} "))? + 1;
    let end = log[start..]
        .find('\n')
        .map_or(log.len(), |length| start + length + 1);
    let verdict = serde_json::from_str(&log[start + VERDICT.len()..end]).ok()?;
    log.replace_range(start..end, "");
    Some(verdict)
}

/// Moves the [`Details`] from the run's outputs into the report. The outputs that remain of a dry run
/// are its planned ones.
fn read_details(report: &mut Report, ended: EndedRun) {
    let Ok(outputs) = &mut report.result else {
        return;
    };
    let packed = outputs.remove(DETAILS);
    let Some(Details {
        changes,
        mut foresight,
    }) = packed.and_then(|packed| Details::unpack(packed.value.as_str()?))
    else {
        return;
    };
    report.changes = changes;
    if ended == EndedRun::Dry {
        if let Some(planned) = &mut foresight.outputs {
            planned.extend(outputs.extract_if(.., |name, _| name != VERDICT));
        }
        report.foresight = Some(Box::new(foresight));
    }
}

/// Returns the memory to store after an Apply that ended with no verdict, as when it was killed.
/// `None` if there is nothing to remember.
fn memory_after_cut_off(report: &Report, record: &Record) -> Option<Content> {
    let module = &record.snapshot.as_ref()?.module;
    let has_line = |wanted| report.log.lines().any(|line| line == wanted);
    // A log without `CREATING` proves that nothing was created only if its first line, `STARTED`,
    // is there. A run that never began has no log, and created nothing either.
    let may_have_created =
        has_line(CREATING) || (!has_line(STARTED) && report.executed && !report.was_stuck);
    let stored = Memory::of(record).filter(|_| report.executed || may_have_created);
    let mut memory = stored.or(may_have_created.then(Memory::default))?;
    // The Apply may have put its secrets in the state, and has not marked them.
    if memory.secrets_in_state.extent == MarkExtent::All {
        memory.secrets_in_state.extent = MarkExtent::Unchecked;
    }
    if may_have_created {
        memory.note_unsaved_apply();
        memory
            .location
            .get_or_insert(module.program.terraform()?.state.clone());
    }
    Some(memory.to_content())
}

/// Moves the verdict from the run's outputs into the report, and returns its findings.
fn read_verdict(report: &mut Report, record: &Record, ended: EndedRun) -> Option<Findings> {
    let is_apply = ended == EndedRun::Real(Action::Apply);
    let memory_when_stopped = take_from_log(&mut report.log).and_then(|verdict| verdict.memory);
    let output = report
        .result
        .as_mut()
        .ok()
        .and_then(|outputs| outputs.remove(VERDICT));
    let read = output
        .as_ref()
        .and_then(|output| serde_json::from_str::<Verdict>(output.value.as_str()?).ok());
    let (Some(output), Some(mut verdict)) = (output, read) else {
        // The driver exits 0 even when a run fails, so without a verdict the run is no success.
        if report.result.is_ok() {
            report.result = Err("the run ended, but its outputs did not arrive".into());
        }
        report.memory = memory_when_stopped
            .map(|memory| memory.to_content())
            .or_else(|| memory_after_cut_off(report, record))
            .filter(|_| is_apply);
        return None;
    };
    // A driver of an earlier trimtab version reports neither location nor scope, so keep the stored
    // ones.
    let before = Memory::of(record).unwrap_or_default();
    report.memory = verdict.memory.filter(|_| is_apply).map(|memory| {
        Memory {
            location: memory.location.or(before.location),
            scope: memory.scope.or(before.scope),
            ..*memory
        }
        .to_content()
    });
    // The verdict holds a secret value, as when an object's address has a key that came from a
    // secret.
    if output.sensitive {
        verdict.findings.summary =
            vec!["(the changes name a secret value; `trimtab logs` shows them masked)".to_owned()];
        verdict.cause = verdict
            .cause
            .map(|_| "see `trimtab logs`; the cause names a secret value".to_owned());
    }
    if let Some(cause) = verdict.cause {
        (report.result, report.halt, report.exit_code) = (Err(cause.into()), verdict.halt, None);
    }
    Some(*verdict.findings).filter(|findings| *findings != Findings::default())
}

/// Returns when the driver began its last command that locks the state, unless the driver saw that
/// lock released.
fn locked_since(log: &str) -> Option<Timestamp> {
    let last = log
        .lines()
        .rfind(|line| line.starts_with(LOCKING) || *line == UNLOCKED)?;
    last.strip_prefix(LOCKING)?.parse().ok()
}
