//! Chooses the next version for an upgrade that has `conditions` and no `version`.
//!
//! A run that has nothing to upgrade ends at once, and sets a timer for its next look. Each look
//! adds to the cluster's track record, which the other clusters' conditions read.

use std::collections::BTreeSet;
use std::time::Duration;

use semver::Version;
use serde_json::json;
use trimtab_backends::store::notes;
use trimtab_schemas::{AccountName, Timestamp};
use trimtab_sdk::{Done, Failed, StepContext, StepOutcome};

use super::conditions::{Conditions, TrackRecord, TrackRecords};
use super::mutexes::Stage;
use super::policy::Subject;
use super::spec::{self, Spec};
use super::{Memory, mutexes, node_pools};
use crate::client::Ocm;
use crate::cluster::Cluster;

/// The time between looks while a scheduled start is near.
const LOOK_SOON: Duration = Duration::from_secs(5 * 60);
/// The longest time between looks. Soak time counts only up to a cluster's last look.
const LOOK_LATER: Duration = Duration::from_secs(3600);

pub(super) enum Choice {
    Upgrade(Version),
    /// There is nothing to upgrade now, and the run ends like this.
    Rest(StepOutcome),
}

fn topic(account: &AccountName) -> String {
    format!("versions {account}")
}

/// Adds the cluster's present version to its track record. A dry run stores nothing.
pub(super) async fn report(
    step: &StepContext<'_>,
    conditions: &Conditions,
    version: Option<&Version>,
) -> Result<(), Failed> {
    if step.dry_run {
        return Ok(());
    }
    let (store, topic) = (&*step.backends.store, topic(&step.path.account()));
    let name = step.path.segments()[3];
    let (mut record, read) = notes::get::<TrackRecord>(store, &topic, name).await?;
    record.observe(version, &conditions.workloads, step.now());
    // Only this resource writes its track record, so a conflict is with a repeat of this write.
    _ = notes::replace(
        store,
        (&topic, name),
        &record,
        read,
        step.backends.clock.fresh_id(),
    )
    .await?;
    Ok(())
}

async fn track_records(
    step: &StepContext<'_>,
    conditions: &Conditions,
) -> Result<TrackRecords, Failed> {
    let mut accounts = BTreeSet::from([step.path.account()]);
    accounts.extend(conditions.soak_also_in.iter().cloned());
    accounts.extend(conditions.after.iter().map(|path| path.account()));
    let mut records = TrackRecords::new();
    for account in accounts {
        for (name, record) in notes::list(&*step.backends.store, &topic(&account)).await? {
            records.insert((account.clone(), name), record);
        }
    }
    Ok(records)
}

/// Ends a run with the cluster's outputs, and has the next one start at `next_look`.
pub(super) fn rest(version: &Version, cluster_id: &str, next_look: Timestamp) -> StepOutcome {
    StepOutcome::Done(Done {
        renew_at: Some(next_look),
        ..Done::with([
            ("version", json!(version.to_string())),
            ("cluster_id", json!(cluster_id)),
        ])
    })
}

/// When to look again after an upgrade has ended.
pub(super) fn look_after_upgrade(now: Timestamp) -> Timestamp {
    now + LOOK_SOON
}

