//! Checks what must exist before objects are applied: the namespace, and the Secrets and ConfigMaps
//! that workloads read.

use serde_json::Value;
use trimtab_cluster::consumers::{Use, is_restartable, uses};
use trimtab_cluster::objects::Objects;
use trimtab_sdk::Failed;

use super::apply::Applied;
use super::spec::ObjectRef;
use super::{Manifests, Verb, rollout};
use trimtab_cluster::hash::{self, HASH, annotation};

const SERVING_CERTIFICATES: [&str; 2] = [
    "service.alpha.openshift.io/serving-cert-secret-name",
    "service.beta.openshift.io/serving-cert-secret-name",
];

const DATA_FIELDS: [&str; 3] = ["data", "stringData", "binaryData"];

/// A Secret or ConfigMap, or a key of one, that a workload reads and that is not there.
struct Unmet {
    /// Such as `Deployment web reads Secret tls, which does not exist`.
    text: String,
    /// Whether a Job might yet create what is missing. False if the manifests themselves rule that
    /// out.
    may_come_from_a_job: bool,
}

fn describe(unmet: &[Unmet]) -> String {
    let mut texts = Vec::from_iter(unmet.iter().map(|unmet| unmet.text.as_str()));
    texts.dedup();
    texts.join("; ")
}

/// Whether a controller makes the Secret `name` from this manifest.
fn issues_secret(object: &ObjectRef, manifest: &Value, name: &str) -> bool {
    let spec = &manifest["spec"];
    match (object.group(), object.kind.as_str()) {
        ("", "Service") => SERVING_CERTIFICATES
            .iter()
            .any(|key| annotation(manifest, key) == Some(name)),
        ("cert-manager.io", "Certificate") => spec["secretName"] == name,
        ("external-secrets.io", "ExternalSecret") => {
            spec["target"]["name"].as_str().unwrap_or(&object.name) == name
        }
        ("bitnami.com", "SealedSecret") => object.name == name,
        _ => false,
    }
}

impl Manifests<'_, '_> {
    /// Returns the resource's namespace if it neither exists nor is among the manifests.
    pub(super) async fn missing_namespace(&self) -> Result<Option<String>, Failed> {
        let Some(name) = self.spec.namespace() else {
            return Ok(None);
        };
        if self
            .declared
            .iter()
            .any(|(object, _)| object.kind == "Namespace" && object.name == name)
        {
            return Ok(None);
        }
        match Objects::new(&self.client, "v1", "namespaces", None)
            .get(name)
            .await
        {
            // A role that is limited to the namespace cannot read the Namespace object, so assume
            // that it exists.
            Err(error) if error.has_code(&[403]) => Ok(None),
            found => Ok(found?.is_none().then(|| name.to_owned())),
        }
    }

    /// Fails if a workload reads something that is missing, unless a declared Job has yet to finish
    /// and may create it. Such workloads are noted in `awaiting_jobs`.
    pub(super) async fn check_references(&mut self) -> Result<(), Failed> {
        let job = self.unfinished_job().await?;
        let mut faults = Vec::new();
        for (workload, manifest) in self.declared {
            for unmet in self.unmet(workload, manifest).await? {
                match &job {
                    Some(job) if unmet.may_come_from_a_job => {
                        self.step
                            .log
                            .push(format!("{}; {job} may create it", unmet.text));
                        self.memory.awaiting_jobs.insert(workload.clone());
                    }
                    _ => faults.push(unmet),
                }
            }
        }
        if faults.is_empty() {
            return Ok(());
        }
        Err(Failed::new(format!(
            "{}; nothing {}",
            describe(&faults),
            Verb::Apply.past(self.step.dry_run)
        )))
    }

    /// Applies `object`, unless it is an existing workload in `awaiting_jobs`. That change is put
    /// off, since the name that is missing may be a mistake. A new workload is applied at once: it
    /// has no Pods to lose, and its Pods wait for what they mount.
    pub(super) async fn apply_unless_awaiting(
        &mut self,
        object: &ObjectRef,
        manifest: &Value,
    ) -> Result<Applied, Failed> {
        if !self.step.dry_run
            && self.memory.awaiting_jobs.contains(object)
            && self.find(object).await?.is_some()
        {
            return Ok(Applied::Done);
        }
        self.apply(object, manifest).await
    }

