//! A random graph of resources, and people's edits to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use trimtab_schemas::StatePath;

use super::faults::{MOST_SKEW, MOST_SKEW_WITH_LEASES};
use super::moves::renamed;
use super::steps::{self, TOKEN_ENTRY, has_steps};

pub(super) const SECRET_ENTRY: &str = "team/database";
pub(super) const CAPPED_ACCOUNT: &str = "sim/capped";
const FREE_ACCOUNT: &str = "sim/free";
pub(super) const SOURCES: [&str; 2] = ["first", "second"];
pub(super) const SOAK: Duration = Duration::from_secs(60);

/// What one seed keeps to throughout.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) resources: usize,
    pub(super) cap: Option<usize>,
    /// Only the first source declares the cap.
    pub(super) has_foreign_cap: bool,
    pub(super) has_rollout: bool,
    pub(super) max_concurrent: Option<usize>,
    /// Drift checks also hide a lost wake-up, so most seeds have none.
    pub(super) has_drift: bool,
    /// Of each clock, either way.
    pub(super) most_skew: Duration,
    /// If not, some runs leave no outputs.
    pub(super) reads_outputs: bool,
    pub(super) is_pointed: bool,
    pub(super) has_moves: bool,
    pub(super) has_forgetting: bool,
    /// Some resources are of the built-in type.
    pub(super) has_steps: bool,
    pub(super) has_two_sources: bool,
    /// A resource may have parents in the other source.
    pub(super) reads_across: bool,
    /// People cancel runs and use `exec`.
    pub(super) has_steering: bool,
    pub(super) has_refusal: bool,
    /// They are always due, and belong to no resource.
    pub(super) unreadable_rows: usize,
    /// Of each listing, and of the producer's transactions.
    pub(super) page_size: usize,
}

