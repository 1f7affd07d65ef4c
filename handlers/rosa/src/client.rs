//! The client for OCM's clusters API, with login, retries and paging.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_backends::{CallError, Clock, Retries, reply};
use trimtab_schemas::{ErrorClass, RetryPolicy, Timestamp, canonical, limits};
use trimtab_sdk::{Failed, StepContext};

use super::connection::Connection;
use crate::connection::OcmSettings;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: RetryPolicy = RetryPolicy::from_millis(250, 4000, 5);
const PAGE_SIZE: usize = 100;
const MOST_PAGES: usize = 100;
const MOST_TOKENS: usize = 256;
/// The life that is assumed for a token whose reply has no `expires_in`.
const TOKEN_SECONDS: u64 = 300;

#[derive(Debug, thiserror::Error)]
#[error("OCM: {call}: {source}")]
pub(super) struct OcmError {
    call: String,
    source: CallError,
    /// The reply's HTTP status, or `None` if there was no reply.
    status: Option<StatusCode>,
    /// What OCM adds to some refusals, such as the gates that lack an agreement.
    pub(super) details: Vec<Value>,
}

impl OcmError {
    /// Makes a permanent error, for a reply that asking again would not change.
    fn unusable(call: &str, cause: impl Into<String>) -> Self {
        Self {
            call: call.to_owned(),
            source: CallError::permanent(cause.into()),
            status: Some(StatusCode::OK),
            details: Vec::new(),
        }
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }

    pub(super) fn is_bad_request(&self) -> bool {
        self.status == Some(StatusCode::BAD_REQUEST)
    }

    /// Whether the failure may be temporary, so that a retry could succeed.
    pub(super) fn may_pass(&self) -> bool {
        self.source.class() == ErrorClass::Passing
    }
}

/// The cache of access tokens, each with the time to replace it, by a digest of their credentials.
#[derive(Default)]
struct Tokens(Mutex<HashMap<String, (SecretString, Timestamp)>>);

/// What the steps of the OCM types share within one worker.
pub(crate) struct Shared {
    settings: OcmSettings,
    tokens: Tokens,
}

impl Shared {
    pub(crate) fn new(settings: OcmSettings) -> Self {
        Self {
            settings,
            tokens: Tokens::default(),
        }
    }
}

/// The OCM client of one step.
pub(super) struct Ocm<'a> {
    pub(super) connection: Connection,
    pub(super) settings: &'a OcmSettings,
    http: &'a reqwest::Client,
    tokens: &'a Tokens,
    clock: &'a dyn Clock,
    ends_by: Timestamp,
    /// The tokens that this step has used, to be masked in its log.
    used: Mutex<Vec<String>>,
    /// The message of the last call's failure, if that failure may be temporary.
    outage: Mutex<Option<String>>,
}

impl<'a> Ocm<'a> {
    pub(super) fn new(step: &StepContext<'a>, shared: &'a Shared) -> Result<Self, Failed> {
        Ok(Self {
            connection: Connection::deserialize(&step.connection)
                .map_err(|_| Failed::refused("a value in the Account's connection is not text"))?,
            http: step.services.http()?,
            tokens: &shared.tokens,
            settings: &shared.settings,
            clock: &*step.backends.clock,
            ends_by: step.ends_by,
            used: Mutex::default(),
            outage: Mutex::default(),
        })
    }

    pub(super) fn used_tokens(&self) -> Vec<String> {
        self.used.lock().clone()
    }

    /// Whether `failed` came from a temporary failure of a call to OCM.
    pub(super) fn is_outage(&self, failed: &Failed) -> bool {
        self.outage.lock().as_ref() == Some(&failed.cause)
    }

