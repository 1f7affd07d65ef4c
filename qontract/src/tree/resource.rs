//! Builds the producer's [`Resource`] from one declaration of a tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use trimtab_producer::{Problem, Resource};
use trimtab_schemas::job::is_kubernetes_name;
use trimtab_schemas::{
    OutputDelivery, Provision, Reference, canonical, limits, references_in, secret_claim,
};

use super::field::Field;
use super::files::Read;
use super::inventory::{Declaration, Inventory, Target};
use super::module::ModuleFiles;
use super::rules::Draft;

pub(super) fn build<'a>(
    declaration: &'a Declaration<'a>,
    inventory: &'a Inventory<'a>,
    modules: &ModuleFiles<'a>,
    settings: Field<'a>,
) -> Read<Resource> {
    let chosen = modules.choose(declaration, settings)?;
    let Draft {
        data,
        parents,
        secrets,
        ..
    } = Draft::of(declaration, inventory, settings, chosen.timeout_minutes)?.apply_rules()?;
    let data = Value::from(data);
    // Refuse any reference that the rules did not add. A worker would resolve it, and so hand any
    // secret to whoever can edit a namespace's file.
    let is_ours = |reference: &Reference| matches!(reference, Reference::Secret(secret) if secrets.present.contains(secret) || secrets.late.contains(secret));
    if !references_in(&data).iter().all(is_ours) {
        return Err(declaration.problem("`$secret` and `$output` are only for native declarations"));
    }
    let data = canonical::to_string(&data);
    if data.len() > limits::SPEC_BYTES {
        return Err(
            declaration.problem(format!("its data is over {} MiB", limits::SPEC_BYTES >> 20))
        );
    }
    let target = declaration.target()?;
    let resource = Resource {
        pace: None,
        path: declaration.path.clone(),
        location: declaration.fields.location(),
        data,
        provision: provision(declaration, &target, &settings)?,
        delivery: chosen
            .delivers
            .then(|| delivery(declaration, &target, &settings))
            .transpose()?,
        module: Arc::new(chosen.module),
        policy: chosen.policy,
        parents,
        secrets,
        cap: None,
        guard: Default::default(),
        root: None,
        state_fault: None,
        moved_from: None,
        reviewer: None,
        claims: vec![secret_claim(
            &target.cluster,
            &target.namespace,
            &target.secret_name,
        )],
        delete: declaration.fields.flag("delete")? | declaration.namespace.flag("delete")?,
    };
    if json!([*resource.module, resource.provision, resource.delivery])
        .to_string()
        .len()
        > 2 * limits::MODULE_BYTES
    {
        let limit = (2 * limits::MODULE_BYTES) >> 10;
        return Err(declaration.problem(format!(
            "its names, annotations and output_format are over {limit} KiB"
        )));
    }
    Ok(resource)
}

fn provision(
    declaration: &Declaration<'_>,
    target: &Target,
    settings: &Field<'_>,
) -> Read<Provision> {
    let state = json!({
        "tf_state_bucket": settings.text("tf_state_bucket")?,
        "tf_state_region": settings.text("tf_state_region")?,
        "tf_state_key": format!("{}/terraform.tfstate", declaration.path),
    });
    let entries = [
        ("target_cluster", json!(target.cluster)),
        ("target_namespace", json!(target.namespace)),
        ("target_secret_name", json!(target.secret_name)),
        (trimtab_schemas::terraform::STATE_PLACE, state),
    ];
    Ok(entries
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect())
}

fn texts(mapping: Map<String, Value>) -> BTreeMap<String, String> {
    let text = |value: Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    mapping
        .into_iter()
        .map(|(key, value)| (key, text(value)))
        .collect()
}

fn delivery(
    declaration: &Declaration<'_>,
    target: &Target,
    settings: &Field<'_>,
) -> Read<OutputDelivery> {
    let (fields, cluster) = (&declaration.fields, declaration.namespace.need("cluster")?);
    let connection = match (
        cluster.filled("serverUrl")?,
        cluster.get("automationToken")?,
    ) {
        (Some(server), Some(token)) => Some(
            json!({"server": server, "token": token.as_secret_entry()?.field(&token.text("field")?)}),
        ),
        _ => None,
    };
    let templates = fields
        .get("output_format")?
        .map(|format| format.mapping("data"))
        .transpose()?;
    Ok(OutputDelivery {
        secret_store_path: target.secret_store_path(settings)?,
        cluster: target.cluster.clone(),
        connection,
        namespace: target.namespace.clone(),
        secret_name: target.secret_name.clone(),
        annotations: texts(fields.mapping("annotations")?),
        templates: templates
            .filter(|templates| !templates.is_empty())
            .map(texts),
    })
}

/// Returns a warning for each fault that will fail the resource's delivery. These are not errors,
/// since the module's input is still sound.
pub(super) fn warnings(resource: &Resource) -> Vec<Problem> {
    let Some(delivery) = resource.delivery.as_ref().filter(|_| !resource.delete) else {
        return Vec::new();
    };
    let name = &delivery.secret_name;
    let bad_name = (!is_kubernetes_name(name, true))
        .then(|| format!("Kubernetes allows no Secret named `{name}`"));
    let bad_templates = delivery
        .templates
        .iter()
        .flatten()
        .filter_map(|(key, template)| {
            Some(format!(
                "output_format.data: `{key}`: {}",
                minijinja::Environment::new()
                    .template_from_str(template)
                    .err()?
            ))
        });
    let warning = |cause| {
        resource.location.problem(format!(
            "{}: its delivery will fail: {cause}",
            resource.path
        ))
    };
    bad_name
        .into_iter()
        .chain(bad_templates)
        .map(warning)
        .collect()
}
