//! Traces, as an OTLP collector gets them.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::support::{Sandbox, after, block_on, path, resource};

/// Gives its URL, and the spans that it has been sent.
pub(crate) fn collector() -> (String, Arc<Mutex<Vec<Span>>>) {
    let (listener, spans) = (
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let (url, received) = (
        format!("http://{}", listener.local_addr().unwrap()),
        spans.clone(),
    );
    let receive = move |body: axum::body::Bytes| async move {
        let scopes = ExportTraceServiceRequest::decode(body)
            .unwrap()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        received
            .lock()
            .unwrap()
            .extend(scopes.flat_map(|scope| scope.spans));
    };
    listener.set_nonblocking(true).unwrap();
    let routes = axum::Router::new().route("/v1/traces", axum::routing::post(receive));
    std::thread::spawn(move || {
        block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).await
        })
    });
    (url, spans)
}

#[test]
fn one_trace_goes_from_apply_through_the_queue_to_a_run_and_its_dependant() {
    let (mut sandbox, (url, spans)) = (Sandbox::local(), collector());
    sandbox.declare(&[resource("a", ""), resource("b", &after("a"))]);
    sandbox.up(0);
    sandbox.set("OTEL_EXPORTER_OTLP_ENDPOINT", url);
    sandbox.declare(&[resource("a", "spec: {n: 2}"), resource("b", &after("a"))]);
    sandbox.ok("apply source");
    let mut worker = sandbox.worker();
    sandbox.wait(0);
    assert_eq!(worker.terminate(), Some(0));

    let spans = spans.lock().unwrap();
    let child = |parent: &[u8], name: &str, of: &str| {
        let is_it = |span: &&Span| {
            span.parent_span_id == parent
                && span.name == name
                && format!("{:?}", span.attributes).contains(of)
        };
        spans
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("no {name} of {of} in {spans:#?}"))
    };
    let apply = child(&[], "apply", "default");
    child(&apply.span_id, "wake-up", &path("a"));
    let parent = child(&apply.span_id, "run", &path("a"));
    child(&parent.span_id, "wake-up", &path("b"));
    assert_eq!(
        child(&parent.span_id, "run", &path("b")).trace_id,
        apply.trace_id
    );
}
