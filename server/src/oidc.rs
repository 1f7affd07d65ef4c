//! Talks to the OpenID Connect provider: the code flow, with PKCE.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_backends::{CallError, reply};

use crate::error::{ApiError, SettingError};
use crate::policy::Provider;

const SECRET_VARIABLE: &str = "TRIMTAB_OIDC_CLIENT_SECRET";
const CALL_TIME: Duration = Duration::from_secs(10);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub(crate) struct Oidc {
    pub(crate) provider: Provider,
    issuer: IssuerUrl,
    secret: Option<ClientSecret>,
    redirect: RedirectUrl,
    http: reqwest::Client,
}

/// What ties the end of a sign-in to its start. The browser that began it keeps this, so no other
/// can finish it, and the server keeps nothing for a stranger.
#[derive(Serialize, Deserialize)]
pub(crate) struct Flow {
    state: String,
    nonce: String,
    verifier: String,
}

pub(crate) struct Person {
    pub(crate) name: String,
    pub(crate) groups: Vec<String>,
}

impl Oidc {
    /// `page` is where the provider sends people back to.
    pub(crate) fn new(provider: Provider, page: &url::Url) -> Result<Self, SettingError> {
        let is_safe = |issuer: &IssuerUrl| match issuer.url().host() {
            _ if issuer.url().scheme() == "https" => true,
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(url::Host::Domain("localhost")),
        };
        let issuer = IssuerUrl::new(provider.issuer.clone()).ok().filter(is_safe);
        let http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(CALL_TIME)
            .build();
        Ok(Self {
            issuer: issuer.ok_or_else(|| {
                SettingError("--access: the `issuer` must be an https:// URL".to_owned())
            })?,
            secret: std::env::var(SECRET_VARIABLE)
                .ok()
                .map(|secret| secret.trim().to_owned())
                .filter(|secret| !secret.is_empty())
                .map(ClientSecret::new),
            redirect: RedirectUrl::from_url(page.clone()),
            http: http
                .map_err(|error| SettingError(format!("cannot make an HTTP client: {error}")))?,
            provider,
        })
    }

    async fn send(http: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, CallError> {
        let answer = http
            .execute(request.try_into().map_err(CallError::of)?)
            .await
            .map_err(CallError::of)?;
        let mut response = HttpResponse::default();
        (*response.status_mut(), *response.headers_mut()) =
            (answer.status(), answer.headers().clone());
        *response.body_mut() = reply::body_of(answer).await?;
        Ok(response)
    }

    /// Reads the provider's endpoints and keys afresh, so that a rotated key needs no restart.
    async fn client(&self) -> Result<Client, ApiError> {
        let http = self.http.clone();
        let found = CoreProviderMetadata::discover_async(self.issuer.clone(), &move |request| {
            Self::send(http.clone(), request)
        })
        .await;
        let metadata = found.map_err(|error| {
            ApiError::Unavailable(format!(
                "cannot use the provider {}: {}",
                *self.issuer,
                reply::explain(&error)
            ))
        })?;
        let client = CoreClient::from_provider_metadata(
            metadata,
            ClientId::new(self.provider.client_id.clone()),
            self.secret.clone(),
        );
        Ok(client.set_redirect_uri(self.redirect.clone()))
    }

    /// Returns the provider's address at which a person signs in.
    pub(crate) async fn start(&self) -> Result<(url::Url, Flow), ApiError> {
        let (client, (challenge, verifier)) =
            (self.client().await?, PkceCodeChallenge::new_random_sha256());
        let (address, state, nonce) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(
                self.provider
                    .scopes
                    .iter()
                    .filter(|scope| *scope != "openid")
                    .cloned()
                    .map(Scope::new),
            )
            .set_pkce_challenge(challenge)
            .url();
        Ok((
            address,
            Flow {
                state: state.into_secret(),
                nonce: nonce.secret().clone(),
                verifier: verifier.into_secret(),
            },
        ))
    }

    /// Exchanges the `code` that came back with `state`, and returns who the provider vouches for.
    pub(crate) async fn finish(
        &self,
        code: String,
        state: &str,
        flow: Flow,
    ) -> Result<Person, ApiError> {
        let failed = |cause: String| ApiError::Invalid(format!("the sign-in failed: {cause}"));
        if state != flow.state {
            return Err(failed(
                "it was begun in another tab; begin again".to_owned(),
            ));
        }
        let (client, http) = (self.client().await?, self.http.clone());
        let exchange = client
            .exchange_code(AuthorizationCode::new(code))
            .map_err(|error| failed(error.to_string()))?;
        let answer = exchange
            .set_pkce_verifier(PkceCodeVerifier::new(flow.verifier))
            .request_async(&move |request| Self::send(http.clone(), request))
            .await;
        let answer = answer.map_err(|error| failed(reply::explain(&error)))?;
        let token = answer
            .id_token()
            .ok_or_else(|| failed("the provider gave no ID token".to_owned()))?;
        token
            .claims(&client.id_token_verifier(), &Nonce::new(flow.nonce))
            .map_err(|error| failed(reply::explain(&error)))?;
        // The token is verified now. Its claims are read by name, since providers differ in those.
        let payload = token
            .to_string()
            .split('.')
            .nth(1)
            .and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claims = serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default();
        person(&claims, &self.provider).map_err(failed)
    }
}

fn person(claims: &Value, provider: &Provider) -> Result<Person, String> {
    let is_usable = |claim: &&str| *claim != "email" || claims["email_verified"] != false;
    let wanted = provider
        .name_claim
        .as_deref()
        .map_or(vec!["preferred_username", "email", "sub"], |claim| {
            vec![claim]
        });
    let name = wanted.iter().copied().filter(is_usable).find_map(|claim| {
        claims[claim]
            .as_str()
            .filter(|name| !name.trim().is_empty())
    });
    let groups = match &claims[&provider.groups_claim] {
        Value::Array(groups) => &groups[..],
        one => std::slice::from_ref(one),
    };
    Ok(Person {
        name: name
            .ok_or_else(|| format!("the ID token has no verified claim `{}`", wanted[0]))?
            .replace(char::is_control, " "),
        groups: groups
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
    })
}
