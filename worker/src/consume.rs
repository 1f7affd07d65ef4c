//! Receives messages from one lane of the queue, and settles each: acks it, dead-letters it, or
//! hands it back.

use std::sync::Arc;
use std::time::Duration;

use tracing::{Instrument, debug, error, error_span, info, warn};
use trimtab_backends::queue::{Consumer, DeadLetter, Delivery, VISIBILITY};
use trimtab_backends::store::{UnreadableRow, records};
use trimtab_engine as engine;
use trimtab_schemas::{Lane, Message, Record, RecordError, RetryPolicy, TraceParent};

use crate::error::Result;
use crate::health::RECONNECT;
use crate::reconcile::{PathHold, reconcile, start_with_request};
use crate::worker::Worker;

const RECEIVE_WAIT: Duration = Duration::from_secs(20);
/// The delay before a message that was handed back is delivered again. Attempts are unlimited here,
/// because the queue enforces its own delivery limit.
const REDELIVERY: RetryPolicy = RetryPolicy::from_millis(1000, 60_000, u32::MAX);

pub(crate) async fn consume(worker: &Arc<Worker>, lane: Lane, consumer: &mut dyn Consumer) {
    let capacity = worker.deliveries(lane);
    let mut failures = 0u32;
    loop {
        drop(capacity.acquire().await);
        worker.health.until_up().await;
        // After a failure, poll briefly, so that the queue's recovery is noticed soon.
        let wait = if failures > 0 {
            Duration::from_secs(1)
        } else {
            RECEIVE_WAIT
        };
        let received = consumer.receive(capacity.available_permits(), wait).await;
        worker
            .telemetry
            .queue_is_up
            .store(received.is_ok(), std::sync::atomic::Ordering::Relaxed);
        let deliveries = match received {
            Ok(deliveries) => deliveries,
            Err(error) => {
                failures = failures.saturating_add(1);
                error!(lane = lane.as_str(), "{error}; waiting for the queue");
                tokio::time::sleep(
                    RECONNECT.delay(failures, worker.backends.clock.fresh_id().seed()),
                )
                .await;
                continue;
            }
        };
        if std::mem::take(&mut failures) > 0 {
            info!(
                lane = lane.as_str(),
                "{} answers again",
                worker.backends.queue.name()
            );
        }
        for delivery in deliveries {
            let (permit, own) = (capacity.clone().acquire_owned().await, worker.clone());
            worker.tasks.spawn(async move {
                settle(&own, lane, delivery).await;
                drop(permit);
            });
        }
    }
}

async fn settle(worker: &Arc<Worker>, lane: Lane, delivery: Delivery) {
    let message = Message::parse(&delivery.body);
    if let Some(sent_at) = message
        .as_ref()
        .ok()
        .and_then(Message::sent_at)
        .filter(|_| delivery.attempt <= 1)
    {
        worker
            .telemetry
            .received(lane, worker.backends.clock.now().since(sent_at));
    }
    let received_at = worker.backends.clock.now();
    let span = error_span!(
        "wake",
        path = message
            .as_ref()
            .ok()
            .map(|message| message.state_path.as_str())
    );
    let handle = async {
        let refusal = match &message {
            Ok(message) => handle(worker, message, &delivery).await?,
            Err(error) => Some(error.to_string()),
        };
        if let Some(cause) = refusal {
            warn!(cause, "dead-lettering a message");
            let id = worker.backends.clock.fresh_id().to_string();
            worker
                .backends
                .queue
                .dead_letter(DeadLetter {
                    id,
                    cause,
                    body: delivery.body.clone(),
                })
                .await?;
            worker.telemetry.dead_lettered("bad_message");
        }
        Result::<()>::Ok(())
    };
    let settle = async {
        let handled = tokio::select! {
            biased;
            handled = handle => handled,
            never = keep_hidden(&delivery) => match never {},
        };
        worker.telemetry.settled(if handled.is_ok() {
            "acked"
        } else {
            "handed_back"
        });
        let settled = match handled {
            Ok(()) => delivery.receipt.ack().await,
            Err(error) => {
                warn!(
                    attempt = delivery.attempt,
                    "{error}; the message will come again"
                );
                worker.health.doubt();
                delivery
                    .receipt
                    .retry(
                        REDELIVERY.delay(delivery.attempt, worker.backends.clock.fresh_id().seed()),
                    )
                    .await
            }
        };
        if let Err(error) = settled {
            warn!("{error}; the message will come again");
        }
    };
    settle.instrument(span).await;
    if let (Some(tracer), Ok(message)) = (&worker.telemetry.tracer, &message)
        && let Some(parent) = trace_of(message)
    {
        let clock = &worker.backends.clock;
        tracer.report(crate::Span {
            name: "wake-up",
            own: TraceParent::of(clock.fresh_id(), Some(parent)),
            parent: Some(parent),
            times: (message.sent_at().unwrap_or(received_at), clock.now()),
            attributes: vec![
                ("path", message.state_path.to_string()),
                ("lane", lane.as_str().to_owned()),
            ],
            error: None,
        });
    }
}

