//! Creates or updates one object, so that it matches its manifest.

use serde_json::{Value, json};
use trimtab_cluster::ClusterError;
use trimtab_cluster::consumers::RESTART_PENDING;
use trimtab_cluster::objects::Objects;
use trimtab_schemas::changes::ObjectAction;
use trimtab_schemas::objects::ObjectId;
use trimtab_sdk::Failed;

use super::spec::ObjectRef;
use super::verdict::{self, Ownership, Verdict};
use super::{Manifests, Verb, differences, keyed_lists, request};
use crate::ownership::{Mark, Standing};
use trimtab_cluster::hash::{self, annotation};

/// How many times to try a write that meets a conflict. Controllers write a workload's status all
/// the time, and each such write causes one.
pub(super) const TRIES: usize = 8;

pub(super) enum Applied {
    Done,
    /// The object cannot be applied yet. The text says what the run waits for.
    Later(String),
}

pub(super) enum ApplyFailure {
    Cluster(ClusterError),
    Other(Failed),
}

impl From<ClusterError> for ApplyFailure {
    fn from(error: ClusterError) -> Self {
        Self::Cluster(error)
    }
}

impl From<Failed> for ApplyFailure {
    fn from(failed: Failed) -> Self {
        Self::Other(failed)
    }
}

fn managed_by(object: &ObjectRef, other: &str) -> ApplyFailure {
    Failed::refused(format!(
        "{object} is managed by {other}; `take_over: true` claims it"
    ))
    .into()
}

fn is_about_an_immutable_field(error: &ClusterError) -> bool {
    let signs = [
        "is immutable",
        "may not change once set",
        "primary clusterIP can not be unset",
        "cannot change roleRef",
        "updates to statefulset spec",
    ];
    error.has_code(&[422]) && signs.iter().any(|sign| error.to_string().contains(sign))
}

impl Manifests<'_, '_> {
    pub(super) async fn apply(
        &mut self,
        object: &ObjectRef,
        declared: &Value,
    ) -> Result<Applied, Failed> {
        let Some((api, _)) = self.discover(object).await? else {
            return self.unserved(object, declared);
        };
        let mut tries = 1..TRIES;
        loop {
            return match self.apply_once(&api, object, declared).await {
                Err(ApplyFailure::Cluster(error))
                    if error.is_conflict() && tries.next().is_some() =>
                {
                    continue;
                }
                // Drop the server's message: it may quote the Secret's values, in encodings that
                // masking would not recognise.
                Err(ApplyFailure::Cluster(error)) if object.kind == "Secret" => {
                    Err(error.without_detail().into())
                }
                Err(ApplyFailure::Cluster(error)) => Err(error.into()),
                Err(ApplyFailure::Other(failed)) => Err(failed),
                Ok(applied) => Ok(applied),
            };
        }
    }

    /// Handles an object whose kind the cluster does not serve. The run waits if one of its own
    /// manifests defines the kind and no object has failed. Otherwise the object fails.
    fn unserved(&mut self, object: &ObjectRef, declared: &Value) -> Result<Applied, Failed> {
        let defines = |manifest: &Value| {
            manifest["spec"]["names"]["kind"] == object.kind
                && manifest["spec"]["group"] == object.group()
        };
        if !self.declared.iter().any(|(_, manifest)| defines(manifest))
            || !self.memory.errors.is_empty()
        {
            return Err(Failed::new(format!(
                "{object}: the cluster has no kind {} in {}",
                object.kind, object.api_version
            )));
        } else if !self.step.dry_run {
            return Ok(Applied::Later(format!(
                "waiting for the cluster to serve {}",
                object.kind
            )));
        }
        self.note(Verb::Create, object);
        self.foresee(ObjectAction::Create, object, false, || {
            differences::between(&Value::Null, declared)
        });
        Ok(Applied::Done)
    }

