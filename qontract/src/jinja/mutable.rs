//! Lists and mappings that a template can add to. MiniJinja's own cannot change, and Jinja2 templates
//! often collect values with `append` or `update`, so `tags` has `set name = []` and `{}` make these.

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use parking_lot::Mutex;

use super::filters::failure;

pub(super) const NEW_LIST: &str = "mutable_list";
pub(super) const NEW_MAP: &str = "mutable_map";
const MOST_ITEMS: usize = 100_000;
const MOST_COPIES: usize = 1_000_000;

#[derive(Debug, Default)]
pub(super) struct List(Mutex<Vec<Value>>);

#[derive(Debug, Default)]
pub(super) struct Map(Mutex<IndexMap<Value, Value>>);

/// How many more values the rendering may copy.
struct CopiesLeft(usize);

/// Copies `value`, so that nothing that can change ever holds itself.
fn frozen(value: &Value, state: &mut State<'_, '_>) -> Result<Value, Error> {
    let left = state.get_or_insert_extension(CopiesLeft(MOST_COPIES));
    copy(value, trimtab_schemas::limits::NESTING, left)
}

fn copy(value: &Value, levels: usize, left: &mut CopiesLeft) -> Result<Value, Error> {
    let too_many = || {
        failure(format!(
            "a template may add {MOST_COPIES} values to lists and mappings"
        ))
    };
    left.0 = left.0.checked_sub(1).ok_or_else(too_many)?;
    let mut inner = |item: &Value| {
        let levels = levels.checked_sub(1);
        copy(
            item,
            levels.ok_or_else(|| failure("a value is nested too deeply"))?,
            left,
        )
    };
    Ok(match value.kind() {
        ValueKind::Seq => value
            .try_iter()?
            .map(|item| inner(&item))
            .collect::<Result<Vec<_>, _>>()?
            .into(),
        ValueKind::Map => {
            let pairs = value
                .try_iter()?
                .map(|key| Ok((key.clone(), inner(&value.get_item(&key)?)?)));
            Value::from_pairs(pairs.collect::<Result<Vec<_>, Error>>()?)
        }
        _ => value.clone(),
    })
}

fn within_limit(length: usize) -> Result<Value, Error> {
    if length > MOST_ITEMS {
        return Err(failure(format!(
            "a list or mapping may have {MOST_ITEMS} items"
        )));
    }
    Ok(Value::from(()))
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, index: &Value) -> Option<Value> {
        self.0.lock().get(index.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.lock().len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let added = match (method, arguments) {
            ("append", [item]) => vec![frozen(item, state)?],
            ("extend", [items]) => frozen(items, state)?
                .try_iter()?
                .take(MOST_ITEMS + 1)
                .collect(),
            _ => return Err(ErrorKind::UnknownMethod.into()),
        };
        let mut items = self.0.lock();
        items.extend(added);
        within_limit(items.len())
    }
}

impl Object for Map {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.lock().get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.lock().keys().cloned().collect())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let ("update", [other]) = (method, arguments) else {
            return Err(ErrorKind::UnknownMethod.into());
        };
        let (other, mut pairs) = (frozen(other, state)?, self.0.lock());
        for key in other.try_iter()? {
            let value = other.get_item(&key)?;
            pairs.insert(key, value);
        }
        within_limit(pairs.len())
    }
}
