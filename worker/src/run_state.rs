//! Advances a record's run, and tells the engine how the run stands.

use serde_json::json;
use trimtab_backends::store::contents;
use trimtab_effects::outputs;
use trimtab_engine::{self as engine, Ending, Liveness, Produced, RunState, Setback};
use trimtab_schemas::{ErrorClass, Place, Record, Run, RunError};
use trimtab_sdk::{EndedRun, Report};

use crate::error::{Result, WorkerError};
use crate::process_limiter::ProcessPermit;
use crate::runners::Progress;
use crate::worker::Worker;

/// Advances `run` and returns its state. If the run has succeeded, its outputs are saved first.
/// `process_permit` is needed to start a process; without one, this function asks for one.
pub(crate) async fn of(
    worker: &Worker,
    record: &Record,
    run: &Run,
    process_permit: Option<ProcessPermit>,
) -> Result<RunState, Setback> {
    let is_given_up = || engine::is_given_up(record, worker.backends.clock.now());
    let mut report = match advance(worker, record, run, process_permit).await {
        Ok(Progress::Ending) => return Ok(RunState::Ending),
        Ok(Progress::Moved(place)) => return Ok(RunState::Moved(place)),
        Ok(Progress::Stepped(stepped)) => return Ok(RunState::Stepped(stepped)),
        Ok(Progress::Running | Progress::NeedsRoom) => return Ok(RunState::Running),
        Ok(Progress::Ended(Report {
            is_postponed: true,
            result: Err(error),
            ..
        })) => {
            return Err(Setback {
                error,
                class: ErrorClass::Passing,
                run: Liveness::NeverStarted,
            });
        }
        Ok(Progress::Ended(report)) => report,
        Err(WorkerError::OutOfSight(_)) if let Some(by) = &run.given_up_by => {
            Report::failure(format!("interrupted: its host is lost, says {by}"))
        }
        Err(error) if is_given_up() => {
            Report::failure(format!("interrupted: it is past its deadline, and {error}"))
        }
        Err(error) => {
            let run = match (liveness(run), &error) {
                (Liveness::MayBeAlive, WorkerError::OutOfSight(_)) => Liveness::OutOfSight,
                (liveness, _) => liveness,
            };
            return Err(error.setback(run));
        }
    };
    if let Some(driver) = record
        .snapshot
        .as_ref()
        .and_then(|snapshot| worker.registry.driver_of(&snapshot.module.program))
    {
        driver.read_report(&mut report, record, EndedRun::Real(run.action));
    }
    let mut findings = report.findings.map(|findings| *findings);
    // A process or a Job keeps its result until the outputs can be saved. A built-in type would
    // have to repeat its step to produce them again.
    let keeps_result = !matches!(run.place, Place::Worker(_));
    let liveness_once_ended = || {
        if keeps_result {
            Liveness::Ended
        } else {
            liveness(run)
        }
    };
    if let (Some(findings), Some(changes)) = (&mut findings, &report.changes) {
        let saved =
            contents::save_apart(&*worker.backends.store, &json!(changes).to_string()).await;
        let saved = saved.map_err(|error| WorkerError::from(error).setback(liveness_once_ended()));
        findings.changes = Some(saved?);
    }
    let result = match report.result {
        Ok(outputs) => match outputs::save(&worker.backends, &record.path, run.id, outputs).await {
            Ok(saved) => Ok(Produced {
                renew_at: report.renew_at,
                gauges: report.gauges,
                ..saved
            }),
            Err(error) => {
                let (class, error) = (
                    error.class(),
                    RunError::of(&error).within("its outputs cannot be saved"),
                );
                if !is_given_up() && (keeps_result || class != ErrorClass::NeedsPerson) {
                    return Err(Setback {
                        error,
                        class,
                        run: liveness_once_ended(),
                    });
                }
                Err(error)
            }
        },
        Err(cause) => Err(cause),
    };
    let Report {
        executed,
        exit_code,
        log,
        halt,
        memory,
        locked_since,
        renew_at,
        ..
    } = report;
    Ok(RunState::Ended(Box::new(Ending {
        result,
        executed,
        exit_code,
        log,
        halt,
        findings,
        locked_since,
        memory,
        lapse_at: renew_at,
    })))
}

/// Returns whether a run that this worker failed to advance may be alive. A process always may be,
/// because only a supervisor can tell that it has not started.
fn liveness(run: &Run) -> Liveness {
    let is_idle = match &run.place {
        Place::Job(place) => place.uid.is_none() && !place.is_adopted(),
        Place::Worker(_) => run.step.as_ref().is_none_or(|step| step.job.is_none()),
        Place::Process { .. } => false,
    };
    if is_idle {
        Liveness::Idle
    } else {
        Liveness::MayBeAlive
    }
}

async fn advance(
    worker: &Worker,
    record: &Record,
    run: &Run,
    process_permit: Option<ProcessPermit>,
) -> Result<Progress> {
    let runner = worker
        .runners
        .of_place(&run.place)
        .ok_or_else(|| WorkerError::OutOfSight(run.place.to_string()))?;
    let progress = runner.advance(record, run, process_permit).await?;
    // The worker that committed the run had a process permit, but did not get as far as starting
    // the process. Take a permit here and start it.
    let (Progress::NeedsRoom, Some(snapshot)) = (&progress, &record.snapshot) else {
        return Ok(progress);
    };
    match worker
        .limiter
        .permit_for(&snapshot.module.program, &record.path, run.lane, None)
    {
        Some(process_permit) => runner.advance(record, run, Some(process_permit)).await,
        None => Ok(progress),
    }
}
