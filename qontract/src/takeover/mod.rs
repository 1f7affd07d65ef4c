//! Takes rows over from qontract-reconcile, and hands them back.

mod adopt;
mod as_last_run;
mod outputs;
mod release;

use serde::Serialize;
use trimtab_backends::store::SharedTable;
use trimtab_backends::{BackendError, CallError, Result, Store};

pub use self::adopt::adopt;
pub use self::release::release;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RowResult {
    Adopted,
    Released,
    /// The row was left untouched, and nothing is wrong.
    Skipped,
    /// The row was left untouched, for a reason that someone must fix.
    Failed,
}

/// What became of one row.
#[derive(Debug, Serialize)]
pub struct RowReport {
    /// The state path or, for a row that cannot be read, its key.
    pub path: String,
    pub result: RowResult,
    pub detail: String,
}

impl std::fmt::Display for RowResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl RowResult {
    pub const ALL: [Self; 4] = [Self::Adopted, Self::Released, Self::Skipped, Self::Failed];

    fn of(self, path: impl ToString, detail: impl ToString) -> RowReport {
        RowReport {
            path: path.to_string(),
            result: self,
            detail: detail.to_string(),
        }
    }
}

fn shared_table(store: &dyn Store) -> Result<&dyn SharedTable> {
    store.shared().ok_or_else(|| {
        BackendError::new(
            store.name(),
            "share rows with qontract-reconcile",
            CallError::permanent("give its table as --store dynamodb://TABLE"),
        )
    })
}
