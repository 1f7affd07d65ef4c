//! qontract-reconcile's rows, in a table that it shares with trimtab.

use async_trait::async_trait;
use trimtab_schemas::{QontractRow, Record};

use super::{UnreadableRow, Write, WriteOutcome};
use crate::Result;

/// What is needed to turn a record back into a plain qontract-reconcile row.
pub struct Handback<'a> {
    pub record: &'a Record,
    /// The canonical input data of the last run, whatever its size, and the hash that
    /// qontract-reconcile will compare with.
    pub data: Option<(String, String)>,
    /// Whether the resource needs a run for a reason that its record does not show.
    pub is_behind: bool,
}

#[async_trait]
pub trait SharedTable: Send + Sync {
    /// Returns qontract-reconcile's rows: all the rows that hold no record.
    async fn qontract_rows(&self) -> Result<Vec<Result<QontractRow, UnreadableRow>>>;

    /// Replaces `row` with `record`, if the row is unchanged since it was read. The writes in
    /// `more` are part of the same transaction.
    async fn take(
        &self,
        row: &QontractRow,
        record: &Record,
        more: Vec<Write>,
    ) -> Result<WriteOutcome>;

    /// Removes `row`, if it is unchanged since it was read.
    async fn discard(&self, row: &QontractRow) -> Result<WriteOutcome>;

    /// Replaces the record with a row that has only qontract-reconcile's attributes, if the record
    /// is unchanged since it was read. The writes in `more` are part of the same transaction.
    async fn give_back(&self, handback: Handback<'_>, more: Vec<Write>) -> Result<WriteOutcome>;
}
