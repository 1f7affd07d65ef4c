//! One worker's metrics and readiness. No label holds a path, so the number of series stays small.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use trimtab_schemas::{Cause, HistoryEntry, HistoryEvent, Lane, Record, Run, RunHalt};

use crate::{Span, Tracer};

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub struct Telemetry {
    registry: Registry,
    pub(crate) tracer: Option<Tracer>,
    pub(crate) store_is_up: AtomicBool,
    pub(crate) queue_is_up: AtomicBool,
    pub(crate) home_is_usable: AtomicBool,
    messages: Family<Labels, Counter>,
    dead_letters: Family<Labels, Counter>,
    runs: Family<Labels, Counter>,
    queue_lag: Family<Labels, Histogram>,
    run_time: Family<Labels, Histogram>,
    change_to_start: Histogram,
    unreadable_due_rows: Family<Labels, Gauge>,
}

/// Returns a histogram whose buckets reach from 10 ms to nearly twelve hours.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.01, 4.0, 12))
}

impl Default for Telemetry {
    fn default() -> Self {
        let mut own = Self {
            registry: Registry::with_prefix("trimtab"),
            tracer: None,
            store_is_up: false.into(),
            queue_is_up: true.into(),
            home_is_usable: true.into(),
            messages: Family::default(),
            dead_letters: Family::default(),
            runs: Family::default(),
            queue_lag: Family::new_with_constructor(seconds),
            run_time: Family::new_with_constructor(seconds),
            change_to_start: seconds(),
            unreadable_due_rows: Family::default(),
        };
        own.registry.register(
            "messages",
            "Deliveries, by how they were settled",
            own.messages.clone(),
        );
        own.registry.register(
            "dead_letters",
            "Dead letters that this worker sent",
            own.dead_letters.clone(),
        );
        own.registry.register(
            "runs",
            "Runs whose end this worker recorded",
            own.runs.clone(),
        );
        own.registry.register(
            "queue_lag_seconds",
            "From sending a wake-up to its first delivery",
            own.queue_lag.clone(),
        );
        own.registry.register(
            "run_seconds",
            "From a run's start to its end",
            own.run_time.clone(),
        );
        own.registry.register(
            "change_to_start_seconds",
            "From apply to the first run of what it changed",
            own.change_to_start.clone(),
        );
        own.registry.register(
            "unreadable_due_rows",
            "Rows that are due and that this worker cannot read",
            own.unreadable_due_rows.clone(),
        );
        // Create these series at 0, because a series that first appears at 1 shows no increase.
        ["bad_message", "parked"].into_iter().for_each(|cause| {
            drop(
                own.dead_letters
                    .get_or_create(&vec![("cause", cause.to_owned())]),
            )
        });
        own
    }
}

impl Telemetry {
    pub fn with_tracer(tracer: Option<Tracer>) -> Self {
        Self {
            tracer,
            ..Self::default()
        }
    }

    pub fn tracer(&self) -> Option<&Tracer> {
        self.tracer.as_ref()
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Returns why the worker can do no work now, or `None` if it is ready.
    pub fn unready(&self) -> Option<&'static str> {
        let parts = [
            (&self.store_is_up, "the store does not answer"),
            (&self.queue_is_up, "the queue does not answer"),
            (&self.home_is_usable, "its home cannot be used"),
        ];
        parts
            .into_iter()
            .find(|(is_up, _)| !is_up.load(Relaxed))
            .map(|(_, cause)| cause)
    }

    pub(crate) fn received(&self, lane: Lane, lag: Duration) {
        self.queue_lag
            .get_or_create(&vec![("lane", lane.as_str().to_owned())])
            .observe(lag.as_secs_f64());
    }

    /// Sets the gauge for `lane`, and returns its previous value.
    pub(crate) fn set_unreadable_due_rows(&self, lane: Lane, count: usize) -> usize {
        let labels = vec![("lane", lane.as_str().to_owned())];
        self.unreadable_due_rows
            .get_or_create(&labels)
            .set(count as i64) as usize
    }

    pub(crate) fn settled(&self, result: &str) {
        self.messages
            .get_or_create(&vec![("result", result.to_owned())])
            .inc();
    }

    pub(crate) fn dead_lettered(&self, cause: &str) {
        self.dead_letters
            .get_or_create(&vec![("cause", cause.to_owned())])
            .inc();
    }

    pub(crate) fn committed(&self, old: &Record, new: &Record, entry: Option<&HistoryEntry>) {
        let of_type = || vec![("type", new.path.module_type().to_string())];
        let of_run = |run: &Run, result: &str| {
            [
                of_type(),
                vec![
                    ("action", run.action.to_string()),
                    ("result", result.to_owned()),
                ],
            ]
            .concat()
        };
        if let (None, Some(run)) = (&old.run, &new.run) {
            // Create the `failed` series at 0, so that the first failures show as an increase.
            drop(self.runs.get_or_create(&of_run(run, "failed")));
            if matches!(run.cause, Cause::Created | Cause::Changed | Cause::Deleted) {
                self.change_to_start
                    .observe(run.started_at.since(new.desired.changed_at).as_secs_f64());
            }
        }
        if old.outbox.dead_letter.is_none() && new.outbox.dead_letter.is_some() {
            self.dead_lettered("parked");
        }
        if let Some(HistoryEntry {
            at,
            event: HistoryEvent::Ran {
                run, error, halt, ..
            },
            ..
        }) = entry
        {
            self.run_time
                .get_or_create(&of_type())
                .observe(at.since(run.started_at).as_secs_f64());
            let mut labels = of_run(run, RunHalt::result(*halt, error.is_some()));
            self.runs.get_or_create(&labels).inc();
            if let Some(tracer) = &self.tracer {
                labels.extend([
                    ("path", new.path.to_string()),
                    ("run_id", run.id.to_string()),
                    ("generation", run.generation.to_string()),
                    ("attempt", run.attempt.to_string()),
                    ("cause", run.cause.to_string()),
                ]);
                let times = (run.started_at, *at);
                tracer.report(Span {
                    name: "run",
                    own: run.span(),
                    parent: run.origin.trace,
                    times,
                    attributes: labels,
                    error: error.clone(),
                });
            }
        }
    }
}
