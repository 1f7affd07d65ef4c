//! The text of `/metrics`: a worker's own series, and the series that are computed from the
//! records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use trimtab_backends::store::followers;
use trimtab_backends::{Clock, Queue, Store, SystemClock};
use trimtab_engine::Phase;
use trimtab_fleet::FleetError;
use trimtab_fleet::census::{self, Selection};
use trimtab_fleet::view::Entry;
use trimtab_schemas::follower::{Follower, FollowerHealth};
use trimtab_schemas::job::job_name;
use trimtab_schemas::{Program, QontractStatus};

use crate::shared_reading::{ReadingFailed, SharedReading};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// A reading of the store is reused for this many times as long as it took.
const REST_PER_READING: u32 = 100;
const QUEUE_WAIT: Duration = Duration::from_secs(2);

type Gauges = Family<Vec<(String, String)>, Gauge>;

/// Escapes a label's value, which `prometheus_client` does not do.
fn escaped(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}

/// The series that are computed from the records. All requests share one reading of them.
pub(crate) struct RecordSeries {
    store: Arc<dyn Store>,
    with_qontract: bool,
    reading: SharedReading<Vec<Registry>>,
}

impl RecordSeries {
    pub(crate) fn new(store: Arc<dyn Store>, with_qontract: bool) -> Self {
        Self {
            store,
            with_qontract,
            reading: SharedReading::default(),
        }
    }

    pub(crate) async fn get(&self) -> Result<Arc<Vec<Registry>>, ReadingFailed> {
        let (store, mut qontract) = (
            self.store.clone(),
            self.with_qontract.then(QontractSeries::default),
        );
        let read = async move {
            let mut own = OwnSeries::default();
            own.count(&[]);
            let has_series_for_each = qontract.is_some();
            let count = |entries: Vec<Entry>| {
                own.count(&entries);
                qontract
                    .iter_mut()
                    .for_each(|series| series.count(&entries));
            };
            let rest = match has_series_for_each {
                true => census::read_all(&*store, &Selection::everything(), count).await?,
                false => census::count(&*store, &Selection::everything(), count).await?,
            };
            for ((_, phase), count) in rest.counts {
                own.add("resources", [("phase", &*phase.to_string())], count as i64);
            }
            own.count_followers(&followers::list(&*store).await?);
            Ok::<_, FleetError>(
                [own.registry()]
                    .into_iter()
                    .chain(qontract.map(QontractSeries::registry))
                    .collect(),
            )
        };
        self.reading.get(REST_PER_READING, read).await
    }
}

#[derive(Default)]
struct OwnSeries(BTreeMap<String, Gauges>);

impl OwnSeries {
    fn add<'a>(
        &mut self,
        name: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
        value: i64,
    ) {
        let labels = labels
            .into_iter()
            .map(|(name, value)| (name.to_owned(), escaped(value)))
            .collect();
        self.0
            .entry(name.to_owned())
            .or_default()
            .get_or_create(&labels)
            .inc_by(value);
    }

    fn count(&mut self, entries: &[Entry]) {
        let count = |holds: &dyn Fn(&Entry) -> bool| {
            entries.iter().filter(|entry| holds(entry)).count() as i64
        };
        for phase in Phase::all() {
            self.add(
                "resources",
                [("phase", &*phase.to_string())],
                count(&|entry| entry.status.phase == phase),
            );
        }
        self.add(
            "troubled_resources",
            [("trouble", "stalled")],
            count(&|entry| entry.record.stall.is_some()),
        );
        self.add(
            "troubled_resources",
            [("trouble", "housekeeping")],
            count(&|entry| entry.record.backlog.is_some()),
        );
        let successes = entries
            .iter()
            .filter_map(|entry| entry.record.observed.success.as_ref());
        for gauge in successes.flat_map(|success| &success.gauges) {
            self.add(
                &gauge.name,
                gauge.labels.iter().map(|(name, value)| (&**name, &**value)),
                gauge.value,
            );
        }
    }

    fn count_followers(&mut self, followers: &[Follower]) {
        for health in FollowerHealth::ALL {
            let count = followers
                .iter()
                .filter(|follower| follower.health(SystemClock.now()) == health)
                .count();
            self.add("followers", [("health", health.as_str())], count as i64);
        }
    }

    fn registry(self) -> Registry {
        let mut registry = Registry::with_prefix("trimtab");
        for (name, family) in self.0 {
            registry.register(
                name,
                "From the records; every process gives the same",
                family,
            );
        }
        registry
    }
}

/// qontract-reconcile's series, for the dashboards and alerts that were written for it.
#[derive(Default)]
struct QontractSeries {
    errors: Family<Vec<(String, String)>, Counter>,
    times: Gauges,
    statuses: Gauges,
}

impl QontractSeries {
    fn count(&mut self, entries: &[Entry]) {
        let Self {
            errors,
            times,
            statuses,
        } = self;
        let records = entries.iter().map(|entry| &entry.record);
        for record in records.filter(|record| {
            !matches!(
                record.desired.declared.module.program,
                Program::Builtin { .. }
            )
        }) {
            let (observed, job) = (
                &record.observed,
                job_name(&record.path, &record.desired.declared.module),
            );
            let names = [
                "provision_provider",
                "provisioner_name",
                "provider",
                "identifier",
            ];
            let labels = names.into_iter().zip(record.path.segments());
            let labels = labels.chain([("integration", "external_resources"), ("job_name", &job)]);
            let mut labels =
                Vec::from_iter(labels.map(|(name, value)| (name.to_owned(), value.to_owned())));
            errors
                .get_or_create(&labels)
                .inc_by(observed.attempts.into());
            if let Some((run, ended_at)) = observed.last_run.as_ref().zip(observed.ended_at) {
                times
                    .get_or_create(&labels)
                    .set(ended_at.since(run.started_at).as_secs() as i64);
            }
            labels.push((
                "status".to_owned(),
                QontractStatus::of(record, false).to_string(),
            ));
            statuses.get_or_create(&labels).set(1);
        }
    }

    fn registry(self) -> Registry {
        let Self {
            errors,
            times,
            statuses,
        } = self;
        let mut registry = Registry::with_prefix("external_resources");
        registry.register(
            "reconcile_errors",
            "Failures since the last success or change",
            errors,
        );
        registry.register("reconcile_time", "Seconds that the last run took", times);
        registry.register(
            "resource_status",
            "1 for the status that its row has",
            statuses,
        );
        registry
    }
}

/// The gauge of waiting dead letters. The registry is empty if the queue does not answer.
pub(crate) async fn of_queue(queue: &dyn Queue) -> Registry {
    let mut registry = Registry::with_prefix("trimtab");
    if let Ok(Ok(count)) = tokio::time::timeout(QUEUE_WAIT, queue.dead_letter_count()).await {
        registry.register(
            "dead_letters_waiting",
            "In the dead-letter queue",
            ConstGauge::new(count),
        );
    }
    registry
}

pub(crate) fn text<'a>(registries: impl IntoIterator<Item = &'a Registry>) -> String {
    let mut text = String::new();
    for registry in registries {
        let _ = encode_registry(&mut text, registry);
    }
    let _ = encode_eof(&mut text);
    text
}
