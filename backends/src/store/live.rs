//! Carries a running module's output from its worker to a follower: the follower stores a question,
//! and the worker replaces it with the answer.
//!
//! The output may hold a secret that the module has just made, which no one can mask yet. So each
//! answer is encrypted for a key that only its follower has, and only in memory. Neither the store
//! nor a backup of it ever holds a live log.

use std::time::Duration;

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use aws_lc_rs::error::Unspecified;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use trimtab_schemas::{Id, StatePath, Timestamp};

use super::{Expect, Item, ItemKey, Order, Store, Write, commit_surely};
use crate::{BackendError, CallError, Clock, Result};

/// After this long, the question of a follower that died is removed.
const LIFE: Duration = Duration::from_secs(120);
const MOST_QUESTIONS: usize = 100;

/// A piece of a run's output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// Masked text.
    pub text: String,
    /// Where the next piece begins, in bytes of what the module printed.
    pub end: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Exchange {
    Asked { run_id: Id, from: u64, key: Vec<u8> },
    Answered { key: Vec<u8>, sealed: String },
}

fn partition(path: &StatePath) -> String {
    format!("live#{path}")
}

fn failed(store: &dyn Store) -> impl Fn(Unspecified) -> BackendError {
    |_| {
        BackendError::new(
            store.name(),
            "pass on a live log",
            CallError::permanent("its encryption failed"),
        )
    }
}

fn public_key(own: &PrivateKey) -> Result<Vec<u8>, Unspecified> {
    Ok(own.compute_public_key()?.as_ref().to_vec())
}

/// Both keys are new for each answer, so the cipher is used once, and its nonce may be fixed.
fn cipher(own: &PrivateKey, other: &[u8]) -> Result<(LessSafeKey, Nonce), Unspecified> {
    let derive = |shared: &[u8]| UnboundKey::new(&CHACHA20_POLY1305, &Sha256::digest(shared));
    let key = agreement::agree(
        own,
        UnparsedPublicKey::new(&X25519, other),
        Unspecified,
        derive,
    )?;
    Ok((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
}

/// The follower's side of one question.
pub struct Asking {
    item: ItemKey,
    secret: PrivateKey,
}

impl Asking {
    /// Asks for what the run has printed from byte `from` on.
    pub async fn begin(
        store: &dyn Store,
        clock: &dyn Clock,
        path: &StatePath,
        run_id: Id,
        from: u64,
    ) -> Result<Self> {
        let secret = PrivateKey::generate(&X25519).map_err(failed(store))?;
        let key = public_key(&secret).map_err(failed(store))?;
        let item = ItemKey {
            partition: partition(path),
            sort: clock.fresh_id().to_string(),
        };
        let question = Item::of_json(
            item.clone(),
            &Exchange::Asked { run_id, from, key },
            clock.now() + LIFE,
        );
        commit_surely(
            store,
            "a request for a live log",
            vec![Write::PutItem(question, Expect::Anything)],
        )
        .await?;
        Ok(Self { item, secret })
    }

    /// Returns the answer, if a worker has given it.
    pub async fn answer(&self, store: &dyn Store) -> Result<Option<Piece>> {
        let item = store.get_item(&self.item).await?;
        let Some(Exchange::Answered { key, sealed }) =
            item.map(|item| item.json(store)).transpose()?
        else {
            return Ok(None);
        };
        let open = || {
            let (cipher, nonce) = cipher(&self.secret, &key)?;
            let mut bytes = BASE64_STANDARD.decode(sealed).map_err(|_| Unspecified)?;
            serde_json::from_slice(cipher.open_in_place(nonce, Aad::empty(), &mut bytes)?)
                .map_err(|_| Unspecified)
        };
        open().map(Some).map_err(failed(store))
    }

    /// Removes the question, or its answer.
    pub async fn end(self, store: &dyn Store) -> Result<()> {
        commit_surely(
            store,
            "the end of a live log",
            vec![Write::DeleteItem(self.item)],
        )
        .await
    }
}

/// The worker's side of one question.
pub struct Question {
    pub from: u64,
    key: Vec<u8>,
    item: Item,
}

/// Returns the open questions about one run. It removes what followers that died have left.
pub async fn questions(
    store: &dyn Store,
    path: &StatePath,
    run: Id,
    now: Timestamp,
) -> Result<Vec<Question>> {
    let (mut open, mut left) = (Vec::new(), Vec::new());
    for item in store
        .list_items(&partition(path), None, Order::Ascending, MOST_QUESTIONS)
        .await?
    {
        match item.json(store)? {
            _ if item.expires_at < Some(now) => left.push(Write::DeleteItem(item.key)),
            Exchange::Asked { run_id, from, key } if run_id == run => {
                open.push(Question { from, key, item })
            }
            _ => {}
        }
    }
    if !left.is_empty() {
        commit_surely(store, "the end of a live log", left).await?;
    }
    Ok(open)
}

impl Question {
    /// Stores `piece` as the answer, unless the follower has gone or another worker has answered.
    pub async fn answer(self, store: &dyn Store, piece: &Piece, version: Id) -> Result<()> {
        let seal = || {
            let secret = PrivateKey::generate(&X25519)?;
            let (cipher, nonce) = cipher(&secret, &self.key)?;
            let mut bytes = serde_json::json!(piece).to_string().into_bytes();
            cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes)?;
            Ok(Exchange::Answered {
                key: public_key(&secret)?,
                sealed: BASE64_STANDARD.encode(bytes),
            })
        };
        let answer = seal().map_err(failed(store))?;
        let expect = Expect::Version(self.item.version);
        let item = Item {
            version,
            ..Item::of_json(
                self.item.key,
                &answer,
                self.item.expires_at.unwrap_or_default(),
            )
        };
        store
            .commit(vec![Write::PutItem(item, expect)])
            .await
            .map(drop)
    }
}
