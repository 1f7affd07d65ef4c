//! Delivers a tree resource's outputs: to the secret store, then to a Secret in its namespace. A
//! delivery is safe to repeat.

mod format;

use async_trait::async_trait;
use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_backends::secrets::Fields;
use trimtab_cluster::Clusters;
use trimtab_cluster::secret::Wanted;
use trimtab_schemas::Outputs;
use trimtab_sdk::{Deliverer, DeliveryContext, Failed, mask, resolve_secrets, text_of};

use self::format::Texts;

const UPDATED_AT: &str = "external-resources/updated_at";

#[derive(Default)]
pub(crate) struct OutputsDeliverer {
    clusters: Clusters,
}

#[async_trait]
impl Deliverer for OutputsDeliverer {
    async fn deliver(&self, context: &mut DeliveryContext<'_>) -> Result<(), Failed> {
        let values = values(context.backends, std::mem::take(&mut context.outputs)).await?;
        context.secrets.extend(
            values
                .values()
                .flat_map(|value| mask::maskable_value(value)),
        );
        let data = match &context.target.templates {
            Some(templates) => format::render(templates, &values).map_err(Failed::new)?,
            None => values,
        };
        // Mask the rendered values too, since a template may have transformed a secret.
        context
            .secrets
            .extend(data.values().flat_map(|value| mask::maskable_value(value)));
        to_secret_store(context.backends, &context.target.secret_store_path, &data).await?;
        context.is_stored = true;
        to_namespace(&self.clusters, context, data).await
    }
}

/// Returns the outputs as text under their Secret keys, with `__vault__:` references resolved.
async fn values(backends: &Backends, outputs: Outputs) -> Result<Texts, Failed> {
    let mut values: Texts = outputs
        .into_iter()
        .map(|(name, output)| (format::key_of(&name), text_of(output.value)))
        .collect();
    let mut references = Vec::new();
    for (key, value) in &mut values {
        let malformed = |()| {
            Failed::new(format!(
                r#"output `{key}` is not of the form __vault__:{{"path": …, "field": …}}"#
            ))
        };
        references.extend(
            format::reference_in(value)
                .transpose()
                .map_err(malformed)?
                .map(|secret| (value, secret)),
        );
    }
    let entries = backends
        .secrets
        .read(
            references
                .iter()
                .map(|(_, secret)| secret.entry())
                .collect(),
        )
        .await?;
    for (value, secret) in references {
        *value = text_of(entries.require(&secret).map_err(Failed::new)?.clone());
    }
    Ok(values)
}

/// Writes `data` to the secret store, unless the entry holds it already. Each write makes a new
/// version.
async fn to_secret_store(backends: &Backends, path: &str, data: &Texts) -> Result<(), Failed> {
    let fields: Fields = data
        .iter()
        .map(|(key, value)| (key.clone(), Value::from(value.as_str())))
        .collect();
    let mut current = backends.secrets.read_latest(path).await?;
    // qontract-reconcile keeps this time among the fields, so leave it out of the comparison.
    current.as_mut().map(|fields| fields.remove(UPDATED_AT));
    if current.unwrap_or_default() != fields {
        backends.secrets.write(path, fields).await?;
    }
    Ok(())
}

/// Writes `data` to the Kubernetes Secret. Also adds the cluster's token to the context's secrets,
/// to be masked.
async fn to_namespace(
    clusters: &Clusters,
    context: &mut DeliveryContext<'_>,
    data: Texts,
) -> Result<(), Failed> {
    let DeliveryContext {
        backends,
        path,
        target: delivery,
        secrets,
        ..
    } = context;
    let cluster = &delivery.cluster;
    let declared = delivery.connection.as_ref().ok_or_else(|| {
        Failed::new(format!("cluster {cluster} has no serverUrl and automationToken, and no Account is named kubernetes/{cluster}"))
    })?;
    let connection = resolve_secrets(&*backends.secrets, declared)
        .await?
        .map_err(Failed::new)?;
    secrets.extend(mask::resolved_texts(declared, &connection));

    let names = [
        "provision_provider",
        "provisioner_name",
        "provider",
        "identifier",
    ]
    .map(|name| format!("external-resources/{name}"));
    let marks = names
        .into_iter()
        .zip(path.segments())
        .chain([("qontract.recycle".to_owned(), "true")]);
    let wanted = Wanted {
        namespace: delivery.namespace.clone(),
        name: delivery.secret_name.clone(),
        kind: None,
        data,
        marks: marks
            .map(|(name, value)| (name, value.to_owned()))
            .collect(),
        annotations: delivery.annotations.clone(),
        updated_at: Some(UPDATED_AT),
        restart_consumers: true,
    };
    let written = async {
        wanted
            .put(
                &clusters.client(&connection).await?,
                backends.clock.now(),
                false,
            )
            .await
    };
    written
        .await
        .map(drop)
        .map_err(|error| Failed::from(error).within(format!("cluster {cluster}")))
}
