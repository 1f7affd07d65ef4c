//! `trimtab exec`: runs a person's command with a resource's folder, variables and credentials,
//! while a hold in the record keeps runs from starting.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use trimtab_backends::store::{
    Conflicts, Write, WriteOutcome, commit_surely, contents, history, records,
};
use trimtab_backends::{BackendError, Backends, queue};
use trimtab_effects::snapshot_input::Input;
use trimtab_engine as engine;
use trimtab_schemas::terraform::Memory;
use trimtab_schemas::{
    Action, ExecHold, HistoryEntry, HistoryEvent, Lane, Place, Program, Record, StatePath, limits,
};
use trimtab_sdk::mask::Masker;
use trimtab_sdk::{DriverInput, Invocation, Registry};

use crate::error::WorkerError;
use crate::inputs::{self, Purpose};
use crate::runners::process::{Attachment, Finished, has_files_here, run_in_foreground};

/// How long a hold lasts unless it is renewed.
const HOLD: Duration = Duration::from_secs(120);
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);
/// The command is stopped if the hold could not be renewed for this long. That leaves time for it to
/// die, and for a worker's clock to be ahead.
const MOST_UNRENEWED: Duration = Duration::from_secs(45);
const COMMAND_BYTES: usize = 500;

pub struct ExecOrder<'a> {
    pub path: &'a StatePath,
    pub command: &'a [String],
    pub by: &'a str,
    pub reason: Option<&'a str>,
    pub attachment: Attachment,
    /// Stops the command.
    pub stop: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("there is no resource {0}")]
    NoRecord(StatePath),
    /// Nothing was run, for this reason.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(#[from] WorkerError),
}

impl From<BackendError> for ExecError {
    fn from(error: BackendError) -> Self {
        Self::Failed(error.into())
    }
}

/// Runs the command on this machine, and adds it to the resource's history.
pub async fn exec(
    backends: &Backends,
    registry: &Registry,
    order: ExecOrder<'_>,
) -> Result<Finished, ExecError> {
    let (store, clock, path) = (&*backends.store, &*backends.clock, order.path);
    let (id, at, mut conflicts) = (
        clock.fresh_id(),
        clock.now(),
        Conflicts::new(store, clock, path.as_str()),
    );
    let hold = || ExecHold {
        id,
        by: order.by.to_owned(),
        until: clock.now() + HOLD,
    };
    let entry = |what: String| -> Vec<Write> {
        let event = HistoryEvent::Consented {
            what,
            by: order.by.to_owned(),
            reason: order.reason.map(str::to_owned),
        };
        history::add(path, &HistoryEntry { id, at, event }, "")
    };
    let (invocation, what) = loop {
        let record = records::get(store, path)
            .await?
            .ok_or_else(|| ExecError::NoRecord(path.clone()))?;
        let mut held =
            engine::hold_for_exec(&record, &hold(), clock.now()).ok_or_else(|| busy(&record))?;
        let invocation = invocation(backends, registry, &record, order.command).await?;
        let shown =
            Masker::new(&invocation.resolved.masks()).masked(&without_values(order.command));
        let what = format!("executed `{}`", limits::clip(&shown, COMMAND_BYTES));
        let writes = [entry(what.clone()), records::replace(&mut held, clock)].concat();
        if store.commit(writes).await? == WriteOutcome::Written {
            break (invocation, what);
        }
        conflicts.wait().await?;
    };

    let (attachment, stop) = (order.attachment, order.stop.clone());
    let mut running =
        tokio::task::spawn_blocking(move || run_in_foreground(&invocation, attachment, &stop));
    let finished = tokio::select! {
        finished = &mut running => finished,
        () = keep_holding(backends, path, hold) => {
            tracing::error!("stopping the command, since runs of {path} can no longer be held back");
            order.stop.cancel();
            running.await
        }
    };
    let finished = finished
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(WorkerError::host("run the command"));
    let release = async {
        if let Some(record) = records::get(store, path).await? {
            records::update(store, clock, record, |record| {
                engine::release_exec(record, id, clock.now())
            })
            .await?;
        }
        let end = finished
            .as_ref()
            .map_or("not started".to_owned(), |finished| {
                format!("exit code {}", finished.code)
            });
        commit_surely(store, "the history", entry(format!("{what} ({end})"))).await?;
        queue::wake(&*backends.queue, Lane::Foreground, [path], "exec ended").await
    };
    if let Err(error) = release.await {
        tracing::warn!("{error}; runs of {path} go on within two minutes");
    }
    Ok(finished?)
}

/// Returns the command as history keeps it. The words that are most likely to be a secret are left
/// out: what follows an `=`, and the id of an `import`, which for a password is the password.
fn without_values(command: &[String]) -> String {
    let id = command
        .iter()
        .rev()
        .skip(2)
        .any(|word| word == "import")
        .then(|| command.len() - 1);
    let shown = |(place, word): (usize, &String)| match word.split_once('=') {
        _ if Some(place) == id => "…".to_owned(),
        Some((name, _)) => format!("{name}=…"),
        None if word.contains(char::is_whitespace) => format!("'{word}'"),
        None => word.clone(),
    };
    Vec::from_iter(command.iter().enumerate().map(shown)).join(" ")
}

