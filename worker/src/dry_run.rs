//! Runs a module with `DRY_RUN=True`, outside any record.

use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_backends::store::{contents, records};
use trimtab_engine as engine;
use trimtab_schemas::{Action, Program, Record};

use crate::error::Result;
use crate::inputs;
use crate::runners::{Invocation, Report, process};

#[derive(Debug)]
pub enum DryRun {
    Passed { log: String },
    Failed { cause: String, log: String },
    Skipped { cause: String },
}

/// `record` is the resource as `apply` would leave it, and `spec` its input, which may not be stored yet.
pub async fn dry_run(backends: &Backends, record: &Record, spec: Value) -> Result<DryRun> {
    let (store, declared) = (&*backends.store, &record.desired.declared);
    let skipped = |cause: &str| Ok(DryRun::Skipped { cause: cause.to_owned() });
    let (action, spec, plain) = match &record.snapshot {
        None if declared.delete => return skipped("it never ran, so there is nothing to destroy"),
        Some(last) if declared.delete => (
            Action::Destroy,
            contents::load(store, &last.input).await?,
            contents::load(store, &last.parent_outputs).await?,
        ),
        _ => {
            let parents = records::get_each(store, &Vec::from_iter(declared.parents.iter().cloned())).await?;
            match inputs::parent_outputs(store, &spec, &parents).await? {
                Ok(plain) => (Action::Apply, spec, plain),
                Err(cause) => return skipped(&cause),
            }
        }
    };
    let module = engine::next_module(record);
    if !matches!(module.program, Program::Command { .. }) {
        return skipped("only process modules can be dry-run");
    }
    let report =
        match inputs::resolve(backends, record, inputs::Purpose::DryRun(action), &spec, &plain, &module)
            .await?
        {
            Err(cause) => Report::not_started(cause),
            Ok(resolved) => {
                let invocation = Invocation {
                    path: record.path.clone(),
                    run_id: backends.clock.fresh_id(),
                    generation: record.desired.generation,
                    action,
                    dry_run: true,
                    program: module.program,
                    timeout: declared.policy.timeout.duration(),
                    resolved,
                };
                process::run_attached(invocation).await?
            }
        };
    Ok(match report.result {
        Ok(_) => DryRun::Passed { log: report.log },
        Err(cause) => DryRun::Failed { cause, log: report.log },
    })
}