    async fn apply_once(
        &mut self,
        api: &Objects,
        object: &ObjectRef,
        declared: &Value,
    ) -> Result<Applied, ApplyFailure> {
        let (spec, path, dry_run) = (self.spec, self.step.path.as_str(), self.step.dry_run);
        let Some(mut live) = api.get(&object.name).await? else {
            if self.has_finished(object, declared).await? {
                return Ok(Applied::Done);
            }
            let mut body = request::body(spec, path, declared, None, false, self.step.now());
            self.stamp_if_reader(object, &mut body);
            let created = match self.send(api, &body, None).await {
                // A dry run has not created the object's namespace.
                Err(error) if dry_run && error.has_code(&[404]) => body.clone(),
                created => created?,
            };
            self.note(Verb::Create, object);
            self.foresee(ObjectAction::Create, object, false, || {
                differences::between(&Value::Null, &body)
            });
            return self.follow_up(object, &created).await;
        };
        if live["metadata"]["deletionTimestamp"].is_string() && !dry_run {
            return Ok(Applied::Later(format!(
                "waiting for the former {object} to be deleted"
            )));
        }
        let mark = Mark::of(&live, self.step);
        if let Mark::Theirs {
            path: owner,
            is_offer,
        } = mark
        {
            match self
                .declarations
                .standing(self.step, &ObjectId::of(&live), owner, is_offer)
                .await?
            {
                Standing::MovedAway => {
                    self.step.log.push(format!(
                        "{object} is left as it is: it has moved to {owner}"
                    ));
                    return Ok(Applied::Done);
                }
                Standing::Contested(other) if !spec.take_over => {
                    return Err(managed_by(object, &other));
                }
                Standing::Contested(_) | Standing::Free => {}
            }
        }
        // Hide the old values if they may be secret. For an object that another resource wrote,
        // only that resource knows whether they are.
        let hides_old_values =
            !matches!(mark, Mark::Absent | Mark::Ours) || self.memory.confidential.contains(object);
        let keeps_replicas = self.keeps_replicas(object, declared, &live).await?;
        let verdict = verdict::of(declared, &live, &spec.integration, keeps_replicas);
        let must_claim = match verdict::ownership(spec, mark, &live, verdict) {
            Ownership::Theirs(other) => return Err(managed_by(object, &other)),
            ownership => ownership == Ownership::ToClaim,
        };
        if let Some(patch) = request::without_foreign_metadata(declared, &live)
            .filter(|_| !spec.keep_foreign_metadata)
        {
            self.foresee(ObjectAction::Update, object, hides_old_values, || {
                differences::removed_by(&patch, &live)
            });
            live = if dry_run {
                live
            } else {
                api.patch(&live, None, patch).await?
            };
            self.note(Verb::Strip, object);
        }
        let reclaimed =
            keyed_lists::reclaimed(declared, &live).filter(|_| verdict >= Verdict::Drifted);
        if let Some(fields) = &reclaimed {
            self.step.log.push(format!(
                "{object} has list items in the place of declared ones; applying removes them"
            ));
            if dry_run {
                self.note(Verb::Apply, object);
                self.foresee(ObjectAction::Update, object, hides_old_values, || {
                    differences::in_declared_fields(&live, declared)
                });
                return Ok(Applied::Done);
            }
            live = api
                .patch(&live, None, json!({"metadata": {"managedFields": fields}}))
                .await?;
        }
        let mut body = request::body(
            spec,
            path,
            declared,
            Some(&live),
            keeps_replicas,
            self.step.now(),
        );
        let needs_no_write = match verdict {
            _ if must_claim => false,
            Verdict::Same => true,
            // Ask the server whether an apply would change anything. An addition by someone else,
            // such as an environment variable before the declared ones, looks like drift for ever.
            Verdict::Unsure | Verdict::Drifted => api
                .apply(&body, true)
                .await
                .is_ok_and(|result| differences::between(&live, &result).is_empty()),
            Verdict::Outdated => false,
        };
        if needs_no_write {
            return self.follow_up(object, &live).await;
        }

        self.stamp_if_reader(object, &mut body);
        if !dry_run {
            body["metadata"]["resourceVersion"] = self
                .clear_obstacles_to_apply(api, &body, &live)
                .await?["metadata"]["resourceVersion"]
                .take();
        }
        if annotation(declared, "qontract.recycle") == Some("true")
            && ["Secret", "ConfigMap"].contains(&object.kind.as_str())
        {
            let has_new_data = |result: Value| {
                ["data", "binaryData"]
                    .iter()
                    .any(|field| result[field] != live[field])
            };
            if annotation(&live, RESTART_PENDING).is_some()
                || api.apply(&body, true).await.map_or(true, has_new_data)
            {
                body["metadata"]["annotations"][RESTART_PENDING] =
                    json!(format!("{:.3}", self.step.now()));
            }
        }
        let result = match self.send(api, &body, Some(&live)).await {
            Err(error) if is_about_an_immutable_field(&error) => {
                return self
                    .recreate(api, object, body, &live, error, hides_old_values)
                    .await;
            }
            result => result?,
        };
        self.note(Verb::Apply, object);
        self.foresee(ObjectAction::Update, object, hides_old_values, || {
            differences::of_apply(&live, declared, &result)
        });
        self.follow_up(object, &result).await
    }

