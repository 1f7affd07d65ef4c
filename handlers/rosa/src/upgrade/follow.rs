//! Follows an upgrade policy until the cluster or node pool reports the new version.

use std::time::Duration;

use trimtab_sdk::{Failed, Next};

use super::policy::{Policy, Subject};
use super::{LONGEST_PAUSE, NodePool, Upgrade};
use crate::cluster::Cluster;

/// How long to wait for the new version to be reported after OCM has removed the completed policy.
const VERSION_LAG: Duration = Duration::from_secs(600);

impl Upgrade<'_, '_> {
    /// Decides from the subject's `policies` what to wait for next. Returns `None` if the subject
    /// has no policy and has not had one for this upgrade, so that the caller must create one.
    pub(super) fn follow(
        &mut self,
        subject: Subject<'_>,
        policies: &[Policy],
    ) -> Result<Option<Next>, Failed> {
        let (target, key, now) = (
            self.target.to_string(),
            subject.to_string(),
            self.step.now(),
        );
        let upgrading = Next::polling(format!("upgrading {subject} to {target}"), LONGEST_PAUSE);
        if policies
            .iter()
            .any(|policy| policy.is_automatic() && policy.is_unstarted())
        {
            return Err(Failed::held(format!(
                "{subject} has an automatic upgrade policy; remove that in OCM, then `trimtab request` this resource"
            )));
        }
        let next = match (
            policies.iter().find(|policy| policy.is_for(&target)),
            policies.first(),
        ) {
            (Some(policy), _) if matches!(policy.state(), "failed" | "cancelled") => {
                self.memory
                    .scheduled
                    .insert(key, Some(trimtab_schemas::Timestamp::default()));
                let (state, why) = (
                    policy.state(),
                    policy
                        .description()
                        .map(|text| format!(": {text}"))
                        .unwrap_or_default(),
                );
                return Err(Failed::refused(format!(
                    "OCM reports the upgrade of {subject} to {target} as {state}{why}"
                )));
            }
            (Some(policy), _) => {
                self.memory.scheduled.insert(key, None);
                let start = policy
                    .next_run
                    .as_deref()
                    .unwrap_or("a time of OCM's choosing");
                let label =
                    format!("the upgrade of {subject} to {target} is scheduled for {start}");
                if policy.is_unstarted() {
                    Next::polling(label, LONGEST_PAUSE).waiting()
                } else {
                    upgrading
                }
            }
            (None, Some(other)) if matches!(other.state(), "failed" | "cancelled") => {
                return Err(Failed::held(format!(
                    "{subject} has a {} policy for another version; remove that in OCM, then `trimtab request` this resource",
                    other.state()
                )));
            }
            (None, Some(other)) => {
                let version = other.version.as_deref().unwrap_or("another version");
                Next::polling(
                    format!(
                        "waiting for the upgrade of {subject} to {version}, which is {}",
                        other.state()
                    ),
                    5 * LONGEST_PAUSE,
                )
                .waiting()
            }
            (None, None) => {
                match self
                    .memory
                    .scheduled
                    .get_mut(&key)
                    .map(|missing| *missing.get_or_insert(now))
                {
                    None => return Ok(None),
                    Some(since) if now.since(since) < VERSION_LAG => Next {
                        label: format!(
                            "its policy is gone; waiting for {subject} to report {target}"
                        ),
                        ..upgrading
                    },
                    Some(_) => {
                        return Err(Failed::refused(format!(
                            "the policy for {subject} was removed, and it does not report {target}; `trimtab request` schedules it again"
                        )));
                    }
                }
            }
        };
        if self.step.dry_run {
            self.step.log.push(next.label.clone());
        }
        Ok(Some(next))
    }

    /// Upgrades a hosted cluster's node pools, all at the same time. Returns the next step, or
    /// `None` once all are at the version.
    pub(super) async fn upgrade_node_pools(
        &mut self,
        cluster: &Cluster,
    ) -> Result<Option<Next>, Failed> {
        // Node pools follow an upgrade of their control plane at once. They wait for the schedule
        // only if the control plane needed no upgrade, and the version was declared.
        let is_alone = !self
            .memory
            .scheduled
            .contains_key(&Subject::whole(cluster).to_string())
            && cluster.version.parsed()? == self.target
            && self.spec.conditions.is_none();
        let mut behind: Vec<Next> = Vec::new();
        let mut pools = super::node_pools(self.ocm, cluster).await?;
        // Pools with no policy yet come first, so that a step that runs out of time still makes
        // progress.
        pools.sort_by_key(|pool| {
            self.memory.scheduled.contains_key(
                &Subject {
                    cluster,
                    node_pool: Some(&pool.id),
                }
                .to_string(),
            )
        });
        for pool in pools {
            if pool.version.parsed()? >= self.target {
                continue;
            } else if self.step.is_short_of_time() {
                behind.push(Next::polling(
                    format!("upgrading its node pools to {}", self.target),
                    LONGEST_PAUSE,
                ));
                break;
            }
            let subject = Subject {
                cluster,
                node_pool: Some(&pool.id),
            };
            let policies = subject.policies(self.ocm).await?;
            if let Some(next) = self.follow(subject, &policies)? {
                behind.push(next);
                continue;
            }
            let again: NodePool = self
                .ocm
                .get(&["clusters", &cluster.id, "node_pools", &pool.id])
                .await?;
            if again.version.parsed()? < self.target {
                self.check_sts_is_allowed(cluster)?;
                match is_alone.then(|| self.await_schedule()).flatten() {
                    Some(next) => behind.push(next),
                    None => behind.push(self.schedule(subject, is_alone).await?),
                }
            }
        }
        Ok(behind
            .into_iter()
            .min_by_key(|next| (next.is_waiting, next.is_timed())))
    }
}