impl Rules {
    pub(super) fn draw(rng: &mut Rng, is_pointed: bool) -> Self {
        let (has_rollout, has_steps, has_two_sources) =
            (rng.u8(..3) == 0, rng.u8(..3) == 0, rng.u8(..5) == 0);
        let most_skew = if has_steps {
            MOST_SKEW_WITH_LEASES
        } else {
            MOST_SKEW
        };
        // A move does not reach into another source, whose owner must name the new path.
        let has_moves = rng.u8(..4) == 0;
        Self {
            resources: if has_two_sources {
                rng.usize(2..=8)
            } else {
                rng.usize(1..=5)
            },
            cap: Some(rng.usize(..5)).filter(|cap| (1..=3).contains(cap)),
            has_rollout,
            max_concurrent: Some(rng.usize(..3)).filter(|most| has_rollout && *most > 0),
            has_drift: rng.u8(..6) == 0,
            most_skew: if rng.bool() {
                most_skew
            } else {
                Duration::ZERO
            },
            reads_outputs: rng.bool(),
            is_pointed,
            has_moves,
            has_forgetting: rng.u8(..4) == 0,
            has_steps,
            has_two_sources,
            reads_across: has_two_sources && !has_moves && rng.bool(),
            has_steering: rng.u8(..3) == 0,
            has_refusal: rng.u8(..5) == 0,
            unreadable_rows: if rng.u8(..8) == 0 {
                rng.usize(1..=4)
            } else {
                0
            },
            page_size: rng.usize(1..=3),
            has_foreign_cap: has_two_sources && rng.bool(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Wish {
    /// Goes into the spec, and rises with each edit of it.
    pub(super) edit: u64,
    pub(super) parents: BTreeSet<StatePath>,
    pub(super) delete: bool,
    pub(super) is_declared: bool,
    pub(super) is_renamed: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Declarations {
    rules: Rules,
    pub(super) version: u64,
    pub(super) wishes: BTreeMap<StatePath, Wish>,
    /// By mistake, this one depends on a descendant.
    pub(super) in_a_cycle: Option<StatePath>,
    /// Parents come before their dependants.
    order: Vec<StatePath>,
}

pub(super) fn is_in_first_wave(path: &StatePath) -> bool {
    path.as_str().ends_with("-stage")
}

/// The name of the source that declares it. Its identifier starts with the same letter.
pub(super) fn source_of(path: &StatePath) -> &'static str {
    SOURCES[usize::from(
        path.as_str()
            .rsplit(['/', '.'])
            .next()
            .unwrap()
            .starts_with('s'),
    )]
}

/// The field of a spec that reads `parent`'s sensitive output. The field `parent` reads its plain one.
pub(super) fn key_field(parent: &str) -> String {
    format!("key of {parent}")
}

impl Declarations {
    pub(super) fn draw(rules: Rules, rng: &mut Rng) -> Self {
        let path = |number| {
            let account = if rng.u8(..4) == 0 {
                FREE_ACCOUNT
            } else {
                CAPPED_ACCOUNT
            };
            let source = if rules.has_two_sources && number % 2 == 1 {
                's'
            } else {
                'f'
            };
            let (kind, wave) = match (
                rules.has_steps && rng.bool(),
                rules.has_rollout && rng.bool(),
            ) {
                (true, _) => ("steps", ""),
                (false, is_first) => ("thing", if is_first { "-stage" } else { "" }),
            };
            format!("{account}/{kind}/{source}{number}{wave}")
                .parse()
                .unwrap()
        };
        let order: Vec<StatePath> = (0..rules.resources).map(path).collect();
        let wishes = order
            .iter()
            .map(|path| {
                (
                    path.clone(),
                    Wish {
                        is_declared: true,
                        ..Wish::default()
                    },
                )
            })
            .collect();
        let mut own = Self {
            rules,
            version: 1,
            wishes,
            in_a_cycle: None,
            order,
        };
        own.redraw_graph(rng);
        own
    }

    fn redraw_graph(&mut self, rng: &mut Rng) {
        rng.shuffle(&mut self.order);
        self.order.sort_by_key(|path| !is_in_first_wave(path));
        (0..self.order.len()).for_each(|place| self.redraw_parents(place, rng));
    }

    fn redraw_parents(&mut self, place: usize, rng: &mut Rng) {
        let is_usable = |path: &&StatePath| {
            let wish = &self.wishes[*path];
            wish.is_declared
                && !wish.delete
                && (self.rules.reads_across || source_of(path) == source_of(&self.order[place]))
        };
        let parents = self.order[..place]
            .iter()
            .filter(is_usable)
            .filter(|_| rng.bool())
            .cloned()
            .collect();
        self.wishes.get_mut(&self.order[place]).unwrap().parents = parents;
    }

    pub(super) fn any_path(&self, rng: &mut Rng) -> StatePath {
        rng.choice(&self.order).unwrap().clone()
    }

    /// With `path` itself.
    pub(super) fn descendants(&self, path: &StatePath) -> BTreeSet<StatePath> {
        let mut found = BTreeSet::from([path.clone()]);
        for other in &self.order {
            if !self.wishes[other].parents.is_disjoint(&found) {
                found.insert(other.clone());
            }
        }
        found
    }

    fn change(&mut self, paths: &BTreeSet<StatePath>, change: impl Fn(&mut Wish)) {
        self.wishes
            .iter_mut()
            .filter(|(path, _)| paths.contains(*path))
            .for_each(|(_, wish)| change(wish));
    }

    /// `apply` may refuse part of the result.
    pub(super) fn edit(&mut self, rng: &mut Rng) {
        let path = self.any_path(rng);
        let ancestors = BTreeSet::from_iter(
            self.order
                .iter()
                .filter(|other| self.descendants(other).contains(&path))
                .cloned(),
        );
        let is_gone = self.wishes[&path].delete || !self.wishes[&path].is_declared;
        match rng.u8(..12) {
            0..8 if is_gone => self.change(&ancestors, |wish| {
                (wish.delete, wish.is_declared) = (false, true)
            }),
            0..2 if self.rules.is_pointed => {
                self.change(&[path].into(), |wish| wish.is_declared = false)
            }
            0..4 => self.change(&[path].into(), |wish| wish.edit += 1),
            4..7 => self.change(&self.descendants(&path), |wish| wish.delete = true),
            7 => self.change(&self.descendants(&path), |wish| wish.is_declared = false),
            8 => self.redraw_graph(rng),
            9 => self.redraw_parents(rng.usize(..self.order.len()), rng),
            _ => self.version += 1,
        }
    }

    pub(super) fn make_a_cycle(&mut self, path: &StatePath, rng: &mut Rng) {
        let is_live = |path: &StatePath| self.wishes[path].is_declared && !self.wishes[path].delete;
        let Some(descendant) = rng.choice(Vec::from_iter(
            self.descendants(path).into_iter().filter(is_live),
        )) else {
            return;
        };
        self.wishes
            .get_mut(path)
            .unwrap()
            .parents
            .insert(descendant);
        self.in_a_cycle = Some(path.clone());
    }

    pub(super) fn image_of(&self, path: &StatePath) -> String {
        if has_steps(path) {
            String::new()
        } else {
            format!("module:{}", self.version)
        }
    }

    pub(super) fn to_json(&self, source: &str) -> Value {
        let rules = self.rules;
        let module_of = |module_type: &str| {
            json!({
                "kind": "Module", "type": module_type, "timeout": "10m",
                "drift_interval": if rules.has_drift { "15m" } else { "never" },
                "retry": {"initial": "1s", "max": "10s", "attempts": 2},
            })
        };
        let mut module = module_of("sim/thing");
        (module["image"], module["version"]) = ("module".into(), self.version.to_string().into());
        if rules.has_rollout {
            module["rollout"] = json!({"waves": ["**/*-stage"], "soak": format!("{}s", SOAK.as_secs()), "max_concurrent": rules.max_concurrent});
        }
        let account = |name: &str, cap: Option<usize>| json!({"kind": "Account", "name": name, "max_concurrent_runs": cap, "connection": {}});
        let others = Vec::from_iter(
            SOURCES
                .into_iter()
                .filter(|other| rules.reads_across && *other != source),
        );
        let settings = [
            json!({"kind": "Source", "name": source, "reads_from": others, "readable_by": BTreeMap::from_iter(others.iter().map(|other| (other, ["**"])))}),
            account(
                CAPPED_ACCOUNT,
                rules
                    .cap
                    .filter(|_| source == SOURCES[0] || !rules.has_foreign_cap),
            ),
            account(FREE_ACCOUNT, None),
            module,
            module_of(steps::TYPE),
        ];
        let name = |path: &StatePath| {
            if self.wishes[path].is_renamed {
                renamed(path)
            } else {
                path.clone()
            }
        };
        let resource = |(path, wish): (&StatePath, &Wish)| {
            let entry = if has_steps(path) {
                TOKEN_ENTRY
            } else {
                SECRET_ENTRY
            };
            let mut spec =
                json!({"edit": wish.edit, "password": {"$secret": entry, "field": "password"}});
            for parent in wish.parents.iter().filter(|_| rules.reads_outputs) {
                spec[parent.as_str()] = json!({"$output": name(parent), "key": "run"});
                // Some edits take the reference to the sensitive output away, and keep the parent.
                if wish.edit % 3 != 2 {
                    spec[key_field(parent.as_str())] =
                        json!({"$output": name(parent), "key": "key"});
                }
            }
            json!({
                "kind": "Resource", "path": name(path), "moved_from": wish.is_renamed.then_some(path),
                "depends_on": Vec::from_iter(wish.parents.iter().map(name)), "delete": wish.delete, "spec": spec,
            })
        };
        let own = self
            .wishes
            .iter()
            .filter(|(path, wish)| wish.is_declared && source_of(path) == source);
        settings.into_iter().chain(own.map(resource)).collect()
    }
}
