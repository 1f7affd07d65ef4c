//! The process that sees a run through, whatever becomes of the worker. Starting one costs more than a short run,
//! so it takes another order if one comes soon.

use std::io::{self, BufRead, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use trimtab_backends::{Clock, IfMissing, SystemClock, queue};
use trimtab_schemas::{Lane, Timestamp};
use trimtab_sdk::Report;

use super::execute::execute;
use super::ledger::{Ledger, dir_id, is_disk_full};
use super::protocol::{self, FromSupervisor, Order, ToSupervisor};
use crate::process_limiter::ProcessKind;

/// How long a frozen worker can keep the path locked.
const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// A process that escapes a run and keeps its log open keeps a thread too.
const MOST_RUNS: u32 = 200;
const HEARD_WAIT: Duration = Duration::from_secs(2);
/// A wake-up that is not sent by then is left to the sweep.
const WAKE_WAIT: Duration = Duration::from_secs(20);
/// A day's worth. A worker ends the wait sooner if the run's deadline passes.
const SAVE_TRIES: u32 = 86_400;
const SAVE_PAUSE: Duration = Duration::from_secs(1);

pub fn supervise() -> ExitCode {
    // Its own session puts it beyond the reach of Ctrl-C and of signals to the worker's group.
    let _ = rustix::process::setsid();
    super::orphans::adopt();
    if std::env::args_os()
        .nth(2)
        .is_some_and(|second| second == super::dry::ARGUMENT)
    {
        return super::dry::supervise();
    }
    let worker = listen();
    for _ in 0..MOST_RUNS {
        let Ok(ToSupervisor::Order(order)) = worker.recv_timeout(ANSWER_WAIT) else {
            break;
        };
        let deadline = match run(&order, &worker) {
            Ok(Some(deadline)) => deadline,
            Ok(None) => {
                say(&FromSupervisor::Declined);
                break;
            }
            Err(error) => {
                say(&FromSupervisor::Failed(error.to_string()));
                return ExitCode::FAILURE;
            }
        };
        say(&FromSupervisor::Ended);
        if worker.recv_timeout(HEARD_WAIT).is_err() {
            send_wake_up(&order);
            break;
        } else if SystemClock.now() > deadline {
            // A worker may have decided to kill it.
            break;
        }
    }
    ExitCode::SUCCESS
}

/// Gives the run's deadline, if it was this supervisor's to end.
fn run(order: &Order, worker: &Receiver<ToSupervisor>) -> io::Result<Option<Timestamp>> {
    let ledger = Ledger::new(&order.runs_dir, &order.path, order.run_id);
    // "Not started" is checked before "current". The other way round, the run could finish and be
    // cleaned up in between, and then look new.
    let Some(_lock) = ledger.lock_unstarted()? else {
        return Ok(None);
    };
    // The directory that knew whether the run has been started may have been removed.
    if dir_id(&order.runs_dir) != Some(order.dir_id) {
        return Ok(None);
    }
    say(&FromSupervisor::Locked);
    let invocation = match worker.recv_timeout(ANSWER_WAIT) {
        Ok(ToSupervisor::Start(invocation)) => invocation.map_err(|cause| (cause, false)),
        Ok(ToSupervisor::Postpone(cause)) => Err((cause.into(), true)),
        _ => return Ok(None),
    };
    ledger.clear_other_runs()?;
    let deadline = SystemClock.now()
        + invocation
            .as_ref()
            .map_or(Duration::ZERO, |invocation| invocation.timeout);
    let report = match invocation {
        Ok(invocation) => {
            let started = |_: &_| say(&FromSupervisor::Started);
            execute(
                &invocation,
                &ledger.scratch(),
                || ledger.record_start(deadline, ProcessKind::of(&invocation.module.program)),
                started,
            )?
        }
        Err((cause, is_postponed)) => Report {
            is_postponed,
            ..Report::not_started(cause)
        },
    };
    save(&ledger, &report)?;
    Ok(Some(deadline))
}

/// Waits out a full disk, since only this process knows the result, and without it the run is repeated.
fn save(ledger: &Ledger, report: &Report) -> io::Result<()> {
    for _ in 1..SAVE_TRIES {
        match ledger.record_end(report) {
            Err(error) if report.executed && is_disk_full(&error) => std::thread::sleep(SAVE_PAUSE),
            saved => return saved,
        }
    }
    ledger.record_end(report)
}

fn listen() -> Receiver<ToSupervisor> {
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        let mut messages = io::stdin()
            .lock()
            .lines()
            .map_while(|line| serde_json::from_str(&line.ok()?).ok());
        messages.try_for_each(|message| sender.send(message).map_err(drop))
    });
    receiver
}

/// The worker may be gone, and that changes nothing.
fn say(message: &FromSupervisor) {
    let _ = protocol::line(message).and_then(|line| io::stdout().write_all(&line));
}

fn send_wake_up(order: &Order) {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    else {
        return;
    };
    let send = async {
        let queue = order.queue.open(IfMissing::TreatAsEmpty).await?;
        let sent = queue::wake(&*queue, Lane::Foreground, [&order.path], "a run ended").await;
        queue.close().await;
        sent
    };
    let _ = runtime.block_on(async { tokio::time::timeout(WAKE_WAIT, send).await });
    runtime.shutdown_background();
}
