//! Decides which resource owns a Kubernetes object, also while the object moves from one resource
//! (the giver) to another (the receiver).
//!
//! An object's mark, its `trimtab/path` annotation, names the resource that wrote it last. Each
//! source's [`DeclaredObjects`] says which resource declares it now. Either side of a move may run
//! first:
//!
//! - The receiver takes an object whose marked owner no longer declares it.
//! - The giver deletes no object that another resource declares. It marks the object as offered to
//!   that resource, because the giver's record may be gone by the time that the receiver runs.
//!
//! Both writes carry the object's resource version, so when they race, the loser reads again.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trimtab_backends::queue;
use trimtab_backends::store::{objects, records};
use trimtab_cluster::objects::Objects;
use trimtab_cluster::{ClusterError, OWNER};
use trimtab_schemas::objects::{DeclaredObjects, MANIFESTS_TYPE, ObjectId, cluster_address};
use trimtab_schemas::{Lane, Record, StatePath};
use trimtab_sdk::{Failed, StepContext};

/// The prefix of the receiver's path in the annotation of an object that has been offered.
const OFFERED_TO: &str = "offered to ";

/// What an object's `trimtab/path` annotation means to the resource that reads it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark<'a> {
    Absent,
    Ours,
    /// The object was offered to this resource, or carries one of the resource's former paths. The
    /// next apply rewrites the mark.
    Inherited,
    /// The annotation names another resource, as the owner or, if `is_offer`, as the receiver.
    Theirs {
        path: &'a str,
        is_offer: bool,
    },
}

impl<'a> Mark<'a> {
    pub(super) fn of(live: &'a Value, step: &StepContext<'_>) -> Self {
        Self::read(
            live["metadata"]["annotations"][OWNER].as_str(),
            step.path,
            &step.former_paths,
        )
    }

    fn read(annotation: Option<&'a str>, own: &StatePath, former_paths: &[StatePath]) -> Self {
        let Some(text) = annotation else {
            return Self::Absent;
        };
        let (path, is_offer) = text
            .strip_prefix(OFFERED_TO)
            .map_or((text, false), |path| (path, true));
        if text == own.as_str() {
            Self::Ours
        } else if former_paths
            .iter()
            .chain([own])
            .any(|known| known.as_str() == path)
        {
            Self::Inherited
        } else {
            Self::Theirs { path, is_offer }
        }
    }

    pub(super) fn is_ours(self) -> bool {
        matches!(self, Self::Ours | Self::Inherited)
    }
}

/// What a run may do with an object of its manifests that carries another resource's mark.
pub(super) enum Standing {
    /// The other resource no longer declares the object, so this run takes it.
    Free,
    /// This run applies an old declaration. In the source's latest one, this resource no longer has
    /// the object.
    MovedAway,
    /// The other resource still declares the object, or may. The text names that resource.
    Contested(String),
}

/// Says which resource declares which object. It reads the store when it is first asked, and is
/// kept for one step.
#[derive(Default)]
pub(super) struct Declarations {
    lists: OnceCell<Vec<DeclaredObjects>>,
    /// Records by their former paths.
    renamed: OnceCell<HashMap<StatePath, Record>>,
}

fn is_declared(record: &Record) -> bool {
    !record.desired.orphaned && !record.desired.declared.delete
}

/// Whether the resource `other` of `list` writes to the same cluster as the running resource.
fn is_in_our_cluster(step: &StepContext<'_>, list: &DeclaredObjects, other: &StatePath) -> bool {
    let account = other.account();
    account == step.path.account()
        || list
            .addresses
            .get(&account)
            .is_some_and(|own| own == cluster_address(&step.written_connection))
}

impl Declarations {
    async fn lists(&self, step: &StepContext<'_>) -> Result<&[DeclaredObjects], Failed> {
        let read = async || {
            let mut lists = objects::list(&*step.backends.store).await?;
            if let Some(planned) = &step.services.planned_objects {
                lists.retain(|list| list.source != planned.source);
                lists.push(planned.clone());
            }
            Ok::<_, Failed>(lists)
        };
        Ok(self.lists.get_or_try_init(read).await?)
    }

    async fn list_of(
        &self,
        step: &StepContext<'_>,
        source: &str,
    ) -> Result<Option<&DeclaredObjects>, Failed> {
        Ok(self
            .lists(step)
            .await?
            .iter()
            .find(|list| list.source == source))
    }

    /// Returns another resource that declares `object` in this cluster.
    pub(super) async fn receiver(
        &self,
        step: &StepContext<'_>,
        object: &ObjectId,
    ) -> Result<Option<StatePath>, Failed> {
        for list in self.lists(step).await? {
            for path in list.resources.keys().filter(|path| *path != step.path) {
                if !is_in_our_cluster(step, list, path) || list.declares(path, object) != Some(true)
                {
                    continue;
                }
                // Another source may never be applied again, so its list may be stale. Trust the
                // list only if a record confirms that the source still declares the resource.
                let is_current = |record: Record| {
                    is_declared(&record) && record.desired.declared.source == list.source
                };
                if list.source == step.source
                    || records::get(&*step.backends.store, path)
                        .await?
                        .is_some_and(is_current)
                {
                    return Ok(Some(path.clone()));
                }
            }
        }
        Ok(None)
    }

