//! The text of `/metrics`: a worker's own series, and the series that are computed from the
//! records.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use trimtab_backends::Queue;
use trimtab_engine::Phase;
use trimtab_fleet::view::View;
use trimtab_schemas::follower::FollowerHealth;
use trimtab_schemas::job::job_name;
use trimtab_schemas::{Program, QontractStatus};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// For metrics, a scan of the store is reused for this many times as long as it took.
pub(crate) const REST_PER_SCAN: u32 = 100;
const QUEUE_WAIT: Duration = Duration::from_secs(2);

type Gauges = Family<Vec<(String, String)>, Gauge>;

/// Escapes a label's value, which `prometheus_client` does not do.
fn escaped(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}

fn of_records(view: &View) -> Registry {
    let mut families: BTreeMap<&str, Gauges> = BTreeMap::new();
    let mut add = |name, labels: Vec<(&str, &str)>, value| {
        let labels = labels
            .into_iter()
            .map(|(name, value)| (name.to_owned(), escaped(value)))
            .collect();
        families
            .entry(name)
            .or_default()
            .get_or_create(&labels)
            .inc_by(value);
    };
    for phase in Phase::all() {
        add(
            "resources",
            vec![("phase", &phase.to_string())],
            view.entries
                .iter()
                .filter(|entry| entry.status.phase == phase)
                .count() as i64,
        );
    }
    for health in FollowerHealth::ALL {
        let count = view
            .followers
            .iter()
            .filter(|follower| follower.health(view.now) == health)
            .count();
        add("followers", vec![("health", health.as_str())], count as i64);
    }
    let records = || view.entries.iter().map(|entry| &entry.record);
    let stalled = records().filter(|record| record.stall.is_some()).count();
    let with_backlog = records().filter(|record| record.backlog.is_some()).count();
    for (trouble, count) in [("stalled", stalled), ("housekeeping", with_backlog)] {
        add(
            "troubled_resources",
            vec![("trouble", trouble)],
            count as i64,
        );
    }
    for gauge in view
        .entries
        .iter()
        .filter_map(|entry| entry.record.observed.success.as_ref())
        .flat_map(|success| &success.gauges)
    {
        add(
            &gauge.name,
            gauge
                .labels
                .iter()
                .map(|(name, value)| (&**name, &**value))
                .collect(),
            gauge.value,
        );
    }
    let mut registry = Registry::with_prefix("trimtab");
    families.into_iter().for_each(|(name, family)| {
        registry.register(
            name,
            "From the records; every process gives the same",
            family,
        )
    });
    registry
}

/// qontract-reconcile's series, for the dashboards and alerts that were written for it.
fn as_qontract_reconcile(view: &View) -> Registry {
    let (errors, times, statuses) = (
        Family::<_, Counter>::default(),
        Gauges::default(),
        Gauges::default(),
    );
    let records = view.entries.iter().map(|entry| &entry.record);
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

pub(crate) fn text(own: &[&Registry], view: Option<&View>, with_qontract: bool) -> String {
    let mut text = String::new();
    let of_view = [
        view.map(of_records),
        view.filter(|_| with_qontract).map(as_qontract_reconcile),
    ];
    for registry in own.iter().copied().chain(of_view.iter().flatten()) {
        let _ = encode_registry(&mut text, registry);
    }
    let _ = encode_eof(&mut text);
    text
}
