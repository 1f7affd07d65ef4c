//! What a record holds of a person's `cancel` or `exec`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Id, Timestamp};

/// A person's order to stop one run. It is kept in that run, so it cannot reach a later one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancel {
    pub by: String,
    pub reason: Option<String>,
}

impl fmt::Display for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cancelled by {}", self.by)?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// Keeps runs from starting while a person's command works in the resource's folder. `trimtab exec`
/// keeps moving `until` on, so the hold of a command that died ends by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecHold {
    pub id: Id,
    pub by: String,
    pub until: Timestamp,
}
