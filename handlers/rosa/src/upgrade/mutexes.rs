//! Limits how many clusters that share a mutex upgrade at once.
//!
//! A cluster is busy if OCM has an upgrade policy for it, or if it has a claim: an entry in its
//! Account's list, made by a run that has not ended. A claim covers the times before and
//! between its policies. The list is written by compare-and-swap, so of two runs that both saw room, one decides
//! again. A claim ends with its run, so none is ever left behind.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::store::{WriteOutcome, notes, records};
use trimtab_schemas::{Id, StatePath};
use trimtab_sdk::{Failed, StepContext};

use super::conditions::Conditions;
use super::node_pools;
use super::policy::Subject;
use crate::client::Ocm;
use crate::cluster::Cluster;

const TOPIC: &str = "upgrade claims";
const TRIES: usize = 5;
/// How many other clusters are looked up in OCM at once.
const PARALLEL_LOOKS: usize = 8;

/// The run that made each claim, by its resource.
type Claims = BTreeMap<StatePath, Id>;

/// Whether a run has its upgrade still ahead of it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Ahead,
    /// It has been scheduled already, so it holds its mutexes whether or not they have room.
    Begun,
}

/// Claims the cluster's mutexes for this run. If one of them has no room, says so instead.
pub(super) async fn take(
    step: &StepContext<'_>,
    ocm: &Ocm<'_>,
    conditions: &Conditions,
    stage: Stage,
) -> Result<Option<String>, Failed> {
    if conditions.mutexes.is_empty() {
        return Ok(None);
    }
    let (store, account) = (&*step.backends.store, step.path.account().to_string());
    for _ in 0..TRIES {
        // Read the claims before the policies. A claim that has ended by now left its policy in
        // OCM, if it made one.
        let (mut claims, read) = notes::get::<Claims>(store, TOPIC, &account).await?;
        let paths = Vec::from_iter(
            claims
                .keys()
                .chain([step.path])
                .cloned()
                .collect::<BTreeSet<_>>(),
        );
        let runs = records::get_known_formats(store, &paths).await?.into_iter();
        let mut runs =
            Claims::from_iter(runs.filter_map(|record| Some((record.path, record.run?.id))));
        let own_run = runs.remove(step.path);
        claims.retain(|path, run| runs.get(path) == Some(run));
        if stage == Stage::Ahead {
            let mut busy = with_policies(ocm, conditions).await?;
            busy.extend(claims.keys().map(|path| path.segments()[3].to_owned()));
            if let Some(obstacle) = conditions.full_mutex(&busy) {
                return Ok(Some(obstacle));
            }
        }
        if step.dry_run {
            return Ok(None);
        }
        claims.extend(own_run.map(|run| (step.path.clone(), run)));
        let version = step.backends.clock.fresh_id();
        if notes::replace(store, (TOPIC, &account), &claims, read, version).await?
            == WriteOutcome::Written
        {
            return Ok(None);
        }
    }
    Ok(Some("other clusters are taking their mutexes".to_owned()))
}

/// Returns the clusters that share a mutex with this one, and have an upgrade policy in OCM.
async fn with_policies(ocm: &Ocm<'_>, conditions: &Conditions) -> Result<BTreeSet<String>, Failed> {
    let names = BTreeSet::from_iter(
        conditions
            .mutexes
            .values()
            .flat_map(|mutex| mutex.clusters.iter().cloned()),
    );
    let looks = stream::iter(names)
        .map(|name| async move { Ok::<_, Failed>(has_policy(ocm, &name).await?.then_some(name)) });
    let found: Vec<Option<String>> = looks.buffer_unordered(PARALLEL_LOOKS).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

async fn has_policy(ocm: &Ocm<'_>, name: &str) -> Result<bool, Failed> {
    let Some(cluster) = Cluster::find(ocm, name).await? else {
        return Ok(false);
    };
    let pools = node_pools(ocm, &cluster).await?;
    for subject in Subject::all(&cluster, &pools) {
        if !subject.policies(ocm).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}
