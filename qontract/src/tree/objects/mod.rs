//! Reads a namespace's `openshiftResources` into sets of manifests, one for each integration.
//!
//! `entry` makes the object of one entry, and `context` the variable `resource` of a template.

mod context;
mod entry;

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use trimtab_producer::{Location, Login, Problem, SecretNeeds, TreeBuiltin};
use trimtab_schemas::Integration::{
    self, OpenshiftResources, OpenshiftRoutes, OpenshiftVaultSecrets,
};
use trimtab_schemas::objects::ObjectId;
use trimtab_schemas::references_in;

use super::cluster::Place;
use super::field::Field;
use super::files::Read;
use super::reader::{Reader, Unit, builtin};
use super::{APP_INTERFACE_SETTINGS, NAMESPACE};
use crate::recipe::Recipe;

/// How many objects one run may prune without approval.
const MOST_PRUNED: usize = 10;
const PROVIDERS: [&str; 6] = [
    "resource",
    "resource-template",
    "vault-secret",
    "route",
    "rhcs-cert",
    "prometheus-rule",
];

type NamesByKind = BTreeMap<String, Vec<String>>;

/// One object of a set.
pub(super) struct Object {
    /// The whole manifest or, if it has a recipe, its outline.
    pub(super) manifest: Value,
    pub(super) recipe: Option<Recipe>,
    /// The entry that declares it.
    pub(super) location: Location,
}

/// Returns the entries of the namespace and of its shared files, each with its provider.
fn all_entries<'a>(namespace: &Field<'a>) -> Read<Vec<(String, Field<'a>)>> {
    let mut found = Vec::new();
    for file in [*namespace]
        .into_iter()
        .chain(namespace.all("sharedResources")?)
    {
        for entry in file.all("openshiftResources")? {
            found.push((entry.text("provider")?, entry));
        }
    }
    Ok(found)
}

/// Returns the namespace's entries that have one of `providers`.
pub(super) fn entries<'a>(namespace: &Field<'a>, providers: &[&str]) -> Read<Vec<Field<'a>>> {
    let all = all_entries(namespace)?.into_iter();
    Ok(all
        .filter(|(provider, _)| providers.contains(&provider.as_str()))
        .map(|(_, entry)| entry)
        .collect())
}

/// Refuses a namespace with an entry of an unknown provider, which may belong to any of its sets.
pub(super) fn check_providers(namespace: &Field<'_>) -> Read<()> {
    for (provider, entry) in all_entries(namespace)? {
        if !PROVIDERS.contains(&provider.as_str()) {
            let hint = trimtab_schemas::typed::suggestion(&provider, PROVIDERS).unwrap_or_default();
            return Err(entry
                .need("provider")?
                .problem(format!("unknown provider `{provider}`{hint}")));
        }
    }
    Ok(())
}

pub(super) fn read(reader: &mut Reader<'_>) {
    let settings = Field::only_root_of_kind(reader.files, APP_INTERFACE_SETTINGS);
    let repository = settings
        .and_then(|settings| settings.filled("repoUrl"))
        .ok()
        .flatten();
    let integrations: [(_, &[&str], _); 3] = [
        (OpenshiftResources, &["resource", "resource-template"], None),
        (OpenshiftVaultSecrets, &["vault-secret"], Some("Secret")),
        (OpenshiftRoutes, &["route"], Some("Route")),
    ];
    for (integration, providers, fixed_kind) in integrations {
        reader.each_file(integration, NAMESPACE, |reader, namespace| {
            if integration == OpenshiftResources {
                reader.contents.ignored.resources +=
                    entries(&namespace, &["prometheus-rule"])?.len();
            }
            if let Err(problem) = check_providers(&namespace) {
                reader.may_hide(integration, problem);
            }
            let entries = entries(&namespace, providers)?;
            let Some(first) = entries.first() else {
                return Ok(());
            };
            let Some(place) = Place::of(namespace, integration)? else {
                return Ok(());
            };
            if fixed_kind.is_none() && namespace.list("managedResourceTypes")?.is_empty() {
                let cause = format!(
                    "namespace {} has no managedResourceTypes, so this is not applied",
                    place.name
                );
                let warning = reader.manages(integration).then(|| first.problem(cause));
                reader.contents.warnings.extend(warning);
                return Ok(());
            }
            reader.add(unit(&place, integration, entries.len()), |warnings| {
                let mut secrets = SecretNeeds::default();
                let objects = entries.iter().map(|entry| {
                    entry::object(entry, &place, repository.as_deref(), &mut secrets, warnings)
                });
                let objects = objects.collect::<Read<Vec<_>>>()?;
                Ok(TreeBuiltin {
                    secrets,
                    ..of_namespace(&place, integration, fixed_kind, objects, warnings)?
                })
            })
        });
    }
}

pub(super) fn unit<'a>(place: &Place<'a>, integration: Integration, items: usize) -> Unit<'a> {
    Unit {
        integration,
        path: place.manifests_path(integration),
        field: place.namespace,
        items,
        namespace: Some(place.name.clone()),
    }
}

