//! The conditions under which an upgrade may choose a version by itself. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex_lite::Regex;
use semver::Version;
use serde::{Deserialize, Serialize};
use trimtab_schemas::{AccountName, Invalid, StatePath, Timestamp};

/// How many versions a cluster's track record keeps.
const MOST_VERSIONS: usize = 50;
const DAY_SECONDS: f64 = 86_400.0;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Conditions {
    pub(super) workloads: Vec<String>,
    /// For how many days, added up over clusters, each workload must have run on a version.
    #[serde(default)]
    pub(super) soak_days: u32,
    /// Other Accounts whose clusters count towards `soak_days`.
    #[serde(default)]
    pub(super) soak_also_in: Vec<AccountName>,
    #[serde(default)]
    blocked_versions: Vec<Pattern>,
    /// The upgrade resources whose clusters must have reached a version first.
    #[serde(default)]
    pub(super) after: Vec<StatePath>,
    #[serde(default)]
    pub(super) mutexes: BTreeMap<String, Mutex>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Mutex {
    /// The other clusters of the Account that share the mutex.
    pub(super) clusters: BTreeSet<String>,
    /// How many clusters may upgrade at once.
    pub(super) at_once: usize,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        Ok(Self(Regex::new(&text).map_err(|error| {
            format!("`{text}` is not a regular expression: {error}")
        })?))
    }
}

/// Which versions one cluster has been seen to run. A cluster that OCM does not know has none.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TrackRecord {
    /// Oldest first, so the last is the cluster's present version.
    stays: Vec<Stay>,
    is_gone: bool,
}

/// A time that a cluster spent on one version, with one set of workloads.
#[derive(Clone, Serialize, Deserialize)]
struct Stay {
    version: String,
    workloads: Vec<String>,
    first_seen: Timestamp,
    last_seen: Timestamp,
}

impl TrackRecord {
    /// Notes that the cluster is at `version` now, or with `None` that OCM does not know it.
    pub(super) fn observe(
        &mut self,
        version: Option<&Version>,
        workloads: &[String],
        now: Timestamp,
    ) {
        self.is_gone = version.is_none();
        let Some(version) = version.map(Version::to_string) else {
            return;
        };
        match self.stays.last_mut() {
            Some(stay) if stay.version == version && stay.workloads == workloads => {
                stay.last_seen = now
            }
            _ => self.stays.push(Stay {
                version,
                workloads: workloads.to_vec(),
                first_seen: now,
                last_seen: now,
            }),
        }
        self.stays
            .drain(..self.stays.len().saturating_sub(MOST_VERSIONS));
    }

    fn time_on(&self, version: &str, workload: &String) -> Duration {
        let stays = self
            .stays
            .iter()
            .filter(|stay| stay.version == version && stay.workloads.contains(workload));
        stays
            .map(|stay| stay.last_seen.since(stay.first_seen))
            .sum()
    }

    fn has_reached(&self, version: &Version) -> bool {
        let present = self
            .stays
            .last()
            .and_then(|stay| stay.version.parse::<Version>().ok());
        self.is_gone || present.is_some_and(|present| present >= *version)
    }
}

/// Track records by Account and cluster name.
pub(super) type TrackRecords = BTreeMap<(AccountName, String), TrackRecord>;

impl Conditions {
    pub(super) fn blocks(&self, version: &str) -> bool {
        self.blocked_versions
            .iter()
            .any(|pattern| pattern.0.is_match(version))
    }

    /// Says why the cluster may not go to `version` yet, or returns `None` if it may.
    pub(super) fn obstacle(
        &self,
        own: &AccountName,
        version: &Version,
        records: &TrackRecords,
    ) -> Option<String> {
        let text = version.to_string();
        let is_behind = |path: &&StatePath| {
            let record = records.get(&(path.account(), path.segments()[3].to_owned()));
            !record.is_some_and(|record| record.has_reached(version))
        };
        if self.blocks(&text) {
            return Some("it is blocked".to_owned());
        } else if let Some(earlier) = self.after.iter().find(is_behind) {
            return Some(format!("{earlier} has not reported it yet"));
        }
        self.workloads.iter().find_map(|workload| {
            let counted = records
                .iter()
                .filter(|((account, _), _)| account == own || self.soak_also_in.contains(account));
            let soaked: Duration = counted
                .map(|(_, record)| record.time_on(&text, workload))
                .sum();
            let days = soaked.as_secs_f64() / DAY_SECONDS;
            (days < f64::from(self.soak_days)).then(|| {
                format!(
                    "workload {workload} has run on it for {days:.1} of {} days",
                    self.soak_days
                )
            })
        })
    }

    /// Names a mutex that is used up while the clusters in `busy` upgrade, and who holds it.
    pub(super) fn full_mutex(&self, busy: &BTreeSet<String>) -> Option<String> {
        self.mutexes.iter().find_map(|(name, mutex)| {
            let holders = Vec::from_iter(mutex.clusters.intersection(busy).map(String::as_str));
            (holders.len() >= mutex.at_once.max(1))
                .then(|| format!("mutex {name} is held by {}", holders.join(", ")))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn days_add_up_over_clusters_and_outlast_a_later_upgrade() {
        let conditions: Conditions =
            serde_json::from_value(json!({"workloads": ["shop"], "soak_days": 3})).unwrap();
        let own: AccountName = "ocm/own".parse().unwrap();
        let (soaking, later) = (Version::new(4, 19, 7), Version::new(4, 19, 9));
        let day = |number: i64| Timestamp::from_millis(number * 86_400_000);
        let two_days = |workload: &str| {
            let mut record = TrackRecord::default();
            for (version, at) in [(&soaking, 0), (&soaking, 2), (&later, 9)] {
                record.observe(Some(version), &[workload.to_owned()], day(at));
            }
            record
        };
        let mut records = TrackRecords::from([
            ((own.clone(), "a".to_owned()), two_days("shop")),
            ((own.clone(), "b".to_owned()), two_days("blog")),
            (
                ("ocm/other".parse().unwrap(), "c".to_owned()),
                two_days("shop"),
            ),
        ]);
        assert_eq!(
            conditions.obstacle(&own, &soaking, &records).as_deref(),
            Some("workload shop has run on it for 2.0 of 3 days")
        );
        records.insert((own.clone(), "d".to_owned()), two_days("shop"));
        assert_eq!(conditions.obstacle(&own, &soaking, &records), None);
    }
}
