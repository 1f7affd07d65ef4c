//! Who asks for an action, as histories and pauses record it.

use trimtab_backends::Clock;
use trimtab_schemas::{Author, HistoryEntry, HistoryEvent, limits};

const NAME_BYTES: usize = 120;
const REASON_BYTES: usize = 500;

#[derive(Clone, Debug)]
pub struct Who {
    pub by: String,
    pub reason: Option<String>,
    name: Option<String>,
    place: String,
}

impl Who {
    /// `by` is how the caller is shown. `name` and `place` identify the owner of a pause; see
    /// [`Author`].
    pub fn new(by: &str, name: Option<&str>, place: &str, reason: Option<&str>) -> Self {
        Self {
            by: limits::clip(by, NAME_BYTES),
            reason: reason.map(|reason| limits::clip(reason, REASON_BYTES)),
            name: name.map(|name| limits::clip(name, NAME_BYTES)),
            place: limits::clip(place, NAME_BYTES),
        }
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// A history entry that says that this person has done `what`, whose first word is its `result`.
    pub(crate) fn did(&self, what: String, clock: &dyn Clock) -> HistoryEntry {
        let event = HistoryEvent::Consented {
            what,
            by: self.by.clone(),
            reason: self.reason.clone(),
        };
        HistoryEntry {
            id: clock.fresh_id(),
            at: clock.now(),
            event,
        }
    }

    pub(crate) fn author(&self) -> Author {
        Author {
            by: self.by.clone(),
            name: self.name.clone(),
            place: Some(self.place.clone()),
        }
    }
}
