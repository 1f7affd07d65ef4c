//! Answers a template's calls of `vault` and `yesterday`.
//!
//! Rendering does no I/O. A secret that has not been read yet gives a placeholder, and is noted. The
//! producer renders like that once, to learn which object a template makes and which secrets it
//! reads. A worker then reads the noted entries and renders again, until nothing more is noted.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr};
use minijinja::{Error, Value};
use parking_lot::{Mutex, MutexGuard};
use trimtab_backends::Backends;
use trimtab_backends::secrets::Fields;
use trimtab_schemas::{SecretEntry, SecretRef, Timestamp, limits};
use trimtab_sdk::{Failed, mask};

use super::filters::{either, failure};
use super::{Flavour, Template, TemplateError, python};

/// Stands for a value that is not known yet. It is all digits, so that it passes as a number too.
pub(crate) const PLACEHOLDER: &str = "731000137";
/// How many times a secret may name another.
const MOST_ROUNDS: usize = 8;
const MOST_SECRETS: usize = 1000;

#[derive(Default)]
pub(crate) struct Lookups {
    /// The entries that have been read, or for each missing one what to say of it.
    entries: BTreeMap<SecretEntry, Result<Fields, Absence>>,
    now: Option<Timestamp>,
    noted: Mutex<Noted>,
}

#[derive(Clone)]
struct Absence {
    words: String,
    /// A forbidden entry may exist, so `allow_not_found` does not cover it.
    is_forbidden: bool,
}

/// What a template has asked for.
#[derive(Default)]
pub(crate) struct Noted {
    pub(crate) secrets: BTreeSet<SecretRef>,
    /// Whether any call allowed its secret to be missing.
    pub(crate) has_optional: bool,
    /// Whether any call got a placeholder, so that the text is not the real one.
    pub(crate) has_placeholder: bool,
    /// The secret whose absence failed the rendering.
    missing: Option<SecretRef>,
}

impl Lookups {
    /// Answers every call with a placeholder.
    pub(crate) fn on_trial() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn noted(&self) -> MutexGuard<'_, Noted> {
        self.noted.lock()
    }

    pub(super) fn functions(self: &Arc<Self>, variables: &Value) -> Value {
        let (lookups, for_clock, variables) = (self.clone(), self.clone(), variables.clone());
        let vault = move |path: &str,
                          field: &str,
                          version: Option<Value>,
                          is_optional: Option<Value>,
                          named: Kwargs| {
            let version = either(version, &named, "v")?.map(|version| version.to_string());
            let is_optional =
                either(is_optional, &named, "allow_not_found")?.is_some_and(|flag| flag.is_true());
            named.assert_all_used()?;
            // Each argument is a template itself. It has no functions here, so this cannot recurse.
            let fill = |text: &str| {
                Flavour::Jinja2
                    .shared(false)
                    .render_str(text, variables.clone())
            };
            let version = version
                .as_deref()
                .map(fill)
                .transpose()?
                .filter(|text| !text.eq_ignore_ascii_case("latest"));
            let version = version.map(|text| {
                text.parse()
                    .map_err(|_| failure("a secret's version is a number or LATEST"))
            });
            let secret = SecretRef {
                path: fill(path)?,
                field: fill(field)?,
                version: version.transpose()?.filter(|number| *number != 0),
            };
            lookups.secret(secret, is_optional)
        };
        Value::from_pairs([
            ("vault", Value::from_function(vault)),
            (
                "yesterday",
                Value::from_function(move || for_clock.yesterday()),
            ),
        ])
    }

    fn secret(&self, secret: SecretRef, is_optional: bool) -> Result<Value, Error> {
        let mut noted = self.noted();
        noted.has_optional |= is_optional;
        if noted.secrets.len() == MOST_SECRETS {
            return Err(failure(format!(
                "a template may read {MOST_SECRETS} secrets"
            )));
        } else if ![&secret.path, &secret.field]
            .iter()
            .any(|part| part.contains(PLACEHOLDER))
        {
            noted.secrets.insert(secret.clone());
        }
        let value = match self.entries.get(&secret.entry()) {
            None => {
                noted.has_placeholder = true;
                Ok(PLACEHOLDER.into())
            }
            Some(Ok(fields)) if let Some(value) = fields.get(&secret.field) => {
                Ok(python::of_json(value))
            }
            Some(Err(absence)) if absence.is_forbidden || !is_optional => {
                Err(failure(format!("{secret} {}", absence.words)))
            }
            Some(_) if is_optional => Ok(Value::from(())),
            Some(_) => Err(failure(format!(
                "secret `{}` has no field `{}`",
                secret.path, secret.field
            ))),
        };
        value.inspect_err(|_| noted.missing = Some(secret))
    }

    fn yesterday(&self) -> String {
        self.noted().has_placeholder |= self.now.is_none();
        let day = self
            .now
            .map_or_else(Timestamp::default, |now| now - Duration::from_secs(86_400));
        day.to_string().chars().take("2000-01-01".len()).collect()
    }
}