fn busy(record: &Record) -> ExecError {
    let path = &record.path;
    ExecError::Refused(match (&record.run, &record.observed.exec) {
        (None, Some(hold)) => format!(
            "{} is running a command in {path}; wait for it to end",
            hold.by
        ),
        _ => format!("{path} is running; wait for the run, or `trimtab cancel` it"),
    })
}

/// Renews the hold, and returns once it is lost or has gone unrenewed for too long.
async fn keep_holding(backends: &Backends, path: &StatePath, hold: impl Fn() -> ExecHold) {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let is_own = |record: &Record| {
        record
            .observed
            .exec
            .as_ref()
            .is_some_and(|stored| stored.id == hold().id)
    };
    let renew = async || {
        let Some(record) = records::get(store, path).await? else {
            return Ok(false);
        };
        let renewed = |record: &Record| {
            engine::hold_for_exec(record, &hold(), clock.now()).filter(|_| is_own(record))
        };
        Ok::<_, BackendError>(
            records::update(store, clock, record, renewed)
                .await?
                .as_ref()
                .is_some_and(is_own),
        )
    };
    let until_answered = async || loop {
        tokio::time::sleep(RENEWAL_PAUSE).await;
        match renew().await {
            Ok(is_held) => return is_held,
            Err(error) => tracing::warn!("{error}"),
        }
    };
    while tokio::time::timeout(MOST_UNRENEWED, until_answered()).await == Ok(true) {}
}

/// Returns the input of the resource's next run, so that a state can be repaired before that run. If
/// the parents' outputs are not there yet, it is the input of the last Apply.
async fn next_input(backends: &Backends, record: &Record) -> Result<Input, ExecError> {
    let (store, declared) = (&*backends.store, &record.desired.declared);
    let spec = contents::load(store, &declared.input).await?;
    let mut parents =
        records::get_each(store, &Vec::from_iter(declared.parents.iter().cloned())).await?;
    parents.retain(|_, parent| {
        parent
            .as_ref()
            .is_some_and(|parent| parent.desired.declared.is_readable_by(&declared.source))
    });
    match (
        inputs::parent_outputs(store, &spec, &parents).await?,
        &record.snapshot,
    ) {
        (Ok(plain), snapshot) if !declared.delete || snapshot.is_none() => Ok(Input {
            spec,
            plain,
            provision: declared.provision.clone(),
        }),
        (_, Some(snapshot)) => Ok(Input::of(store, snapshot).await?),
        (outputs, None) => Err(ExecError::Refused(
            outputs.err().map(String::from).unwrap_or_default(),
        )),
    }
}

/// Refuses a Terraform state that is a file on another machine. The command would find none here.
fn check_state_is_here(record: &Record, program: &Program) -> Result<(), ExecError> {
    let location = Memory::of(record).and_then(|memory| memory.location);
    let is_a_file = program.terraform().is_some_and(|terraform| {
        location
            .as_ref()
            .unwrap_or(&terraform.state)
            .backend
            .is_none()
    });
    match record.observed.last_run.as_ref().map(|run| &run.place) {
        Some(place @ Place::Process { host, dir, .. }) if is_a_file && !has_files_here(place) => {
            Err(ExecError::Refused(format!(
                "the Terraform state of {} is a file on {host}, beside {}; run the command there",
                record.path,
                dir.display()
            )))
        }
        _ => Ok(()),
    }
}

async fn invocation(
    backends: &Backends,
    registry: &Registry,
    record: &Record,
    command: &[String],
) -> Result<Invocation, ExecError> {
    let (mut module, declared) = (engine::next_module(record), &record.desired.declared);
    let driver = registry.driver_of(&module.program);
    check_state_is_here(record, &module.program)?;
    if let Program::Command { argv, .. } = &mut module.program {
        *argv = command.to_vec();
    } else if driver.is_none() {
        return Err(ExecError::Refused(format!(
            "{} has no folder; `exec` is for `terraform:` and `command:` modules",
            record.path
        )));
    }
    let action = if declared.delete {
        Action::Destroy
    } else {
        Action::Apply
    };
    let input = next_input(backends, record).await?;
    let resolved =
        inputs::resolve(backends, record, Purpose::Inspect(action), &input, &module).await?;
    let mut invocation = Invocation {
        path: record.path.clone(),
        original_path: record.original_path().clone(),
        run_id: backends.clock.fresh_id(),
        generation: record.desired.generation,
        action,
        dry_run: false,
        module,
        timeout: declared.policy.timeout.duration(),
        resolved: resolved.map_err(|error| ExecError::Refused(error.cause))?,
        driver_command: None,
    };
    if let Some(driver) = driver {
        let instead = DriverInput {
            command: Some(command),
            ..DriverInput::default()
        };
        driver
            .prepare(backends, record, &mut invocation, instead)
            .await?;
    }
    Ok(invocation)
}
