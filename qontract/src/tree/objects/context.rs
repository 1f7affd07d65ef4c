//! Builds a template's variable `resource`: its entry, with the fields of the namespace and the
//! cluster that qontract-reconcile's query has.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Map, Value};

use self::Shape::{Json, Of, Plain};
use crate::tree::cluster::Place;
use crate::tree::compact_json;
use crate::tree::field::Field;
use crate::tree::files::Read;

enum Shape {
    Plain,
    /// A mapping, which the query gives as JSON text.
    Json,
    /// A mapping or a list of mappings, of which only these fields are given.
    Of(&'static [(&'static str, Shape)]),
}

const SECRET: Shape = Of(&[
    ("path", Plain),
    ("field", Plain),
    ("version", Plain),
    ("format", Plain),
]);
const CLUSTER: Shape = Of(&[
    ("name", Plain),
    ("labels", Json),
    ("serverUrl", Plain),
    (
        "auth",
        Of(&[("service", Plain), ("org", Plain), ("team", Plain)]),
    ),
    ("insecureSkipTLSVerify", Plain),
    (
        "spec",
        Of(&[
            ("account", Of(&[("uid", Plain)])),
            ("version", Plain),
            ("region", Plain),
            ("hypershift", Plain),
        ]),
    ),
    ("network", Of(&[("pod", Plain)])),
    ("automationToken", SECRET),
    ("clusterAdminAutomationToken", SECRET),
    ("internal", Plain),
    ("disable", Of(&[("integrations", Plain)])),
]);
const NAMESPACE: Shape = Of(&[
    ("name", Plain),
    ("labels", Json),
    ("delete", Plain),
    ("clusterAdmin", Plain),
    ("managedResourceTypes", Plain),
    ("managedResourceTypeOverrides", Plain),
    ("managedResourceNames", Plain),
    ("environment", Of(&[("name", Plain), ("parameters", Json)])),
    ("cluster", CLUSTER),
]);
const ENTRY: Shape = Of(&[
    ("provider", Plain),
    ("type", Plain),
    ("variables", Json),
    ("validate_alertmanager_config", Plain),
    ("alertmanager_config_key", Plain),
    ("enable_query_support", Plain),
]);

/// The chains of fields that are wanted of a value. An empty chain wants all of it.
type Chains<'a> = Vec<&'a [&'a str]>;

/// Returns the chains that go on below the field `name`.
fn below<'a>(chains: &Chains<'a>, name: &str) -> Chains<'a> {
    let rest = |chain: &&'a [&'a str]| match chain.split_first() {
        Some((first, rest)) => (*first == name).then_some(rest),
        None => Some(*chain),
    };
    chains.iter().filter_map(rest).collect()
}

impl Shape {
    fn read(&self, field: &Field<'_>, chains: &Chains<'_>) -> Read<Value> {
        let fields = match self {
            Plain => return field.as_value(),
            Json => return Ok(compact_json(&field.as_value()?).into()),
            Of(fields) => fields,
        };
        if let Ok(items) = field.items() {
            return items
                .into_iter()
                .map(|item| self.read(&item?, &vec![&[]]))
                .collect();
        }
        // A chain that ends in no field here ends in a method, such as `get`, which may want any.
        let is_method = |chain: &&[&str]| {
            chain
                .first()
                .is_some_and(|first| ["get", "items", "keys", "values"].contains(first))
        };
        let chains = if chains.iter().any(is_method) {
            &vec![&[][..]]
        } else {
            chains
        };
        let mut map = Map::new();
        for (name, shape) in *fields {
            let wanted = below(chains, name);
            if !wanted.is_empty() {
                map.insert(
                    (*name).to_owned(),
                    field
                        .get(name)?
                        .map_or(Ok(Value::Null), |inner| shape.read(&inner, &wanted))?,
                );
            }
        }
        Ok(map.into())
    }
}

/// Returns the parts of `resource` that `texts` name. The result may be stored, and must not change
/// with a field that the template does not use, such as the cluster's version.
pub(super) fn resource(entry: &Field<'_>, place: &Place<'_>, texts: &[&str]) -> Read<Value> {
    static MENTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^resource(?:\.\w+)*\b").expect("the pattern is fixed"));
    let mentions = texts.iter().flat_map(|text| {
        text.match_indices("resource")
            .filter_map(|(start, _)| MENTION.find(&text[start..]))
    });
    let mentions =
        Vec::from_iter(mentions.map(|found| Vec::from_iter(found.as_str().split('.').skip(1))));
    let chains = Chains::from_iter(mentions.iter().map(Vec::as_slice));
    let mut resource = ENTRY.read(entry, &chains)?;
    if let wanted @ [_, ..] = &below(&chains, "namespace")[..] {
        resource["namespace"] = NAMESPACE.read(&place.namespace, &wanted.to_vec())?;
        if !below(&wanted.to_vec(), "path").is_empty() {
            resource["namespace"]["path"] = place.namespace.file_path().into();
        }
    }
    if !below(&chains, "resource").is_empty() {
        resource["resource"] = serde_json::json!({"path": entry.text("path")?});
    }
    Ok(resource)
}
