//! Access control: checks each request's host name, origin and API token.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};

use crate::error::{ApiError, SettingError};

pub(crate) const TOKEN_VARIABLE: &str = "TRIMTAB_API_TOKEN";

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
}

impl Access {
    pub(crate) fn new(
        token: Option<&str>,
        hosts: Vec<AllowedHost>,
        addresses: &[SocketAddr],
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
        if let (Some(address), None) = (open, token) {
            return Err(SettingError(format!(
                "{address} is not a loopback address, so set {TOKEN_VARIABLE}"
            )));
        }
        let token_digest = token.map(|token| Sha256::digest(token).into());
        Ok(Self {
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

    fn check_data(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        // A request for another site's image or script has no `Origin`, so check this header too.
        if headers
            .get("sec-fetch-site")
            .is_some_and(|site| site != "same-origin" && site != "none")
        {
            return Err(ApiError::OtherOrigin);
        }
        let Some(expected) = self.token_digest else {
            return Ok(());
        };
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let is_right = |(scheme, token): (&str, &str)| {
            scheme.eq_ignore_ascii_case("bearer")
                && <[u8; 32]>::from(Sha256::digest(token.trim())) == expected
        };
        if given.is_some_and(is_right) {
            Ok(())
        } else {
            Err(ApiError::NoToken)
        }
    }
}

/// Refuses an unknown host name or another origin. It guards every route but the health probes.
pub(crate) async fn own_site(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    access.check_site(request.headers())?;
    Ok(next.run(request).await)
}

/// Refuses a cross-site request, and one without the API token if the server has a token. It guards
/// every route but the health probes and the page's own files.
pub(crate) async fn may_see_data(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    access.check_data(request.headers())?;
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(token: Option<&str>, address: &str) -> Result<Access, SettingError> {
        Access::new(token, Vec::new(), &[address.parse().unwrap()])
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
