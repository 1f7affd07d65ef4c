//! Rollouts: an item for the state, and a row for each member, in the order of waves.

use trimtab_schemas::{Id, Member, Record, RolloutState, StatePath};

use super::{Expect, Item, ItemKey, Order, Store, Write, get_json};
use crate::Result;

fn key(name: &str) -> ItemKey {
    ItemKey {
        partition: format!("rollout#{name}"),
        sort: "state".to_owned(),
    }
}

fn row(name: &str, wave: usize, path: &str) -> ItemKey {
    ItemKey {
        partition: format!("waves#{name}"),
        sort: format!("{wave:03}#{path}"),
    }
}

/// Reads a rollout's state and its first member.
///
/// The first member is read before the state. A member leaves and starts the soak in one
/// transaction, so if this read sees that it has left, it also sees the soak.
pub async fn get(store: &dyn Store, name: &str) -> Result<RolloutState> {
    let first = members(store, name, None, 1).await?.pop();
    let (stored, version): (RolloutState, _) = get_json(store, &key(name)).await?;
    // Count the members after reading the state, so that the state's version covers the count.
    // Then, if the last two members finish at once, one of them clears the halt.
    let has_several = stored.halted_by.is_some() && members(store, name, None, 2).await?.len() > 1;
    Ok(RolloutState {
        first,
        has_several,
        version,
        ..stored
    })
}

pub async fn members(
    store: &dyn Store,
    name: &str,
    after: Option<&(usize, StatePath)>,
    limit: usize,
) -> Result<Vec<(usize, StatePath)>> {
    let after = after.map(|(wave, path)| row(name, *wave, path.as_str()).sort);
    let items = store
        .list_items(
            &row(name, 0, "").partition,
            after.as_deref(),
            Order::Ascending,
            limit,
        )
        .await?;
    let member = |item: &Item| {
        let (wave, path) = item.key.sort.split_once('#')?;
        Some((wave.parse().ok()?, path.parse().ok()?))
    };
    Ok(items.iter().filter_map(member).collect())
}

pub fn replace(name: &str, state: &RolloutState, version: Id) -> Write {
    Item::replacing(key(name), state, state.version, version)
}

/// Returns the writes that move the record's member row from its `old` wave to its present one.
/// They must be in the same transaction as the write of `record`.
pub fn membership(old: Option<Member>, record: &Record) -> Vec<Write> {
    let [old, new] = [old, record.member]
        .map(|member| Some(row(&record.rollout(), member?.wave, record.path.as_str())));
    if old == new {
        return Vec::new();
    }
    let joins = new.map(|key| Write::PutItem(Item::new(key, Vec::new()), Expect::Anything));
    old.map(Write::DeleteItem)
        .into_iter()
        .chain(joins)
        .collect()
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use trimtab_schemas::{Lane, Timestamp};

    use super::*;
    use crate::IfMissing;
    use crate::store::{DueCursor, DuePage, Page, Row, SqliteStore, WriteOutcome};

    /// A member leaves just before the state is read.
    struct Racing(SqliteStore);

    #[async_trait]
    impl Store for Racing {
        async fn get_item(&self, key: &ItemKey) -> Result<Option<Item>> {
            let _ = self
                .commit(vec![Write::DeleteItem(row("r", 0, "t/a/k/one"))])
                .await?;
            self.0.get_item(key).await
        }
        async fn list_items(
            &self,
            of: &str,
            after: Option<&str>,
            order: Order,
            limit: usize,
        ) -> Result<Vec<Item>> {
            self.0.list_items(of, after, order, limit).await
        }
        async fn commit(&self, writes: Vec<Write>) -> Result<WriteOutcome> {
            self.0.commit(writes).await
        }
        fn name(&self) -> &str {
            self.0.name()
        }
        async fn init(&self) -> Result<Vec<String>> {
            unreachable!()
        }
        async fn get(&self, _: &StatePath) -> Result<Option<Row>> {
            unreachable!()
        }
        async fn get_many(&self, _: &[StatePath]) -> Result<Vec<Row>> {
            unreachable!()
        }
        async fn active(&self) -> Result<Vec<StatePath>> {
            unreachable!()
        }
        async fn scan_items(&self, _: Option<ItemKey>) -> Result<crate::store::ItemPage> {
            unreachable!()
        }
        async fn scan(&self, _: &str, _: Option<String>) -> Result<Page> {
            unreachable!()
        }
        async fn due(
            &self,
            _: Lane,
            _: Timestamp,
            _: Option<DueCursor>,
            _: usize,
        ) -> Result<DuePage> {
            unreachable!()
        }
    }

    #[tokio::test]
    async fn the_last_member_of_a_halted_rollout_knows_it_although_another_left_during_its_reading()
    {
        let dir = tempfile::tempdir().unwrap();
        let store = Racing(
            SqliteStore::open(&dir.path().join("db"), IfMissing::Create)
                .await
                .unwrap(),
        );
        let halted = RolloutState {
            halted_by: "t/a/k/one".parse().ok(),
            ..RolloutState::default()
        };
        let join =
            |path| Write::PutItem(Item::new(row("r", 0, path), Vec::new()), Expect::Anything);
        let writes = vec![
            replace("r", &halted, Id::default()),
            join("t/a/k/one"),
            join("t/a/k/two"),
        ];
        assert_eq!(store.commit(writes).await.unwrap(), WriteOutcome::Written);
        let state = get(&store, "r").await.unwrap();
        assert!(state.halted_by.is_some() && !state.has_several);
    }
}
