//! Conditional writes. A single put is sent without a transaction, which would cost twice as much.

use std::error::Error;

use aws_sdk_dynamodb::error::{BuildError, ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{
    AttributeValue, ConditionCheck, Delete, Put, TransactWriteItem, Update,
};
use trimtab_schemas::Id;

use super::DynamoStore;
use super::row::{self, Attributes, text};
use crate::store::{Expect, Write, WriteOutcome};
use crate::{BackendError, CallError, Result, Retries, aws};

/// A condition expression and its values.
pub(super) type Condition = (Option<String>, Option<Attributes>);

fn condition(expect: Expect, key: &str, version: &str) -> Condition {
    match expect {
        Expect::Anything => (None, None),
        Expect::Absent => (Some(format!("attribute_not_exists({key})")), None),
        Expect::Version(id) => (
            Some(format!("{version} = :expected")),
            Some([(":expected".to_owned(), text(id))].into()),
        ),
    }
}

pub(super) fn on_record(write_id: Option<Id>) -> Condition {
    condition(
        write_id.map_or(Expect::Absent, Expect::Version),
        row::KEY,
        row::WRITE_ID,
    )
}

fn on_item(expect: Expect) -> Condition {
    condition(expect, row::PARTITION, row::VERSION)
}

pub(super) fn put(
    table: &str,
    item: Attributes,
    (expression, values): Condition,
) -> Result<TransactWriteItem, BuildError> {
    let put = Put::builder().table_name(table).set_item(Some(item));
    let put = put
        .set_condition_expression(expression)
        .set_expression_attribute_values(values)
        .build()?;
    Ok(TransactWriteItem::builder().put(put).build())
}

pub(super) fn delete(
    table: &str,
    key: Attributes,
    (expression, values): Condition,
) -> Result<TransactWriteItem, BuildError> {
    let delete = Delete::builder().table_name(table).set_key(Some(key));
    let delete = delete
        .set_condition_expression(expression)
        .set_expression_attribute_values(values)
        .build()?;
    Ok(TransactWriteItem::builder().delete(delete).build())
}

fn check(
    table: &str,
    key: Attributes,
    (expression, values): Condition,
) -> Result<TransactWriteItem, BuildError> {
    let check = ConditionCheck::builder()
        .table_name(table)
        .set_key(Some(key));
    let check = check
        .set_condition_expression(expression)
        .set_expression_attribute_values(values)
        .build()?;
    Ok(TransactWriteItem::builder().condition_check(check).build())
}

fn add(
    table: &str,
    key: Attributes,
    amount: i128,
    version: Id,
) -> Result<TransactWriteItem, BuildError> {
    let update = Update::builder()
        .table_name(table)
        .set_key(Some(key))
        .update_expression(format!(
            "SET {} = :version ADD {} :amount",
            row::VERSION,
            row::ADDED
        ))
        .expression_attribute_values(":version", text(version))
        .expression_attribute_values(":amount", AttributeValue::N(amount.to_string()))
        .build()?;
    Ok(TransactWriteItem::builder().update(update).build())
}

impl DynamoStore {
    /// Commits `first` and `writes` atomically. `first` holds the actions that a [`Write`] cannot
    /// express.
    pub(super) async fn write(
        &self,
        first: Vec<Result<TransactWriteItem, BuildError>>,
        writes: Vec<Write>,
    ) -> Result<WriteOutcome> {
        let actions: Result<Vec<_>, _> = first
            .into_iter()
            .chain(writes.into_iter().map(|write| self.action(write)))
            .collect();
        let mut actions = actions
            .map_err(|error| BackendError::new(&self.name, "write", CallError::of(error)))?;
        let lone_put = match &mut actions[..] {
            [] => return Ok(WriteOutcome::Written),
            [only] => only.put.take(),
            _ => None,
        };
        let Some(put) = lone_put else {
            return self.transact(actions).await;
        };
        let call = (self
            .client
            .put_item()
            .table_name(put.table_name)
            .set_item(Some(put.item)))
        .set_condition_expression(put.condition_expression)
        .set_expression_attribute_values(put.expression_attribute_values);
        self.outcome(call.send().await)
    }

    fn action(&self, write: Write) -> Result<TransactWriteItem, BuildError> {
        let (state, aux) = (&self.state_table, &self.aux_table);
        match write {
            Write::PutRecord(record, write_id) => {
                put(state, row::encode(&record), on_record(write_id))
            }
            Write::DeleteRecord(path, write_id) => {
                delete(state, row::key(path.as_str()), on_record(Some(write_id)))
            }
            Write::PutItem(item, expect) => put(aux, row::encode_item(item), on_item(expect)),
            Write::DeleteItem(key) => delete(aux, row::item_key(&key), on_item(Expect::Anything)),
            Write::Add(key, amount, version) => add(aux, row::item_key(&key), amount, version),
            Write::CheckItem(key, version) => {
                check(aux, row::item_key(&key), on_item(Expect::Version(version)))
            }
        }
    }

    /// Sends one transaction, and retries it if it is throttled. Throttling comes as a cancelled
    /// transaction, which the SDK does not retry.
    async fn transact(&self, actions: Vec<TransactWriteItem>) -> Result<WriteOutcome> {
        let mut retries = Retries::new(aws::PARTIAL_BATCH_RETRY);
        loop {
            let reply = self
                .client
                .transact_write_items()
                .set_transact_items(Some(actions.clone()))
                .send()
                .await;
            let reasons = match reply.as_ref().err().and_then(SdkError::as_service_error) {
                Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) => {
                    cancelled.cancellation_reasons()
                }
                _ => &[],
            };
            let has = |codes: [&str; 2]| {
                reasons
                    .iter()
                    .filter_map(|reason| reason.code())
                    .any(|code| codes.contains(&code))
            };
            if has(["ConditionalCheckFailed", "TransactionConflict"]) {
                return Ok(WriteOutcome::Conflict);
            } else if !has(["ThrottlingError", "ProvisionedThroughputExceeded"])
                || !retries.wait().await
            {
                return self.outcome(reply);
            }
        }
    }

    fn outcome<T, E: ProvideErrorMetadata + Error + Send + Sync + 'static>(
        &self,
        reply: Result<T, SdkError<E>>,
    ) -> Result<WriteOutcome> {
        let Err(error) = reply else {
            return Ok(WriteOutcome::Written);
        };
        match error.code() {
            Some("ConditionalCheckFailedException" | "TransactionConflictException") => {
                Ok(WriteOutcome::Conflict)
            }
            _ => Err(aws::failure(&self.name, "write", error)),
        }
    }
}
