//! Turns a tree resource's outputs into the keys and values of its Secret.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use trimtab_backends::Backends;
use trimtab_schemas::SecretRef;
use trimtab_sdk::Failed;

use crate::jinja::{self, Flavour, Template, python};
use crate::tree::compact_json;

pub(super) type Texts = BTreeMap<String, String>;

/// Returns the Secret's key for an output: `orders-rds__db_host` becomes `db.host`.
pub(super) fn key_of(output: &str) -> String {
    let key = output.split_once("__").map_or(output, |(_, rest)| rest);
    key.strip_prefix("db_")
        .map_or_else(|| key.to_owned(), |rest| format!("db.{rest}"))
}

/// Returns the names that the output behind `key` may have. A module may put `prefix` and `__`
/// before each, and the key does not tell.
pub(crate) fn names_of(key: &str, prefix: &str) -> Vec<String> {
    let plain = key
        .strip_prefix("db.")
        .map_or_else(|| key.to_owned(), |rest| format!("db_{rest}"));
    let names = [format!("{prefix}__{plain}"), plain];
    names
        .into_iter()
        .filter(|name| key_of(name) == key)
        .collect()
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
/// its own, so no output can break out of its place. Secrets that they read are added to `masks`.
pub(super) async fn render(
    templates: &Texts,
    values: &Texts,
    backends: &Backends,
    masks: &mut Vec<String>,
) -> Result<Texts, Failed> {
    let (variables, mut data) = (python::of_json(&variables(values).into()), Texts::new());
    for (key, value) in templates {
        let failed = |error: jinja::TemplateError| {
            let known = Vec::from_iter(values.keys().map(String::as_str)).join(", ");
            Failed::new(format!(
                "output_format.data: `{key}`: {}; the outputs are {known}",
                error.cause
            ))
        };
        let [key, value] = [key, value].map(|source| Template::new(source, Flavour::OutputFormat));
        let key = jinja::with_secrets(key, &variables, backends, masks)
            .await?
            .map_err(failed)?;
        data.insert(
            key,
            jinja::with_secrets(value, &variables, backends, masks)
                .await?
                .map_err(failed)?,
        );
    }
    Ok(data)
}

/// What is wrong with one template of an `output_format`.
#[derive(Debug, PartialEq)]
pub(crate) enum Flaw {
    FailsHere(String),
    /// It would fail under qontract-reconcile, after `release`.
    FailsThere(String),
}

pub(crate) fn flaw_of(source: &str) -> Option<Flaw> {
    let flavour = Flavour::OutputFormat;
    let parses = |source: &str| {
        flavour
            .shared(false)
            .template_from_str(&jinja::rewritten(source, flavour))
            .map(|template| template.undeclared_variables(false))
    };
    let names = match parses(source) {
        Ok(names) => names,
        Err(error) => return Some(Flaw::FailsHere(error.to_string())),
    };
    let code = jinja::code_in(source, flavour);
    let uses = |name: &&&str| {
        let after = |code: &&str| {
            code.split('|')
                .skip(1)
                .chain(code.split(" is ").skip(1))
                .any(|rest| {
                    rest.trim_start()
                        .split(|c: char| !c.is_alphanumeric() && c != '_')
                        .next()
                        == Some(**name)
                })
        };
        code.iter().any(after)
    };
    if let Some(name) = jinja::UNAVAILABLE
        .iter()
        .map(|(name, _)| name)
        .find(|name| {
            code.iter().any(|code| code.contains(&format!("{name}("))) && names.contains(**name)
        })
    {
        Some(Flaw::FailsHere(format!(
            "trimtab has no template function `{name}`"
        )))
    } else if let Some(name) = names
        .iter()
        .filter(|name| *name == "db" || name.starts_with("db_"))
        .min()
    {
        Some(Flaw::FailsThere(format!(
            "`{name}` is undefined there, since no template can name a key with a dot"
        )))
    } else if let Some(name) = jinja::ONLY_HERE.iter().find(uses) {
        Some(Flaw::FailsThere(format!("it has no `{name}`")))
    } else {
        // qontract-reconcile renders the JSON text of the whole mapping, escapes and all.
        let cause = "it escapes double quotes and line breaks before it renders; use single quotes, on one line";
        parses(&compact_json(&source.into()))
            .is_err()
            .then(|| Flaw::FailsThere(cause.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(
            names_of("db.host", "orders-rds"),
            ["orders-rds__db_host", "db_host"]
        );
        assert_eq!(names_of("b__c", "a"), ["a__b__c"]);
    }

    #[test]
    fn a_template_that_only_trimtab_can_render_is_told_from_one_that_nothing_can() {
        for sound in [
            "{{ user | urlescape }}",
            "say \"{{ vault('a', 'b') }}\"",
            "{% b64encode %}{{ user }}{% endb64encode %}",
            "db.host | split",
        ] {
            assert_eq!(flaw_of(sound), None, "{sound}");
        }
        for only_here in [
            "{{ db.host }}",
            "{{ db_host }}",
            "{{ user|b64encode }}",
            "{{ vault(\"a\", \"b\") }}",
        ] {
            assert!(
                matches!(flaw_of(only_here), Some(Flaw::FailsThere(_))),
                "{only_here}"
            );
        }
        for broken in ["{{ user", "{{ query('/a') }}"] {
            assert!(
                matches!(flaw_of(broken), Some(Flaw::FailsHere(_))),
                "{broken}"
            );
        }
    }
}
