//! The sources' caps as this worker last read them. It reads them again only when they have changed.

use std::sync::Arc;

use parking_lot::Mutex;
use trimtab_backends::store::caps::{self, Caps};
use trimtab_backends::{Result, Store};
use trimtab_schemas::{Cap, Id, Pauses, StatePath};

/// The caps, with a version of them that was read before they were.
#[derive(Default)]
pub(crate) struct KnownCaps(Mutex<(Option<Id>, Arc<Caps>)>);

impl KnownCaps {
    /// Returns the lowest cap on the account of `path`. It is at least as new as `pauses`.
    pub(crate) async fn lowest(
        &self,
        path: &StatePath,
        pauses: &Pauses,
        store: &dyn Store,
    ) -> Result<Option<Cap>> {
        let (version, mut known) = self.0.lock().clone();
        if version != pauses.caps_version {
            known = Arc::new(caps::all(store).await?);
            *self.0.lock() = (pauses.caps_version, known.clone());
        }
        Ok(known
            .get(&path.account())
            .and_then(|caps| caps.first())
            .cloned())
    }
}
