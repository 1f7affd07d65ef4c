//! Makes the object that one entry of `openshiftResources` declares.

use serde_json::{Value, json};
use trimtab_producer::{Location, Problem, SecretNeeds};
use trimtab_schemas::SecretEntry;

use super::{Object, context};
use crate::jinja::{Flavour, PLACEHOLDER};
use crate::manifest;
use crate::recipe::{Recipe, TemplateRecipe, Trial};
use crate::tree::cluster::Place;
use crate::tree::compact_json;
use crate::tree::field::Field;
use crate::tree::files::Read;

/// `repository` is the address of the tree on the web. What the object needs of the secret store is
/// added to `secrets`.
pub(super) fn object(
    entry: &Field<'_>,
    place: &Place<'_>,
    repository: Option<&str>,
    secrets: &mut SecretNeeds,
    warnings: &mut Vec<Problem>,
) -> Read<Object> {
    let (provider, path) = (entry.text("provider")?, entry.need("path")?);
    let rules_link = repository
        .map(|repository| {
            Ok(format!(
                "{repository}/blob/master/resources{}",
                path.as_text()?
            ))
        })
        .transpose()?;
    let (manifest, recipe) = match provider.as_str() {
        "vault-secret" => vault_secret(entry, secrets)?,
        "resource-template" => template(entry, place, rules_link, secrets, warnings)?,
        _ => {
            let (file, text) = path.resource_file()?;
            let manifest = manifest::parse(&text, rules_link.as_deref()).map_err(|error| {
                Location {
                    line: error.line,
                    ..file
                }
                .problem(error.cause)
            })?;
            (
                manifest,
                if provider == "route" {
                    route_tls(entry, secrets)?
                } else {
                    None
                },
            )
        }
    };
    check(entry, &manifest, warnings)?;
    Ok(Object {
        manifest,
        recipe,
        location: entry.location(),
    })
}

/// Makes the checks that the entry asks for.
fn check(entry: &Field<'_>, manifest: &Value, warnings: &mut Vec<Problem>) -> Read<()> {
    if entry.flag("validate_json")? {
        let is_json = |value: &Value| {
            value
                .as_str()
                .is_some_and(|text| text.parse::<Value>().is_ok())
        };
        if let Some((key, _)) = manifest["data"]
            .as_object()
            .into_iter()
            .flatten()
            .find(|(_, value)| !is_json(value))
        {
            return Err(entry.problem(format!(
                "validate_json: `{key}` in {} is not JSON",
                entry.text("path")?
            )));
        }
    }
    if entry.flag("validate_alertmanager_config")? {
        warnings.push(entry.problem("validate_alertmanager_config: trimtab does not run amtool; check this configuration in your CI"));
    }
    Ok(())
}

fn vault_secret(entry: &Field<'_>, secrets: &mut SecretNeeds) -> Read<(Value, Option<Recipe>)> {
    let source = entry.as_secret_entry()?;
    let last_segment = || {
        source
            .path
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    let mut outline = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": entry.filled("type")?.as_deref().unwrap_or("Opaque"),
        "metadata": {"name": entry.filled("name")?.unwrap_or_else(last_segment), "annotations": entry.mapping("annotations")?},
    });
    let labels = entry.mapping("labels")?;
    if !labels.is_empty() {
        outline["metadata"]["labels"] = labels.into();
    }
    secrets.whole.insert(source.clone());
    Ok((outline, Some(Recipe::VaultSecret(source.into()))))
}

fn route_tls(entry: &Field<'_>, secrets: &mut SecretNeeds) -> Read<Option<Recipe>> {
    match (
        entry.filled("vault_tls_secret_path")?,
        entry.get("vault_tls_secret_version")?,
    ) {
        (None, None) => Ok(None),
        (Some(path), Some(_)) => {
            let source = SecretEntry {
                path,
                version: entry.whole("vault_tls_secret_version")?,
            };
            secrets.whole.insert(source.clone());
            Ok(Some(Recipe::RouteTls(source.into())))
        }
        _ => Err(entry
            .problem("give both vault_tls_secret_path and vault_tls_secret_version, or neither")),
    }
}

/// Renders a template. If it reads a secret or the date, only a worker can render it for real.
fn template(
    entry: &Field<'_>,
    place: &Place<'_>,
    rules_link: Option<String>,
    secrets: &mut SecretNeeds,
    warnings: &mut Vec<Problem>,
) -> Read<(Value, Option<Recipe>)> {
    let (file, source) = entry.need("path")?.resource_file()?;
    let flavour = match entry.filled("type")?.as_deref() {
        None | Some("jinja2") => Flavour::Jinja2,
        Some("extracurlyjinja2") => Flavour::ExtraCurly,
        Some(_) => {
            return Err(entry
                .need("type")?
                .problem("type: it must be jinja2 or extracurlyjinja2"));
        }
    };
    let variables = compact_json(&entry.mapping("variables")?.into());
    let mut recipe = TemplateRecipe {
        resource: context::resource(entry, place, &[&source, &variables])?,
        source: source.to_string(),
        flavour,
        variables,
        rules_link,
    };
    let at = |line, cause: String| {
        Location {
            line,
            ..file.clone()
        }
        .problem(format!("{cause} (for {})", entry.location()))
    };
    let Trial {
        object,
        lookups,
        doubt,
    } = recipe
        .trial()
        .map_err(|error| at(error.line, error.cause))?;
    let noted = std::mem::take(&mut *lookups.noted());
    if !noted.has_placeholder {
        return Ok((object, None));
    }
    let outline = manifest::outline(&object);
    if outline.to_string().contains(PLACEHOLDER) {
        return Err(at(
            None,
            "the object's kind or name comes from a secret, and trimtab must store both".to_owned(),
        ));
    }
    warnings.extend(doubt.map(|error| {
        at(
            error.line,
            format!(
                "unless a real secret changes this, a run will fail: {}",
                error.cause
            ),
        )
    }));
    // A template that allows for a missing secret may read others only if that one exists.
    let needed = if noted.has_optional {
        &mut secrets.optional
    } else {
        &mut secrets.present
    };
    needed.extend(noted.secrets);
    recipe
        .rules_link
        .take_if(|_| object["kind"] != "PrometheusRule");
    Ok((outline, Some(Recipe::Template(recipe))))
}
