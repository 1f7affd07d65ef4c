//! Checks that a webhook comes from a forge that knows the secret.
//!
//! A webhook only says "fetch now", and its body is never parsed. So a replayed one costs a fetch,
//! and needs no check of its age.

use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};

/// A check that is under way. The body is fed to it piece by piece, and is never held in memory.
pub(crate) enum Check {
    Signed {
        mac: Hmac<Sha256>,
        signatures: Vec<Vec<u8>>,
    },
    /// GitLab's secret token, which is sent as it is.
    Token { is_right: bool },
}

impl Check {
    /// Returns `None` if the request has no signature in a known form.
    pub(crate) fn begin(secret: &str, headers: &HeaderMap) -> Option<Self> {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let of_github = || header("x-hub-signature-256")?.strip_prefix("sha256=");
        if let Some(signature) = of_github().or(header("x-gitea-signature")) {
            let mac = Hmac::new_from_slice(secret.as_bytes()).ok()?;
            return Some(Self::Signed {
                mac,
                signatures: vec![hex::decode(signature).ok()?],
            });
        }
        // GitLab's signing token follows the Standard Webhooks specification.
        if let (Some(list), Some(key)) =
            (header("webhook-signature"), secret.strip_prefix("whsec_"))
        {
            let mut mac =
                Hmac::<Sha256>::new_from_slice(&BASE64_STANDARD.decode(key).ok()?).ok()?;
            mac.update(
                format!(
                    "{}.{}.",
                    header("webhook-id")?,
                    header("webhook-timestamp")?
                )
                .as_bytes(),
            );
            let signatures = list
                .split(' ')
                .filter_map(|one| BASE64_STANDARD.decode(one.strip_prefix("v1,")?).ok());
            return Some(Self::Signed {
                mac,
                signatures: signatures.collect(),
            });
        }
        // Digests are compared, so that timing reveals nothing about the secret.
        let is_right = Sha256::digest(header("x-gitlab-token")?) == Sha256::digest(secret);
        Some(Self::Token { is_right })
    }

    pub(crate) fn feed(&mut self, piece: &[u8]) {
        if let Self::Signed { mac, .. } = self {
            mac.update(piece);
        }
    }

    pub(crate) fn passes(self) -> bool {
        match self {
            Self::Signed { mac, signatures } => signatures
                .iter()
                .any(|signature| mac.clone().verify_slice(signature).is_ok()),
            Self::Token { is_right } => is_right,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(secret: &str, headers: &[(&'static str, &str)], body: &str) -> bool {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        Check::begin(secret, &headers.collect()).is_some_and(|mut check| {
            body.as_bytes()
                .chunks(3)
                .for_each(|piece| check.feed(piece));
            check.passes()
        })
    }

    /// The signatures are the examples that GitHub and Standard Webhooks publish.
    #[test]
    fn each_forges_signature_passes_only_with_its_secret_and_its_body() {
        let hex = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let (secret, body, prefixed) = (
            "It's a Secret to Everybody",
            "Hello, World!",
            format!("sha256={hex}"),
        );
        let standard = [
            ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
            ("webhook-timestamp", "1614265330"),
            (
                "webhook-signature",
                "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
            ),
        ];
        for (secret, headers, body) in [
            (secret, &[("x-hub-signature-256", &*prefixed)][..], body),
            (secret, &[("x-gitea-signature", hex)], body),
            (
                "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
                &standard,
                r#"{"test": 2432232314}"#,
            ),
        ] {
            assert!(passes(secret, headers, body), "{headers:?}");
            assert!(!passes("whsec_AAAA", headers, body) && !passes(secret, headers, "other"));
        }
        assert!(passes(secret, &[("x-gitlab-token", secret)], ""));
        assert!(!passes(secret, &[("x-gitlab-token", "")], "") && !passes(secret, &[], ""));
        assert!(!passes(secret, &[("x-gitea-signature", "")], body));
    }
}
