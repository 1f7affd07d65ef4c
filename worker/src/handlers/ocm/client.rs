//! Calls to OCM's clusters API.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_backends::{Clock, chain, reply};
use trimtab_schemas::{RetryPolicy, Timestamp, canonical, limits};

use super::connection::Connection;
use crate::handlers::{Failed, Step};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: RetryPolicy = RetryPolicy::from_millis(250, 4000, 5);
const PAGE_SIZE: usize = 100;
const MOST_PAGES: usize = 100;
const MOST_TOKENS: usize = 256;
/// For a token that does not say.
const TOKEN_SECONDS: u64 = 300;

#[derive(Debug, thiserror::Error)]
#[error("OCM: {call}: {cause}")]
pub(super) struct OcmError {
    call: String,
    cause: String,
    /// `None` if there was no answer.
    status: Option<StatusCode>,
    /// What OCM adds to some refusals, such as the gates that lack an agreement.
    pub(super) details: Vec<Value>,
}

impl OcmError {
    /// For an answer that asking again would not change.
    fn unusable(call: &str, cause: impl Into<String>) -> Self {
        Self { call: call.to_owned(), cause: cause.into(), status: Some(StatusCode::OK), details: Vec::new() }
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }

    pub(super) fn is_bad_request(&self) -> bool {
        self.status == Some(StatusCode::BAD_REQUEST)
    }

    pub(super) fn may_pass(&self) -> bool {
        self.status.is_none_or(|status| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS)
    }
}

/// Access tokens and when to replace each, by a digest of their credentials.
#[derive(Default)]
pub(in crate::handlers) struct Tokens(Mutex<HashMap<String, (String, Timestamp)>>);

