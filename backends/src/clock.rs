//! The source of the time and of fresh ids.

use std::time::{SystemTime, UNIX_EPOCH};

use trimtab_schemas::{Id, Timestamp};

/// The time and fresh ids, behind a trait so that tests can supply their own.
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
    fn fresh_id(&self) -> Id;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::default()
            + SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
    }

    fn fresh_id(&self) -> Id {
        uuid::Uuid::now_v7().into()
    }
}
