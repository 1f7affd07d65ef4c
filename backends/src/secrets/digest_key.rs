//! The random key under which digests of secret values are stored, so that a reader of the store
//! cannot test guesses against them.
//!
//! Not every secret store can compare and swap. So each key has an entry of its own, which is never
//! replaced, and an item in the store names the current key. If two processes create a first key at
//! once, only one can write that item, and the other then uses the winner's key.

use hmac::{Hmac, Mac};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;
use trimtab_schemas::{Id, SecretEntry};
use uuid::Uuid;

use super::{Entries, Fields, Secrets};
use crate::store::{Conflicts, Expect, Item, ItemKey, Write, WriteOutcome};
use crate::{BackendError, CallError, Clock, Result, Store};

/// Where the secret store keeps the keys.
pub const KEYS_FOLDER: &str = "trimtab/digest-keys";
const FIELD: &str = "key";

#[derive(Debug)]
pub struct DigestKey {
    id: Id,
    secret: SecretString,
}

/// The item whose version is the current key's id. It holds nothing else.
fn current_item() -> ItemKey {
    ItemKey {
        partition: "digest-key".to_owned(),
        sort: "current".to_owned(),
    }
}

impl DigestKey {
    /// Returns the key's id, which is not secret.
    pub fn id(&self) -> Id {
        self.id
    }

    /// The HMAC-SHA256 of `text`, in hex.
    pub fn mac(&self, text: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.secret.expose_secret().as_bytes())
            .expect("HMAC takes a key of any length");
        format!("{:x}", mac.chain_update(text).finalize().into_bytes())
    }

    pub fn entry(id: Id) -> SecretEntry {
        SecretEntry::latest(format!("{KEYS_FOLDER}/{id}"))
    }

    /// Returns the key `id` from `entries`, the result of a read that asked for its
    /// [`entry`](Self::entry). Returns `None` if the read did not find it.
    pub fn among(entries: &Entries, id: Id) -> Option<Self> {
        let secret = entries
            .get(&Self::entry(id).field(FIELD))?
            .as_str()
            .filter(|secret| !secret.is_empty())?;
        Some(Self {
            id,
            secret: secret.into(),
        })
    }

    /// Returns the current key, or `None` if none was created or it is lost. Writes nothing.
    pub async fn current(store: &dyn Store, secrets: &dyn Secrets) -> Result<Option<Self>> {
        match store.get_item(&current_item()).await? {
            Some(item) => Self::read(secrets, item.version).await,
            None => Ok(None),
        }
    }

    /// Returns the current key, and creates one first if there is none or it is lost.
    pub async fn obtain(
        store: &dyn Store,
        secrets: &dyn Secrets,
        clock: &dyn Clock,
    ) -> Result<Self> {
        let (mut made, mut conflicts) =
            (None, Conflicts::new(store, clock, "the current digest key"));
        loop {
            let current = store
                .get_item(&current_item())
                .await?
                .map(|item| item.version);
            if let Some(id) = current
                && let Some(key) = Self::read(secrets, id).await?
            {
                return Ok(key);
            }
            let key = match made.take() {
                Some(key) => key,
                None => Self::create(secrets, clock.fresh_id()).await?,
            };
            let item = Item {
                version: key.id,
                ..Item::new(current_item(), Vec::new())
            };
            let write = Write::PutItem(item, current.map_or(Expect::Absent, Expect::Version));
            if store.commit(vec![write]).await? == WriteOutcome::Written {
                return Ok(key);
            }
            made = Some(key);
            conflicts.wait().await?;
        }
    }

    /// Reads the key `id`, or returns `None` if it is lost. A key that this login may not read is
    /// an error, so that it is not taken for a lost one.
    async fn read(secrets: &dyn Secrets, id: Id) -> Result<Option<Self>> {
        let entry = Self::entry(id);
        let entries = secrets.read([entry.clone()].into()).await?;
        if entries.is_forbidden(&entry) {
            let action = format!("read secret `{}`", entry.path);
            return Err(BackendError::new(
                secrets.name(),
                action,
                CallError::needs_person("permission denied"),
            ));
        }
        Ok(Self::among(&entries, id))
    }

    async fn create(secrets: &dyn Secrets, id: Id) -> Result<Self> {
        // Each UUID has 122 random bits from the operating system's generator.
        let secret = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        secrets
            .write(
                &Self::entry(id).path,
                Fields::from_iter([(FIELD.to_owned(), secret.as_str().into())]),
            )
            .await?;
        // Read the key back: a login that may write keys but not read them would store digests that
        // it can never check.
        Self::read(secrets, id).await?;
        Ok(Self {
            id,
            secret: secret.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mac_is_that_of_rfc_4231() {
        let key = DigestKey {
            id: Id::default(),
            secret: "Jefe".into(),
        };
        assert_eq!(
            key.mac("what do ya want for nothing?"),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }
}