/// Replaces the cause of `error` with the line that failed. A template can turn a secret into
/// anything, so masking would not recognise what the cause quotes.
fn without_values(error: TemplateError, source: &str) -> TemplateError {
    let place = error.line.and_then(|line| {
        let text = source.lines().nth((line as usize).checked_sub(1)?)?;
        Some(format!(
            " at line {line}, `{}`",
            limits::clip(text.trim(), 200)
        ))
    });
    TemplateError {
        cause: format!(
            "it fails with its real secrets{}; the error is hidden, since it may quote them",
            place.unwrap_or_default()
        ),
        ..error
    }
}

/// Renders `template` with its secrets. Each value that it reads is added to `masks`.
pub(crate) async fn with_secrets(
    template: Template<'_>,
    variables: &Value,
    backends: &Backends,
    masks: &mut Vec<String>,
) -> Result<Result<String, TemplateError>, Failed> {
    let mut entries = BTreeMap::new();
    // What the first round, which has only placeholders, asked for and failed with.
    let mut public = None;
    for _ in 0..MOST_ROUNDS {
        let lookups = Arc::new(Lookups {
            entries: entries.clone(),
            now: Some(backends.clock.now()),
            ..Lookups::default()
        });
        let rendered = template.render(variables, &lookups);
        let secrets = std::mem::take(&mut lookups.noted().secrets);
        let (public_secrets, public_cause) = public.get_or_insert_with(|| {
            (
                secrets.clone(),
                rendered.as_ref().err().map(|error| error.cause.clone()),
            )
        });
        let unread = BTreeSet::from_iter(
            secrets
                .iter()
                .map(SecretRef::entry)
                .filter(|entry| !entries.contains_key(entry)),
        );
        if unread.is_empty() && rendered.is_ok() && lookups.noted().has_placeholder {
            break;
        } else if unread.is_empty() {
            let value = |secret: &SecretRef| {
                entries
                    .get(&secret.entry())?
                    .as_ref()
                    .ok()?
                    .get(&secret.field)
            };
            masks.extend(secrets.iter().filter_map(value).flat_map(mask::texts_of));
            let missing = lookups.noted().missing.take();
            return Ok(rendered.map_err(|error| {
                let is_public = public_cause.as_ref() == Some(&error.cause)
                    || missing.is_some_and(|secret| public_secrets.contains(&secret));
                if is_public {
                    error
                } else {
                    without_values(error, template.source)
                }
            }));
        }
        let read = backends.secrets.read(unread.clone()).await?;
        for entry in unread {
            let absence = || Absence {
                words: read.absence(&entry),
                is_forbidden: read.is_forbidden(&entry),
            };
            entries.insert(
                entry.clone(),
                read.fields(&entry).cloned().ok_or_else(absence),
            );
        }
    }
    Err(Failed::refused(format!(
        "its template's secrets are not all known after {MOST_ROUNDS} rounds of reading"
    )))
}

/// What parsing a placeholder gives: a value whose every field is unknown too.
#[derive(Debug)]
struct Unknown;

impl Object for Unknown {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        Some(Value::from_object(Self))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Empty
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut minijinja::State<'_, '_>,
        _: &str,
        _: &[Value],
    ) -> Result<Value, Error> {
        Ok(Value::from_object(Self))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PLACEHOLDER)
    }
}

pub(super) fn unknown_if_placeholder(text: &str) -> Option<Value> {
    (text == PLACEHOLDER).then(|| Value::from_object(Unknown))
}
