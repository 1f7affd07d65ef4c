//! Encodes a certificate and its key as a secret's fields, with qontract-reconcile's names and
//! formats.

use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKeyChain};
use pem::{EncodeConfig, LineEnding, Pem};
use serde::{Deserialize, Serialize};
use trimtab_backends::secrets::Fields;
use trimtab_sdk::Failed;

use super::authority::Issued;

pub(super) const EXPIRATION: &str = "expiration_timestamp";
const KEY: &str = "tls.key";
const KEYSTORE: &str = "keystore.pkcs12.b64";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Format {
    #[default]
    Pem,
    Pkcs12,
}

impl Format {
    /// The name of the field that holds the private key in this format.
    pub(super) fn key_field(self) -> &'static str {
        match self {
            Self::Pem => KEY,
            Self::Pkcs12 => KEYSTORE,
        }
    }
}

/// Whether the field named `field` contains the private key, and so is a sensitive output.
pub(super) fn holds_the_key(field: &str) -> bool {
    [KEY, KEYSTORE].contains(&field)
}

fn as_pem(tag: &str, der: &[u8]) -> String {
    pem::encode_config(
        &Pem::new(tag, der),
        EncodeConfig::new().set_line_ending(LineEnding::LF),
    )
}

pub(super) fn fields(
    issued: &Issued,
    format: Format,
    name: &str,
    password: &str,
) -> Result<Fields, Failed> {
    let texts = match format {
        Format::Pem => vec![
            ("tls.crt", as_pem("CERTIFICATE", &issued.certificate)),
            (
                KEY,
                as_pem(
                    "RSA PRIVATE KEY",
                    pkcs8::PrivateKeyInfo::try_from(&issued.key[..])?.private_key,
                ),
            ),
            (
                "ca.crt",
                issued
                    .authorities
                    .iter()
                    .map(|der| as_pem("CERTIFICATE", der))
                    .collect(),
            ),
        ],
        Format::Pkcs12 => {
            let chain = [&issued.certificate]
                .into_iter()
                .chain(&issued.authorities)
                .map(|der| Certificate::from_der(der));
            let (chain, mut keys, mut trusted) = (
                chain.collect::<Result<Vec<_>, _>>()?,
                KeyStore::new(),
                KeyStore::new(),
            );
            for (number, authority) in chain[1..].iter().enumerate() {
                trusted.add_entry(
                    &format!("ca-{number}"),
                    KeyStoreEntry::Certificate(authority.clone()),
                );
            }
            keys.add_entry(
                name,
                KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new(&issued.key, name, chain)),
            );
            vec![
                (
                    KEYSTORE,
                    BASE64_STANDARD.encode(keys.writer(password).write()?),
                ),
                (
                    "truststore.pkcs12.b64",
                    BASE64_STANDARD.encode(trusted.writer("").write()?),
                ),
            ]
        }
    };
    let texts = texts
        .into_iter()
        .map(|(field, text)| (field.to_owned(), text.into()));
    Ok(texts
        .chain([(EXPIRATION.to_owned(), issued.not_after.into())])
        .collect())
}
