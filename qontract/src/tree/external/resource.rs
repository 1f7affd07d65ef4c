//! Builds the producer's [`Resource`] from one declaration of a tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use trimtab_producer::{Problem, Resource};
use trimtab_schemas::job::is_kubernetes_name;
use trimtab_schemas::{
    Integration, OutputDelivery, Provision, Reference, canonical, limits, references_in,
    secret_claim,
};

use super::inventory::{Declaration, Inventory, Target};
use super::module::ModuleFiles;
use super::rules::Draft;
use crate::delivery::format::{Flaw, flaw_of};
use crate::tree::field::Field;
use crate::tree::files::Read;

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
            .then(|| delivery(declaration, &target, &settings).map(Box::new))
            .transpose()?,
        module: Arc::new(chosen.module),
        policy: chosen.policy,
        parents,
        secrets: Arc::new(secrets),
        cap: None,
        guard: Default::default(),
        root: None,
        state_fault: None,
        moved_from: None,
        reviewer: None,
        is_named_by_target: false,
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
    if let Some(provider) = fields
        .get("output_format")?
        .map(|format| format.get("provider"))
        .transpose()?
        .flatten()
        && provider.as_text()? != "generic-secret"
    {
        return Err(provider.problem("output_format: its only provider is generic-secret"));
    }
    let templates = fields
        .get("output_format")?
        .map(|format| format.mapping("data"))
        .transpose()?;
    Ok(OutputDelivery {
        secret_store_path: target.secret_store_path(settings)?,
        cluster: target.cluster.clone(),
        connection: None,
        skips_cluster: crate::tree::cluster::disables(&cluster, Integration::ExternalResources)?,
        namespace: target.namespace.clone(),
        secret_name: target.secret_name.clone(),
        annotations: texts(fields.mapping("annotations")?),
        templates: templates
            .filter(|templates| !templates.is_empty())
            .map(texts),
    })
}

/// Returns a warning for each fault that will fail the resource's delivery, now or after `release`. These are not errors,
/// since the module's input is still sound.
pub(super) fn warnings(resource: &Resource) -> Vec<Problem> {
    let Some(delivery) = resource.delivery.as_ref().filter(|_| !resource.delete) else {
        return Vec::new();
    };
    let name = &delivery.secret_name;
    let bad_name = (!is_kubernetes_name(name, true))
        .then(|| format!("its delivery will fail: Kubernetes allows no Secret named `{name}`"));
    let bad_templates = delivery.templates.iter().flatten().filter_map(|(key, template)| {
        Some(match flaw_of(key).or_else(|| flaw_of(template))? {
            Flaw::FailsHere(cause) => format!("its delivery will fail: output_format.data: `{key}`: {cause}"),
            Flaw::FailsThere(cause) => format!("output_format.data: `{key}` works here, but would fail under qontract-reconcile: {cause}"),
        })
    });
    let warning = |cause| {
        resource
            .location
            .problem(format!("{}: {cause}", resource.path))
    };
    bad_name
        .into_iter()
        .chain(bad_templates)
        .map(warning)
        .collect()
}