pub(super) struct Ocm<'a> {
    pub(super) connection: Connection,
    http: &'a reqwest::Client,
    tokens: &'a Tokens,
    clock: &'a dyn Clock,
    ends_by: Timestamp,
    /// The tokens that it has used, to be masked.
    used: Mutex<Vec<String>>,
    /// The last failure, if that may pass.
    outage: Mutex<Option<String>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Ocm<'a> {
    pub(super) fn new(step: &Step<'a>) -> Result<Self, Failed> {
        Ok(Self {
            connection: Connection::deserialize(&step.connection)
                .map_err(|_| Failed::refused("a value of its connection is not text"))?,
            http: step.services.http()?,
            tokens: &step.services.ocm_tokens,
            clock: &*step.backends.clock,
            ends_by: step.ends_by,
            used: Mutex::default(),
            outage: Mutex::default(),
        })
    }

    pub(super) fn used_tokens(&self) -> Vec<String> {
        locked(&self.used).clone()
    }

    /// Whether `failed` is only OCM being away.
    pub(super) fn is_outage(&self, failed: &Failed) -> bool {
        locked(&self.outage).as_ref() == Some(&failed.cause)
    }

    /// A token is replaced at half its life.
    pub(super) async fn token(&self, must_be_new: bool) -> Result<String, OcmError> {
        let Connection { token_url, client_id, client_secret, .. } = &self.connection;
        let key = canonical::sha256_hex(json!([token_url, client_id, client_secret]).to_string().as_bytes());
        let kept = locked(&self.tokens.0)
            .get(&key)
            .filter(|(_, until)| !must_be_new && *until > self.clock.now())
            .cloned();
        let token = if let Some((token, _)) = kept {
            token
        } else {
            let form = [
                ("grant_type", "client_credentials"),
                ("client_id", client_id.text()),
                ("client_secret", client_secret.text()),
            ];
            let reply = self.send("log in", true, || self.http.post(token_url).form(&form)).await?;
            let missing = || OcmError::unusable("log in", "the reply has no access_token");
            let token = reply["access_token"].as_str().ok_or_else(missing)?.to_owned();
            let life = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(TOKEN_SECONDS));
            let mut tokens = locked(&self.tokens.0);
            if tokens.len() >= MOST_TOKENS {
                tokens.clear();
            }
            tokens.insert(key, (token.clone(), self.clock.now() + life / 2));
            token
        };
        locked(&self.used).push(token.clone());
        Ok(token)
    }

    /// What is not `repeatable` is sent again only after a 429, which says that it did nothing.
    async fn send(
        &self,
        call: &str,
        repeatable: bool,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Value, OcmError> {
        let mut failures = 0;
        loop {
            let (error, asked_pause) = match self.send_once(call, request()).await {
                Ok(body) => return Ok(body),
                Err(failure) => failure,
            };
            failures += 1;
            let pause =
                asked_pause.unwrap_or_default().max(RETRY.delay(failures, self.clock.fresh_id().seed()));
            let may_repeat =
                error.may_pass() && (repeatable || error.status == Some(StatusCode::TOO_MANY_REQUESTS));
            if !may_repeat
                || failures == RETRY.attempts
                || self.clock.now() + pause + CALL_TIMEOUT > self.ends_by
            {
                *locked(&self.outage) = error.may_pass().then(|| error.to_string());
                return Err(error);
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// A failure comes with the pause that OCM asks for, if any.
    async fn send_once(
        &self,
        call: &str,
        request: RequestBuilder,
    ) -> Result<Value, (OcmError, Option<Duration>)> {
        let unanswered = |cause: String| (OcmError { status: None, ..OcmError::unusable(call, cause) }, None);
        // A worker that was frozen must send nothing more: another may have its lease.
        let left = self.ends_by.since(self.clock.now()).saturating_sub(Duration::from_secs(1));
        if left.is_zero() {
            return Err(unanswered("the step ran out of time".to_owned()));
        }
        let reply = request.header("accept", "application/json").timeout(left.min(CALL_TIMEOUT)).send().await;
        let reply = reply.map_err(|error| unanswered(chain(&error.without_url())))?;
        let pause = reply
            .headers()
            .get("retry-after")
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .map(Duration::from_secs);
        let (status, bytes) = (reply.status(), reply::body_of(reply).await.map_err(unanswered)?);
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() {
            return Ok(body);
        }
        let reason =
            ["reason", "error_description", "error"].into_iter().find_map(|name| body[name].as_str());
        let cause = reason
            .map_or_else(|| status.to_string(), |reason| format!("{status}: {}", limits::clip(reason, 600)));
        let details = body["details"].as_array().cloned().unwrap_or_default();
        Err((OcmError { call: call.to_owned(), cause, status: Some(status), details }, pause))
    }

    /// `route` is below `/api/clusters_mgmt/v1`, a segment at a time.
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<T, OcmError> {
        let call = format!("{method} {}", route.join("/"));
        let unusable = |cause: String| OcmError::unusable(&call, cause);
        let mut url = Url::parse(&self.connection.url).map_err(|error| unusable(error.to_string()))?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "clusters_mgmt", "v1"]).extend(route);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut is_second_try = false;
        loop {
            let token = self.token(is_second_try).await?;
            let request = || {
                body.into_iter().fold(
                    self.http.request(method.clone(), url.clone()).bearer_auth(&token),
                    RequestBuilder::json,
                )
            };
            match self.send(&call, method != Method::POST, request).await {
                Err(error) if error.status == Some(StatusCode::UNAUTHORIZED) && !is_second_try => {
                    is_second_try = true
                }
                reply => {
                    return T::deserialize(reply?)
                        .map_err(|error| unusable(format!("its reply cannot be read: {error}")));
                }
            }
        }
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, route: &[&str]) -> Result<T, OcmError> {
        self.call(Method::GET, route, &[], None).await
    }

    /// A list that was cut short would pass for a whole one, so that is an error.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        route: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, OcmError> {
        #[derive(Deserialize)]
        struct Page<T> {
            #[serde(default = "Vec::new")]
            items: Vec<T>,
        }
        let mut all = Vec::new();
        for number in 1..=MOST_PAGES {
            let (size, number) = (PAGE_SIZE.to_string(), number.to_string());
            let page: Page<T> = self
                .call(Method::GET, route, &[query, &[("size", &size), ("page", &number)]].concat(), None)
                .await?;
            let is_last = page.items.len() < PAGE_SIZE;
            all.extend(page.items);
            if is_last {
                return Ok(all);
            }
        }
        Err(OcmError::unusable(
            &format!("GET {}", route.join("/")),
            format!("it has over {MOST_PAGES} pages"),
        ))
    }

    /// Asks whether OCM would create this, and creates nothing.
    pub(super) async fn try_creating(&self, route: &[&str], body: &Value) -> Result<(), OcmError> {
        self.call::<Value>(Method::POST, route, &[("dryRun", "true")], Some(body)).await.map(drop)
    }

    pub(super) async fn write(&self, method: Method, route: &[&str], body: &Value) -> Result<(), OcmError> {
        self.call::<Value>(method, route, &[], Some(body)).await.map(drop)
    }

    pub(super) async fn delete(&self, route: &[&str]) -> Result<(), OcmError> {
        match self.call::<Value>(Method::DELETE, route, &[], None).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
