//! Deletes objects, and only those in the resource's inventory. An entry stays in the inventory
//! until its object is seen to be gone, or to be protected from deletion.

use kube::api::PropagationPolicy;
use serde_json::Value;
use trimtab_cluster::call;
use trimtab_cluster::objects::Objects;
use trimtab_schemas::Action;
use trimtab_schemas::changes::{ObjectAction, ObjectChange};
use trimtab_schemas::objects::ObjectId;
use trimtab_sdk::{Deletion, Failed, Next};

use super::spec::ObjectRef;
use super::{LONGEST_PAUSE, Manifests, Verb, verdict};
use crate::ownership::{Mark, may_have_moved_to};

impl Manifests<'_, '_> {
    /// Gives away or deletes the objects that are no longer declared. Returns the next step, or
    /// `None` once that is done.
    pub(super) async fn prune(&mut self) -> Result<Option<Next>, Failed> {
        self.list_strays().await?;
        let mut leftovers = self.leftovers().await?;
        if let Some(next) = self.give_away(&mut leftovers).await? {
            return Ok(Some(next));
        } else if let Some(prune) = &self.spec.prune {
            let most = if prune.revokes { usize::MAX } else { prune.max };
            return self.delete(leftovers, most).await;
        }
        let kept = |object| format!("{object} is no longer declared; `prune` would delete it");
        self.step.log.extend(leftovers.iter().map(kept));
        Ok(None)
    }

    /// Returns the entries of the inventory that are no longer declared.
    pub(super) async fn leftovers(&mut self) -> Result<Vec<ObjectRef>, Failed> {
        let mut leftovers = Vec::new();
        for entry in self.memory.inventory.clone() {
            let twins: Vec<&ObjectRef> = self
                .declared
                .iter()
                .map(|(object, _)| object)
                .filter(|object| object.is_named_as(&entry))
                .collect();
            if twins.contains(&&entry) {
                continue;
            }
            // The entry is still declared if only its API version differs, or only a namespace that
            // its kind ignores.
            let is_declared = twins.iter().any(|twin| twin.namespace == entry.namespace)
                || (!twins.is_empty()
                    && self
                        .discover(twins[0])
                        .await?
                        .is_none_or(|(_, is_namespaced)| !is_namespaced));
            if is_declared {
                self.memory.inventory.remove(&entry);
            } else {
                leftovers.push(entry);
            }
        }
        Ok(leftovers)
    }

    /// Returns the API for `entry`'s kind, under any version that the cluster still serves. `None`
    /// if no such object can exist.
    async fn locate(&mut self, entry: &ObjectRef) -> Result<Option<Objects>, Failed> {
        let mut versions = vec![entry.api_version.clone()];
        if self
            .served_kind(&entry.api_version, &entry.kind)
            .await?
            .is_none()
        {
            let groups = call("list the API groups", self.client.list_api_groups())
                .await?
                .groups;
            let served = groups
                .into_iter()
                .filter(|group| group.name == entry.group())
                .flat_map(|group| group.versions);
            versions = served.map(|version| version.group_version).collect();
        }
        for version in versions {
            if let Some(kind) = self.served_kind(&version, &entry.kind).await? {
                let namespace = entry.namespace.as_deref().filter(|_| kind.namespaced);
                let api = Objects::new(&self.client, &version, &kind.name, namespace);
                return Ok((namespace.is_some() == kind.namespaced).then_some(api));
            }
        }
        Ok(None)
    }

    /// Reads an entry's object, if it exists.
    pub(super) async fn find(
        &mut self,
        entry: &ObjectRef,
    ) -> Result<Option<(Objects, Value)>, Failed> {
        let Some(api) = self.locate(entry).await? else {
            return Ok(None);
        };
        Ok(api.get(&entry.name).await?.map(|live| (api, live)))
    }

    /// Describes the deletion of `live`, with the reason why it needs approval if there is one.
    async fn deletion(&mut self, entry: &ObjectRef, live: &Value) -> Result<Deletion, Failed> {
        // `delete: true` is itself the consent to losing the resource's volumes.
        let (verb, loss) = match self.step.action {
            Action::Apply => ("prune", self.data_loss(live).await?),
            Action::Destroy => ("delete", None),
        };
        let broken = self
            .declarations
            .possible_receiver(self.step, &ObjectId::of(live))
            .await?
            .filter(|_| !self.spec.revokes());
        let risks = Vec::from_iter(
            loss.into_iter()
                .chain(broken.as_deref().map(may_have_moved_to)),
        );
        Ok(Deletion::of(
            live,
            verb,
            ObjectChange::new(ObjectAction::Delete, &entry.to_string(), Vec::new()),
            (!risks.is_empty()).then(|| risks.join("; ")),
        ))
    }

    /// Deletes the objects of `entries`, and needs approval if there are more than `most`.
    /// Returns the next step, or `None` once they are all gone.
    pub(super) async fn delete(
        &mut self,
        mut entries: Vec<ObjectRef>,
        most: usize,
    ) -> Result<Option<Next>, Failed> {
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.rank()));
        let mut doomed = Vec::new();
        for entry in entries {
            let found = self.find(&entry).await?;
            let protection = found.as_ref().and_then(|(_, live)| {
                verdict::protection(self.spec, Mark::of(live, self.step), live)
            });
            self.step
                .log
                .extend(protection.map(|reason| format!("kept {entry}: {reason}")));
            match found.filter(|_| protection.is_none()) {
                Some((api, live)) => doomed.push((entry, api, live)),
                None => _ = self.memory.inventory.remove(&entry),
            }
            if self.step.is_short_of_time() && most == usize::MAX {
                break;
            }
        }
        let mut deletions = Vec::new();
        for (entry, _, live) in &doomed {
            if live["metadata"]["deletionTimestamp"].is_null() {
                deletions.push(self.deletion(entry, live).await?);
            }
        }
        if doomed.len() > most {
            let excess = format!(
                "it would prune {} objects, more than prune.max {most}",
                doomed.len()
            );
            deletions
                .iter_mut()
                .for_each(|deletion| deletion.add_risk(&excess));
        }
        self.require_approval(&deletions)?;
        for (entry, api, live) in &doomed {
            if live["metadata"]["deletionTimestamp"].is_null() {
                match if self.step.dry_run {
                    Ok(())
                } else {
                    api.delete(live, PropagationPolicy::Background).await
                } {
                    // The object has changed since it was read. The next step reads it again.
                    Err(error) if error.is_conflict() => {}
                    deleted => deleted.map(|()| self.note(Verb::Delete, entry))?,
                }
            }
        }
        let waiting = doomed.first().map(|(entry, ..)| {
            Next::polling(format!("waiting for {entry} to be deleted"), LONGEST_PAUSE)
        });
        Ok(waiting
            .or_else(|| {
                self.step
                    .is_short_of_time()
                    .then(|| Next::at_once("deleting its objects"))
            })
            .filter(|_| !self.step.dry_run))
    }
}
