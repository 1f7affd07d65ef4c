//! Turns each `upgradePolicy` into an upgrade that chooses its own version.
//!
//! Sectors and mutexes are worked out here, so that each spec names the other clusters that it must
//! mind.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use trimtab_producer::Problem;
use trimtab_schemas::Integration::{self, AdvancedUpgradeScheduler, OcmUpgradeSchedulerOrg};

use super::sectors::Sectors;
use crate::tree::cluster::disables;
use crate::tree::field::Field;
use crate::tree::files::Read;
use crate::tree::reader::{Reader, Unit, builtin};
use crate::tree::{CLUSTER, ORGANISATION};

/// A cluster that has a policy.
struct Member<'a> {
    integration: Integration,
    organisation: Field<'a>,
    /// The organisation's name.
    account: String,
    name: String,
    policy: Field<'a>,
    conditions: Field<'a>,
    workloads: Vec<String>,
    mutexes: Vec<String>,
    sector: Option<String>,
}

impl<'a> Member<'a> {
    /// `owner` is a cluster's file, or an entry of an organisation's list.
    fn of(integration: Integration, organisation: Field<'a>, owner: Field<'a>) -> Read<Self> {
        let policy = owner.need("upgradePolicy")?;
        let conditions = policy.need("conditions")?;
        policy.need("workloads")?;
        Ok(Self {
            integration,
            organisation,
            account: organisation.text("name")?,
            name: owner.text("name")?,
            policy,
            conditions,
            workloads: policy.texts("workloads")?,
            mutexes: conditions.texts("mutexes")?,
            sector: conditions.filled("sector")?,
        })
    }

    fn path(&self) -> String {
        format!("ocm/{}/cluster-upgrade/{}", self.account, self.name)
    }

    fn check_allowed(&self) -> Read<()> {
        for (list, used) in [
            ("upgradePolicyAllowedWorkloads", &self.workloads),
            ("upgradePolicyAllowedMutexes", &self.mutexes),
        ] {
            let allowed = self.organisation.texts(list)?;
            if let Some(name) = used
                .iter()
                .find(|name| !allowed.is_empty() && !allowed.contains(name))
            {
                return Err(self.policy.problem(format!(
                    "`{name}` is not in the {list} of organisation {}",
                    self.account
                )));
            }
        }
        Ok(())
    }

