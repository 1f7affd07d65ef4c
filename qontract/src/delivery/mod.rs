//! Delivers a tree resource's outputs: to the secret store, then to a Secret in its namespace. A
//! delivery is safe to repeat.

pub(crate) mod format;

use async_trait::async_trait;
use serde_json::{Value, json};
use trimtab_backends::Backends;
use trimtab_backends::secrets::Fields;
use trimtab_cluster::secret::Wanted;
use trimtab_cluster::{Clusters, hash};
use trimtab_schemas::{OutputDelivery, Outputs, StatePath};
use trimtab_sdk::{Deliverer, DeliveryContext, Failed, mask, resolve_secrets, text_of};

use self::format::Texts;

/// The time of the last change, as a field of the delivered entry and an annotation of the Secret.
/// qontract-reconcile fails on an entry without it.
pub(crate) const UPDATED_AT: &str = "external-resources/updated_at";
/// How qontract-reconcile annotates the Secrets that it delivers.
const INTEGRATION: [(&str, &str); 2] = [
    (hash::INTEGRATION, "external_resources"),
    (hash::VERSION, "0.1.0"),
];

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
        // The secret store gets the outputs as they are. qontract-reconcile applies `output_format`
        // to what it reads there.
        to_secret_store(context.backends, &context.target.secret_store_path, &values).await?;
        context.is_stored = true;
        if context.target.skips_cluster {
            return Ok(());
        }
        let data = match &context.target.templates {
            Some(templates) => {
                format::render(templates, &values, context.backends, &mut context.secrets).await?
            }
            None => values,
        };
        // Mask the rendered values too, since a template may have transformed a secret.
        context
            .secrets
            .extend(data.values().flat_map(|value| mask::maskable_value(value)));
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
    let mut fields: Fields = data
        .iter()
        .map(|(key, value)| (key.clone(), Value::from(value.as_str())))
        .collect();
    let mut current = backends
        .secrets
        .read_latest(path)
        .await?
        .unwrap_or_default();
    let has_time = current.remove(UPDATED_AT).is_some();
    if current != fields || !(has_time || fields.is_empty()) {
        fields.insert(
            UPDATED_AT.to_owned(),
            format!("{:.0}", backends.clock.now()).into(),
        );
        backends.secrets.write(path, fields).await?;
    }
    Ok(())
}

/// Returns the annotations that qontract-reconcile would give the Secret, but for its time stamps.
/// With them, it takes the Secret for unchanged after `release`.
fn marks(path: &StatePath, delivery: &OutputDelivery, data: &Texts) -> Texts {
    let names = [
        "provision_provider",
        "provisioner_name",
        "provider",
        "identifier",
    ]
    .map(|name| format!("external-resources/{name}"));
    let mut marks = Texts::from_iter(names.into_iter().zip(path.segments().map(str::to_owned)));
    marks.insert("qontract.recycle".to_owned(), "true".to_owned());
    let annotations = Texts::from_iter(
        delivery
            .annotations
            .clone()
            .into_iter()
            .chain(marks.clone()),
    );
    let mut manifest = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": delivery.secret_name, "annotations": annotations}, "data": {}});
    manifest["stringData"] = json!(data);
    let more = [
        (hash::CALLER, path.segments()[1]),
        (hash::HASH, &hash::of(&manifest)),
    ]
    .map(|(name, value)| (name, value.to_owned()));
    marks.extend(
        INTEGRATION
            .map(|(name, value)| (name, value.to_owned()))
            .into_iter()
            .chain(more)
            .map(|(name, value)| (name.to_owned(), value)),
    );
    marks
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
        Failed::new(format!("cluster {cluster} has no serverUrl and token for this namespace, and no Account is named kubernetes/{cluster}"))
    })?;
    let connection = resolve_secrets(&*backends.secrets, declared)
        .await?
        .map_err(Failed::new)?;
    secrets.extend(mask::resolved_texts(declared, &connection));

    let wanted = Wanted {
        namespace: delivery.namespace.clone(),
        name: delivery.secret_name.clone(),
        kind: None,
        marks: marks(path, delivery, &data),
        data,
        annotations: delivery.annotations.clone(),
        time_stamps: &[UPDATED_AT, hash::UPDATE],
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_gets_the_hash_and_annotations_that_qontract_reconcile_gave_it() {
        let delivery = json!({"secret_store_path": "", "cluster": "", "namespace": "", "secret_name": "key-kms", "annotations": {"team": "shop"}});
        let data = Texts::from([
            ("user".into(), "a b".into()),
            ("empty".into(), String::new()),
        ]);
        let marks = marks(
            &"aws/acct/kms/key".parse().unwrap(),
            &serde_json::from_value(delivery).unwrap(),
            &data,
        );
        assert_eq!(
            [hash::HASH, hash::INTEGRATION, hash::VERSION, hash::CALLER]
                .map(|name| marks[name].as_str()),
            [
                "0c61d242bc270110b477096c1fc5b4d0c834a9f52beca710dc0919e4c23ff676",
                "external_resources",
                "0.1.0",
                "acct"
            ]
        );
    }
}
