//! The built-in type `ocm/*/machine-pools/*`, which manages a classic cluster's machine pools, or a
//! hosted cluster's node pools.

mod changes;
mod spec;

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_schemas::changes::{ObjectAction, ObjectChange};
use trimtab_schemas::{Action, Fault, StatePath};
use trimtab_sdk::{
    BuiltinType, CheckedSpec, Deletion, Failed, Handler, Next, Review, StepContext, StepOutcome,
};

use self::changes::{Change, Changes, Kind};
use self::spec::Spec;
use super::client::Ocm;
use super::cluster::Cluster;
use super::connection::Connection;
use crate::client::Shared;

pub(crate) struct PoolsHandler(pub(crate) Arc<Shared>);

impl BuiltinType for PoolsHandler {
    fn module_type(&self) -> &'static str {
        "ocm/machine-pools"
    }

    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>> {
        Ok(json!(Connection {
            role_jobs: None,
            ..Connection::check(connection)?
        }))
    }

    fn check_spec(&self, _: &StatePath, spec: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        spec::check(spec).map(|_| CheckedSpec {
            needs_review: true,
            ..CheckedSpec::default()
        })
    }

    fn review(&self, old: Option<&Value>, new: &Value) -> Review {
        spec::review(old, new)
    }
}

#[async_trait]
impl Handler for PoolsHandler {
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed> {
        if step.action == Action::Destroy {
            step.log.push(
                "its pools stay, as a cluster needs at least one; they are no longer managed"
                    .to_owned(),
            );
            return Ok(StepOutcome::done([]));
        }
        let ocm = Ocm::new(step, &self.0)?;
        let outcome = apply(step, &ocm).await;
        step.secrets.extend(ocm.used_tokens());
        outcome
    }
}

/// Returns the deletions of unlisted pools if they need approval, since they are over `max_pruned`.
fn excess_deletions(spec: &Spec, changes: &[Change], cluster: &Cluster) -> Vec<Deletion> {
    let pruned = Vec::from_iter(changes.iter().filter_map(|change| match change {
        Change::Delete(id) if spec.pools.iter().all(|pool| pool.id != *id) => Some(id),
        _ => None,
    }));
    let Some(most) = spec.max_pruned.filter(|most| pruned.len() > *most) else {
        return Vec::new();
    };
    let risk = format!(
        "it would delete {} pools, more than max_pruned {most}",
        pruned.len()
    );
    let deletion = |id: &&String| {
        let change = ObjectChange::new(ObjectAction::Delete, &format!("pool {id}"), Vec::new());
        Deletion::new(
            &format!("{}/{id}", cluster.id),
            "delete",
            change,
            Some(risk.clone()),
        )
    };
    pruned.iter().map(deletion).collect()
}

async fn apply(step: &mut StepContext<'_>, ocm: &Ocm<'_>) -> Result<StepOutcome, Failed> {
    let (spec, cluster) = (
        Spec::deserialize(&step.spec)?,
        Cluster::require(ocm, step.original_path().segments()[3]).await?,
    );
    let (kind, collection) = match cluster.product() {
        _ if cluster.is_hosted() => (Kind::Hosted, "node_pools"),
        "osd" => (Kind::Osd, "machine_pools"),
        _ => (Kind::Classic, "machine_pools"),
    };
    let route = ["clusters", &cluster.id, collection];
    let Changes {
        changes,
        mut refusals,
        unlisted,
    } = changes::between(&spec, &ocm.list(&route, &[]).await?, kind);
    let (mut lacks_capacity, mut excess) = (false, excess_deletions(&spec, &changes, &cluster));
    for (done, change) in changes.iter().enumerate() {
        if done > refusals.len() && step.is_short_of_time() {
            return Ok(Next::at_once("changing its pools").into());
        } else if matches!(change, Change::Delete(_)) && !excess.is_empty() && !lacks_capacity {
            step.require_approval(&std::mem::take(&mut excess))?;
        }
        let words = match change {
            Change::Create(id, _) => format!("create pool {id}"),
            Change::Update(id, _, words) => format!("update pool {id}: {words}"),
            Change::Delete(id) => format!("delete pool {id}"),
        };
        let written = match change {
            _ if step.dry_run => Ok(()),
            Change::Create(_, body) => ocm.write(Method::POST, &route, body).await,
            Change::Update(id, body, _) => {
                ocm.write(Method::PATCH, &[&route[..], &[id]].concat(), body)
                    .await
            }
            Change::Delete(_) if lacks_capacity => continue,
            Change::Delete(id) => ocm.delete(&[&route[..], &[id]].concat()).await,
        };
        if let Some(error) = written
            .as_ref()
            .err()
            .filter(|error| error.is_bad_request())
        {
            lacks_capacity |= matches!(change, Change::Create(..));
            refusals.push(format!("cannot {words}: {error}"));
            continue;
        }
        written?;
        step.log.push(if step.dry_run {
            format!("would {words}")
        } else {
            words
        });
    }
    step.log.extend(
        unlisted
            .iter()
            .map(|id| format!("pool {id} is not listed, and is kept")),
    );
    if !refusals.is_empty() {
        return Err(Failed::refused(refusals.join("; ")));
    }
    Ok(StepOutcome::done([
        ("cluster_id", json!(cluster.id)),
        ("unlisted_pools", json!(unlisted)),
    ]))
}
