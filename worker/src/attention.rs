//! Answers a call for attention to a run: passes a cancel on, and serves the run's output for as long
//! as someone asks for it. A run that nobody follows never gets here.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Instrument, warn};
use trimtab_backends::store::live;
use trimtab_schemas::{Id, Record, Run};

use crate::error::Result;
use crate::worker::Worker;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// How long after the last question a worker goes on looking for the next.
const LINGER: Duration = Duration::from_secs(5);
/// The most runs whose output one worker serves at once.
const MOST_RUNS: usize = 32;

/// The runs that this worker is attending to.
#[derive(Default)]
pub(crate) struct Attended(Mutex<HashSet<Id>>);

pub(crate) async fn attend(worker: &Arc<Worker>, record: Record) -> Result<()> {
    let Some(run) = record.run.clone() else {
        return Ok(());
    };
    // A Job's cancel needs no particular worker, so the usual wake-up passes it on.
    if let Some(processes) = worker
        .runners
        .process
        .as_ref()
        .filter(|_| run.cancel.is_some())
    {
        crate::runners::Runner::attend(processes, &record, &run).await?;
    }
    let mut attended = worker.attended.0.lock();
    if attended.len() < MOST_RUNS && attended.insert(run.id) {
        let worker = worker.clone();
        let task = async move {
            if let Err(error) = serve_output(&worker, &record, &run).await {
                warn!("{error}");
            }
            worker.attended.0.lock().remove(&run.id);
        };
        tokio::spawn(task.in_current_span());
    }
    Ok(())
}

async fn serve_output(worker: &Worker, record: &Record, run: &Run) -> Result<()> {
    let (store, clock) = (&*worker.backends.store, &*worker.backends.clock);
    let ask = async || live::questions(store, &record.path, run.id, clock.now()).await;
    let mut questions = ask().await?;
    let Some(runner) = worker
        .runners
        .of_place(&run.place)
        .filter(|_| !questions.is_empty())
    else {
        return Ok(());
    };
    let Some(mut output) = runner.attend(record, run).await? else {
        return Ok(());
    };
    let mut answered_at = Instant::now();
    while answered_at.elapsed() < LINGER {
        for question in questions {
            if let Some(piece) = output.since(question.from).await? {
                question.answer(store, &piece, clock.fresh_id()).await?;
                answered_at = Instant::now();
            }
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
        questions = ask().await?;
    }
    Ok(())
}