    /// Applies each workload in `awaiting_jobs` that now has all that it reads. Returns a label
    /// that says what the run still waits for, if anything.
    pub(super) async fn apply_awaiting(&mut self) -> Result<Option<String>, Failed> {
        if self.step.dry_run || self.memory.awaiting_jobs.is_empty() {
            return Ok(None);
        }
        // Read the Jobs first, so that the checks below find whatever a finished Job created.
        let job = self.unfinished_job().await?;
        let mut missing = Vec::new();
        for (workload, manifest) in self.declared {
            if !self.memory.awaiting_jobs.contains(workload) {
                continue;
            }
            let unmet = self.unmet(workload, manifest).await?;
            if !unmet.is_empty() {
                missing.extend(unmet);
            } else if let Applied::Later(label) = self.apply(workload, manifest).await? {
                return Ok(Some(label));
            } else {
                self.memory.awaiting_jobs.remove(workload);
            }
        }
        match job {
            _ if missing.is_empty() => Ok(None),
            Some(job) => Ok(Some(format!("waiting for {job}: {}", describe(&missing)))),
            None => Err(Failed::new(format!(
                "its Jobs have ended, but {}",
                describe(&missing)
            ))),
        }
    }

    /// Returns a declared Job that is running, or that this run will start.
    async fn unfinished_job(&mut self) -> Result<Option<ObjectRef>, Failed> {
        for (job, manifest) in self
            .declared
            .iter()
            .filter(|(object, _)| object.kind == "Job")
        {
            let hash = hash::of(manifest);
            let is_unfinished = match self.find(job).await? {
                Some((_, live))
                    if annotation(&live, HASH) != Some(&hash) && self.memory.applied.is_none() =>
                {
                    true
                }
                Some((_, live)) => rollout::is_done(&live) == Ok(false),
                None => self.memory.applied.is_none() && !self.has_finished(job, manifest).await?,
            };
            if is_unfinished {
                return Ok(Some(job.clone()));
            }
        }
        Ok(None)
    }

    async fn unmet(&self, workload: &ObjectRef, manifest: &Value) -> Result<Vec<Unmet>, Failed> {
        let mut unmet = Vec::new();
        for used in if is_restartable(&workload.kind) {
            uses(manifest)
        } else {
            Vec::new()
        } {
            if !used.is_optional {
                unmet.extend(self.check_use(workload, &used).await?);
            }
        }
        Ok(unmet)
    }

    async fn check_use(
        &self,
        workload: &ObjectRef,
        used: &Use<'_>,
    ) -> Result<Option<Unmet>, Failed> {
        let unmet = |fault: &str, may_come_from_a_job| Unmet {
            text: format!(
                "{workload} reads {} {}, which {fault}",
                used.kind, used.name
            ),
            may_come_from_a_job,
        };
        let missing_key = |source: &Value| {
            let is_absent = |key: &&&str| {
                DATA_FIELDS
                    .iter()
                    .all(|field| source[field].get(key).is_none())
            };
            used.keys
                .iter()
                .find(is_absent)
                .map(|key| format!("has no key {key}"))
        };
        let beside: Vec<_> = self
            .declared
            .iter()
            .filter(|(object, _)| object.namespace == workload.namespace)
            .collect();
        if used.kind == "Secret"
            && beside
                .iter()
                .any(|(object, manifest)| issues_secret(object, manifest, used.name))
        {
            return Ok(None);
        }
        let is_it = |object: &ObjectRef| {
            object.namespace == workload.namespace
                && object.kind == used.kind
                && object.name == used.name
        };
        if let Some((_, manifest)) = beside.iter().find(|(object, _)| is_it(object)) {
            // Some resources declare an empty Secret for one of their Jobs to fill.
            let is_placeholder = DATA_FIELDS.iter().all(|field| manifest[field].is_null())
                && self.declared.iter().any(|(object, _)| object.kind == "Job");
            match missing_key(manifest) {
                Some(_) if is_placeholder => {}
                fault => return Ok(fault.map(|fault| unmet(&fault, false))),
            }
        } else if self.spec.prune.is_some()
            && let Some(entry) = self.memory.inventory.iter().find(|entry| is_it(entry))
            && self
                .declarations
                .receiver(self.step, &entry.id())
                .await?
                .is_none()
        {
            return Ok(Some(unmet(
                "is no longer declared and would be pruned",
                false,
            )));
        }
        let plural = format!("{}s", used.kind.to_lowercase());
        let api = Objects::new(&self.client, "v1", &plural, workload.namespace.as_deref());
        Ok(match api.get(used.name).await? {
            Some(live) => missing_key(&live).map(|fault| unmet(&fault, true)),
            None => Some(unmet("does not exist", true)),
        })
    }
}
