//! Makes sure that `apply` leaves only [keyed digests](crate::secret_needs::digest) of secrets in
//! the store.

use trimtab_backends::secrets::DigestKey;
use trimtab_backends::store::{Conflicts, WriteOutcome, records};
use trimtab_backends::{BackendError, Backends};
use trimtab_engine as engine;
use trimtab_schemas::StatePath;

use super::{ApplyError, Writer};
use crate::Plan;
use crate::secret_needs::digest;

impl Writer<'_> {
    async fn key(&self) -> Result<DigestKey, ApplyError> {
        let Backends {
            store,
            secrets,
            clock,
            ..
        } = self.backends;
        let explained = |error: BackendError| {
            if error.is_from(secrets.name()) {
                ApplyError::NoDigestKey(error)
            } else {
                error.into()
            }
        };
        DigestKey::obtain(&**store, &**secrets, &**clock)
            .await
            .map_err(explained)
    }

    /// Replaces the plain digests that record format 1 stored with keyed ones. This starts no run.
    /// Returns whether there were any.
    pub(super) async fn key_stored_digests(&self, plan: &Plan<'_>) -> Result<bool, ApplyError> {
        if plan.unkeyed.is_empty() {
            return Ok(false);
        }
        let key = self.key().await?;
        for path in &plan.unkeyed {
            self.key_stored_digest(path, &key).await?;
        }
        Ok(true)
    }

    async fn key_stored_digest(&self, path: &StatePath, key: &DigestKey) -> Result<(), ApplyError> {
        let Backends { store, clock, .. } = self.backends;
        let mut conflicts = Conflicts::new(&**store, &**clock, path.as_str());
        loop {
            let Some(stored) = records::get(&**store, path).await? else {
                return Ok(());
            };
            let Some(plain) = digest::unkeyed(&stored.desired.declared) else {
                return Ok(());
            };
            let record = engine::restate_secrets_digest(
                &stored,
                digest::keyed(plain, stored.original_path(), key),
            );
            if self.commit(self.put(record, Some(&stored))).await? == WriteOutcome::Written {
                return Ok(());
            }
            conflicts.wait().await?;
        }
    }

    /// Keys the digests of new and changed secrets. Planning leaves them plain, because it must
    /// write nothing and so cannot create a key.
    pub(super) async fn key_new_digests(&self, plan: &mut Plan<'_>) -> Result<(), ApplyError> {
        let all = plan
            .changes
            .iter_mut()
            .filter_map(|change| change.wanted.as_mut());
        let digests =
            all.filter_map(|wanted| Some((&wanted.resource.path, wanted.secrets_digest.as_mut()?)));
        let plain = Vec::from_iter(digests.filter(|(_, text)| digest::is_plain(text)));
        if plain.is_empty() {
            return Ok(());
        }
        let key = self.key().await?;
        for (path, text) in plain {
            *text = digest::keyed(text, path, &key);
        }
        Ok(())
    }
}
