//! The text of `/metrics`: a worker's own series, and those that the records give.

use std::collections::BTreeMap;

use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use trimtab_engine::Phase;
use trimtab_worker::Telemetry;

use crate::view::View;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
pub(crate) const REST_PER_SCAN: u32 = 100;

type Gauges = Family<Vec<(String, String)>, Gauge>;

/// The encoder writes a value as it is.
fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

fn of_records(view: &View) -> Registry {
    let mut families: BTreeMap<&str, Gauges> = BTreeMap::new();
    let mut add = |name, labels: Vec<(&str, &str)>, value| {
        let labels = labels.into_iter().map(|(name, value)| (name.to_owned(), escaped(value))).collect();
        families.entry(name).or_default().get_or_create(&labels).inc_by(value);
    };
    for phase in Phase::all() {
        add(
            "resources",
            vec![("phase", &phase.to_string())],
            view.entries.iter().filter(|entry| entry.status.phase == phase).count() as i64,
        );
    }
    for gauge in view
        .entries
        .iter()
        .filter_map(|entry| entry.record.observed.success.as_ref())
        .flat_map(|success| &success.gauges)
    {
        add(&gauge.name, gauge.labels.iter().map(|(name, value)| (&**name, &**value)).collect(), gauge.value);
    }
    let mut registry = Registry::with_prefix("trimtab");
    families.into_iter().for_each(|(name, family)| {
        registry.register(name, "From the records; every process gives the same", family)
    });
    registry
}

pub(crate) fn text(telemetry: Option<&Telemetry>, view: Option<&View>) -> String {
    let mut text = String::new();
    for registry in telemetry.map(Telemetry::registry).into_iter().chain(view.map(of_records).as_ref()) {
        let _ = encode_registry(&mut text, registry);
    }
    let _ = encode_eof(&mut text);
    text
}
