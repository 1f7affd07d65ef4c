//! Delivers a tree resource's outputs: to the secret store, then to its namespace. It is safe to repeat.

mod format;

use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_backends::secrets::Fields;
use trimtab_engine::{Undelivered, lease};
use trimtab_schemas::{Delivery, Outputs, Record, StatePath};

use self::format::Texts;
use crate::cluster::secret::{Wanted, text_of};
use crate::handlers::Failed;
use crate::runners::timed_out;
use crate::worker::Worker;
use crate::{inputs, mask, read_outputs};

const UPDATED_AT: &str = "external-resources/updated_at";

/// The error is masked.
pub(crate) async fn deliver(worker: &Worker, record: &Record) -> Result<(), Undelivered> {
    let Some(delivery) = &record.desired.declared.delivery else { return Ok(()) };
    let (mut secrets, mut is_stored) = (Vec::new(), false);
    let steps = async {
        let values = values(&worker.backends, outputs(worker, record).await?).await?;
        secrets = values.values().flat_map(|value| mask::telling_text(value)).collect();
        let data = match &delivery.templates {
            Some(templates) => format::render(templates, &values).map_err(Failed::new)?,
            None => values,
        };
        // A template may have made a value into another.
        secrets.extend(data.values().flat_map(|value| mask::telling_text(value)));
        to_secret_store(&worker.backends, &delivery.secret_store_path, &data).await?;
        is_stored = true;
        to_namespace(worker, &record.path, delivery, data, &mut secrets).await
    };
    let result = tokio::time::timeout(lease::STEP, steps)
        .await
        .unwrap_or_else(|_| Err(Failed::new(timed_out(lease::STEP))));
    result.map_err(|Failed { cause, .. }| Undelivered {
        cause: mask::masked_log(cause.as_bytes(), &secrets),
        is_stored,
    })
}

async fn outputs(worker: &Worker, record: &Record) -> Result<Outputs, Failed> {
    let Backends { store, secrets, .. } = &worker.backends;
    match (&record.observed.success, &worker.runners.jobs) {
        (Some(success), _) if !success.is_adopted() => {
            Ok(read_outputs(success, &**store, Some(&**secrets)).await?)
        }
        (_, Some(jobs)) => jobs.outputs_left_for(&record.path).await,
        (_, None) => Err(Failed::new(
            "its outputs are in the Jobs' namespace; start the worker with --jobs".to_owned(),
        )),
    }
}

async fn values(backends: &Backends, outputs: Outputs) -> Result<Texts, Failed> {
    let mut values: Texts =
        outputs.into_iter().map(|(name, output)| (format::key_of(&name), text_of(output.value))).collect();
    let mut references = Vec::new();
    for (key, value) in &mut values {
        let malformed = |()| {
            Failed::new(format!(r#"output `{key}` is not of the form __vault__:{{"path": …, "field": …}}"#))
        };
        references.extend(
            format::reference_in(value).transpose().map_err(malformed)?.map(|secret| (value, secret)),
        );
    }
    let entries =
        backends.secrets.read(references.iter().map(|(_, secret)| secret.entry()).collect()).await?;
    for (value, secret) in references {
        *value = text_of(entries.require(&secret).map_err(Failed::new)?.clone());
    }
    Ok(values)
}

/// Each write makes a version, so an entry that is right is left alone.
async fn to_secret_store(backends: &Backends, path: &str, data: &Texts) -> Result<(), Failed> {
    let fields: Fields = data.iter().map(|(key, value)| (key.clone(), Value::from(value.as_str()))).collect();
    let mut current = backends.secrets.read_latest(path).await?;
    // qontract-reconcile keeps this among the fields.
    current.as_mut().map(|fields| fields.remove(UPDATED_AT));
    if current.unwrap_or_default() != fields {
        backends.secrets.write(path, fields).await?;
    }
    Ok(())
}

/// Adds the cluster's token to `secrets`.
async fn to_namespace(
    worker: &Worker,
    path: &StatePath,
    delivery: &Delivery,
    data: Texts,
    secrets: &mut Vec<String>,
) -> Result<(), Failed> {
    let cluster = &delivery.cluster;
    let declared = delivery.connection.as_ref().ok_or_else(|| {
        Failed::new(format!("cluster {cluster} has no serverUrl and automationToken, and no Account is named kubernetes/{cluster}"))
    })?;
    let connection =
        inputs::resolve_secrets(&*worker.backends.secrets, declared).await?.map_err(Failed::new)?;
    secrets.extend(mask::resolved_texts(declared, &connection));

    let names = ["provision_provider", "provisioner_name", "provider", "identifier"]
        .map(|name| format!("external-resources/{name}"));
    let marks = names.into_iter().zip(path.segments()).chain([("qontract.recycle".to_owned(), "true")]);
    let wanted = Wanted {
        namespace: delivery.namespace.clone(),
        name: delivery.secret_name.clone(),
        kind: None,
        data,
        marks: marks.map(|(name, value)| (name, value.to_owned())).collect(),
        annotations: delivery.annotations.clone(),
        updated_at: Some(UPDATED_AT),
        restart_consumers: true,
    };
    let written = async {
        wanted
            .put(&worker.services.clusters.client(&connection).await?, worker.backends.clock.now(), false)
            .await
    };
    written.await.map(drop).map_err(|error| Failed::new(format!("cluster {cluster}: {error}")))
}
