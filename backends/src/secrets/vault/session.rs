//! Calls to Vault under a token that is fetched, renewed and replaced as need be.

use std::time::Duration;

use reqwest::header::HeaderValue;
use reqwest::{Certificate, Client, Method, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tracing::warn;
use trimtab_schemas::{ErrorClass, RetryPolicy};

use super::settings::{Login, VaultSettings};
use crate::{CallError, Retries, reply};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_RETRY: RetryPolicy = RetryPolicy::from_millis(100, 1000, 3);
const RENEWAL_RETRY: RetryPolicy = RetryPolicy::from_millis(500, 30_000, u32::MAX);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const INDEX: &str = "X-Vault-Index";
const OWN_TOKEN: &str = "auth/token/lookup-self";

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) body: Value,
}

impl Reply {
    pub(super) fn success(self) -> Result<Value, CallError> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let errors = self.body["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let words: Vec<&str> = errors.flat_map(str::split_whitespace).collect();
        let class = if self.status == StatusCode::FORBIDDEN {
            ErrorClass::NeedsPerson
        } else {
            ErrorClass::Passing
        };
        Err(CallError::new(
            class,
            format!("{} {}", self.status, words.join(" ")).trim_end(),
        ))
    }
}

pub(super) struct Session {
    client: Client,
    base: Url,
    namespace: Option<String>,
    login: Login,
    token: Mutex<Option<SecretString>>,
    /// Names the latest write that this process has made, so that a replica does not answer from
    /// before it.
    index: Mutex<Option<HeaderValue>>,
}

impl Session {
    pub(super) fn new(settings: &VaultSettings) -> Result<Self, CallError> {
        let base = settings
            .get("VAULT_ADDR")
            .ok_or_else(|| CallError::permanent("set VAULT_ADDR"))?;
        let base = Url::parse(&base)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut client = Client::builder().timeout(CALL_TIMEOUT);
        if let Some(file) = settings.get("VAULT_CACERT") {
            let unreadable =
                |cause: CallError| cause.within(format!("VAULT_CACERT: cannot read {file}"));
            let pem = std::fs::read(&file).map_err(|error| unreadable(CallError::of(error)))?;
            client = client.tls_certs_only(
                Certificate::from_pem_bundle(&pem)
                    .map_err(|error| unreadable(CallError::of(error)))?,
            );
        }
        Ok(Self {
            base: base.ok_or_else(|| {
                CallError::permanent("VAULT_ADDR must be an http:// or https:// URL")
            })?,
            client: client.build().map_err(CallError::of)?,
            namespace: settings.get("VAULT_NAMESPACE"),
            login: settings.login()?,
            token: Mutex::default(),
            index: Mutex::default(),
        })
    }

    pub(super) fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    /// Calls Vault, and logs in again if the token has expired. So a 403 in the returned reply
    /// comes from a policy, and not from an expired token.
    pub(super) async fn call(
        &self,
        method: Method,
        route: &str,
        version: Option<u64>,
        body: Option<&Value>,
    ) -> Result<Reply, CallError> {
        let token = self.token(None).await?;
        let reply = self
            .send(Some(&token), method.clone(), route, version, body)
            .await?;
        if reply.status != StatusCode::FORBIDDEN {
            return Ok(reply);
        }
        // Find out whether the token is still valid. Two probes are needed: only the `default`
        // policy lets a token look itself up, but any token may ask for the mount of a path that it
        // uses.
        for probe in [OWN_TOKEN, &format!("sys/internal/ui/mounts/{route}")] {
            if self
                .send(Some(&token), Method::GET, probe, None, None)
                .await?
                .status
                .is_success()
            {
                return Ok(reply);
            }
        }
        self.send(
            Some(&self.token(Some(&token)).await?),
            method,
            route,
            version,
            body,
        )
        .await
    }

