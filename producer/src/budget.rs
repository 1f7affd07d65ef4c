//! Bounds what reading one source holds in memory.

use std::cell::Cell;
use std::rc::Rc;

use trimtab_schemas::limits;

use crate::{Location, Problem};

/// Counts the bytes that reading a source has used. Clones share one count.
#[derive(Clone, Default)]
pub struct Budget(Rc<Cell<usize>>);

impl Budget {
    /// Adds `bytes` to the count, and fails if it is over the limit. Every later call then fails
    /// too, and the caller must refuse the whole source.
    pub fn spend(&self, bytes: usize, at: &Location) -> Result<(), Problem> {
        self.0.set(self.0.get().saturating_add(bytes));
        self.check(at)
    }

    pub fn check(&self, at: &Location) -> Result<(), Problem> {
        if self.0.get() <= limits::SOURCE_BYTES {
            return Ok(());
        }
        let most = limits::SOURCE_BYTES >> 20;
        Err(at.problem(format!(
            "the source comes to more than {most} MiB, with aliases and shared files expanded; split it"
        )))
    }
}