    /// Returns an access token: the cached one, unless `must_be_new` or half its life has passed.
    pub(super) async fn token(&self, must_be_new: bool) -> Result<String, OcmError> {
        let Connection {
            token_url,
            client_id,
            client_secret,
            ..
        } = &self.connection;
        let key = canonical::sha256_hex(
            json!([token_url, client_id, client_secret])
                .to_string()
                .as_bytes(),
        );
        let kept = self
            .tokens
            .0
            .lock()
            .get(&key)
            .filter(|(_, until)| !must_be_new && *until > self.clock.now())
            .cloned();
        let token = if let Some((token, _)) = kept {
            token.expose_secret().to_owned()
        } else {
            let form = [
                ("grant_type", "client_credentials"),
                ("client_id", client_id.text()),
                ("client_secret", client_secret.text()),
            ];
            let reply = self
                .send("log in", true, || self.http.post(token_url).form(&form))
                .await?;
            let missing = || OcmError::unusable("log in", "the reply has no access_token");
            let token = reply["access_token"]
                .as_str()
                .ok_or_else(missing)?
                .to_owned();
            let life = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(TOKEN_SECONDS));
            let mut tokens = self.tokens.0.lock();
            if tokens.len() >= MOST_TOKENS {
                tokens.clear();
            }
            tokens.insert(key, (token.as_str().into(), self.clock.now() + life / 2));
            token
        };
        self.used.lock().push(token.clone());
        Ok(token)
    }

    /// Sends a request, and retries temporary failures while the step has time. A request that is
    /// not `repeatable` is sent again only after a 429, which says that OCM did nothing.
    async fn send(
        &self,
        call: &str,
        repeatable: bool,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Value, OcmError> {
        let mut retries = Retries::new(RETRY);
        loop {
            let (error, asked_pause) = match self.send_once(call, request()).await {
                Ok(body) => return Ok(body),
                Err(failure) => failure,
            };
            let may_repeat = error.may_pass()
                && (repeatable || error.status == Some(StatusCode::TOO_MANY_REQUESTS));
            let pause = retries
                .next_pause(self.clock.fresh_id().seed())
                .map(|own| own.max(asked_pause.unwrap_or_default()));
            let Some(pause) = pause.filter(|pause| {
                may_repeat && self.clock.now() + *pause + CALL_TIMEOUT <= self.ends_by
            }) else {
                *self.outage.lock() = error.may_pass().then(|| error.to_string());
                return Err(error);
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Sends a request once. An error comes with the pause that OCM's `Retry-After` asks for, if
    /// any.
    async fn send_once(
        &self,
        call: &str,
        request: RequestBuilder,
    ) -> Result<Value, (OcmError, Option<Duration>)> {
        let unanswered = |source| {
            (
                OcmError {
                    call: call.to_owned(),
                    source,
                    status: None,
                    details: Vec::new(),
                },
                None,
            )
        };
        // Send nothing after the step's deadline: this worker may have been frozen, and another may
        // hold the lease now.
        let left = self
            .ends_by
            .since(self.clock.now())
            .saturating_sub(Duration::from_secs(1));
        if left.is_zero() {
            return Err(unanswered(CallError::passing("the step ran out of time")));
        }
        let reply = request
            .header("accept", "application/json")
            .timeout(left.min(CALL_TIMEOUT))
            .send()
            .await;
        let reply = reply.map_err(|error| unanswered(CallError::of(error.without_url())))?;
        let pause = reply
            .headers()
            .get("retry-after")
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .map(Duration::from_secs);
        let (status, bytes) = (
            reply.status(),
            reply::body_of(reply).await.map_err(unanswered)?,
        );
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() {
            return Ok(body);
        }
        let reason = ["reason", "error_description", "error"]
            .into_iter()
            .find_map(|name| body[name].as_str());
        let cause = reason.map_or_else(
            || status.to_string(),
            |reason| format!("{status}: {}", limits::clip(reason, 600)),
        );
        let details = body["details"].as_array().cloned().unwrap_or_default();
        let class = match status.as_u16() {
            429 | 500.. => ErrorClass::Passing,
            401 | 403 => ErrorClass::NeedsPerson,
            _ => ErrorClass::Permanent,
        };
        Err((
            OcmError {
                call: call.to_owned(),
                source: CallError::new(class, cause),
                status: Some(status),
                details,
            },
            pause,
        ))
    }

    /// Calls the API, and after a 401 tries once more with a new token. `route` holds the path's
    /// segments below `/api/clusters_mgmt/v1`.
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<T, OcmError> {
        let call = format!("{method} {}", route.join("/"));
        let unusable = |cause: String| OcmError::unusable(&call, cause);
        let mut url =
            Url::parse(&self.connection.url).map_err(|error| unusable(error.to_string()))?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments
                .pop_if_empty()
                .extend(["api", "clusters_mgmt", "v1"])
                .extend(route);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut is_second_try = false;
        loop {
            let token = self.token(is_second_try).await?;
            let request = || {
                body.into_iter().fold(
                    self.http
                        .request(method.clone(), url.clone())
                        .bearer_auth(&token),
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

    /// Returns the items of every page. Too many pages are an error, since the caller would take a
    /// partial list for a whole one.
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
                .call(
                    Method::GET,
                    route,
                    &[query, &[("size", &size), ("page", &number)]].concat(),
                    None,
                )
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

    /// Asks whether OCM would create `body`, and creates nothing.
    pub(super) async fn try_creating(&self, route: &[&str], body: &Value) -> Result<(), OcmError> {
        self.call::<Value>(Method::POST, route, &[("dryRun", "true")], Some(body))
            .await
            .map(drop)
    }

    pub(super) async fn write(
        &self,
        method: Method,
        route: &[&str],
        body: &Value,
    ) -> Result<(), OcmError> {
        self.call::<Value>(method, route, &[], Some(body))
            .await
            .map(drop)
    }

    pub(super) async fn delete(&self, route: &[&str]) -> Result<(), OcmError> {
        match self.call::<Value>(Method::DELETE, route, &[], None).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
