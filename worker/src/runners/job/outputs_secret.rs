//! The Secret that carries outputs out of a Job, and the container that writes it for native
//! modules.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_cluster::secret::is_key;
use trimtab_cluster::{ClusterError, Connection, annotation, call};
use trimtab_schemas::{Output, Outputs, RunError};
use trimtab_sdk::text_of;

use crate::runners::output_file;

/// The binary must call [`write_outputs`] for this command.
pub const WRITE_OUTPUTS_ARGUMENT: &str = "write-outputs";
pub(super) const SECRET_VARIABLE: &str = "TRIMTAB_OUTPUTS_SECRET";
pub(super) const POD_VARIABLE: &str = "TRIMTAB_POD_UID";
/// Set in a dry run: the name of the Pod, which then owns the Secret. So the cluster deletes the
/// Secret even if `plan` is killed.
pub(super) const OWNER_VARIABLE: &str = "TRIMTAB_OUTPUTS_OWNER";
pub(super) const POD: &str = "trimtab/pod-uid";
const FORMS: &str = "trimtab/outputs";

/// How to read one output back from a Secret's bytes: whether it is sensitive, and whether it is
/// JSON or plain text.
#[derive(Serialize, Deserialize)]
struct Form {
    sensitive: bool,
    json: bool,
}

/// Reads the outputs from the Secret. A writer other than trimtab stores no [`Form`]s, so each of
/// its outputs is read as sensitive text.
pub(super) fn decode(secret: &Secret) -> Result<Outputs, RunError> {
    let forms: BTreeMap<String, Form> = annotation(secret, FORMS)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let output = |(name, ByteString(bytes)): (&String, &ByteString)| {
        let form = forms.get(name).unwrap_or(&Form {
            sensitive: true,
            json: false,
        });
        let value = if form.json {
            serde_json::from_slice(bytes).ok()
        } else {
            str::from_utf8(bytes).ok().map(Into::into)
        };
        let value = value.ok_or_else(|| format!("its output `{name}` is not text"))?;
        Ok((
            name.clone(),
            Output {
                value,
                sensitive: form.sensitive,
            },
        ))
    };
    secret.data.iter().flatten().map(output).collect()
}

fn encode(name: String, pod: String, outputs: Outputs) -> Result<Secret, RunError> {
    if let Some(name) = outputs.keys().find(|name| !is_key(name)) {
        return Err(format!(
            "output `{name}` cannot be a Secret's key; use letters, digits, `-`, `_` and `.`"
        )
        .into());
    }
    let form = |output: &Output| Form {
        sensitive: output.sensitive,
        json: !output.value.is_string(),
    };
    let forms = json!(BTreeMap::from_iter(
        outputs.iter().map(|(name, output)| (name, form(output)))
    ))
    .to_string();
    let annotations = [(FORMS.to_owned(), forms), (POD.to_owned(), pod)];
    Ok(Secret {
        metadata: ObjectMeta {
            name: Some(name),
            annotations: Some(annotations.into()),
            ..ObjectMeta::default()
        },
        data: Some(
            outputs
                .into_iter()
                .map(|(name, output)| (name, ByteString(text_of(output.value).into_bytes())))
                .collect(),
        ),
        ..Secret::default()
    })
}

/// Copies the module's output file into the outputs Secret. It runs in a Job's Pod, after the
/// module, and writes nothing if there is no output file.
pub async fn write_outputs() -> Result<(), ClusterError> {
    let failed = |cause| ClusterError::new("return the outputs", cause);
    let variable = |name| {
        std::env::var(name).map_err(|_| {
            failed(format!(
                "{name} is not set; this command is for a Job's Pod"
            ))
        })
    };
    let (namespace, name, pod) = (
        variable("NAMESPACE")?,
        variable(SECRET_VARIABLE)?,
        variable(POD_VARIABLE)?,
    );
    let file = Path::new("/work/output.json");
    if file.try_exists().is_ok_and(|exists| !exists) {
        return Ok(());
    }
    let owner = std::env::var(OWNER_VARIABLE)
        .ok()
        .map(|name| OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Pod".to_owned(),
            name,
            uid: pod.clone(),
            ..OwnerReference::default()
        });
    let mut secret = output_file::read(file)
        .0
        .and_then(|outputs| encode(name.clone(), pod, outputs))
        .map_err(|error| failed(error.cause))?;
    secret.metadata.owner_references = owner.map(|owner| vec![owner]);
    let api = Api::<Secret>::namespaced(Connection::of_context(None).client().await?, &namespace);
    let (action, params) = (format!("write Secret {name}"), PostParams::default());
    match call(&action, api.create(&params, &secret)).await {
        Err(error) if error.is_conflict() => {
            call(&action, api.replace(&name, &params, &secret)).await
        }
        created => created,
    }
    .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_keep_their_types_and_sensitivity_unless_another_writer_sent_them() {
        let written = json!({"port": {"value": 5432}, "text": {"value": "5432"}, "key": {"value": {"a": "é"}, "sensitive": true}});
        let outputs: Outputs = serde_json::from_value(written).unwrap();
        let mut secret = encode("name".into(), "pod".into(), outputs.clone()).unwrap();
        assert_eq!(decode(&secret), Ok(outputs));

        secret.metadata.annotations = None;
        assert_eq!(
            decode(&secret).unwrap()["port"],
            Output {
                value: json!("5432"),
                sensitive: true
            }
        );
    }
}
