//! Gives a stand-in of unknown type the type that the root's variable asks for.

use std::collections::BTreeSet;

use hcl::Expression;
use serde_json::{Value, json};
use trimtab_schemas::terraform::ToolName;

use super::blocks;
use crate::context::Driver;

/// How many items a stand-in for a list has. Code often picks a subnet for each of three zones.
const LIST_ITEMS: usize = 3;

impl Driver {
    /// Returns the spec as the root's variables, with each untyped stand-in fitted to its variable.
    pub(crate) fn variables(&self, tool: ToolName) -> Value {
        let (mut data, untyped) = (self.data.clone(), &self.order.upstream.untyped);
        let Some(code) = self.order.code.as_ref().filter(|_| !untyped.is_empty()) else {
            return data;
        };
        for ((folder, name), arguments) in blocks::find(code, tool, &["variable"]) {
            if let (true, Some(value), Some(constraint)) = (
                folder.is_empty(),
                data.get_mut(name),
                arguments
                    .get("type")
                    .and_then(blocks::Argument::type_constraint),
            ) {
                fit(value, &Type::of(&constraint), untyped);
            }
        }
        data
    }
}

enum Type {
    /// A string, or any type.
    Text,
    Number,
    Bool,
    List(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(Vec<(String, Type)>),
}

impl Type {
    fn of(constraint: &Expression) -> Self {
        let (name, inner) = match constraint {
            Expression::Variable(name) => (name.as_str(), None),
            Expression::FuncCall(call) => (call.name.name.as_str(), call.args.first()),
            _ => return Self::Text,
        };
        let item = || Box::new(inner.map_or(Self::Text, Self::of));
        match (name, inner) {
            ("number", _) => Self::Number,
            ("bool", _) => Self::Bool,
            ("list" | "set", _) => Self::List(item()),
            ("map", _) => Self::Map(item()),
            ("optional", _) => *item(),
            ("tuple", Some(Expression::Array(items))) => {
                Self::Tuple(items.iter().map(Self::of).collect())
            }
            ("object", Some(Expression::Object(fields))) => Self::Object(
                fields
                    .iter()
                    .map(|(key, field)| (key.to_string(), Self::of(field)))
                    .collect(),
            ),
            _ => Self::Text,
        }
    }

    /// Returns a value of this type, in which each text is `stand_in` or a numbered copy of it.
    fn example(&self, stand_in: &str) -> Value {
        // An address or a range of addresses is valid only as it is.
        let is_address = stand_in.starts_with(|c: char| c.is_ascii_digit());
        let numbered = |number| {
            if is_address {
                stand_in.to_owned()
            } else {
                format!("{stand_in}-{number}")
            }
        };
        match self {
            Self::Text => stand_in.into(),
            Self::Number => 1.into(),
            Self::Bool => true.into(),
            Self::List(item) => (1..=LIST_ITEMS)
                .map(|number| item.example(&numbered(number)))
                .collect(),
            Self::Map(item) => json!({stand_in: item.example(stand_in)}),
            Self::Tuple(items) => items.iter().map(|item| item.example(stand_in)).collect(),
            Self::Object(fields) => fields
                .iter()
                .map(|(name, field)| (name.clone(), field.example(stand_in)))
                .collect(),
        }
    }
}

fn fit(value: &mut Value, wanted: &Type, untyped: &BTreeSet<String>) {
    match (&mut *value, wanted) {
        (Value::String(text), _) if untyped.contains(text) => *value = wanted.example(text),
        (Value::Array(items), Type::List(item)) => {
            items.iter_mut().for_each(|own| fit(own, item, untyped))
        }
        (Value::Object(map), Type::Map(item)) => {
            map.values_mut().for_each(|own| fit(own, item, untyped))
        }
        (Value::Array(items), Type::Tuple(types)) => items
            .iter_mut()
            .zip(types)
            .for_each(|(own, item)| fit(own, item, untyped)),
        (Value::Object(map), Type::Object(fields)) => {
            for (name, field) in fields {
                map.get_mut(name)
                    .into_iter()
                    .for_each(|own| fit(own, field, untyped));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_takes_the_type_that_is_declared_for_its_place() {
        let source = "object({port = number, ids = set(string), db = optional(object({on = bool})), own = list(any)})";
        let constraint = blocks::Argument::Native(source.to_owned())
            .type_constraint()
            .unwrap();
        let mut value = json!({"port": "x", "ids": "x", "db": "x", "own": ["x", "y"]});
        fit(&mut value, &Type::of(&constraint), &["x".to_owned()].into());
        assert_eq!(
            value,
            json!({"port": 1, "ids": ["x-1", "x-2", "x-3"], "db": {"on": true}, "own": ["x", "y"]})
        );
    }
}
