//! The client of `--server`, with which a command goes through the API and needs no store.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use trimtab_backends::reply;

use crate::exit::UsageError;

const TOKEN_VARIABLE: &str = "TRIMTAB_API_TOKEN";
/// A little longer than the server takes before it answers that it is still working.
const CALL_TIME: Duration = Duration::from_secs(130);

/// A query's parameters. Those that are `None` are left out.
pub(crate) type Query<'a> = [(&'a str, Option<String>)];

#[derive(Debug)]
pub(crate) struct Remote {
    page: Url,
    http: reqwest::Client,
}

/// The server's answer that what a call named does not exist.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NotFound(String);

/// Parses the address of the page, and gives it a final slash.
pub(crate) fn page_url(flag: &str, text: &str) -> Result<Url, UsageError> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.query().is_none()
    };
    // People paste the address of a view, or of the API.
    let page = text.trim().split('#').next().unwrap_or_default();
    let url = Url::parse(&format!(
        "{}/",
        page.trim_end_matches('/').trim_end_matches("/api/v1")
    ))
    .ok()
    .filter(is_plain);
    url.ok_or_else(|| {
        UsageError(format!(
            "{flag}: expected the address of the page, such as https://trimtab.example.com"
        ))
    })
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.page.fmt(f)
    }
}

impl Remote {
    pub(crate) fn new(address: &str) -> Result<Self> {
        Ok(Self {
            page: page_url("--server", address)?,
            http: reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .timeout(CALL_TIME)
                .build()?,
        })
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        route: &str,
        query: &Query<'_>,
    ) -> Result<T> {
        Ok(self.page_of(route, query, "").await?.0)
    }

    /// Like [`get`](Self::get), and also returns the header `next`, which leads to the next page.
    pub(crate) async fn page_of<T: DeserializeOwned>(
        &self,
        route: &str,
        query: &Query<'_>,
        next: &str,
    ) -> Result<(T, Option<String>)> {
        let mut url = self.page.join(&format!("api/v1/{route}"))?;
        url.query_pairs_mut().extend_pairs(
            query
                .iter()
                .filter_map(|(name, value)| Some((name, value.as_ref()?))),
        );
        self.send(self.http.get(url), next).await
    }

    /// Calls an action. The server records `who`'s name only if the token has no verified one.
    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        mut body: Value,
        who: &trimtab_fleet::Who,
    ) -> Result<T> {
        (body["by"], body["reason"]) = (who.name().into(), who.reason.clone().into());
        let url = self.page.join(&format!("api/v1/{route}"))?;
        Ok(self.send(self.http.post(url).json(&body), "").await?.0)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        mut request: RequestBuilder,
        header: &str,
    ) -> Result<(T, Option<String>)> {
        if let Ok(token) = std::env::var(TOKEN_VARIABLE) {
            request = request.bearer_auth(token.trim());
        }
        let response = request.send().await.map_err(|error| {
            anyhow!(
                "cannot reach {self}: {}",
                reply::explain(&error.without_url())
            )
        })?;
        let (status, next) = (
            response.status(),
            response
                .headers()
                .get(header)
                .and_then(|value| value.to_str().ok())
                .map(str::to_owned),
        );
        if status.is_success() {
            return Ok((
                response.json().await.with_context(|| {
                    format!("the answer of {self} is not one that this trimtab reads")
                })?,
                next,
            ));
        }
        let refusal = response.json::<Value>().await.unwrap_or_default();
        match (status, refusal["error"].as_str()) {
            (StatusCode::UNAUTHORIZED, _) => bail!(
                "{self} needs a valid token in {TOKEN_VARIABLE}; to get your own, sign in there and choose \"Token\""
            ),
            (StatusCode::NOT_FOUND, Some(cause)) => Err(NotFound(cause.to_owned()).into()),
            (_, Some(cause)) => bail!("{cause}"),
            (_, None) => bail!("{self} answers {status}; is that the address of trimtab's page?"),
        }
    }
}
