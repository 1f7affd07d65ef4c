//! DynamoDB: a state table that qontract-reconcile can also load, and `TABLE-aux` for the rest.

mod qontract_item;
mod row;
mod shared;
mod tables;
mod values;
mod writes;

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::types::KeysAndAttributes;
use futures::{StreamExt, TryStreamExt, future, stream};
use trimtab_schemas::{Lane, StatePath, Timestamp};

pub(super) use self::row::DUE_SHARDS;
use self::row::{Attributes, number, text};
use super::{
    DueCursor, DuePage, Item, ItemKey, ItemPage, Order, Page, Row, SharedTable, Store, Write,
    WriteOutcome,
};
use crate::aws::{self, PARTIAL_BATCH_RETRY};
use crate::{BackendError, CallError, Result, Retries};

const KEYS_PER_BATCH: usize = 100;
const BATCHES_AT_ONCE: usize = 4;

pub(crate) struct DynamoStore {
    name: String,
    client: Client,
    state_table: String,
    aux_table: String,
}

impl DynamoStore {
    pub(crate) async fn open(table: &str) -> Result<Self> {
        let name = aws::service_name(format!("dynamodb://{table}"), "AWS_ENDPOINT_URL_DYNAMODB");
        let client = Client::new(&aws::config(&name, Duration::from_secs(10)).await?);
        Ok(Self {
            name,
            client,
            state_table: table.to_owned(),
            aux_table: format!("{table}-aux"),
        })
    }

    fn failed<E: ProvideErrorMetadata + Error + Send + Sync + 'static>(
        &self,
        action: &'static str,
    ) -> impl Fn(SdkError<E>) -> BackendError {
        move |error| aws::failure(&self.name, action, error)
    }

    /// Reads one batch of rows. A key that DynamoDB leaves unprocessed is not an absent row, so it
    /// is asked for again, or the whole read fails.
    async fn get_batch(&self, mut keys: Vec<Attributes>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let mut retries = Retries::new(PARTIAL_BATCH_RETRY);
        while !keys.is_empty() {
            let asked = keys.len();
            let batch = KeysAndAttributes::builder()
                .set_keys(Some(keys))
                .consistent_read(true)
                .build();
            let batch = batch.map_err(|error| {
                BackendError::new(&self.name, "read records", CallError::of(error))
            })?;
            let call = self
                .client
                .batch_get_item()
                .request_items(&self.state_table, batch)
                .send();
            let reply = call.await.map_err(self.failed("read records"))?;
            rows.extend(
                reply
                    .responses
                    .into_iter()
                    .flatten()
                    .flat_map(|(_, items)| items)
                    .map(|item| row::decode(&item)),
            );
            keys = reply
                .unprocessed_keys
                .into_iter()
                .flatten()
                .flat_map(|(_, left)| left.keys)
                .collect();
            if keys.len() >= asked && !retries.wait().await {
                let cause = CallError::passing("keys were left unprocessed again and again");
                return Err(BackendError::new(&self.name, "read records", cause));
            }
        }
        Ok(rows)
    }

    /// Returns a page of the state table, and the key from which the next page starts.
    async fn scan_rows(&self, after: Option<String>) -> Result<(Vec<Attributes>, Option<String>)> {
        let call = self
            .client
            .scan()
            .table_name(&self.state_table)
            .consistent_read(true);
        let call = call
            .set_exclusive_start_key(after.as_deref().map(row::key))
            .send();
        let page = call.await.map_err(self.failed("list records"))?;
        let next = page
            .last_evaluated_key()
            .and_then(|key| row::text_at(key, row::KEY))
            .map(str::to_owned);
        Ok((page.items.unwrap_or_default(), next))
    }

    /// Runs `query` page by page, for up to `limit` items. A page can be short or empty with more
    /// to come: only a missing last key means the end.
    async fn query(
        &self,
        query: QueryFluentBuilder,
        mut start: Option<Attributes>,
        limit: usize,
        action: &'static str,
    ) -> Result<Vec<Attributes>> {
        let mut items = Vec::new();
        while items.len() < limit {
            let wanted = i32::try_from(limit - items.len()).unwrap_or(i32::MAX);
            let call = query
                .clone()
                .limit(wanted)
                .set_exclusive_start_key(start)
                .send();
            let page = call.await.map_err(self.failed(action))?;
            items.extend(page.items.unwrap_or_default());
            start = page.last_evaluated_key.filter(|key| !key.is_empty());
            if start.is_none() {
                break;
            }
        }
        Ok(items)
    }
}

#[async_trait]
impl Store for DynamoStore {
    fn name(&self) -> &str {
        &self.name
    }

    async fn init(&self) -> Result<Vec<String>> {
        self.create_tables().await?;
        Ok([&self.state_table, &self.aux_table]
            .map(|table| format!("DynamoDB table {table}"))
            .into())
    }

    async fn get(&self, path: &StatePath) -> Result<Option<Row>> {
        let call = self
            .client
            .get_item()
            .table_name(&self.state_table)
            .set_key(Some(row::key(path.as_str())));
        // Fetch only these two attributes, to save parsing the others.
        let call = call.projection_expression(format!("{}, {}", row::KEY, row::RECORD));
        let reply = call
            .consistent_read(true)
            .send()
            .await
            .map_err(self.failed("read a record"))?;
        Ok(reply.item.as_ref().map(row::decode))
    }

    async fn get_many(&self, paths: &[StatePath]) -> Result<Vec<Row>> {
        // A repeated key fails the whole batch.
        let keys: Vec<_> = BTreeSet::from_iter(paths)
            .into_iter()
            .map(|path| row::key(path.as_str()))
            .collect();
        let batches: Vec<_> = keys
            .chunks(KEYS_PER_BATCH)
            .map(|batch| self.get_batch(batch.to_vec()))
            .collect();
        stream::iter(batches)
            .buffer_unordered(BATCHES_AT_ONCE)
            .try_concat()
            .await
    }

