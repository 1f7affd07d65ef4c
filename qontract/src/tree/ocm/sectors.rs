//! An organisation's sectors: which come before which, and how many clusters of each may upgrade
//! at once.

use std::collections::{BTreeMap, BTreeSet};

use crate::tree::field::Field;
use crate::tree::files::Read;

#[derive(Clone, Copy)]
pub(super) enum Limit {
    Clusters(usize),
    Percent(usize),
}

impl Limit {
    /// How many of `clusters` may upgrade at once. Python rounds a half to the even number.
    pub(super) fn of(self, clusters: usize) -> usize {
        match self {
            Self::Clusters(count) => count.max(1),
            Self::Percent(percent) => {
                ((clusters as f64 * percent as f64 / 100.0).round_ties_even() as usize).max(1)
            }
        }
    }
}

pub(super) struct Sector {
    dependencies: Vec<String>,
    pub(super) limit: Option<Limit>,
}

pub(super) struct Sectors(pub(super) BTreeMap<String, Sector>);

fn limit(field: Field<'_>) -> Read<Limit> {
    let text = field.as_text()?;
    let parsed = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(Limit::Percent),
        None => text.parse().map(Limit::Clusters),
    };
    parsed.map_err(|_| {
        field.problem(
            "maxParallelUpgrades: expected a count such as \"2\", or a share such as \"25%\"",
        )
    })
}

impl Sectors {
    pub(super) fn of(organisation: &Field<'_>) -> Read<Self> {
        let (entries, mut sectors) = (organisation.all("sectors")?, Self(BTreeMap::new()));
        for entry in &entries {
            let sector = Sector {
                dependencies: entry
                    .all("dependencies")?
                    .iter()
                    .map(|other| other.text("name"))
                    .collect::<Read<_>>()?,
                limit: entry.get("maxParallelUpgrades")?.map(limit).transpose()?,
            };
            sectors.0.insert(entry.text("name")?, sector);
        }
        for entry in &entries {
            let name = entry.text("name")?;
            let earlier = sectors.before(&name, |_| false);
            if let Some(unknown) = earlier
                .iter()
                .find(|other| !sectors.0.contains_key(**other))
            {
                return Err(entry.problem(format!(
                    "sector {name} depends on {unknown}, which is not a sector of this organisation"
                )));
            } else if earlier.contains(name.as_str()) {
                return Err(entry.problem(format!("sector {name} depends on itself")));
            }
        }
        Ok(sectors)
    }

    /// Returns the sectors that `name` depends on, without looking past one for which `stops` is true.
    pub(super) fn before<'a>(
        &'a self,
        name: &str,
        stops: impl Fn(&str) -> bool,
    ) -> BTreeSet<&'a str> {
        let dependencies = |name: &str| {
            self.0
                .get(name)
                .into_iter()
                .flat_map(|sector| &sector.dependencies)
        };
        let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from_iter(dependencies(name)));
        while let Some(next) = unvisited.pop() {
            if found.insert(next.as_str()) && !stops(next) {
                unvisited.extend(dependencies(next));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_half_to_even_and_is_at_least_one() {
        assert_eq!(
            [1, 2, 6, 10, 14].map(|clusters| Limit::Percent(25).of(clusters)),
            [1, 1, 2, 2, 4]
        );
    }
}
