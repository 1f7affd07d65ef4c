//! Completes the objects of a tree that depend on secrets. The store holds only each object's
//! outline and its recipe, and a worker follows the recipe in each step.

use std::collections::HashSet;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::merge_maps;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use trimtab_backends::secrets::Fields;
use trimtab_cluster::secret::is_key;
use trimtab_schemas::SecretEntry;
use trimtab_sdk::{Failed, ObjectMaker, StepContext, mask};

use crate::delivery::UPDATED_AT;
use crate::jinja::{self, Flavour, Lookups, Template, TemplateError, python};
use crate::manifest;

/// A field whose name ends like this is in base64 already.
const ENCODED_SUFFIX: &str = "_qb64";
/// The fields of a secret that go into a Route's `spec.tls`.
const TLS_FIELDS: [&str; 6] = [
    "termination",
    "insecureEdgeTerminationPolicy",
    "certificate",
    "key",
    "caCertificate",
    "destinationCACertificate",
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Recipe {
    Template(TemplateRecipe),
    /// Each field of the entry is a key of the Secret.
    VaultSecret(Entry),
    /// The entry holds the Route's certificate.
    RouteTls(Entry),
    /// Like `VaultSecret`, for the entry that a parent keeps its certificate in.
    Certificate(Entry),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<u64>,
}

impl From<SecretEntry> for Entry {
    fn from(SecretEntry { path, version }: SecretEntry) -> Self {
        Self { path, version }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TemplateRecipe {
    pub(crate) source: String,
    pub(crate) flavour: Flavour,
    /// The declared variables. They are JSON text, which keeps the order of their keys.
    pub(crate) variables: String,
    /// The parts of the variable `resource` that the template names.
    pub(crate) resource: Value,
    /// See [`manifest::parse`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rules_link: Option<String>,
}

/// The result of rendering a template with placeholders for its secrets.
pub(crate) struct Trial {
    pub(crate) object: Value,
    pub(crate) lookups: std::sync::Arc<Lookups>,
    /// The error that only a lenient rendering got past. Real secrets may not cause it.
    pub(crate) doubt: Option<TemplateError>,
}

impl TemplateRecipe {
    fn variables(&self) -> Result<minijinja::Value, TemplateError> {
        let declared = python::from_json(&self.variables)
            .map_err(|cause| TemplateError { line: None, cause })?;
        Ok(merge_maps([
            declared,
            minijinja::Value::from_pairs([("resource", python::of_json(&self.resource))]),
        ]))
    }

    pub(crate) fn trial(&self) -> Result<Trial, TemplateError> {
        let (template, variables, lookups) = (
            Template::new(&self.source, self.flavour),
            self.variables()?,
            Lookups::on_trial(),
        );
        let (text, doubt) = match template.render(&variables, &lookups) {
            Err(error) if lookups.noted().has_placeholder => (
                Template {
                    is_lenient: true,
                    ..template
                }
                .render(&variables, &lookups)?,
                Some(error),
            ),
            rendered => (rendered?, None),
        };
        let object =
            manifest::parse(&text, self.rules_link.as_deref()).map_err(|error| TemplateError {
                line: None,
                cause: format!(
                    "once rendered{}: {}",
                    error
                        .line
                        .map(|line| format!(", at line {line}"))
                        .unwrap_or_default(),
                    error.cause
                ),
            })?;
        Ok(Trial {
            object,
            lookups,
            doubt,
        })
    }

    async fn render(&self, step: &mut StepContext<'_>) -> Result<Value, Failed> {
        let failed = |error: TemplateError| Failed::new(format!("its template: {}", error.cause));
        let (template, variables) = (
            Template::new(&self.source, self.flavour),
            self.variables().map_err(failed)?,
        );
        let text = jinja::with_secrets(template, &variables, step.backends, &mut step.secrets)
            .await?
            .map_err(failed)?;
        // The parser's own words may quote a secret, in a form that masking would not know.
        let object = manifest::parse(&text, self.rules_link.as_deref()).map_err(|error| {
            let place = error.line.map(|line| format!(" at line {line}")).unwrap_or_default();
            Failed::new(format!("with its secrets filled in, its template gives no valid object{place}; a value may need quotes"))
        })?;
        // A template can turn a secret into anything. So hide whatever placeholders do not give.
        let public = HashSet::<String>::from_iter(
            self.trial()
                .iter()
                .flat_map(|trial| manifest::leaves(&trial.object)),
        );
        step.secrets.extend(
            manifest::leaves(&object)
                .into_iter()
                .filter(|text| !public.contains(text)),
        );
        Ok(object)
    }
}

pub(crate) struct RecipeMaker;

#[async_trait]
impl ObjectMaker for RecipeMaker {
    async fn make(
        &self,
        outline: &Value,
        recipe: &Value,
        step: &mut StepContext<'_>,
    ) -> Result<Value, Failed> {
        let unknown =
            |_| Failed::refused("this worker does not know its recipe; upgrade the worker");
        match Recipe::deserialize(recipe).map_err(unknown)? {
            Recipe::Template(template) => template.render(step).await,
            Recipe::VaultSecret(entry) => secret(outline, read(&entry, step).await??),
            Recipe::RouteTls(entry) => route(outline, read(&entry, step).await??),
            Recipe::Certificate(entry) => match read(&entry, step).await? {
                // The parent's dry run has issued nothing.
                Err(_) if step.dry_run => secret(
                    outline,
                    ["tls.crt", "tls.key"]
                        .map(|key| (key.to_owned(), json!(jinja::PLACEHOLDER)))
                        .into_iter()
                        .collect(),
                ),
                fields => secret(outline, fields?),
            },
        }
    }
}

/// Reads an entry, and masks its values. The inner error says that it is missing.
async fn read(
    Entry { path, version }: &Entry,
    step: &mut StepContext<'_>,
) -> Result<Result<Fields, Failed>, Failed> {
    let entry = SecretEntry {
        path: path.clone(),
        version: *version,
    };
    let entries = step.backends.secrets.read([entry.clone()].into()).await?;
    let Some(fields) = entries.fields(&entry) else {
        return Ok(Err(Failed::new(format!(
            "secret `{path}` {}",
            entries.absence(&entry)
        ))));
    };
    let texts = fields
        .iter()
        .filter(|(name, _)| !TLS_FIELDS[..2].contains(&name.as_str()))
        .flat_map(|(_, value)| mask::texts_of(value));
    step.secrets
        .extend(texts.filter_map(|text| mask::maskable_value(&text)));
    Ok(Ok(fields.clone()))
}

fn secret(outline: &Value, fields: Fields) -> Result<Value, Failed> {
    let mut data = Map::new();
    for (name, value) in fields.iter().filter(|(name, _)| *name != UPDATED_AT) {
        if !is_key(name) {
            return Err(Failed::refused(format!(
                "its secret's field `{name}` cannot be a key; use letters, digits, `-`, `_` and `.`"
            )));
        }
        let value = python::of_json(value);
        let text = if value.is_true() {
            python::text(&value)
        } else {
            String::new()
        };
        let (key, encoded) = match name.to_lowercase().strip_suffix(ENCODED_SUFFIX) {
            Some(rest) => (&name[..rest.len()], text.replace('\n', "")),
            None => (name.as_str(), BASE64_STANDARD.encode(text)),
        };
        data.insert(key.to_owned(), encoded.into());
    }
    let mut object = outline.clone();
    if !data.is_empty() {
        object["data"] = data.into();
    }
    Ok(object)
}

fn route(outline: &Value, mut fields: Fields) -> Result<Value, Failed> {
    let mut object = outline.clone();
    let mut tls = object["spec"]["tls"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    fields.retain(|name, _| TLS_FIELDS.contains(&name.as_str()));
    tls.extend(fields);
    let certificate = tls
        .get("certificate")
        .and_then(Value::as_str)
        .filter(|text| !text.is_empty());
    if let (Some(host), Some(certificate)) = (object["spec"]["host"].as_str(), certificate)
        && !common_name(certificate).is_some_and(|name| covers(&name, host))
    {
        return Err(Failed::refused(format!(
            "the common name of its certificate does not match its host, {host}"
        )));
    }
    let spec = object
        .get_mut("spec")
        .and_then(Value::as_object_mut)
        .ok_or_else(|| Failed::refused("it has no `spec`"))?;
    spec.insert("tls".to_owned(), tls.into());
    Ok(object)
}

fn common_name(certificate: &str) -> Option<String> {
    let (_, block) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).ok()?;
    let parsed = block.parse_x509().ok()?;
    Some(
        parsed
            .subject()
            .iter_common_name()
            .next()?
            .as_str()
            .ok()?
            .to_owned(),
    )
}

fn covers(common_name: &str, host: &str) -> bool {
    match common_name.strip_prefix('*') {
        Some(domain) => domain.starts_with('.') && host.ends_with(domain),
        None => common_name == host,
    }
}
