//! The page's files, which hold no data, and the headers that confine them.

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// With no trusted types allowed, the browser itself refuses to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! asset {
    ($name:literal, $content_type:expr) => {
        (concat!("/", $name), $content_type, include_str!(concat!("page/", $name)))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("actions.js", SCRIPT),
    asset!("api.js", SCRIPT),
    asset!("dead-letters.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("graph.js", SCRIPT),
    asset!("list.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("overview.js", SCRIPT),
    asset!("parts.js", SCRIPT),
    asset!("pauses.js", SCRIPT),
    asset!("plans.js", SCRIPT),
    asset!("resource.js", SCRIPT),
    asset!("timeline.js", SCRIPT),
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |routes, (path, content_type, text)| {
        routes.route(path, get(([(header::CONTENT_TYPE, *content_type)], *text)))
    })
}

pub(super) async fn confine(mut response: Response) -> Response {
    let headers = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
