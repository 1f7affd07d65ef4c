//! The built-in type `ocm/*/cluster-upgrade/*`, which takes a cluster to a declared version, or to
//! the next one that meets its `conditions` (`choose`, `mutexes`).
//!
//! A run agrees to version gates (`gates`), upgrades the IAM roles (`roles`), creates an upgrade
//! policy in OCM (`policy`) and follows that policy to its end (`follow`). Start at
//! `Upgrade::apply`. Each step reads the present state from OCM, so any step can be repeated.

mod choose;
mod conditions;
mod follow;
mod gates;
mod mutexes;
mod policy;
mod prepare;
mod roles;
mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_schemas::{Action, Fault, StatePath, Timestamp, typed};
use trimtab_sdk::{BuiltinType, CheckedSpec, Failed, Handler, Next, StepContext, StepOutcome};

use self::choose::Choice;
use self::policy::Subject;
use self::spec::Spec;
use super::client::Ocm;
use super::cluster::{Cluster, VersionLink};
use super::connection::Connection;
use crate::client::Shared;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Separates a step's label from the cause of a temporary failure to reach OCM.
const OUTAGE: &str = "; last look failed: ";

pub(crate) struct UpgradeHandler(pub(crate) Arc<Shared>);

/// The progress of an upgrade that cannot be read back from OCM, kept in the resource's record.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    /// The target version of the upgrade under way. It is committed before any gate, role or policy
    /// is written for that version.
    version: Option<String>,
    /// The purposes of the `rosa` Jobs that have succeeded.
    roles_done: BTreeSet<String>,
    /// The subjects that have had a policy for this upgrade, by name. The value is the time since
    /// which that policy has been missing; a failed policy gets the earliest time.
    scheduled: BTreeMap<String, Option<Timestamp>>,
    /// The version that this run has chosen, if the spec has `conditions`.
    chosen: Option<String>,
}

/// The working state of one step.
struct Upgrade<'a, 'b> {
    step: &'a mut StepContext<'b>,
    ocm: &'a Ocm<'a>,
    spec: &'a Spec,
    target: Version,
    memory: &'a mut Memory,
}

#[derive(Deserialize)]
struct NodePool {
    id: String,
    #[serde(default)]
    version: VersionLink,
}

impl BuiltinType for UpgradeHandler {
    fn module_type(&self) -> &'static str {
        "ocm/cluster-upgrade"
    }

    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>> {
        Ok(json!(Connection::check(connection)?))
    }

    fn check_spec(&self, _: &StatePath, spec: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        let spec: Spec = typed::strict(spec)?;
        let rivals = spec
            .conditions
            .iter()
            .flat_map(|conditions| conditions.mutexes.values());
        let is_name = |name: &String| format!("ocm/a/b/{name}").parse::<StatePath>().is_ok();
        if spec.version.is_some() == spec.conditions.is_some() {
            return Err(vec![Fault::at(
                &[],
                "give either `version` or `conditions`",
            )]);
        } else if let Some(name) = rivals
            .flat_map(|mutex| &mutex.clusters)
            .find(|name| !is_name(name))
        {
            return Err(vec![Fault::at(
                &["conditions", "mutexes"],
                format!("mutexes: `{name}` is not a cluster's name"),
            )]);
        }
        match spec.agree_gates.iter().find(|label| !label.contains('/')) {
            Some(label) => Err(vec![Fault::at(
                &["agree_gates"],
                format!("agree_gates: write the whole label, as in api.openshift.com/{label}"),
            )]),
            None => Ok(CheckedSpec::default()),
        }
    }
}

#[async_trait]
impl Handler for UpgradeHandler {
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed> {
        let (ocm, spec, mut memory) = self.begin(step)?;
        let outcome = advance(step, &ocm, &spec, &mut memory).await;
        step.remember(&memory);
        step.secrets.extend(ocm.used_tokens());
        match (outcome, &step.previous) {
            // A run polls OCM for hours, so an outage meanwhile must not use up its attempts. Show
            // the outage in the label, and poll again.
            (Err(failed), Some(last))
                if ocm.is_outage(&failed)
                    && (last.time_left.is_some() || !memory.scheduled.is_empty()) =>
            {
                let label = format!(
                    "{}{OUTAGE}{}",
                    last.label.split(OUTAGE).next().unwrap_or_default(),
                    failed.cause
                );
                Ok(Next {
                    is_waiting: last.time_left.is_some(),
                    ..Next::polling(label, LONGEST_PAUSE)
                }
                .into())
            }
            (outcome, _) => outcome,
        }
    }

