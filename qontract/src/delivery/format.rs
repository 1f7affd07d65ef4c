//! Turns a tree resource's outputs into the keys and values of its Secret.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use serde::Deserialize;
use serde_json::{Map, Value};
use trimtab_schemas::{Invalid, SecretRef};

pub(super) type Texts = BTreeMap<String, String>;

/// The most work that one template may do, in MiniJinja's fuel units.
const FUEL: u64 = 100_000;

/// Returns the Secret's key for an output: `orders-rds__db_host` becomes `db.host`.
pub(super) fn key_of(output: &str) -> String {
    let key = output.split_once("__").map_or(output, |(_, rest)| rest);
    key.strip_prefix("db_")
        .map_or_else(|| key.to_owned(), |rest| format!("db.{rest}"))
}

/// Returns the secret that `value` refers to, if it starts with `__vault__:`. An error means that
/// the reference is malformed.
pub(super) fn reference_in(value: &str) -> Option<Result<SecretRef, ()>> {
    #[derive(Deserialize)]
    struct Written {
        path: String,
        field: String,
        version: Option<u64>,
    }
    let written = serde_json::from_str(value.strip_prefix("__vault__:")?).map_err(drop);
    Some(written.map(
        |Written {
             path,
             field,
             version,
         }| SecretRef {
            path,
            field,
            version,
        },
    ))
}

/// Returns the variables for templates. A template can write the key `db.host` as `db.host` or as
/// `db_host`.
fn variables(values: &Texts) -> Map<String, Value> {
    let mut variables: Map<String, Value> = values
        .iter()
        .map(|(key, value)| (key.replace('.', "_"), value.as_str().into()))
        .collect();
    for (key, value) in values {
        match key.split_once('.') {
            Some((outer, inner)) => {
                if let Value::Object(group) =
                    variables.entry(outer).or_insert_with(|| Map::new().into())
                {
                    group.insert(inner.to_owned(), value.as_str().into());
                }
            }
            None => drop(variables.insert(key.clone(), value.as_str().into())),
        }
    }
    variables
}

/// Renders the `output_format` templates with `values`. Each key and each value is a template of
/// its own, so no output can break out of its place.
pub(super) fn render(templates: &Texts, values: &Texts) -> Result<Texts, Invalid> {
    let mut jinja = Environment::new();
    jinja.set_fuel(Some(FUEL));
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_syntax(
        SyntaxConfig::builder()
            .keep_trailing_newline(true)
            .build()
            .map_err(|error| error.to_string())?,
    );
    // Debug mode lets an error name the part of the template that failed. Only an error's alternate
    // form (`{:#}`) would show values, and that is not used.
    jinja.set_debug(true);
    minijinja_contrib::add_to_environment(&mut jinja);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_filter("b64encode", |text: &str| BASE64_STANDARD.encode(text));
    jinja.add_filter("b64decode", |text: &str| {
        let decoded = BASE64_STANDARD
            .decode(text)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        decoded.ok_or_else(|| Error::new(ErrorKind::InvalidOperation, "it is not text in base64"))
    });
    let variables = minijinja::Value::from(Serde(variables(values)));
    let entry = |(key, template): (&String, &String)| {
        let rendered = |source| jinja.render_str(source, variables.clone());
        rendered(key)
            .and_then(|key| Ok((key, rendered(template)?)))
            .map_err(|error| {
                let part = error
                    .range()
                    .and_then(|range| error.template_source()?.get(range))
                    .unwrap_or(template);
                let (cause, known) = (
                    error
                        .detail()
                        .map_or_else(|| error.kind().to_string(), str::to_owned),
                    Vec::from_iter(values.keys().cloned()),
                );
                format!(
                    "output_format.data: `{key}`: {cause}, at `{part}`; the outputs are {}",
                    known.join(", ")
                )
            })
    };
    Ok(templates.iter().map(entry).collect::<Result<_, String>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts<const N: usize>(entries: [(&str, &str); N]) -> Texts {
        entries
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into()
    }

    #[test]
    fn a_key_loses_its_prefix_and_only_a_leading_db_gets_a_dot() {
        let keys = [
            "orders-rds__db_host",
            "a__b__c",
            "db_auth_token",
            "old_db_name",
        ]
        .map(key_of);
        assert_eq!(keys, ["db.host", "b__c", "db.auth_token", "old_db_name"]);
    }

    #[test]
    fn a_value_stays_text_whatever_it_holds() {
        let values = texts([("db.password", "a\": {{ 1 }} <b>"), ("user", "app")]);
        let templates = texts([(
            "{{ user.lower() }}.url",
            "{{ db.password }}|{{ db_password | length }}|{{ user | b64encode }}\n",
        )]);
        assert_eq!(
            render(&templates, &values),
            Ok(texts([("app.url", "a\": {{ 1 }} <b>|15|YXBw\n")]))
        );
    }

    #[test]
    fn an_unknown_name_or_an_endless_loop_is_an_error_that_names_the_key() {
        for template in [
            "{{ db.hots }}",
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        ] {
            let error =
                render(&texts([("url", template)]), &texts([("db.host", "h")])).unwrap_err();
            assert!(
                error.to_string().contains("`url`")
                    && error.to_string().ends_with("the outputs are db.host"),
                "{error}"
            );
        }
    }
}
