//! The stored pauses. They are all in one item, so that checking them before a run costs one read.

use std::time::Duration;

use trimtab_schemas::{Id, Pauses};

use super::{Item, ItemKey, Store, Write, get_json};
use crate::Result;

/// How long a worker may go on starting runs after it has read that they are not paused.
pub const TRUST: Duration = Duration::from_millis(200);

fn key() -> ItemKey {
    ItemKey {
        partition: "pauses".to_owned(),
        sort: "all".to_owned(),
    }
}

/// Returns the pauses, and the version to pass to [`replace`].
pub async fn get(store: &dyn Store) -> Result<(Pauses, Option<Id>)> {
    get_json(store, &key()).await
}

pub fn replace(pauses: &Pauses, read: Option<Id>, version: Id) -> Write {
    Item::replacing(key(), pauses, read, version)
}
