//! Generates a key, and asks the certificate authority to sign it.

use std::sync::LazyLock;
use std::time::Duration;

use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PublicKeyData, RsaKeySize};
use regex_lite::Regex;
use reqwest::RequestBuilder;
use trimtab_backends::{CallError, reply};
use trimtab_schemas::limits;
use trimtab_sdk::Failed;

use super::Connection;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The OID of the `UID` attribute, which holds the service account's name in the request's subject.
const UID: [u64; 7] = [0, 9, 2342, 19_200_300, 100, 1, 1];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are fixed")
}

/// Finds the certificate in the authority's reply, which is a web page with the certificate in its
/// script.
static CERTIFICATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?s)outputList\s*\.\s*outputId\s*=\s*"b64_cert".*?outputList\s*\.\s*outputVal\s*=\s*"([^"]*)""#,
    )
});
/// Finds the authority's reason for a refusal in its reply.
static REASON: LazyLock<Regex> = LazyLock::new(|| pattern(r#"errorReason\s*=\s*"([^"]+)""#));

/// A newly issued certificate with its private key and its authorities' certificates, all in DER.
/// It has no `Debug`, since it holds the key.
pub(super) struct Issued {
    /// The private key, as PKCS #8.
    pub(super) key: Vec<u8>,
    pub(super) certificate: Vec<u8>,
    pub(super) authorities: Vec<Vec<u8>>,
    pub(super) not_before: i64,
    pub(super) not_after: i64,
}

static_assertions::assert_not_impl_any!(Issued: std::fmt::Debug);

pub(super) struct Authority<'a> {
    pub(super) http: &'a reqwest::Client,
    pub(super) connection: &'a Connection,
}

/// Sends `request` and returns the reply's body. `what` completes "cannot …" in the error.
async fn fetch(what: &str, request: RequestBuilder) -> Result<String, Failed> {
    let body = async {
        let reply = request
            .timeout(CALL_TIMEOUT)
            .send()
            .await
            .map_err(|error| CallError::of(error.without_url()))?;
        match (
            reply.status(),
            reply
                .headers()
                .get("location")
                .and_then(|place| place.to_str().ok()),
        ) {
            (status, _) if status.is_success() => reply::body_of(reply).await,
            (status, Some(place)) => Err(CallError::passing(format!(
                "it answers {status}, and points to {place}; give that address in the Account's connection"
            ))),
            (status, None) => Err(CallError::passing(format!("it answers {status}"))),
        }
    };
    let body = body.await.map_err(|cause| Failed {
        root_cause: Some(cause.to_string()),
        ..Failed::new(format!("cannot {what}: {cause}"))
    })?;
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn certificates_in(text: &str) -> Vec<Vec<u8>> {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    blocks
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(pem::Pem::into_contents)
        .collect()
}

impl Authority<'_> {
    pub(super) async fn issue(&self, name: &str, password: &str) -> Result<Issued, Failed> {
        // Fetch the authority's own certificate first, so that a failure here wastes no issued
        // certificate. This request holds no credential, so it may be redirected to any server.
        let request = reqwest::Client::builder()
            .build()?
            .get(&self.connection.ca_cert_url);
        let authorities =
            certificates_in(&fetch("fetch the authority's certificate", request).await?);
        if authorities.is_empty() {
            return Err(Failed::new("ca_cert_url gives no certificate in PEM"));
        }
        let key = tokio::task::spawn_blocking(|| {
            KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_4096)
        })
        .await??;
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params
            .distinguished_name
            .push(DnType::CustomDnType(UID.into()), name);
        let form = [
            ("uid", name),
            ("pwd", password),
            ("cert_request_type", "pkcs10"),
            ("cert_request", &params.serialize_request(&key)?.pem()?),
            ("profileId", "caDirAppUserCert"),
            ("renewal", "false"),
            ("xmlOutput", "false"),
        ];
        let page = fetch(
            "request a certificate",
            self.http.post(&self.connection.issuer_url).form(&form),
        )
        .await?;
        let escaped = CERTIFICATE
            .captures(&page)
            .map(|found| found[1].to_owned())
            .unwrap_or_default();
        let certificate = certificates_in(
            &escaped
                .replace("\\n", "\n")
                .replace("\\r", "")
                .replace("\\/", "/"),
        )
        .into_iter()
        .next()
        .ok_or_else(|| {
            let reason = REASON
                .captures(&page)
                .map(|found| format!(": {}", limits::clip(&found[1], 500)));
            Failed::new(format!(
                "the authority's reply holds no certificate{}",
                reason.unwrap_or_default()
            ))
        })?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&certificate)
            .map_err(|_| Failed::new("the certificate that the authority issued cannot be read"))?;
        if parsed.public_key().subject_public_key.data != key.der_bytes() {
            return Err(Failed::new(
                "the certificate that the authority issued is for another key",
            ));
        }
        let (not_before, not_after) = (
            parsed.validity().not_before.timestamp(),
            parsed.validity().not_after.timestamp(),
        );
        Ok(Issued {
            key: key.serialize_der(),
            certificate,
            authorities,
            not_before,
            not_after,
        })
    }
}
