//! Who has signed in. A session is stored under its token's digest, so the store holds no token.

use serde::{Deserialize, Serialize};
use trimtab_schemas::{Timestamp, canonical};

use super::{Expect, Item, ItemKey, Store, Write, commit_surely};
use crate::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    /// The provider that vouched for the name and the groups.
    pub issuer: String,
    pub name: String,
    pub groups: Vec<String>,
    pub until: Timestamp,
}

fn key(token: &str) -> ItemKey {
    ItemKey {
        partition: "session".to_owned(),
        sort: canonical::sha256_hex(token.as_bytes()),
    }
}

pub async fn put(store: &dyn Store, token: &str, session: &Session) -> Result<()> {
    let item = Item::of_json(key(token), session, session.until);
    commit_surely(
        store,
        "a session",
        vec![Write::PutItem(item, Expect::Anything)],
    )
    .await
}

/// Returns the session of `token`, unless it has ended by `now`.
pub async fn get(store: &dyn Store, token: &str, now: Timestamp) -> Result<Option<Session>> {
    let item = store.get_item(&key(token)).await?;
    let session: Option<Session> = item.map(|item| item.json(store)).transpose()?;
    Ok(session.filter(|session| session.until > now))
}

pub async fn remove(store: &dyn Store, token: &str) -> Result<()> {
    commit_surely(
        store,
        "a session's end",
        vec![Write::DeleteItem(key(token))],
    )
    .await
}
