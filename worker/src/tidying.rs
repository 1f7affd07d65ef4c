//! Has the store [tidied](trimtab_backends::store::tidying) when that is due. Workers take turns.

use std::time::Duration;

use tracing::{info, warn};
use trimtab_backends::Backends;
use trimtab_backends::store::tidying::{self, Tidied};

/// A worker that has just started has more pressing work.
const FIRST_LOOK: Duration = Duration::from_secs(300);
const LOOK_INTERVAL: Duration = Duration::from_secs(1800);

pub(crate) async fn keep_tidy(backends: &Backends) {
    tokio::time::sleep(FIRST_LOOK).await;
    loop {
        match tidying::tidy_if_due(&*backends.store, &*backends.clock).await {
            Ok(Some(Tidied {
                audit,
                contents_freed,
            })) => {
                info!(
                    records = audit.records,
                    mended = audit.mended,
                    contents_freed,
                    "tidied the store"
                );
            }
            Ok(None) => {}
            Err(error) => warn!("{error}; the store will be tidied later"),
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