    /// Returns the current token. Logs in first if there is none, or if it is the `spent` one.
    async fn token(&self, spent: Option<&SecretString>) -> Result<SecretString, CallError> {
        let mut held = self.token.lock().await;
        if let Some(token) = held
            .as_ref()
            .filter(|token| Some(token.expose_secret()) != spent.map(ExposeSecret::expose_secret))
        {
            return Ok(token.clone());
        }
        let (mount, body) = match &self.login {
            Login::Token(_) if spent.is_some() => {
                // The error is a passing one: another worker may have a token that works, so this
                // worker must not fail the run.
                return Err(CallError::passing(
                    "permission denied: VAULT_TOKEN is wrong or has expired",
                ));
            }
            Login::Token(token) => return Ok(token.clone()),
            Login::AppRole {
                mount,
                role_id,
                secret_id,
            } => (
                mount,
                json!({"role_id": role_id, "secret_id": secret_id.as_ref().map(ExposeSecret::expose_secret)}),
            ),
            // Kubernetes rotates the file, so it is read at each login.
            Login::Kubernetes {
                mount,
                role,
                token_file,
            } => match tokio::fs::read_to_string(token_file).await {
                Ok(jwt) => (mount, json!({"role": role, "jwt": jwt.trim()})),
                Err(error) => {
                    return Err(CallError::of(error)
                        .within(format!("cannot read {}", token_file.display())));
                }
            },
        };
        let reply = self
            .send(
                None,
                Method::POST,
                &format!("auth/{mount}/login"),
                None,
                Some(&body),
            )
            .await?;
        let reply = reply.success().map_err(|cause| {
            CallError::passing(format!("the login at auth/{mount} failed: {cause}"))
        })?;
        let token = reply["auth"]["client_token"]
            .as_str()
            .ok_or_else(|| CallError::passing("the login gave no token"))?;
        Ok(held.insert(token.into()).clone())
    }

    async fn send(
        &self,
        token: Option<&SecretString>,
        method: Method,
        route: &str,
        version: Option<u64>,
        body: Option<&Value>,
    ) -> Result<Reply, CallError> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(route.split('/'));
        }
        url.set_query(
            version
                .map(|version| format!("version={version}"))
                .as_deref(),
        );
        let mut retries = Retries::new(CALL_RETRY);
        loop {
            let mut request = self.client.request(method.clone(), url.clone());
            for (name, value) in [
                ("X-Vault-Token", token.map(ExposeSecret::expose_secret)),
                ("X-Vault-Namespace", self.namespace.as_deref()),
            ] {
                request = value
                    .into_iter()
                    .fold(request, |request, value| request.header(name, value));
            }
            if let Some(index) = self.index.lock().await.clone() {
                request = request
                    .header(INDEX, index)
                    .header("X-Vault-Inconsistent", "forward-active-node");
            }
            let sent = body
                .into_iter()
                .fold(request, |request, body| request.json(body))
                .send()
                .await;
            let may_pass = match &sent {
                // Status 412 comes from a replica that has not caught up.
                Ok(reply) => matches!(reply.status().as_u16(), 412 | 429 | 500..),
                Err(error) => !error.is_timeout(),
            };
            if !may_pass || !retries.wait().await {
                let reply = sent.map_err(|error| CallError::of(error.without_url()))?;
                if let Some(index) = reply.headers().get(INDEX) {
                    *self.index.lock().await = Some(index.clone());
                }
                let (status, bytes) = (reply.status(), reply::body_of(reply).await?);
                return Ok(Reply {
                    status,
                    body: serde_json::from_slice(&bytes).unwrap_or_default(),
                });
            }
        }
    }

    /// Keeps renewing the token at half its lifetime. If it expires anyway, it is replaced at its
    /// next use.
    pub(super) async fn keep_alive(&self, name: &str) {
        let mut failures = 0u32;
        loop {
            let pause = match self.renew().await {
                Ok(life) => {
                    failures = 0;
                    life.map_or(LONGEST_PAUSE, |life| {
                        (life / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                    })
                }
                Err(cause) => {
                    failures = failures.saturating_add(1);
                    warn!("{name}: cannot renew the token: {cause}");
                    RENEWAL_RETRY.delay(failures, 0)
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Renews the token and returns its new lifetime, or `None` if it cannot be renewed.
    async fn renew(&self) -> Result<Option<Duration>, CallError> {
        let own = self
            .send(
                Some(&self.token(None).await?),
                Method::GET,
                OWN_TOKEN,
                None,
                None,
            )
            .await?;
        // A token that may not look itself up may not renew itself either.
        if own.status == StatusCode::FORBIDDEN || own.success()?["data"]["renewable"] != true {
            return Ok(None);
        }
        let renewed = self
            .call(Method::POST, "auth/token/renew-self", None, None)
            .await?
            .success()?;
        Ok(renewed["auth"]["lease_duration"]
            .as_u64()
            .map(Duration::from_secs))
    }
}
