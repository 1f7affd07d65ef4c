//! The `--listen` of `trimtab follow`: its health, and the webhook that has it fetch at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use futures::StreamExt;
use tokio::sync::Notify;

use crate::error::ListenError;
use crate::http::{self, CLIENT_WAIT};
use crate::webhook::Check;

pub const SECRET_VARIABLE: &str = "TRIMTAB_WEBHOOK_SECRET";
/// The largest payload that GitHub or GitLab sends.
const BODY_BYTES: usize = 25 << 20;

/// What the follower's loop and its server share.
#[derive(Default)]
pub struct Signals {
    /// Whether the last fetch and the last apply succeeded.
    pub is_ready: AtomicBool,
    /// Notified by each webhook that passes its check.
    pub pushed: Notify,
}

struct Shared {
    signals: Arc<Signals>,
    secret: Option<String>,
}

/// Listens on `address`, and serves in a background task until the process ends. Without a `secret`,
/// every webhook is refused.
pub async fn start(
    address: &str,
    secret: Option<String>,
    signals: Arc<Signals>,
) -> Result<(), ListenError> {
    let listener = http::bind(address, address).await?;
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/webhook", post(webhook))
        .with_state(Arc::new(Shared { signals, secret }));
    tokio::spawn(http::serve(listener, routes, std::future::pending()));
    Ok(())
}

/// The route needs no token, so its response does not give the error.
async fn readiness(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    if shared.signals.is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "the branch's latest commit is not wholly applied; see `trimtab status`\n",
        )
    }
}

async fn webhook(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    body: Body,
) -> (StatusCode, String) {
    let Some(secret) = &shared.secret else {
        return (
            StatusCode::FORBIDDEN,
            format!("webhooks are off, since {SECRET_VARIABLE} is not set\n"),
        );
    };
    let verify = async {
        let (mut check, mut pieces) = (Check::begin(secret, &headers)?, body.into_data_stream());
        let mut room = BODY_BYTES;
        while let Some(piece) = pieces.next().await {
            let piece = piece.ok()?;
            room = room.checked_sub(piece.len())?;
            check.feed(&piece);
        }
        Some(check.passes())
    };
    if tokio::time::timeout(CLIENT_WAIT, verify).await != Ok(Some(true)) {
        return (
            StatusCode::UNAUTHORIZED,
            format!("the request is not signed with {SECRET_VARIABLE}\n"),
        );
    }
    tracing::info!("a webhook arrived");
    shared.signals.pushed.notify_one();
    (StatusCode::ACCEPTED, "fetching\n".to_owned())
}
