//! Finds strays: objects that carry the integration's annotations, but that are neither declared
//! nor in the inventory. qontract-reconcile deletes those, so a resource that replaces it must too.

use serde_json::Value;
use trimtab_cluster::call;
use trimtab_cluster::objects::{Objects, name_of};
use trimtab_schemas::objects::ObjectId;
use trimtab_sdk::Failed;

use super::spec::ObjectRef;
use super::{Manifests, verdict};
use crate::ownership::Mark;

impl Manifests<'_, '_> {
    /// Adds the strays to the inventory, from which they are pruned like any undeclared object.
    pub(super) async fn list_strays(&mut self) -> Result<(), Failed> {
        let spec = self.spec;
        if self.memory.has_listed_strays
            || !spec.prune.as_ref().is_some_and(|prune| prune.annotated)
        {
            return Ok(());
        }
        for pattern in &spec.kinds {
            let kind = pattern.split('.').next().unwrap_or(pattern);
            let Some(api_version) = self.version_of(pattern, kind).await? else {
                continue;
            };
            for live in self.candidates(pattern, kind, &api_version).await? {
                let object = ObjectRef {
                    api_version: api_version.clone(),
                    kind: kind.to_owned(),
                    namespace: spec.namespace().map(str::to_owned),
                    name: name_of(&live).to_owned(),
                };
                // An item of a list does not say what kind it is.
                let id = ObjectId {
                    namespace: ObjectId::of(&live).namespace,
                    ..object.id()
                };
                if live["metadata"]["labels"]["app.kubernetes.io/part-of"] != "argocd"
                    && verdict::is_ours(spec, Mark::of(&live, self.step), &live)
                    && !self
                        .memory
                        .inventory
                        .iter()
                        .any(|entry| entry.is_named_as(&object))
                    && !self
                        .declared
                        .iter()
                        .any(|(entry, _)| entry.is_named_as(&object))
                    && self.declarations.receiver(self.step, &id).await?.is_none()
                {
                    self.memory.inventory.insert(object);
                }
            }
        }
        self.memory.has_listed_strays = true;
        Ok(())
    }

    /// Reads the objects of one kind that this resource may manage.
    async fn candidates(
        &mut self,
        pattern: &str,
        kind: &str,
        api_version: &str,
    ) -> Result<Vec<Value>, Failed> {
        let Some(served) = self.served_kind(api_version, kind).await? else {
            return Ok(Vec::new());
        };
        let namespace = self.spec.namespace();
        let api = Objects::new(
            &self.client,
            api_version,
            &served.name,
            namespace.filter(|_| served.namespaced),
        );
        let mut found = Vec::new();
        match self.spec.names_of(pattern) {
            Some(names) => {
                for name in names {
                    found.extend(api.get(name).await?);
                }
            }
            // Without names, a namespace's resource would take all the cluster's objects of a
            // cluster-scoped kind for its own.
            None if served.namespaced != namespace.is_some() => {}
            None => found = api.list().await?,
        }
        Ok(found)
    }

    /// Returns an API version under which the cluster serves `pattern`, an item of `kinds`. Asking
    /// every API group is slow, so a version that is found is kept between runs.
    async fn version_of(&mut self, pattern: &str, kind: &str) -> Result<Option<String>, Failed> {
        if let Some((object, _)) = self
            .declared
            .iter()
            .find(|(object, _)| object.is_of(pattern))
        {
            return Ok(Some(object.api_version.clone()));
        } else if let Some(known) = self.memory.versions.get(pattern) {
            return Ok(Some(known.clone()));
        }
        let groups = call("list the API groups", self.client.list_api_groups())
            .await?
            .groups;
        let preferred = groups
            .into_iter()
            .filter_map(|group| Some(group.preferred_version?.group_version));
        let mut found = None;
        for api_version in ["v1".to_owned()].into_iter().chain(preferred) {
            let sample = ObjectRef {
                api_version,
                kind: kind.to_owned(),
                namespace: None,
                name: String::new(),
            };
            // An extension's API server that is down must not stop the search of the other groups.
            if sample.is_of(pattern)
                && matches!(
                    self.served_kind(&sample.api_version, kind).await,
                    Ok(Some(_))
                )
            {
                found = Some(sample.api_version);
                break;
            }
        }
        self.memory
            .versions
            .extend(found.clone().map(|version| (pattern.to_owned(), version)));
        Ok(found)
    }
}