fn trace_of(message: &Message) -> Option<TraceParent> {
    TraceParent::parse(message.traceparent.as_deref()?)
}

/// Keeps the message hidden from other consumers while it is handled. This never returns: the
/// caller drops it when the handling ends, and every step of the handling has a time limit.
async fn keep_hidden(delivery: &Delivery) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(VISIBILITY / 3).await;
        if let Err(error) = delivery.receipt.extend().await {
            debug!("{error}");
        }
    }
}

/// Counts the message's request, if it is one, and reconciles the resource that it names. Returns
/// `Some(cause)` if the message must be dead-lettered.
async fn handle(
    worker: &Arc<Worker>,
    message: &Message,
    delivery: &Delivery,
) -> Result<Option<String>> {
    let path = &message.state_path;
    let hold = PathHold::take(worker, path).await;
    let record = match worker.backends.store.get(path).await? {
        Some(Ok(record)) => record,
        None
        | Some(Err(UnreadableRow {
            cause: RecordError::Foreign,
            ..
        })) if message.is_own() => {
            return Ok(None);
        }
        None => {
            return Ok(Some(format!(
                "unknown path: no resource {path} has been applied"
            )));
        }
        // Hand the message back: during an upgrade, a newer worker may be able to read the row.
        Some(Err(
            row @ UnreadableRow {
                cause: RecordError::NewerFormat(_),
                ..
            },
        )) => return Err(row.into()),
        Some(Err(row)) => return Ok(Some(row.to_string())),
    };
    if message.asks_for_attention() {
        Box::pin(crate::attention::attend(worker, record)).await?;
    } else if message.is_request() {
        let is_stored = Box::pin(take_request(worker, hold, record, message, delivery)).await?;
        let is_lost = !is_stored && !message.is_own();
        return Ok(
            is_lost.then(|| format!("unknown path: {path} has just been renamed or removed"))
        );
    } else {
        Box::pin(reconcile(worker, hold, record, None)).await?;
    }
    Ok(None)
}

/// Stores the message's request in the record, under an id that makes a redelivery count only once,
/// and reconciles the record. Returns `false` if the record has been moved or removed meanwhile.
async fn take_request(
    worker: &Arc<Worker>,
    hold: PathHold,
    record: Record,
    message: &Message,
    delivery: &Delivery,
) -> Result<bool> {
    let (store, clock) = (&*worker.backends.store, &*worker.backends.clock);
    let mut ids = [&message.id, &delivery.broker_id]
        .into_iter()
        .flatten()
        .filter(|id| !id.is_empty());
    let id = ids
        .next()
        .cloned()
        .unwrap_or_else(|| clock.fresh_id().to_string());
    let count = |record: &Record| {
        let mut next = engine::request(record, &id, message.reason.as_deref(), clock.now())?;
        next.requests.last_trace = trace_of(message);
        Some(next)
    };
    if let Some(requested) = count(&record)
        && let Some(reconciled) = start_with_request(worker, &hold, requested).await
    {
        return reconciled.map(|()| true);
    }
    match records::update(store, clock, record, count).await? {
        Some(record) => reconcile(worker, hold, record, None).await.map(|()| true),
        None => Ok(false),
    }
}
