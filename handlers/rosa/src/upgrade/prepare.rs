//! Starts an upgrade that has no policy yet: makes every check, then agrees to the gates, upgrades
//! the roles and creates the policy.

use reqwest::Method;
use semver::Version;
use serde_json::json;
use trimtab_sdk::{Failed, Next, StepOutcome};

use super::gates::{self, Gate};
use super::policy::Subject;
use super::roles::Roles;
use super::spec::{self, RoleUpgrade};
use super::{LONGEST_PAUSE, Upgrade};
use crate::cluster::Cluster;

impl Upgrade<'_, '_> {
    pub(super) async fn prepare(
        &mut self,
        cluster: &Cluster,
        current: &Version,
    ) -> Result<StepOutcome, Failed> {
        let (target, form) = (self.target.clone(), self.spec.role_upgrade);
        self.check_sts_is_allowed(cluster)?;
        let is_minor = (target.major, target.minor) > (current.major, current.minor);
        let gates = if is_minor {
            gates::open(
                self.ocm,
                cluster,
                &target,
                &self.spec.agree_gates,
                spec::start(None, self.step.now()).at,
            )
            .await?
        } else {
            Vec::new()
        };
        let roles = Roles::of(
            self.step,
            self.ocm.settings,
            cluster,
            &target,
            form,
            is_minor,
        )?;
        // With `account-and-operator-roles`, agreeing to the STS gate tells OCM that the roles have
        // been upgraded. So that gate comes last, after the Jobs.
        let (last, first): (Vec<Gate>, Vec<Gate>) = gates.into_iter().partition(|gate| {
            gate.label == gates::STS && form == RoleUpgrade::AccountAndOperatorRoles
        });
        if !last.is_empty() && cluster.product() != "rosa" {
            return Err(Failed::refused(
                "account-and-operator-roles is only for ROSA clusters",
            ));
        }
        if let Some(state) = cluster.state.as_ref().filter(|state| *state != "ready") {
            let label = format!("waiting for the cluster, which is {state}");
            if let Some(next) = self.pause(Next::polling(label, 5 * LONGEST_PAUSE).waiting()) {
                return Ok(next.into());
            }
        }
        if let Some(next) = self.await_schedule() {
            return Ok(next.into());
        }

        self.agree(cluster, &first).await?;
        for (roles, command) in Vec::from_iter(
            roles
                .iter()
                .flat_map(|roles| roles.commands.iter().map(move |command| (roles, command))),
        ) {
            if self.memory.roles_done.contains(command.purpose) {
                continue;
            } else if !self.step.dry_run && !self.step.holds(&roles.lock) {
                let label = format!("waiting for its turn at the roles {}", roles.lock);
                return Ok(Next {
                    lock: Some(roles.lock.clone()),
                    ..Next::at_once(label).waiting()
                }
                .into());
            } else if self.announce(format!("run rosa {}", command.arguments.join(" "))) {
                let token = self.ocm.token(true).await?;
                return Ok(StepOutcome::Job(Box::new(roles.job(
                    command,
                    &self.ocm.connection.url,
                    token,
                ))));
            }
        }
        self.agree(cluster, &last).await?;
        Ok(self.schedule(Subject::whole(cluster), true).await?.into())
    }

    pub(super) fn check_sts_is_allowed(&self, cluster: &Cluster) -> Result<(), Failed> {
        if cluster.has_sts() && self.ocm.settings.ignore_sts_clusters {
            return Err(Failed::held(
                "it is an STS cluster, and the worker has --ignore-sts-clusters",
            ));
        }
        Ok(())
    }

    /// Returns `next`, so that the run waits. A dry run only logs the wait, and gets `None`.
    fn pause(&mut self, next: Next) -> Option<Next> {
        if self.step.dry_run {
            self.step.log.push(format!("would be {}", next.label));
        }
        (!self.step.dry_run).then_some(next)
    }

    /// Returns a wait if the scheduled start is still too far off to prepare for.
    pub(super) fn await_schedule(&mut self) -> Option<Next> {
        let start = spec::start(self.spec.schedule.as_ref(), self.step.now());
        self.pause(Next::until(
            format!("waiting for its schedule, to start at {:.0}", start.at),
            start.prepare_at?,
        ))
    }

    async fn agree(&mut self, cluster: &Cluster, gates: &[Gate]) -> Result<(), Failed> {
        for gate in gates {
            if self.announce(format!("agree to gate {}", gate.label)) {
                let body = json!({"version_gate": {"id": gate.id}});
                self.ocm
                    .write(
                        Method::POST,
                        &["clusters", &cluster.id, "gate_agreements"],
                        &body,
                    )
                    .await?;
            }
        }
        Ok(())
    }

    /// Creates the subject's policy. Its start is worked out only now, after the slow steps, so
    /// that OCM still gets enough notice. Without `keeps_schedule`, it starts as soon as possible.
    pub(super) async fn schedule(
        &mut self,
        subject: Subject<'_>,
        keeps_schedule: bool,
    ) -> Result<Next, Failed> {
        let start = spec::start(
            self.spec.schedule.as_ref().filter(|_| keeps_schedule),
            self.step.now(),
        );
        let target = self.target.clone();
        if self.announce(format!(
            "schedule the upgrade of {subject} to {target}, for {:.0}",
            start.at
        )) {
            subject.schedule(self.ocm, &target, start.at).await?;
            self.memory.scheduled.insert(subject.to_string(), None);
        }
        Ok(Next::at_once(format!(
            "scheduling the upgrade of {subject} to {target}"
        )))
    }
}
