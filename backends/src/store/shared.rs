//! qontract-reconcile's rows, in a table that it shares with trimtab.

use async_trait::async_trait;
use trimtab_schemas::{QontractRow, Record};

use super::{UnreadableRow, Write, WriteOutcome};
use crate::Result;

/// How a record goes back to being only a row.
pub struct Handback<'a> {
    pub record: &'a Record,
    /// The canonical data of its last run, whatever its size, and the hash that they will compare with.
    pub data: Option<(String, String)>,
    /// It needs a run that its own record does not show.
    pub is_behind: bool,
}

#[async_trait]
pub trait SharedTable: Send + Sync {
    /// Every row that has no record.
    async fn their_rows(&self) -> Result<Vec<Result<QontractRow, UnreadableRow>>>;

    /// Puts `record` in place of `row`, if that is as it was read. One transaction, with `more`.
    async fn take(
        &self,
        row: &QontractRow,
        record: &Record,
        more: Vec<Write>,
    ) -> Result<WriteOutcome>;

    /// Removes `row`, if that is as it was read.
    async fn discard(&self, row: &QontractRow) -> Result<WriteOutcome>;

    /// Leaves only their attributes, if the record is as it was read. One transaction, with `more`.
    async fn give_back(&self, handback: Handback<'_>, more: Vec<Write>) -> Result<WriteOutcome>;
}