pub(super) async fn next_version(
    step: &mut StepContext<'_>,
    ocm: &Ocm<'_>,
    spec: &Spec,
    conditions: &Conditions,
    memory: &Memory,
) -> Result<Choice, Failed> {
    let now = step.now();
    let Some(found) = Cluster::find(ocm, step.original_path().segments()[3]).await? else {
        report(step, conditions, None).await?;
        step.log
            .push("OCM has no such cluster, so there is nothing to upgrade".to_owned());
        return Ok(Choice::Rest(StepOutcome::Done(Done {
            renew_at: Some(now + LOOK_LATER),
            ..Done::default()
        })));
    };
    // Read the policies before the version, for the reason that `Upgrade::apply` gives.
    let policies = Subject::whole(&found).policies(ocm).await?;
    let cluster: Cluster = ocm.get(&["clusters", &found.id]).await?;
    let current = cluster.version.parsed()?;
    report(step, conditions, Some(&current)).await?;
    let stay = |step: &mut StepContext<'_>, why: String, next_look: Timestamp| {
        step.log.push(format!("it stays at {current}: {why}"));
        Ok(Choice::Rest(rest(&current, &cluster.id, next_look)))
    };
    if policies.iter().any(|policy| policy.is_automatic()) {
        return stay(
            step,
            "it has an automatic upgrade policy in OCM".to_owned(),
            now + LOOK_LATER,
        );
    }
    // Go on with an upgrade that has been scheduled, by whomever, even if its policy has just gone.
    let remembered = memory
        .version
        .iter()
        .filter(|_| !memory.scheduled.is_empty());
    let scheduled = policies.iter().filter_map(|policy| policy.version.as_ref());
    let mut begun = scheduled
        .chain(remembered)
        .filter_map(|text| text.parse::<Version>().ok());
    if let Some(version) = begun.find(|version| *version >= current) {
        return match mutexes::take(step, ocm, conditions, Stage::Begun).await? {
            Some(obstacle) => Err(Failed::new(obstacle)),
            None => Ok(Choice::Upgrade(version)),
        };
    }

    let pools = node_pools(ocm, &cluster).await?;
    let target = if pools
        .iter()
        .any(|pool| pool.version.parsed().is_ok_and(|own| own < current))
    {
        current.clone()
    } else {
        let start = spec::start(spec.schedule.as_ref(), now);
        if let Some(prepare_at) = start.prepare_at {
            return stay(
                step,
                format!("its schedule next allows a start at {:.0}", start.at),
                prepare_at.min(now + LOOK_LATER),
            );
        }
        let Some(best) = best_version(step, conditions, &cluster).await? else {
            open_next_channel(step, ocm, &cluster, &current).await?;
            return stay(
                step,
                "no version meets its conditions".to_owned(),
                now + LOOK_SOON,
            );
        };
        best
    };
    match mutexes::take(step, ocm, conditions, Stage::Ahead).await? {
        Some(obstacle) => stay(
            step,
            format!("{target} is next, but {obstacle}"),
            now + LOOK_SOON,
        ),
        None => {
            step.log.push(format!("{target} meets its conditions"));
            Ok(Choice::Upgrade(target))
        }
    }
}

/// Returns the highest version on offer that meets the conditions, and logs why no higher one does.
async fn best_version(
    step: &mut StepContext<'_>,
    conditions: &Conditions,
    cluster: &Cluster,
) -> Result<Option<Version>, Failed> {
    let records = track_records(step, conditions).await?;
    let offered = cluster.version.available_upgrades.iter().flatten();
    for version in BTreeSet::from_iter(offered.filter_map(|text| text.parse::<Version>().ok()))
        .into_iter()
        .rev()
    {
        match conditions.obstacle(&step.path.account(), &version, &records) {
            Some(obstacle) => step.log.push(format!("not {version}: {obstacle}")),
            None => return Ok(Some(version)),
        }
    }
    Ok(None)
}

/// Switches to the channel of the next minor version, if OCM offers it. In its own minor's channel,
/// a cluster would never be offered the next one.
async fn open_next_channel(
    step: &mut StepContext<'_>,
    ocm: &Ocm<'_>,
    cluster: &Cluster,
    current: &Version,
) -> Result<(), Failed> {
    let next = cluster.channel_for(&Version::new(current.major, current.minor + 1, 0));
    let is_offered = |channel: &String| {
        cluster
            .version
            .available_channels
            .iter()
            .flatten()
            .any(|offered| offered == channel)
    };
    let is_left_alone = cluster.has_sts() && ocm.settings.ignore_sts_clusters;
    match next.filter(is_offered).filter(|_| !is_left_alone) {
        Some(channel) if step.dry_run => step
            .log
            .push(format!("would switch to the channel {channel}")),
        Some(channel) => {
            cluster.switch_channel(ocm, &channel).await?;
            step.log.push(format!("switch to the channel {channel}"));
        }
        None => {}
    }
    Ok(())
}