    /// The names of the organisations whose history counts for this one.
    fn inherited(&self) -> Read<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for other in self.organisation.all("inheritVersionData")? {
            let (name, readers) = (other.text("name")?, other.all("publishVersionData")?);
            if name == self.account
                || !readers
                    .iter()
                    .any(|reader| reader.file_path() == self.organisation.file_path())
            {
                return Err(self.organisation.problem(format!("inheritVersionData: {name} must be another organisation, with this one in its publishVersionData")));
            }
            names.insert(name);
        }
        Ok(names)
    }

    /// The clusters that must reach a version first: for each workload, those of the nearest earlier
    /// sectors that have it, and those of the inherited organisations.
    fn after(&self, sectors: &Sectors, peers: &[&Self], inherited: &[&Self]) -> BTreeSet<String> {
        let mut earlier = BTreeSet::new();
        let Some(sector) = &self.sector else {
            return earlier;
        };
        for workload in &self.workloads {
            let running = Vec::from_iter(
                peers
                    .iter()
                    .filter(|peer| peer.workloads.contains(workload)),
            );
            let before = sectors.before(sector, |name| {
                running
                    .iter()
                    .any(|peer| peer.sector.as_deref() == Some(name))
            });
            let in_sectors = running.iter().filter(|peer| {
                peer.sector
                    .as_deref()
                    .is_some_and(|name| before.contains(name))
            });
            earlier.extend(in_sectors.map(|peer| peer.path()));
            // If no inherited cluster has the workload, all of them count.
            let has_it = inherited
                .iter()
                .any(|other| other.workloads.contains(workload));
            earlier.extend(
                inherited
                    .iter()
                    .filter(|other| !has_it || other.workloads.contains(workload))
                    .map(|other| other.path()),
            );
        }
        earlier
    }

    /// A mutex is exclusive across the organisation, unless the cluster's sector has a limit. It is
    /// then counted within the sector.
    fn mutexes(&self, sectors: &Sectors, peers: &[&Self]) -> Value {
        let limit = self
            .sector
            .as_ref()
            .and_then(|name| sectors.0.get(name)?.limit);
        let mutex = |name: &String| {
            let rivals = peers.iter().filter(|peer| {
                peer.name != self.name
                    && peer.mutexes.contains(name)
                    && (limit.is_none() || peer.sector == self.sector)
            });
            let clusters = BTreeSet::from_iter(rivals.map(|peer| &peer.name));
            (
                name.clone(),
                json!({"at_once": limit.map_or(1, |limit| limit.of(clusters.len() + 1)), "clusters": clusters}),
            )
        };
        json!(BTreeMap::from_iter(self.mutexes.iter().map(mutex)))
    }

    /// `managed` holds every cluster whose upgrades trimtab runs.
    fn spec(&self, managed: &[&Self], warnings: &mut Vec<Problem>) -> Read<Value> {
        self.check_allowed()?;
        let (sectors, accounts) = (Sectors::of(&self.organisation)?, self.inherited()?);
        if let Some(name) = self
            .sector
            .as_ref()
            .filter(|name| !sectors.0.contains_key(*name))
        {
            return Err(self.conditions.problem(format!(
                "sector {name} is not a sector of organisation {}",
                self.account
            )));
        } else if let Some(name) = accounts
            .iter()
            .find(|name| managed.iter().all(|other| other.account != **name))
        {
            return Err(self.organisation.problem(format!("inheritVersionData: trimtab upgrades no cluster of {name}, and so has no history of it")));
        }
        for check in self.organisation.all("ausClusterHealthChecks")? {
            if check.flag("enforced")? {
                warnings.push(check.problem("trimtab makes no health checks, so an unhealthy cluster's days count towards soakDays too"));
            }
        }
        let peers = Vec::from_iter(
            managed
                .iter()
                .copied()
                .filter(|other| other.account == self.account),
        );
        let inherited = Vec::from_iter(
            managed
                .iter()
                .copied()
                .filter(|other| accounts.contains(&other.account)),
        );
        let blocked = [
            self.organisation.texts("blockedVersions")?,
            self.conditions.texts("blockedVersions")?,
        ]
        .concat();
        let mut spec = json!({
            "schedule": self.policy.text("schedule")?,
            "conditions": {
                "workloads": self.workloads,
                "soak_days": self.conditions.whole("soakDays")?.unwrap_or(0),
                "soak_also_in": Vec::from_iter(accounts.iter().map(|name| format!("ocm/{name}"))),
                "blocked_versions": blocked,
                "after": self.after(&sectors, &peers, &inherited),
                "mutexes": self.mutexes(&sectors, &peers),
            },
        });
        let gates = self.policy.texts("versionGateApprovals")?;
        if !gates.is_empty() {
            spec["agree_gates"] = json!(gates);
        }
        Ok(spec)
    }
}

pub(super) fn read(reader: &mut Reader<'_>) {
    let (mut members, mut first_error) = (Vec::new(), None);
    for (integration, kind) in [
        (AdvancedUpgradeScheduler, CLUSTER),
        (OcmUpgradeSchedulerOrg, ORGANISATION),
    ] {
        for file in Field::roots_of_kind(reader.files, kind) {
            match file.and_then(|file| members_of(file, integration)) {
                Ok(found) => members.extend(found),
                Err(problem) if reader.manages(integration) => {
                    first_error.get_or_insert(problem.clone());
                    reader.may_hide(integration, problem);
                }
                Err(_) => {}
            }
        }
    }
    let managed = Vec::from_iter(
        members
            .iter()
            .filter(|member| reader.manages(member.integration)),
    );
    for member in &members {
        let unit = Unit {
            integration: member.integration,
            path: member.path(),
            field: member.policy,
            items: 1,
            namespace: None,
        };
        // A cluster that cannot be read may be one that this cluster must wait for.
        let added = reader.add(unit, |warnings| match &first_error {
            Some(problem) => Err(problem.clone()),
            None => Ok(builtin(
                member.spec(&managed, warnings)?,
                super::login(&member.organisation),
            )),
        });
        added.unwrap_or_else(|problem| reader.may_hide(member.integration, problem));
    }
}

/// Returns the clusters to which a cluster's or an organisation's file gives a policy.
fn members_of(file: Field<'_>, integration: Integration) -> Read<Vec<Member<'_>>> {
    let (organisation, owners) = match integration {
        AdvancedUpgradeScheduler if file.get("upgradePolicy")?.is_none() => return Ok(Vec::new()),
        AdvancedUpgradeScheduler => (file.get("ocm")?, vec![file]),
        _ => (Some(file), file.all("upgradePolicyClusters")?),
    };
    match organisation {
        Some(organisation)
            if !disables(&file, integration)? && !disables(&organisation, integration)? =>
        {
            owners
                .into_iter()
                .map(|owner| Member::of(integration, organisation, owner))
                .collect()
        }
        _ => Ok(Vec::new()),
    }
}
