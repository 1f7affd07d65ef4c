//! OpenTelemetry spans. A run may outlive its worker, so the worker that sees the run end reports
//! the whole span. The parent span is kept in the record as well as in the message.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanData, SpanProcessor};
use trimtab_schemas::{Invalid, Timestamp, TraceParent};

const ENDPOINTS: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
];
const LAST_EXPORT_WAIT: Duration = Duration::from_secs(2);

pub struct Span {
    pub name: &'static str,
    pub own: TraceParent,
    pub parent: Option<TraceParent>,
    pub times: (Timestamp, Timestamp),
    pub attributes: Vec<(&'static str, String)>,
    pub error: Option<String>,
}

/// Exports spans in batches. Spans that the collector does not take in time are dropped.
#[derive(Debug)]
pub struct Tracer(BatchSpanProcessor);

impl Tracer {
    /// Builds a tracer from the `OTEL_*` variables. Returns `None` if no endpoint is set.
    pub fn from_environment() -> Result<Option<Self>, Invalid> {
        if ENDPOINTS
            .iter()
            .all(|name| std::env::var_os(name).is_none_or(|endpoint| endpoint.is_empty()))
        {
            return Ok(None);
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .build();
        let mut processor = BatchSpanProcessor::builder(
            exporter.map_err(|error| format!("cannot export traces: {error}"))?,
        )
        .build();
        let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "trimtab".to_owned());
        processor.set_resource(&Resource::builder().with_service_name(name).build());
        Ok(Some(Self(processor)))
    }

    pub fn report(&self, span: Span) {
        let time = |at: Timestamp| SystemTime::UNIX_EPOCH + at.since(Timestamp::default());
        let (trace, own) = (span.own.trace.into(), span.own.span.into());
        self.0.on_end(SpanData {
            span_context: SpanContext::new(
                trace,
                own,
                TraceFlags::SAMPLED,
                false,
                TraceState::default(),
            ),
            parent_span_id: span.parent.map_or(0, |parent| parent.span).into(),
            parent_span_is_remote: span.parent.is_some(),
            span_kind: SpanKind::Internal,
            name: span.name.into(),
            start_time: time(span.times.0),
            end_time: time(span.times.1),
            attributes: span
                .attributes
                .into_iter()
                .map(|(name, value)| KeyValue::new(format!("trimtab.{name}"), value))
                .collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: span.error.map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder("trimtab").build(),
        });
    }

    /// Exports the spans that are still buffered. Nothing is reported afterwards.
    pub fn close(&self) {
        if let Err(error) = self.0.shutdown_with_timeout(LAST_EXPORT_WAIT) {
            tracing::warn!("some spans were not exported: {error}");
        }
    }
}
