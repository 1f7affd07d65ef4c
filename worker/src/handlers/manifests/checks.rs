//! What must hold before anything is applied.

use serde_json::Value;

use super::hash::annotation;
use super::spec::ObjectRef;
use super::{Manifests, Verb};
use crate::cluster::consumers::{Use, is_restartable, uses};
use crate::cluster::objects::Objects;
use crate::handlers::Failed;

const SERVING_CERTIFICATES: [&str; 2] = [
    "service.alpha.openshift.io/serving-cert-secret-name",
    "service.beta.openshift.io/serving-cert-secret-name",
];

impl Manifests<'_, '_> {
    /// One that is neither there nor among the manifests.
    pub(super) async fn missing_namespace(&self) -> Result<Option<String>, Failed> {
        let Some(name) = self.spec.namespace() else { return Ok(None) };
        if self.declared.iter().any(|(object, _)| object.kind == "Namespace" && object.name == name) {
            return Ok(None);
        }
        match Objects::new(&self.client, "v1", "namespaces", None).get(name).await {
            // A role within the namespace cannot read it.
            Err(error) if error.has_code(&[403]) => Ok(None),
            found => Ok(found?.is_none().then(|| name.to_owned())),
        }
    }

    pub(super) async fn check_references(&mut self) -> Result<(), Failed> {
        let mut faults = Vec::new();
        for (workload, manifest) in self.declared {
            for used in if is_restartable(&workload.kind) { uses(manifest) } else { Vec::new() } {
                if !used.is_optional
                    && let Some(fault) = self.fault(workload, &used).await?
                {
                    faults.push(format!("{workload} reads {} {}, which {fault}", used.kind, used.name));
                }
            }
        }
        faults.dedup();
        if faults.is_empty() {
            Ok(())
        } else {
            Err(Failed::new(format!(
                "{}; nothing {}",
                faults.join("; "),
                Verb::Apply.past(self.step.dry_run)
            )))
        }
    }

    async fn fault(&self, workload: &ObjectRef, used: &Use<'_>) -> Result<Option<String>, Failed> {
        let beside: Vec<_> =
            self.declared.iter().filter(|(object, _)| object.namespace == workload.namespace).collect();
        let is_issued = |manifest: &Value| {
            SERVING_CERTIFICATES.iter().any(|key| annotation(manifest, key) == Some(used.name))
        };
        if used.kind == "Secret"
            && beside.iter().any(|(object, manifest)| object.kind == "Service" && is_issued(manifest))
        {
            return Ok(None);
        }
        let declared = beside.iter().find(|(object, _)| object.kind == used.kind && object.name == used.name);
        let was_ours = |entry: &ObjectRef| {
            entry.namespace == workload.namespace && entry.kind == used.kind && entry.name == used.name
        };
        let source = match declared {
            Some((_, manifest)) => Some((*manifest).clone()),
            None if self.spec.prune.is_some() && self.memory.inventory.iter().any(was_ours) => {
                return Ok(Some("is no longer declared and would be pruned".to_owned()));
            }
            None => {
                Objects::new(
                    &self.client,
                    "v1",
                    &format!("{}s", used.kind.to_lowercase()),
                    workload.namespace.as_deref(),
                )
                .get(used.name)
                .await?
            }
        };
        let Some(source) = source else { return Ok(Some("does not exist".to_owned())) };
        let is_absent = |key: &&&str| {
            ["data", "stringData", "binaryData"].iter().all(|field| source[field].get(key).is_none())
        };
        Ok(used.keys.iter().find(is_absent).map(|key| format!("has no key {key}")))
    }
}
