//! Brings one object to its manifest.

use serde_json::{Value, json};
use trimtab_cluster::ClusterError;
use trimtab_cluster::consumers::RESTART_PENDING;
use trimtab_cluster::objects::Objects;
use trimtab_schemas::objects::ObjectId;
use trimtab_sdk::Failed;

use super::hash::{self, annotation};
use super::spec::ObjectRef;
use super::verdict::{self, Ownership, Verdict};
use super::{Manifests, Verb, keyed_lists, request};
use crate::ownership::{Mark, Standing};

/// Controllers write a workload's status all the time, and each write is a conflict.
pub(super) const TRIES: usize = 8;

pub(super) enum Applied {
    Done,
    /// Why it cannot be yet.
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

impl Manifests<'_, '_> {
    pub(super) async fn apply(
        &mut self,
        object: &ObjectRef,
        declared: &Value,
    ) -> Result<Applied, Failed> {
        let Some((api, _)) = self.discover(object).await? else {
            return self.unserved(object);
        };
        let mut tries = 1..TRIES;
        loop {
            return match self.apply_once(&api, object, declared).await {
                Err(ApplyFailure::Cluster(error))
                    if error.is_conflict() && tries.next().is_some() =>
                {
                    continue;
                }
                // The server may quote what it refuses, and in encodings that nothing would mask.
                Err(ApplyFailure::Cluster(error)) if object.kind == "Secret" => {
                    Err(error.without_detail().into())
                }
                Err(ApplyFailure::Cluster(error)) => Err(error.into()),
                Err(ApplyFailure::Other(failed)) => Err(failed),
                Ok(applied) => Ok(applied),
            };
        }
    }

    fn unserved(&mut self, object: &ObjectRef) -> Result<Applied, Failed> {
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
                // Its namespace is yet to be made.
                Err(error) if dry_run && error.has_code(&[404]) => body.clone(),
                created => created?,
            };
            self.note(Verb::Create, object);
            self.step.log.extend(
                request::differences(&Value::Null, &body, false)
                    .into_iter()
                    .filter(|_| dry_run),
            );
            return self.follow_up(object, &created).await;
        };
        if live["metadata"]["deletionTimestamp"].is_string() && !dry_run {
            return Ok(Applied::Later(format!(
                "waiting for the former {object} to go"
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
        // Only an object's former resource knows whether it has held a secret.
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
                "{object} has list items in the place of declared ones"
            ));
            if dry_run {
                self.note(Verb::Apply, object);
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
            // Others' additions can differ for ever, as a variable put before ours does.
            Verdict::Unsure | Verdict::Drifted => api
                .apply(&body, true)
                .await
                .is_ok_and(|result| request::differences(&live, &result, false).is_empty()),
            Verdict::Outdated => false,
        };
        if needs_no_write {
            return self.follow_up(object, &live).await;
        }

        self.stamp_if_reader(object, &mut body);
        if !dry_run {
            body["metadata"]["resourceVersion"] =
                self.make_ready(api, &body, &live).await?["metadata"]["resourceVersion"].take();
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
            Err(error) if super::recover::is_about_an_immutable_field(&error) => {
                return self.recreate(api, object, body, &live, error).await;
            }
            result => result?,
        };
        self.note(Verb::Apply, object);
        if dry_run {
            self.step
                .log
                .extend(request::differences(&live, &result, hides_old_values));
        }
        self.follow_up(object, &result).await
    }

    /// Changes what would keep an apply from having its whole effect. Gives the object as it then is.
    async fn make_ready(
        &self,
        api: &Objects,
        body: &Value,
        live: &Value,
    ) -> Result<Value, ClusterError> {
        let mut patch = request::inherited_fields(live).map_or(
            Value::Null,
            |fields| json!({"metadata": {"managedFields": fields}}),
        );
        // The server's own default belongs to no one, so no apply would remove it.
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

    /// An object that the server takes in no patch is sent whole.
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

    /// What an earlier write has left to do is marked in the cluster, so a crash loses none of it.
    pub(super) async fn follow_up(
        &mut self,
        object: &ObjectRef,
        live: &Value,
    ) -> Result<Applied, ApplyFailure> {
        match annotation(live, RESTART_PENDING) {
            Some(_) if self.step.dry_run => self
                .step
                .log
                .push(format!("would restart what reads {object}")),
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
                self.hand_over(object, live).await?
            }
            _ => {}
        }
        Ok(Applied::Done)
    }
}
