//! Lists and mappings that a template can add to. MiniJinja's own cannot change, and Jinja2 templates
//! often collect values with `append` or `update`, so `tags` has `set name = []` and `{}` make these.

use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use parking_lot::Mutex;

use super::filters::failure;

pub(super) const NEW_LIST: &str = "mutable_list";
pub(super) const NEW_MAP: &str = "mutable_map";
const MOST_ITEMS: usize = 100_000;

#[derive(Debug, Default)]
pub(super) struct List(Mutex<Vec<Value>>);

#[derive(Debug, Default)]
pub(super) struct Map(Mutex<Vec<(Value, Value)>>);

/// Copies `value` to a bounded depth, so that nothing that can change ever holds itself.
fn frozen(value: &Value, levels: usize) -> Result<Value, Error> {
    let inner = |item: &Value| {
        frozen(
            item,
            levels
                .checked_sub(1)
                .ok_or_else(|| failure("a value is nested too deeply"))?,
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
        _: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let added = match (method, arguments) {
            ("append", [item]) => vec![frozen(item, trimtab_schemas::limits::NESTING)?],
            ("extend", [items]) => frozen(items, trimtab_schemas::limits::NESTING)?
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
        self.0
            .lock()
            .iter()
            .find(|(own, _)| own == key)
            .map(|(_, value)| value.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.lock().iter().map(|(key, _)| key.clone()).collect())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let ("update", [other]) = (method, arguments) else {
            return Err(ErrorKind::UnknownMethod.into());
        };
        let (other, mut pairs) = (
            frozen(other, trimtab_schemas::limits::NESTING)?,
            self.0.lock(),
        );
        for key in other.try_iter()? {
            let value = other.get_item(&key)?;
            match pairs.iter_mut().find(|(own, _)| *own == key) {
                Some((_, old)) => *old = value,
                None => pairs.push((key, value)),
            }
        }
        within_limit(pairs.len())
    }
}
