//! Takes rows from qontract-reconcile, and gives them back.

use async_trait::async_trait;
use aws_sdk_dynamodb::error::BuildError;
use trimtab_schemas::{QontractRow, Record, RecordError};

use super::DynamoStore;
use super::qontract_item::{self, STATUS, TIME_STAMP};
use super::row::{self, text};
use super::writes::{Condition, delete, on_record, put};
use crate::Result;
use crate::store::{Handback, SharedTable, UnreadableRow, Write, WriteOutcome};

/// Returns the condition that qontract-reconcile's row is still as it was read.
fn as_read(theirs: &QontractRow) -> Condition {
    (
        Some(format!(
            "attribute_not_exists({}) AND {TIME_STAMP} = :at AND {STATUS} = :status",
            row::RECORD
        )),
        Some(row::attributes([
            (":at", text(&theirs.time_stamp.0)),
            (":status", text(theirs.status)),
        ])),
    )
}

#[async_trait]
impl SharedTable for DynamoStore {
    async fn qontract_rows(&self) -> Result<Vec<Result<QontractRow, UnreadableRow>>> {
        let (mut rows, mut after) = (Vec::new(), None);
        loop {
            let (items, next) = self.scan_rows(after).await?;
            rows.extend(
                items
                    .iter()
                    .filter(|item| !item.contains_key(row::RECORD))
                    .map(|item| {
                        qontract_item::decode(item).map_err(|cause| UnreadableRow {
                            key: row::text_at(item, row::KEY).unwrap_or_default().to_owned(),
                            cause: RecordError::Malformed(cause.into()),
                        })
                    }),
            );
            after = next;
            if after.is_none() {
                return Ok(rows);
            }
        }
    }

    async fn take(
        &self,
        theirs: &QontractRow,
        record: &Record,
        more: Vec<Write>,
    ) -> Result<WriteOutcome> {
        let table = &self.state_table;
        let unchanged = as_read(theirs);
        let actions: Vec<Result<_, BuildError>> = if theirs.key == record.path.as_str() {
            vec![put(table, row::encode(record), unchanged)]
        } else {
            vec![
                delete(table, row::key(&theirs.key), unchanged),
                put(table, row::encode(record), on_record(None)),
            ]
        };
        self.write(actions, more).await
    }

    async fn discard(&self, theirs: &QontractRow) -> Result<WriteOutcome> {
        self.write(
            vec![delete(
                &self.state_table,
                row::key(&theirs.key),
                as_read(theirs),
            )],
            Vec::new(),
        )
        .await
    }

    async fn give_back(&self, handback: Handback<'_>, more: Vec<Write>) -> Result<WriteOutcome> {
        let unchanged = on_record(Some(handback.record.write_id));
        self.write(
            vec![put(
                &self.state_table,
                qontract_item::encode(handback),
                unchanged,
            )],
            more,
        )
        .await
    }
}
