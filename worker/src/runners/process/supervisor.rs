//! The supervisor: a process that runs a module and saves its result, whatever becomes of the
//! worker. Starting a supervisor costs more than a short run, so it takes another order if one
//! comes soon.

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

/// How long the supervisor waits for an order or an answer, and so how long a frozen worker can
/// keep the path locked.
const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// The most runs that one supervisor takes. Each process that escapes a run and keeps its log open
/// costs the supervisor a thread.
const MOST_RUNS: u32 = 200;
const HEARD_WAIT: Duration = Duration::from_secs(2);
/// How long to try to send a wake-up. After that, a sweep finds the ended run.
const WAKE_WAIT: Duration = Duration::from_secs(20);
/// How often to try saving a result on a full disk: a day's worth. A worker kills the supervisor
/// sooner if the run is well past its deadline.
const SAVE_TRIES: u32 = 86_400;
const SAVE_PAUSE: Duration = Duration::from_secs(1);

/// The main function of a supervisor process.
pub fn supervise() -> ExitCode {
    let mode = std::env::args_os().nth(2).unwrap_or_default();
    if mode == super::foreground::ARGUMENT {
        return super::foreground::watch_command();
    }
    // A session of its own keeps the supervisor from Ctrl-C and from signals to the worker's group.
    let _ = rustix::process::setsid();
    super::orphans::adopt();
    if mode == super::dry::ARGUMENT {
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
            // Take no other run: a worker may have decided to kill this supervisor as overdue.
            break;
        }
    }
    ExitCode::SUCCESS
}

/// Carries out one order and saves the run's result. Returns the run's deadline, or `None` if this
/// supervisor declined the run.
fn run(order: &Order, worker: &Receiver<ToSupervisor>) -> io::Result<Option<Timestamp>> {
    let ledger = Ledger::new(&order.runs_dir, &order.path, order.run_id);
    // Check that the run is unstarted first, and have the worker check that it is current second.
    // In the other order, the run could finish and be cleaned up between the checks, and then look
    // new.
    let Some(_lock) = ledger.lock_unstarted(order.waits_for_lock)? else {
        return Ok(None);
    };
    // If the directory has been removed or replaced, the record of an earlier start went with it.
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

/// Saves the result, and waits out a full disk if the module was executed. Only this process knows
/// the result, and without it the run would be repeated.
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

/// Sends `message` to the worker. Errors are ignored, because the run goes on without a worker.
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