    /// Cancels the policies that have not started, unless the new spec still wants them.
    ///
    /// This cannot be left to the next run. That run may wait for a parent or be refused, and OCM
    /// would start the upgrade meanwhile.
    async fn withdraw(&self, step: &mut StepContext<'_>, successor: &Value) -> Result<(), Failed> {
        let (ocm, spec, mut memory) = self.begin(step)?;
        let still_allows = |version: &String| {
            Spec::deserialize(successor).is_ok_and(|new| {
                new.conditions
                    .is_some_and(|conditions| !conditions.blocks(version))
            })
        };
        let is_still_wanted = ["version", "schedule"]
            .iter()
            .all(|field| successor[field] == step.spec[field])
            && memory.chosen.as_ref().is_none_or(still_allows);
        let cancelled = if is_still_wanted {
            Ok(())
        } else {
            cancel_all(step, &ocm, &spec, &mut memory).await
        };
        step.remember(&memory);
        step.secrets.extend(ocm.used_tokens());
        cancelled
    }
}

impl UpgradeHandler {
    fn begin<'a>(&'a self, step: &StepContext<'a>) -> Result<(Ocm<'a>, Spec, Memory), Failed> {
        let mut memory = step.recall::<Memory>()?;
        memory
            .roles_done
            .extend(step.finished_job().map(str::to_owned));
        Ok((Ocm::new(step, &self.0)?, Spec::read(&step.spec)?, memory))
    }
}

async fn advance(
    step: &mut StepContext<'_>,
    ocm: &Ocm<'_>,
    spec: &Spec,
    memory: &mut Memory,
) -> Result<StepOutcome, Failed> {
    if step.action == Action::Destroy {
        cancel_all(step, ocm, spec, memory).await?;
        if let Some(conditions) = &spec.conditions {
            choose::report(step, conditions, None).await?;
        }
        return Ok(StepOutcome::done([]));
    } else if step.previous.is_none() {
        memory.chosen = None;
        // A policy that failed or was removed is made again only if a person asks.
        if step.is_asked_for {
            memory
                .scheduled
                .retain(|_, missing_since| missing_since.is_none());
        }
    }
    let target = match (&spec.version, &memory.chosen, &spec.conditions) {
        (Some(version), ..) => version.clone(),
        (None, Some(chosen), _) => chosen.parse()?,
        (None, None, Some(conditions)) => {
            match choose::next_version(step, ocm, spec, conditions, memory).await? {
                Choice::Upgrade(version) => {
                    memory.chosen = Some(version.to_string());
                    version
                }
                Choice::Rest(outcome) => {
                    *memory = Memory::default();
                    return Ok(outcome);
                }
            }
        }
        (None, None, None) => {
            return Err(Failed::refused(
                "its spec has neither `version` nor `conditions`",
            ));
        }
    };
    Upgrade {
        step,
        ocm,
        spec,
        target,
        memory,
    }
    .apply()
    .await
}

/// Cancels the policies that this resource has made or would make, if they have not started.
async fn cancel_all(
    step: &mut StepContext<'_>,
    ocm: &Ocm<'_>,
    spec: &Spec,
    memory: &mut Memory,
) -> Result<(), Failed> {
    let declared = spec.version.as_ref().map(Version::to_string);
    let versions = Vec::from_iter(memory.version.clone().into_iter().chain(declared));
    let (Some(last), Some(cluster)) = (
        versions.last(),
        Cluster::find(ocm, step.original_path().segments()[3]).await?,
    ) else {
        return Ok(());
    };
    let target = last.parse()?;
    Upgrade {
        step,
        ocm,
        spec,
        target,
        memory,
    }
    .cancel(&cluster, &versions)
    .await
}

async fn node_pools(ocm: &Ocm<'_>, cluster: &Cluster) -> Result<Vec<NodePool>, Failed> {
    Ok(if cluster.is_hosted() {
        ocm.list(&["clusters", &cluster.id, "node_pools"], &[])
            .await?
    } else {
        Vec::new()
    })
}

impl Upgrade<'_, '_> {
    /// Logs `action`, or in a dry run that it would be done. Returns whether the caller is to do
    /// it.
    fn announce(&mut self, action: String) -> bool {
        self.step.log.push(if self.step.dry_run {
            format!("would {action}")
        } else {
            action
        });
        !self.step.dry_run
    }

