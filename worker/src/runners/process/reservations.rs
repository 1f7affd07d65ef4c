//! Supervisors that took a path's lock before its run was committed.
//!
//! No one can start or end a run while the lock is held. So if the commit succeeds, the run is
//! current and unstarted, and the worker need not read the record again to fence the start.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use trimtab_schemas::Id;

use super::pool::Supervisor;

/// The supervisors that wait for the word to start, by run.
#[derive(Clone, Default)]
pub(super) struct Reservations(Arc<Mutex<HashMap<Id, Supervisor>>>);

/// Dropping it lets the supervisor go, unless that has been taken. It must be dropped at once if
/// the run's commit does not succeed.
pub(crate) struct Reservation {
    all: Reservations,
    run: Id,
}

impl Reservations {
    pub(super) fn add(&self, run: Id, supervisor: Supervisor) -> Reservation {
        self.0.lock().insert(run, supervisor);
        Reservation {
            all: self.clone(),
            run,
        }
    }

    pub(super) fn take(&self, run: Id) -> Option<Supervisor> {
        self.0.lock().remove(&run)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.all.take(self.run);
    }
}
