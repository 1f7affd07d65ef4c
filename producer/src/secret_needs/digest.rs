//! The digest by which `apply` notices that a secret has changed.
//!
//! A *plain* digest is a SHA-256 of the values, salted with the resource's path. Anyone could test
//! guesses against it, so it is stored only in its *keyed* form, `KEY_ID:MAC:SALT`, where the MAC
//! is of the plain digest. Format 1 stored plain digests, and those can be keyed without knowing
//! the values that they were made from. A keyed digest names its own key and salt, so it stays true
//! when its record moves or a newer key is made.

use serde_json::json;
use trimtab_backends::secrets::{DigestKey, Entries};
use trimtab_schemas::{Declared, Id, Record, SecretEntry, StatePath, canonical};

use super::SecretNeeds;

/// How the present values of a resource's secrets compare with those that its record was declared
/// with.
#[derive(Debug, PartialEq)]
pub enum Comparison {
    Same,
    Changed,
    /// The digest's key is gone from the secret store, so nothing can show that the values are the
    /// same.
    KeyLost(SecretEntry),
    /// This login may not read the digest's key.
    KeyForbidden(SecretEntry),
}

struct Keyed<'a> {
    key: Id,
    mac: &'a str,
    salt: &'a str,
}

impl<'a> Keyed<'a> {
    fn of(record: &'a Record) -> Option<Self> {
        let mut parts = record
            .desired
            .declared
            .secrets_digest
            .as_ref()?
            .splitn(3, ':');
        Some(Self {
            key: parts.next()?.parse().ok()?,
            mac: parts.next()?,
            salt: parts.next()?,
        })
    }
}

/// The plain digest of `secrets`, or `None` if there are none. The salt keeps equal secrets of two
/// resources from showing as equal digests.
pub fn plain(salt: &str, secrets: &SecretNeeds, entries: &Entries) -> Option<String> {
    let fields = secrets.present.iter().chain(&secrets.optional);
    let whole = secrets
        .whole
        .iter()
        .map(|entry| json!([entry.path, entries.fields(entry)]));
    let values = Vec::from_iter(
        fields
            .map(|secret| json!([secret, entries.get(secret)]))
            .chain(whole),
    );
    (!values.is_empty())
        .then(|| canonical::sha256_hex(canonical::to_string(&json!([salt, values])).as_bytes()))
}

/// The keyed form of a plain digest that was salted with `path`.
pub fn keyed(plain: &str, path: &StatePath, key: &DigestKey) -> String {
    format!("{}:{}:{path}", key.id(), key.mac(plain))
}

pub(crate) fn is_plain(digest: &str) -> bool {
    digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The declaration's digest, if it is a plain one.
pub fn unkeyed(declared: &Declared) -> Option<&str> {
    declared
        .secrets_digest
        .as_deref()
        .filter(|digest| is_plain(digest))
}

/// Keys the digest of the resource at `path`, if it is a plain one.
pub fn add_key(declared: &mut Declared, path: &StatePath, key: &DigestKey) {
    if let Some(plain) = unkeyed(declared) {
        declared.secrets_digest = Some(keyed(plain, path, key));
    }
}

/// The entry that [`compare`] needs for this record, besides the secrets themselves.
pub fn key_entry(record: &Record) -> Option<SecretEntry> {
    Keyed::of(record).map(|keyed| DigestKey::entry(keyed.key))
}

pub fn compare(record: &Record, secrets: &SecretNeeds, entries: &Entries) -> Comparison {
    let is_same = match Keyed::of(record) {
        None => {
            record.desired.declared.secrets_digest
                == plain(record.original_path().as_str(), secrets, entries)
        }
        Some(stored) => {
            let Some(present) = plain(stored.salt, secrets, entries) else {
                return Comparison::Changed;
            };
            let entry = DigestKey::entry(stored.key);
            match DigestKey::among(entries, stored.key) {
                Some(key) => key.mac(&present) == stored.mac,
                None if entries.is_forbidden(&entry) => return Comparison::KeyForbidden(entry),
                None => return Comparison::KeyLost(entry),
            }
        }
    };
    if is_same {
        Comparison::Same
    } else {
        Comparison::Changed
    }
}
