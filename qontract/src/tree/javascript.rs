//! Imitates how JavaScript prints numbers and orders keys. qontract-reconcile reads a tree through
//! a JavaScript server, so both affect its hash of a resource.

use serde_json::{Number, Value};

/// Returns `number` as JavaScript prints it, after conversion to a 64-bit float.
pub(crate) fn number_text(number: &Number) -> String {
    match number.as_f64() {
        None => "null".to_owned(),
        Some(0.0) => "0".to_owned(),
        Some(float) if (1e-6..1e21).contains(&float.abs()) => format!("{float}"),
        Some(float) if float.abs() < 1.0 => format!("{float:e}"),
        Some(float) => format!("{float:e}").replace('e', "e+"),
    }
}

/// Returns `value` with each number as JavaScript would pass it on, so that `8.0` becomes `8`.
pub(crate) fn with_normalised_numbers(value: Value) -> Value {
    match value {
        Value::Number(number) => number_text(&number).parse().unwrap_or_default(),
        Value::Array(items) => items.into_iter().map(with_normalised_numbers).collect(),
        Value::Object(map) => map
            .into_iter()
            .map(|(key, item)| (key, with_normalised_numbers(item)))
            .collect(),
        other => other,
    }
}

/// Returns `value` as JSON without spaces. As in JavaScript, keys that could index an array come
/// first, in numeric order. The other keys are sorted.
pub(crate) fn compact_json(value: &Value) -> String {
    match value {
        Value::Number(number) => number_text(number),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(compact_json).collect::<Vec<_>>().join(",")
        ),
        Value::Object(map) => {
            let index = |key: &str| {
                key.parse::<u32>()
                    .ok()
                    .filter(|index| index.to_string() == key)
            };
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| (index(key).unwrap_or(u32::MAX), *key));
            let entry = |(key, item): (&String, &Value)| {
                format!("{}:{}", Value::from(key.as_str()), compact_json(item))
            };
            format!(
                "{{{}}}",
                entries.into_iter().map(entry).collect::<Vec<_>>().join(",")
            )
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use trimtab_schemas::canonical;

    use super::*;

    #[test]
    fn numbers_pass_through_a_float_and_whole_ones_become_integers() {
        let value = "[8.0, 0.5, -0.0, 1e20, 1e21, 1.5e-7, 9007199254740993]"
            .parse()
            .unwrap();
        assert_eq!(
            compact_json(&value),
            "[8,0.5,0,100000000000000000000,1e+21,1.5e-7,9007199254740992]"
        );
        assert_eq!(
            canonical::to_string(&with_normalised_numbers(value)),
            "[8, 0.5, 0, 100000000000000000000, 1e+21, 1.5e-07, 9007199254740992]"
        );
    }

    #[test]
    fn compact_json_puts_index_keys_first_and_leaves_non_ascii_raw() {
        let value = r#"{"b": "é\u007f\u0001", "10": 1, "9": 1, "09": 1, "4294967295": 1, "-1": 1}"#
            .parse()
            .unwrap();
        assert_eq!(
            compact_json(&value),
            "{\"9\":1,\"10\":1,\"-1\":1,\"09\":1,\"4294967295\":1,\"b\":\"é\u{7f}\\u0001\"}"
        );
    }
}
