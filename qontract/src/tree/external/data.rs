//! The parts of a module's input `data` that types share: merging defaults and overrides, and the
//! tags and region of AWS types.

use serde_json::{Map, Value};

use super::inventory::Declaration;
use super::types::Base;
use crate::tree::field::Field;
use crate::tree::files::Read;

pub(super) type Data = Map<String, Value>;

/// The value at `key`, unless it is null, false, zero or empty.
pub(super) fn filled<'a>(data: &'a Data, key: &str) -> Option<&'a Value> {
    data.get(key).filter(|value| is_filled(value))
}

pub(super) fn is_filled(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

/// Merges the defaults, the overrides and the declaration's own fields. Later ones win.
pub(super) fn merged(declaration: &Declaration<'_>) -> Read<Data> {
    let fields = &declaration.fields;
    let mut own = if declaration.kind.base == Base::DefaultsAndOverrides {
        fields.mapping("overrides")?
    } else {
        Data::new()
    };
    own.insert("identifier".to_owned(), declaration.identifier().into());
    own.extend(declaration.kind.passed_fields(fields)?);
    if declaration.kind.base == Base::Nothing {
        return Ok(own);
    }
    let is_replaced =
        |key: &str| own.contains_key(key) || (key == "tags" && declaration.kind.is_aws());
    let mut data = defaults(&fields.need("defaults")?, is_replaced)?;
    data.extend(own);
    Ok(data)
}

/// Reads the defaults file that `field` names, without the keys for which `is_replaced` is true. A
/// top-level key `a.b` sets `b` inside `a`.
fn defaults(field: &Field<'_>, is_replaced: impl Fn(&str) -> bool) -> Read<Data> {
    let path = field.as_text()?;
    let values = field.values_file(&path)?;
    let used = || {
        values
            .iter()
            .filter(|(key, _)| !is_replaced(key.split('.').next().unwrap_or(key)))
    };
    let whole = used().filter(|(key, _)| !key.contains('.'));
    let mut data: Data = whole
        .map(|(key, value)| Ok((key.clone(), value.clone()?)))
        .collect::<Read<_>>()?;
    for (key, value) in used() {
        let mut parts = key.split('.');
        let (Some(outer), Some(inner)) = (parts.next(), parts.next()) else {
            continue;
        };
        let Value::Object(map) = data.entry(outer).or_insert_with(|| Data::new().into()) else {
            return Err(field.problem(format!("`{key}` in {path} needs `{outer}` to be a mapping")));
        };
        map.insert(inner.to_owned(), value.clone()?);
    }
    Ok(data)
}

pub(super) fn tags(declaration: &Declaration<'_>, settings: &Field<'_>) -> Read<Data> {
    const RENAMED: [(&str, &str); 3] = [
        ("appCode", "app-code"),
        ("costCenter", "cost-center"),
        ("servicePhase", "service-phase"),
    ];
    let tag_of = |key: &str| {
        RENAMED
            .iter()
            .find(|(from, _)| *from == key)
            .map_or(key, |(_, to)| to)
            .to_owned()
    };
    let namespace = declaration.namespace;
    let (app, environment) = (namespace.need("app")?, namespace.need("environment")?);

    let mut tags = settings.mapping("default_tags")?;
    tags.insert(
        "managed_by_integration".to_owned(),
        "external_resources".into(),
    );
    for (tag, owner) in [
        ("cluster", namespace.need("cluster")?),
        ("namespace", namespace),
        ("environment", environment),
        ("app", app),
    ] {
        tags.insert(tag.to_owned(), owner.text("name")?.into());
    }
    for (owner, key) in [
        (app, "appCode"),
        (app, "costCenter"),
        (environment, "servicePhase"),
        (environment, "costCenter"),
    ] {
        tags.extend(owner.filled(key)?.map(|value| (tag_of(key), value.into())));
    }
    tags.extend(
        declaration
            .fields
            .mapping("tags")?
            .into_iter()
            .map(|(key, value)| (tag_of(&key), value)),
    );
    Ok(tags)
}

pub(super) fn region(declaration: &Declaration<'_>, data: &Data) -> Read<Value> {
    let account = &declaration.account;
    let Some(region) = filled(data, "region") else {
        return Ok(account.text("resourcesDefaultRegion")?.into());
    };
    for supported in account.list("supportedDeploymentRegions")? {
        if *region == supported?.as_text()? {
            return Ok(region.clone());
        }
    }
    Err(declaration.problem(format!(
        "region {region} is not in its account's supportedDeploymentRegions"
    )))
}
