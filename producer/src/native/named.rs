//! Declarations by name.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Display;

use crate::{Location, Problem};

/// Maps each name to its declaration's location and value. The value is `None` if the declaration
/// is broken or the name is declared twice.
pub(super) struct Named<K, V>(pub(super) BTreeMap<K, (Location, Option<V>)>);

impl<K, V> Default for Named<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Display, V> Named<K, V> {
    pub(super) fn insert(
        &mut self,
        name: K,
        location: Location,
        value: Option<V>,
        errors: &mut Vec<Problem>,
    ) {
        match self.0.entry(name) {
            Entry::Vacant(entry) => {
                entry.insert((location, value.filter(|_| errors.is_empty())));
            }
            Entry::Occupied(mut entry) => {
                errors.push(location.problem(format!(
                    "{} is declared twice: here and at {}",
                    entry.key(),
                    entry.get().0
                )));
                entry.get_mut().1 = None;
            }
        }
    }
}