    /// Names a resource or file of this source that has an error. trimtab cannot read what such a
    /// part declares, so `object` may have moved there.
    pub(super) async fn possible_receiver(
        &self,
        step: &StepContext<'_>,
        object: &ObjectId,
    ) -> Result<Option<String>, Failed> {
        let Some(list) = self.list_of(step, step.source).await? else {
            return Ok(None);
        };
        let may_declare = |path: &&StatePath| {
            *path != step.path
                && is_in_our_cluster(step, list, path)
                && list.could_reach(path, object)
                && (object.kind == "Secret" || path.module_type().as_str() == MANIFESTS_TYPE)
        };
        let broken = list
            .broken
            .iter()
            .find(may_declare)
            .map(ToString::to_string);
        Ok(broken.or_else(|| {
            list.has_unreadable_file
                .then(|| format!("a file of source `{}`", list.source))
        }))
    }

    /// Decides what this run may do with `object`, which carries another resource's mark. `owner`
    /// and `is_offer` are from that [`Mark::Theirs`].
    pub(super) async fn standing(
        &self,
        step: &StepContext<'_>,
        object: &ObjectId,
        owner: &str,
        is_offer: bool,
    ) -> Result<Standing, Failed> {
        let own_list = self.list_of(step, step.source).await?;
        if own_list.is_some_and(|list| list.declares(step.path, object) == Some(false)) {
            return Ok(Standing::MovedAway);
        }
        let Some(record) = self.record_of(step, owner).await? else {
            // An owner without a record may belong to a trimtab that has another store.
            return Ok(if is_offer {
                Standing::Free
            } else {
                Standing::Contested(owner.to_owned())
            });
        };
        let (path, list) = (
            &record.path,
            self.list_of(step, &record.desired.declared.source).await?,
        );
        Ok(
            match list.map_or(Some(true), |list| list.declares(path, object)) {
                _ if !is_declared(&record) => Standing::Free,
                Some(false) => Standing::Free,
                Some(true) => Standing::Contested(path.to_string()),
                None => Standing::Contested(format!(
                    "{path}, which has an error and may still declare it"
                )),
            },
        )
    }

    /// Returns the record that is at `path`, or that was renamed from it.
    async fn record_of(
        &self,
        step: &StepContext<'_>,
        path: &str,
    ) -> Result<Option<Record>, Failed> {
        let (store, Ok(path)) = (&*step.backends.store, path.parse::<StatePath>()) else {
            return Ok(None);
        };
        if let Some(record) = records::get(store, &path).await? {
            return Ok(Some(record));
        }
        let scan = async || {
            let mut renamed = HashMap::new();
            for record in records::moved(store).await?.records {
                renamed.extend(
                    record
                        .former_paths
                        .iter()
                        .map(|former| (former.clone(), record.clone())),
                );
            }
            Ok::<_, Failed>(renamed)
        };
        Ok(self
            .renamed
            .get_or_try_init(scan)
            .await?
            .get(&path)
            .cloned())
    }
}

/// Describes the risk in deleting an object that has a
/// [`possible_receiver`](Declarations::possible_receiver).
pub(super) fn may_have_moved_to(broken: &str) -> String {
    format!("it may have moved to {broken}, which has an error; fixing that error ends this hold")
}

/// Marks `live` as offered to `receiver`. Fails with a conflict if the object has changed since it
/// was read.
pub(super) async fn offer(
    api: &Objects,
    live: &Value,
    receiver: &StatePath,
) -> Result<(), ClusterError> {
    let patch = json!({"metadata": {"annotations": {OWNER: format!("{OFFERED_TO}{receiver}")}}});
    api.patch(live, None, patch)
        .await
        .map(drop)
        .map_err(ClusterError::without_detail)
}

/// Requests a run of `receiver` if it is parked. A receiver in another source is parked if it runs
/// before the giver's source has been applied.
pub(super) async fn revive(step: &StepContext<'_>, receiver: &StatePath) -> Result<(), Failed> {
    let (store, clock) = (&*step.backends.store, &*step.backends.clock);
    let Some(record) = records::get(store, receiver)
        .await?
        .filter(|record| record.observed.parked)
    else {
        return Ok(());
    };
    let (id, reason) = (
        clock.fresh_id().to_string(),
        format!(
            "{} handed a Kubernetes object over to this resource",
            step.path
        ),
    );
    let request = |record: &Record| {
        trimtab_engine::request(record, &id, Some(&reason), clock.now())
            .filter(|_| !record.is_cancelled())
    };
    records::update(store, clock, record, request).await?;
    if let Err(error) = queue::wake(
        &*step.backends.queue,
        Lane::Foreground,
        [receiver],
        "hand-over",
    )
    .await
    {
        tracing::warn!("{error}; the request for {receiver} is stored, and a sweep will find it");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_is_marked_with_a_former_path_or_offered_to_one_is_ours() {
        let [own, former] = ["kubernetes/a/manifests/new", "kubernetes/a/manifests/old"]
            .map(|path| path.parse().unwrap());
        let mark = |text| Mark::read(Some(text), &own, std::slice::from_ref(&former));
        assert_eq!(mark("kubernetes/a/manifests/new"), Mark::Ours);
        assert_eq!(mark("kubernetes/a/manifests/old"), Mark::Inherited);
        assert_eq!(
            mark("offered to kubernetes/a/manifests/old"),
            Mark::Inherited
        );
        assert_eq!(
            mark("offered to kubernetes/a/manifests/new"),
            Mark::Inherited
        );
        let path = "kubernetes/a/manifests/other";
        assert_eq!(
            mark(path),
            Mark::Theirs {
                path,
                is_offer: false
            }
        );
        assert_eq!(
            mark("offered to kubernetes/a/manifests/other"),
            Mark::Theirs {
                path,
                is_offer: true
            }
        );
    }
}
