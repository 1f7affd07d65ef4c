//! Writes a Secret's data, and keeps the labels and annotations that others gave the Secret.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use trimtab_schemas::Timestamp;

use super::consumers::{self, RESTART_PENDING};
use super::{ClusterError, annotation, call};

/// The annotation that lists the keys of the declared annotations, so that an annotation which is
/// no longer declared can be removed.
const DECLARED: &str = "trimtab/declared-annotations";
const TRIES: usize = 5;

/// The desired state of a Secret. This type has no `Debug`, so that its data cannot be logged.
#[derive(Default)]
pub struct Wanted {
    pub namespace: String,
    pub name: String,
    pub kind: Option<String>,
    pub data: BTreeMap<String, String>,
    /// The annotations that trimtab adds for its own use.
    pub marks: BTreeMap<String, String>,
    /// The annotations that the user declared.
    pub annotations: BTreeMap<String, String>,
    /// The names of annotations that are set to the current time whenever the data changes.
    pub time_stamps: &'static [&'static str],
    pub restart_consumers: bool,
}

static_assertions::assert_not_impl_any!(Wanted: std::fmt::Debug);

pub fn is_key(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && text != "."
        && !text.starts_with("..")
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl Wanted {
    /// Returns the Secret that `current` should become, and the keys whose values change.
    fn over(&self, current: Option<&Secret>, now: Timestamp) -> (Secret, BTreeSet<String>) {
        let mut next = current.cloned().unwrap_or_default();
        let data: BTreeMap<_, _> = self
            .data
            .iter()
            .map(|(key, value)| (key.clone(), ByteString(value.clone().into_bytes())))
            .collect();
        let old = next.data.take().unwrap_or_default();
        let changed: BTreeSet<String> = old
            .keys()
            .chain(data.keys())
            .filter(|key| old.get(*key) != data.get(*key))
            .cloned()
            .collect();
        next.data = (!data.is_empty()).then_some(data);
        next.metadata.name = Some(self.name.clone());
        next.type_ = self.kind.clone().or(next.type_);

        let annotations = next.annotations_mut();
        for key in annotations.remove(DECLARED).unwrap_or_default().split(',') {
            annotations.remove(key);
        }
        annotations.extend(
            self.annotations
                .clone()
                .into_iter()
                .chain(self.marks.clone()),
        );
        if !self.annotations.is_empty() {
            annotations.insert(
                DECLARED.to_owned(),
                Vec::from_iter(self.annotations.keys().cloned()).join(","),
            );
        }
        for key in self.time_stamps {
            if !changed.is_empty() || !annotations.contains_key(*key) {
                annotations.insert((*key).to_owned(), format!("{now:.0}"));
            }
        }
        if self.restart_consumers && current.is_some() && !changed.is_empty() {
            annotations.insert(RESTART_PENDING.to_owned(), format!("{now:.3}"));
        }
        // The list of declared annotations alone is no reason to write a Secret that is right.
        let mut unlisted = next.clone();
        unlisted.annotations_mut().remove(DECLARED);
        (
            if current == Some(&unlisted) {
                unlisted
            } else {
                next
            },
            changed,
        )
    }

    /// Creates or updates the Secret, and restarts its consumers if that is wanted. Returns log
    /// lines that say what was done or, with `dry_run`, would be. They name keys and never values.
    pub async fn put(
        &self,
        client: &Client,
        now: Timestamp,
        dry_run: bool,
    ) -> Result<Vec<String>, ClusterError> {
        let api = Api::<Secret>::namespaced(client.clone(), &self.namespace);
        let what = format!("Secret {}/{}", self.namespace, self.name);
        let action = format!("write {what}");
        if let Some(key) = self.data.keys().find(|key| !is_key(key)) {
            return Err(ClusterError::new(
                action,
                format!("`{key}` is not a valid key; use letters, digits, `-`, `_` and `.`"),
            ));
        }
        let mut tries = 1..TRIES;
        let (written, outcome) = loop {
            let current = call(&format!("read {what}"), api.get_opt(&self.name)).await?;
            let (next, changed) = self.over(current.as_ref(), now);
            let (keys, params) = (Vec::from_iter(changed).join(", "), PostParams::default());
            let outcome = match &current {
                None => format!("new, with {keys}"),
                Some(current) if *current == next => break (next, "unchanged".to_owned()),
                Some(_) if keys.is_empty() => "changed, in metadata only".to_owned(),
                Some(_) => format!("changed, in {keys}"),
            };
            let written = match current {
                _ if dry_run => Ok(next),
                None => call(&action, api.create(&params, &next)).await,
                Some(_) => call(&action, api.replace(&self.name, &params, &next)).await,
            };
            match written {
                Err(error) if error.is_conflict() && tries.next().is_some() => {}
                written => break (written?, outcome),
            }
        };

        let mut log = vec![format!("{what}: {outcome}")];
        if let Some(stamp) =
            annotation(&written, RESTART_PENDING).filter(|_| self.restart_consumers && !dry_run)
        {
            let restarted =
                consumers::restart(client, &self.namespace, ("Secret", &self.name), stamp).await?;
            log.extend(
                restarted
                    .into_iter()
                    .map(|workload| format!("restarted {workload}")),
            );
            let done = json!({"metadata": {"resourceVersion": written.resource_version(), "annotations": {RESTART_PENDING: null}}});
            match call(
                &action,
                api.patch(&self.name, &PatchParams::default(), &Patch::Merge(done)),
            )
            .await
            {
                // Someone has written the Secret since, and may have set the annotation anew, so
                // leave it.
                Err(error) if error.is_conflict() => {}
                patched => drop(patched?),
            }
        }
        Ok(log)
    }
}