    async fn apply(&mut self) -> Result<StepOutcome, Failed> {
        let found = Cluster::require(self.ocm, self.step.original_path().segments()[3]).await?;
        // Read the policies first, and then the cluster's version. OCM removes a policy when its
        // upgrade is done. In the other order, an upgrade that ends between the reads would show
        // the old version and no policy, and be scheduled again.
        let policies = Subject::whole(&found).policies(self.ocm).await?;
        let cluster: Cluster = self.ocm.get(&["clusters", &found.id]).await?;
        let (subject, current, target) = (
            Subject::whole(&cluster),
            cluster.version.parsed()?,
            self.target.clone(),
        );
        let wanted = target.to_string();

        let is_under_way = policies.iter().any(|policy| policy.is_for(&wanted))
            || (self.memory.version.as_ref() == Some(&wanted)
                && self.memory.scheduled.contains_key(&subject.to_string()));
        let available = cluster
            .version
            .available_upgrades
            .clone()
            .unwrap_or_default();
        let is_busy = policies
            .iter()
            .any(|policy| matches!(policy.state(), "started" | "delayed"));
        if target < current {
            return Err(Failed::refused(format!(
                "it is at {current}, and {target} would be a downgrade"
            )));
        } else if target > current && !is_under_way && !is_busy && !available.contains(&wanted) {
            if let Some(channel) = cluster.channel_for(&target) {
                return self.switch_channel(&cluster, &channel).await;
            }
            let others = if available.is_empty() {
                "OCM offers no upgrade".to_owned()
            } else {
                format!("these are: {}", available.join(", "))
            };
            return Err(Failed::refused(format!(
                "{target} is not an available upgrade from {current}; {others}"
            )));
        }
        if self.memory.version.as_ref() != Some(&wanted) {
            let former = self.memory.version.clone();
            self.cancel(&cluster, former.as_slice()).await?;
            *self.memory = Memory {
                version: Some(wanted.clone()),
                chosen: self.memory.chosen.take(),
                ..Memory::default()
            };
            if !self.step.dry_run && (former.is_some() || target > current || cluster.is_hosted()) {
                return Ok(Next::at_once(format!("checking the upgrade to {target}")).into());
            }
        }

        // A cluster may report its new version before its upgrade has ended.
        let is_finishing = is_busy && policies.iter().any(|policy| policy.is_for(&wanted));
        if target > current || is_finishing {
            let outcome = match self.follow(subject, &policies)? {
                Some(next) => next.into(),
                None => self.prepare(&cluster, &current).await?,
            };
            if !self.step.dry_run {
                return Ok(outcome);
            }
        }
        if let Some(next) = self.upgrade_node_pools(&cluster).await? {
            return Ok(next.into());
        }
        if target == current {
            self.step.log.push(format!("it is at {target}"));
        }
        *self.memory = Memory::default();
        if let Some(conditions) = &self.spec.conditions {
            choose::report(self.step, conditions, Some(&target)).await?;
            return Ok(choose::rest(
                &target,
                &cluster.id,
                choose::look_after_upgrade(self.step.now()),
            ));
        }
        Ok(StepOutcome::done([
            ("version", json!(wanted)),
            ("cluster_id", json!(cluster.id)),
        ]))
    }

    async fn switch_channel(
        &mut self,
        cluster: &Cluster,
        channel: &str,
    ) -> Result<StepOutcome, Failed> {
        self.check_sts_is_allowed(cluster)?;
        let offered = cluster
            .version
            .available_channels
            .clone()
            .unwrap_or_default();
        if !offered.iter().any(|offered| offered == channel) {
            return Err(Failed::refused(format!(
                "{} is in the channel {channel}, which OCM does not offer to this cluster; it offers: {}",
                self.target,
                offered.join(", ")
            )));
        } else if self.announce(format!("switch to the channel {channel}")) {
            cluster.switch_channel(self.ocm, channel).await?;
        }
        Ok(Next::polling(format!("switching to the channel {channel}"), LONGEST_PAUSE).into())
    }

    /// Cancels the manual policies of the cluster and its node pools that are for one of `versions`
    /// and have not started.
    async fn cancel(&mut self, cluster: &Cluster, versions: &[String]) -> Result<(), Failed> {
        if versions.is_empty() {
            return Ok(());
        }
        let pools = node_pools(self.ocm, cluster).await?;
        for subject in Subject::all(cluster, &pools) {
            for policy in subject.policies(self.ocm).await? {
                let version = versions.iter().find(|version| {
                    policy.is_for(version) && policy.is_unstarted() && !policy.is_automatic()
                });
                if version.is_some_and(|version| {
                    self.announce(format!("cancel the upgrade of {subject} to {version}"))
                }) {
                    subject.cancel(self.ocm, &policy).await?;
                    self.memory.scheduled.remove(&subject.to_string());
                }
            }
        }
        Ok(())
    }
}