    /// DynamoDB keeps its keys in no order, so this reads the whole table whatever the prefix.
    async fn scan(&self, prefix: &str, after: Option<String>) -> Result<Page> {
        let (mut items, next) = self.scan_rows(after).await?;
        items.retain(|item| {
            row::text_at(item, row::KEY)
                .unwrap_or_default()
                .starts_with(prefix)
        });
        Ok(Page {
            rows: items.iter().map(row::decode).collect(),
            next,
        })
    }

    fn shared(&self) -> Option<&dyn SharedTable> {
        Some(self)
    }

    async fn due(
        &self,
        lane: Lane,
        until: Timestamp,
        after: Option<DueCursor>,
        limit: usize,
    ) -> Result<DuePage> {
        let per_shard = limit.div_ceil(row::DUE_SHARDS as usize);
        let starts: Vec<_> = match after {
            Some(cursor) => cursor
                .0
                .into_iter()
                .map(|(shard, last)| (shard, Some(last)))
                .collect(),
            None => (0..row::DUE_SHARDS).map(|shard| (shard, None)).collect(),
        };
        let queries = starts.iter().map(|(shard, last)| {
            let shard = text(row::due_shard(lane, *shard));
            let start = last.as_ref().map(|(at, key)| {
                row::attributes([
                    (row::KEY, text(key)),
                    (row::DUE_SHARD, shard.clone()),
                    (row::DUE_AT, number(at.millis())),
                ])
            });
            let query = (self
                .client
                .query()
                .table_name(&self.state_table)
                .index_name(tables::DUE_INDEX))
            .key_condition_expression(format!(
                "{} = :shard AND {} <= :until",
                row::DUE_SHARD,
                row::DUE_AT
            ))
            .expression_attribute_values(":shard", shard)
            .expression_attribute_values(":until", number(until.millis()));
            self.query(query, start, per_shard, "list what is due")
        });
        let shards = future::try_join_all(queries).await?;
        let position = |item: &Attributes| {
            let at = Timestamp::from_millis(item.get(row::DUE_AT)?.as_n().ok()?.parse().ok()?);
            Some((at, row::text_at(item, row::KEY)?.to_owned()))
        };
        let unfinished = starts
            .iter()
            .zip(&shards)
            .filter(|(_, items)| items.len() == per_shard);
        let next = DueCursor(
            unfinished
                .filter_map(|((shard, _), items)| Some((*shard, position(items.last()?)?)))
                .collect(),
        );
        Ok(DuePage {
            paths: shards
                .iter()
                .flatten()
                .filter_map(|item| row::text_at(item, row::KEY)?.parse().ok())
                .collect(),
            next: Some(next).filter(|next| !next.0.is_empty()),
        })
    }

    async fn active(&self) -> Result<Vec<StatePath>> {
        let of_lane = |lane| {
            (row::FIRST_ACTIVE_SHARD..row::DUE_SHARDS).map(move |shard| row::due_shard(lane, shard))
        };
        let queries = Lane::ALL.into_iter().flat_map(of_lane).map(|shard| {
            let query = (self
                .client
                .query()
                .table_name(&self.state_table)
                .index_name(tables::DUE_INDEX))
            .key_condition_expression(format!("{} = :shard", row::DUE_SHARD))
            .expression_attribute_values(":shard", text(shard));
            self.query(query, None, usize::MAX, "list what is active")
        });
        let shards = future::try_join_all(Vec::from_iter(queries)).await?;
        let paths = shards
            .iter()
            .flatten()
            .filter_map(|item| row::text_at(item, row::KEY)?.parse().ok());
        // A record whose timer changes meanwhile may be listed twice.
        Ok(Vec::from_iter(BTreeSet::from_iter(paths)))
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<WriteOutcome> {
        self.write(Vec::new(), writes).await
    }

    async fn get_item(&self, key: &ItemKey) -> Result<Option<Item>> {
        let call = self
            .client
            .get_item()
            .table_name(&self.aux_table)
            .set_key(Some(row::item_key(key)));
        let reply = call
            .consistent_read(true)
            .send()
            .await
            .map_err(self.failed("read an item"))?;
        Ok(reply.item.as_ref().map(row::decode_item))
    }

    async fn list_items(
        &self,
        partition: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Item>> {
        let mut condition = format!("{} = :partition", row::PARTITION);
        let mut query = (self
            .client
            .query()
            .table_name(&self.aux_table)
            .consistent_read(true))
        .scan_index_forward(order == Order::Ascending)
        .expression_attribute_values(":partition", text(partition));
        if let Some(after) = after {
            let beyond = if order == Order::Ascending { ">" } else { "<" };
            condition = format!("{condition} AND {} {beyond} :after", row::SORT);
            query = query.expression_attribute_values(":after", text(after));
        }
        let items = self
            .query(
                query.key_condition_expression(condition),
                None,
                limit,
                "list items",
            )
            .await?;
        Ok(items.iter().map(row::decode_item).collect())
    }

    async fn scan_items(&self, after: Option<ItemKey>) -> Result<ItemPage> {
        let call = self
            .client
            .scan()
            .table_name(&self.aux_table)
            .consistent_read(true);
        let page = call
            .set_exclusive_start_key(after.as_ref().map(row::item_key))
            .send()
            .await
            .map_err(self.failed("list items"))?;
        Ok(ItemPage {
            items: page.items().iter().map(row::decode_item).collect(),
            next: page
                .last_evaluated_key()
                .map(|key| row::decode_item(key).key),
        })
    }
}
