//! Who asks for an action, as histories and pauses record it.

use trimtab_schemas::{Author, limits};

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

    pub(crate) fn author(&self) -> Author {
        Author {
            by: self.by.clone(),
            name: self.name.clone(),
            place: Some(self.place.clone()),
        }
    }
}