/// Builds the set of a namespace's `objects`. Without a `fixed_kind`, the namespace lists the kinds.
pub(super) fn of_namespace(
    place: &Place<'_>,
    integration: Integration,
    fixed_kind: Option<&str>,
    objects: Vec<Object>,
    warnings: &mut Vec<Problem>,
) -> Read<TreeBuiltin> {
    check_providers(&place.namespace)?;
    let (kinds, names) = match (integration, fixed_kind) {
        // qontract-reconcile reads no names or overrides for certificates.
        (Integration::OpenshiftRhcsCerts, Some(kind)) => {
            (vec![kind.to_owned()], NamesByKind::new())
        }
        _ => managed_kinds(&place.namespace, fixed_kind)?,
    };
    // Only this integration spells its name with an underscore.
    let annotation = if integration == OpenshiftResources {
        "openshift_resources".to_owned()
    } else {
        integration.to_string()
    };
    let settings = json!({
        "namespace": place.name,
        "kinds": kinds,
        "managed_names": names,
        "recreate": Vec::from_iter(kinds.iter().filter(|kind| is_recreated(kind))),
        "integration": annotation,
        "prune": {"max": MOST_PRUNED, "annotated": true},
    });
    set_of(settings, objects, place.login(warnings)?)
}

/// Whether qontract-reconcile deletes and creates an object of this kind to change an immutable field.
fn is_recreated(kind: &str) -> bool {
    let kinds = [
        "Route",
        "Service",
        "Secret",
        "Job",
        "Deployment",
        "StatefulSet",
    ];
    kind.split('.')
        .next()
        .is_some_and(|kind| kinds.contains(&kind))
}

/// Returns the kinds that are managed, and the names to which some of them are limited.
pub(super) fn managed_kinds(
    namespace: &Field<'_>,
    fixed_kind: Option<&str>,
) -> Read<(Vec<String>, NamesByKind)> {
    let mut kinds = fixed_kind.map_or_else(
        || namespace.texts("managedResourceTypes"),
        |kind| Ok(vec![kind.to_owned()]),
    )?;
    let entries_of = |list: &'static str| {
        let mut found = Vec::new();
        for entry in namespace.all(list)? {
            match entry.text("resource")? {
                kind if kinds.contains(&kind) => found.push((kind, entry)),
                kind if fixed_kind.is_none() => {
                    return Err(
                        entry.problem(format!("{list}: {kind} is not in managedResourceTypes"))
                    );
                }
                _ => {}
            }
        }
        Ok(found)
    };
    let overrides = entries_of("managedResourceTypeOverrides")?
        .into_iter()
        .map(|(kind, entry)| Ok((kind, entry.text("override")?)));
    let overrides = overrides.collect::<Read<BTreeMap<_, _>>>()?;
    let used = |kind: String| overrides.get(&kind).cloned().unwrap_or(kind);
    let names = entries_of("managedResourceNames")?
        .into_iter()
        .map(|(kind, entry)| Ok((used(kind), entry.texts("resourceNames")?)));
    let names = names.collect::<Read<_>>()?;
    kinds = kinds.into_iter().map(used).collect();
    kinds.sort();
    kinds.dedup();
    Ok((kinds, names))
}

pub(super) fn key_of(manifest: &Value) -> String {
    let ObjectId {
        group, kind, name, ..
    } = ObjectId::of(manifest);
    format!("{}/{name}", [kind, group].join(".").trim_end_matches('.'))
}

/// Adds `objects` to `spec`, the settings of a set. Like qontract-reconcile, the set takes over any
/// object that it declares, and waits for no rollout.
pub(super) fn set_of(mut spec: Value, objects: Vec<Object>, login: Login) -> Read<TreeBuiltin> {
    let (mut manifests, mut recipes, mut object_locations) =
        (Map::new(), Map::new(), BTreeMap::new());
    for Object {
        manifest,
        recipe,
        location,
    } in objects
    {
        let key = key_of(&manifest);
        // A worker would put a value in the place of such a mapping, and qontract-reconcile would not.
        if !references_in(&manifest).is_empty() {
            return Err(
                location.problem("`$secret` and `$output` are only for native declarations")
            );
        } else if let Some(first) = object_locations.insert(key.clone(), location.clone()) {
            return Err(location.problem(format!(
                "{key} is declared twice in one namespace: here and at {first}"
            )));
        }
        recipes.extend(recipe.map(|recipe| (key.clone(), json!(recipe))));
        manifests.insert(key, manifest);
    }
    (spec["objects"], spec["take_over"], spec["wait"]) =
        (manifests.into(), true.into(), false.into());
    spec["last_applied"] = true.into();
    if !recipes.is_empty() {
        spec["recipes"] = recipes.into();
    }
    Ok(TreeBuiltin {
        object_locations,
        ..builtin(spec, login)
    })
}