    /// Patches what would keep an apply from having its whole effect: fields that a former applier
    /// owns, and a Deployment's default `rollingUpdate`. Returns the object as it then is.
    async fn clear_obstacles_to_apply(
        &self,
        api: &Objects,
        body: &Value,
        live: &Value,
    ) -> Result<Value, ClusterError> {
        let mut patch = request::inherited_fields(live).map_or(
            Value::Null,
            |fields| json!({"metadata": {"managedFields": fields}}),
        );
        // `Recreate` allows no `rollingUpdate`. The server filled that in as a default, so no field
        // manager owns it and no apply would remove it.
        if body["kind"] == "Deployment"
            && body["spec"]["strategy"]["type"] == "Recreate"
            && live["spec"]["strategy"]["type"] != "Recreate"
        {
            patch["spec"]["strategy"] = json!({"type": "Recreate", "rollingUpdate": null});
        }
        if patch.is_null() {
            Ok(live.clone())
        } else {
            api.patch(live, None, patch).await
        }
    }

    /// Sends `body` by server-side apply. If the server refuses the patch's size or media type,
    /// creates or replaces the whole object instead.
    pub(super) async fn send(
        &self,
        api: &Objects,
        body: &Value,
        live: Option<&Value>,
    ) -> Result<Value, ClusterError> {
        match (api.apply(body, self.step.dry_run).await, live) {
            (Err(error), None) if error.has_code(&[413, 415]) => {
                api.create(body, self.step.dry_run).await
            }
            (Err(error), Some(live)) if error.has_code(&[413, 415]) && !self.step.dry_run => {
                let mut whole = body.clone();
                for part in ["labels", "annotations"] {
                    let mut all = live["metadata"][part]
                        .as_object()
                        .cloned()
                        .unwrap_or_default();
                    all.remove(hash::LAST_APPLIED);
                    all.extend(
                        body["metadata"][part]
                            .as_object()
                            .cloned()
                            .unwrap_or_default(),
                    );
                    whole["metadata"][part] = all.into();
                }
                api.replace(&whole).await
            }
            (result, _) => result,
        }
    }

    /// Follows up a write of `object`: notes that its readers must be restarted, or gives a
    /// recreated Deployment its old ReplicaSets. Annotations in the cluster mark both tasks, so a
    /// crash loses neither.
    pub(super) async fn follow_up(
        &mut self,
        object: &ObjectRef,
        live: &Value,
    ) -> Result<Applied, ApplyFailure> {
        match annotation(live, RESTART_PENDING) {
            Some(_) if self.step.dry_run => self
                .step
                .log
                .push(format!("would restart the workloads that read {object}")),
            Some(stamp) => {
                _ = self
                    .memory
                    .recycled
                    .insert((stamp.to_owned(), object.clone()))
            }
            _ if object.kind == "Deployment"
                && self.spec.may_recreate(object)
                && !self.step.dry_run =>
            {
                self.reattach_replica_sets(object, live).await?
            }
            _ => {}
        }
        Ok(Applied::Done)
    }
}
