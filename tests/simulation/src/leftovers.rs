//! The last check: no edge, slot, Job or secret is left that nothing needs.

use std::collections::BTreeSet;

use super::declarations::Declarations;
use super::outcome::demand;
use super::secrets::OUTPUTS;
use super::world::World;

impl World {
    pub(super) fn has_nothing_left_over(&self, wanted: &Declarations) -> Result<(), String> {
        let rows = |kind: &'static str| {
            let partitions = self
                .tables
                .items
                .iter()
                .filter(move |(name, _)| name.starts_with(kind));
            partitions.flat_map(|(_, rows)| rows.values())
        };
        let edges = wanted
            .wishes
            .values()
            .filter(|wish| !wish.delete)
            .map(|wish| wish.parents.len())
            .sum();
        for (kind, expected) in [("edge#", edges), ("line#", 0), ("waves#", 0)] {
            let count = rows(kind).count();
            demand(count == expected, || {
                format!("there are {count} {kind} rows, not {expected}")
            })?;
        }
        let has_holder =
            rows("pool#").any(|pool| String::from_utf8_lossy(&pool.body).contains("sim/"));
        demand(!has_holder, || "a slot was never given back".to_owned())?;

        // One that a late worker made stays, suspended, until the next run.
        let of_jobs = BTreeSet::from_iter(
            self.cluster
                .jobs
                .values()
                .map(|job| job["metadata"]["annotations"]["identifier"].as_str()),
        );
        demand(of_jobs.len() == self.cluster.jobs.len(), || {
            "a resource's Jobs pile up".to_owned()
        })?;

        let troubled = self.tables.records.values().find(|record| {
            record.backlog.is_some() || record.stall.is_some() || record.observed.exec.is_some()
        });
        troubled.map_or(Ok(()), |record| {
            Err(format!("{} still shows trouble", record.path))
        })?;

        let successes = self
            .tables
            .records
            .values()
            .filter_map(|record| record.observed.success.as_ref());
        let named =
            BTreeSet::from_iter(successes.filter_map(|success| success.sensitive_outputs.as_ref()));
        let is_stray = |entry: &&String| {
            entry.starts_with(OUTPUTS)
                && !named.contains(entry)
                && !self.judge.excused_secrets.contains(*entry)
        };
        self.vault
            .keys()
            .find(is_stray)
            .map_or(Ok(()), |entry| Err(format!("no record names {entry}")))?;
        self.has_no_copy_left_over()
    }
}
