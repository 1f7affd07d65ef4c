//! Serves the web page's static files, which hold no fleet data, and sets the security headers.

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;

/// The files in `page/`. They are built into the binary, even in a debug build.
#[derive(rust_embed::Embed)]
#[folder = "page"]
struct Page;

/// The content security policy. It allows no trusted types, so the browser itself refuses to turn
/// text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = Page::iter().filter_map(|name| Some((Page::get(&name)?, name)));
    files.fold(Router::new(), |routes, (file, name)| {
        let path = format!("/{}", name.trim_end_matches("index.html"));
        let content_type = format!("{}; charset=utf-8", file.metadata.mimetype());
        routes.route(
            &path,
            get(([(header::CONTENT_TYPE, content_type)], file.data)),
        )
    })
}

pub(crate) async fn confine(mut response: Response) -> Response {
    let headers = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    for (name, value) in headers {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
