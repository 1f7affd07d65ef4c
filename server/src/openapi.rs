//! The parts of the OpenAPI document that no single route owns. `utoipa` makes the rest from the
//! routes' types.

use std::sync::Arc;

use axum::{Extension, Json};
use utoipa::ToSchema;
use utoipa::openapi::schema::AnyOf;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, OpenApi, Ref, RefOr, ResponseBuilder, Schema};

use crate::error::ErrorBody;

const ERRORS: &str = "400: bad input. 401: no token, or a wrong one. 403: the caller lacks the role, or another origin or host name. \
    404: no such thing. 408: the body did not arrive in time. 409: the present state does not allow it. \
    413, 415: the body is too large, or not JSON. 503: the store or queue failed, or the server is busy.";

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "trimtab",
        version = "1",
        description = "The bearer token is needed if the server has TRIMTAB_API_TOKEN or --access. Answers may gain fields."
    ),
    servers((url = "/api/v1")),
    security(("token" = []), ()),
    components(schemas(ErrorBody))
)]
struct Frame;

/// The document before any route is added.
pub(crate) fn frame() -> OpenApi {
    let mut frame = <Frame as utoipa::OpenApi>::openapi();
    frame.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    frame
        .components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    frame
}

/// Finishes the document once the routes are in it. That adds the error response, which all routes
/// share.
pub(crate) fn complete(mut document: OpenApi) -> OpenApi {
    let error_body = ContentBuilder::new()
        .schema(Some(Ref::from_schema_name(ErrorBody::name())))
        .build();
    let error = ResponseBuilder::new()
        .description(ERRORS)
        .content("application/json", error_body)
        .build();
    for item in document.paths.paths.values_mut() {
        for operation in item.get.iter_mut().chain(&mut item.post) {
            operation
                .responses
                .responses
                .insert("default".to_owned(), error.clone().into());
        }
    }
    let schemas = &mut document.components.get_or_insert_default().schemas;
    schemas
        .entry("HistoryDetails".to_owned())
        .and_modify(allow_overlap);
    document
}

/// Turns the `oneOf` that `utoipa` gives an untagged enum into `anyOf`. The variants share fields,
/// so a value may fit several, which `oneOf` forbids.
fn allow_overlap(schema: &mut RefOr<Schema>) {
    if let RefOr::T(Schema::OneOf(variants)) = schema {
        let mut any = AnyOf::new();
        any.items = std::mem::take(&mut variants.items);
        *schema = Schema::AnyOf(any).into();
    }
}

/// This document
#[utoipa::path(
    get,
    path = "/openapi.json",
    operation_id = "getOpenApi",
    responses((status = 200, description = "OK", body = Object)),
)]
pub(crate) async fn document(Extension(document): Extension<Arc<OpenApi>>) -> Json<Arc<OpenApi>> {
    Json(document)
}
