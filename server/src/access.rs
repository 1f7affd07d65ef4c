//! Access control: checks each request's host name, origin and token.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};

use trimtab_backends::Backends;
use trimtab_backends::store::sessions;

use crate::app::App;
use crate::caller::Caller;
use crate::error::{ApiError, SettingError};
use crate::oidc::Oidc;
use crate::policy::{Grant, Policy};

pub(crate) const TOKEN_VARIABLE: &str = "TRIMTAB_API_TOKEN";
/// Only a token that starts like this is looked up in the store.
pub(crate) const SESSION_PREFIX: &str = "session-";

/// A name from `--allowed-hosts`, perhaps with a port.
#[derive(Clone, Debug)]
pub(crate) struct AllowedHost(Authority);

impl AllowedHost {
    pub(crate) fn parse(text: &str) -> Result<Self, SettingError> {
        let name = text
            .trim()
            .parse()
            .ok()
            .filter(|_| !text.contains(['*', '@']));
        name.map(Self).ok_or_else(|| {
            SettingError(format!(
                "--allowed-hosts: `{text}` is not a host name, such as trimtab.example.com"
            ))
        })
    }
}

pub(crate) struct Access {
    /// The token's SHA-256. Digests are compared, so that timing reveals nothing about the token.
    token_digest: Option<[u8; 32]>,
    hosts: Vec<AllowedHost>,
    loopback_only: bool,
    /// Whether every request is let in, since neither a token nor `--access` is set.
    is_open: bool,
    pub(crate) policy: Policy,
    pub(crate) oidc: Option<Oidc>,
}

impl Access {
    pub(crate) fn new(
        token: Option<&str>,
        hosts: Vec<AllowedHost>,
        addresses: &[SocketAddr],
        policy: Option<Policy>,
        page: Option<&url::Url>,
    ) -> Result<Self, SettingError> {
        let token = token.map(str::trim);
        if token.is_some_and(|token| {
            token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic())
        }) {
            return Err(SettingError(format!(
                "{TOKEN_VARIABLE} must be printable ASCII, and not empty"
            )));
        }
        let open = addresses.iter().find(|address| !address.ip().is_loopback());
        let is_open = token.is_none() && policy.is_none();
        if let (Some(address), true) = (open, is_open) {
            return Err(SettingError(format!(
                "{address} is not a loopback address, so set {TOKEN_VARIABLE} or --access"
            )));
        }
        let token_digest = token.map(|token| Sha256::digest(token).into());
        let policy = policy.unwrap_or_default();
        policy.check()?;
        let no_page = || {
            SettingError(
                "--access has `oidc`, so set --public-url, to which the provider sends people back"
                    .to_owned(),
            )
        };
        let oidc = policy
            .oidc
            .clone()
            .map(|provider| Oidc::new(provider, page.ok_or_else(no_page)?));
        Ok(Self {
            oidc: oidc.transpose()?,
            is_open,
            policy,
            token_digest,
            hosts,
            loopback_only: open.is_none(),
        })
    }

    /// Whether `host` may be in a request's `Host` header. A name must be `localhost` or allowed,
    /// because a stranger can point any name at this server (DNS rebinding). An IP address cannot
    /// be misused that way, and metrics scrapers use one.
    fn knows(&self, host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || !self.loopback_only)
            || host.eq_ignore_ascii_case("localhost")
            || self
                .hosts
                .iter()
                .any(|allowed| allowed.0.host().eq_ignore_ascii_case(host))
    }

    fn check_site(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let host = headers
            .get(header::HOST)
            .and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host
            .filter(|host| self.knows(host.host()))
            .ok_or(ApiError::UnknownHost)?;
        let Some(origin) = headers.get(header::ORIGIN) else {
            return Ok(());
        };
        let origin = origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"));
        // The second case is a proxy that rewrites `Host`.
        let is_ours =
            |name: &str| host == name || self.hosts.iter().any(|allowed| allowed.0 == name);
        if origin.is_some_and(|(_, name)| is_ours(name)) {
            Ok(())
        } else {
            Err(ApiError::OtherOrigin)
        }
    }

    /// Returns who holds `token`, if it is one that this server accepts.
    async fn identify(
        &self,
        token: Option<&str>,
        backends: &Backends,
    ) -> Result<Option<Caller>, ApiError> {
        let digest = token.map(|token| <[u8; 32]>::from(Sha256::digest(token)));
        if self.is_open || (digest.is_some() && digest == self.token_digest) {
            return Ok(Some(Caller {
                name: None,
                grants: vec![Grant::of_shared_token()],
            }));
        }
        let digest = digest.map(hex::encode).unwrap_or_default();
        if let Some(named) = self
            .policy
            .tokens
            .iter()
            .find(|named| named.sha256.eq_ignore_ascii_case(&digest))
        {
            return Ok(Some(Caller {
                name: Some(format!("token {}", named.name)),
                grants: self.policy.grants_of_token(&named.name),
            }));
        }
        let Some((token, oidc)) = token
            .filter(|token| token.starts_with(SESSION_PREFIX))
            .zip(self.oidc.as_ref())
        else {
            return Ok(None);
        };
        let session = sessions::get(&*backends.store, token, backends.clock.now()).await?;
        // The roles are those of the file as it is now, and not as it was at the sign-in.
        Ok(session
            .filter(|session| session.issuer == oidc.provider.issuer)
            .map(|session| Caller {
                grants: self.policy.grants_of_groups(&session.groups),
                name: Some(session.name),
            }))
    }
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

/// Refuses an unknown host name or another origin. It guards every route but the health probes.
pub(crate) async fn own_site(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    app.access.check_site(request.headers())?;
    Ok(next.run(request).await)
}

/// Refuses a cross-site request, and one from a caller with no role. It guards every route but the
/// health probes, the page's own files and the sign-in. Each route then checks the role that it needs.
pub(crate) async fn may_see_data(
    State(app): State<App>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    // A request for another site's image or script has no `Origin`, so check this header too.
    if request
        .headers()
        .get("sec-fetch-site")
        .is_some_and(|site| site != "same-origin" && site != "none")
    {
        return Err(ApiError::OtherOrigin);
    }
    let token = bearer(request.headers()).map(str::to_owned);
    let caller = app
        .access
        .identify(token.as_deref(), &app.backends)
        .await?
        .ok_or(ApiError::NoToken)?;
    if caller.grants.is_empty() {
        return Err(ApiError::Forbidden(format!(
            "{} has no role here",
            caller.name.unwrap_or_default()
        )));
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(token: Option<&str>, address: &str) -> Result<Access, SettingError> {
        Access::new(token, Vec::new(), &[address.parse().unwrap()], None, None)
    }

    #[test]
    fn only_loopback_is_served_without_a_token() {
        for address in ["0.0.0.0:80", "[::]:80", "192.0.2.1:80"] {
            assert!(access(None, address).is_err(), "{address}");
            assert!(access(Some("token"), address).is_ok(), "{address}");
        }
        assert!(access(None, "[::1]:80").is_ok());
    }

    #[test]
    fn beyond_loopback_any_address_is_a_known_host_but_no_name_is() {
        let open = access(Some("token"), "0.0.0.0:80").unwrap();
        assert!(open.knows("192.0.2.1") && open.knows("[2001:db8::1]"));
        assert!(!open.knows("192.0.2.1.example.com"));
        assert!(!access(None, "127.0.0.1:80").unwrap().knows("192.0.2.1"));
    }
}
