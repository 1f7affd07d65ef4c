//! A random graph of resources, and people's edits to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use trimtab_schemas::StatePath;

use super::moves::renamed;

pub(super) const SECRET_ENTRY: &str = "team/database";
pub(super) const CAPPED_ACCOUNT: &str = "sim/capped";
pub(super) const SOAK: Duration = Duration::from_secs(60);

/// What one seed keeps to throughout.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) resources: usize,
    pub(super) cap: Option<usize>,
    pub(super) has_rollout: bool,
    pub(super) max_concurrent: Option<usize>,
    /// Drift checks also hide a lost wake-up, so most seeds have none.
    pub(super) has_drift: bool,
    pub(super) has_skew: bool,
    /// If not, some runs leave no outputs.
    pub(super) reads_outputs: bool,
    pub(super) is_pointed: bool,
    pub(super) has_moves: bool,
}

impl Rules {
    pub(super) fn draw(rng: &mut Rng, is_pointed: bool, has_moves: bool) -> Self {
        let has_rollout = rng.u8(..3) == 0;
        Self {
            resources: rng.usize(1..=5),
            cap: Some(rng.usize(..5)).filter(|cap| (1..=2).contains(cap)),
            has_rollout,
            max_concurrent: Some(rng.usize(..3)).filter(|most| has_rollout && *most > 0),
            has_drift: rng.u8(..6) == 0,
            has_skew: rng.bool(),
            reads_outputs: rng.bool(),
            is_pointed,
            has_moves,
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

/// The field of a spec that reads `parent`'s sensitive output. The field `parent` reads its plain one.
pub(super) fn key_field(parent: &str) -> String {
    format!("key of {parent}")
}

impl Declarations {
    pub(super) fn draw(rules: Rules, rng: &mut Rng) -> Self {
        let path = |number| {
            let account = if rng.u8(..4) == 0 { "sim/free" } else { CAPPED_ACCOUNT };
            let wave = if rules.has_rollout && rng.bool() { "-stage" } else { "" };
            format!("{account}/thing/r{number}{wave}").parse().unwrap()
        };
        let order: Vec<StatePath> = (0..rules.resources).map(path).collect();
        let wishes =
            order.iter().map(|path| (path.clone(), Wish { is_declared: true, ..Wish::default() })).collect();
        let mut own = Self { rules, version: 1, wishes, in_a_cycle: None, order };
        own.redraw_graph(rng);
        own
    }

    fn redraw_graph(&mut self, rng: &mut Rng) {
        rng.shuffle(&mut self.order);
        self.order.sort_by_key(|path| !is_in_first_wave(path));
        (0..self.order.len()).for_each(|place| self.redraw_parents(place, rng));
    }

    fn redraw_parents(&mut self, place: usize, rng: &mut Rng) {
        let is_usable = |path: &&StatePath| self.wishes[*path].is_declared && !self.wishes[*path].delete;
        let parents = self.order[..place].iter().filter(is_usable).filter(|_| rng.bool()).cloned().collect();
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
        self.wishes.iter_mut().filter(|(path, _)| paths.contains(*path)).for_each(|(_, wish)| change(wish));
    }

    /// `apply` may refuse part of the result.
    pub(super) fn edit(&mut self, rng: &mut Rng) {
        let path = self.any_path(rng);
        let ancestors = BTreeSet::from_iter(
            self.order.iter().filter(|other| self.descendants(other).contains(&path)).cloned(),
        );
        let is_gone = self.wishes[&path].delete || !self.wishes[&path].is_declared;
        match rng.u8(..12) {
            0..8 if is_gone => {
                self.change(&ancestors, |wish| (wish.delete, wish.is_declared) = (false, true))
            }
            0..2 if self.rules.is_pointed => self.change(&[path].into(), |wish| wish.is_declared = false),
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
        let Some(descendant) = rng.choice(Vec::from_iter(self.descendants(path).into_iter().filter(is_live)))
        else {
            return;
        };
        self.wishes.get_mut(path).unwrap().parents.insert(descendant);
        self.in_a_cycle = Some(path.clone());
    }

    pub(super) fn image(&self) -> String {
        format!("module:{}", self.version)
    }

    pub(super) fn to_json(&self) -> Value {
        let rules = self.rules;
        let mut module = json!({
            "kind": "Module", "type": "sim/thing", "image": "module", "version": self.version.to_string(),
            "timeout": "10m", "drift_interval": if rules.has_drift { "15m" } else { "never" },
            "retry": {"initial": "1s", "max": "10s", "attempts": 2},
        });
        if rules.has_rollout {
            module["rollout"] = json!({"waves": ["**/*-stage"], "soak": format!("{}s", SOAK.as_secs()), "max_concurrent": rules.max_concurrent});
        }
        let account = rules
            .cap
            .map(|cap| json!({"kind": "Account", "name": CAPPED_ACCOUNT, "max_concurrent_runs": cap}));
        let name = |path: &StatePath| if self.wishes[path].is_renamed { renamed(path) } else { path.clone() };
        let resource = |(path, wish): (&StatePath, &Wish)| {
            let mut spec =
                json!({"edit": wish.edit, "password": {"$secret": SECRET_ENTRY, "field": "password"}});
            for parent in wish.parents.iter().filter(|_| rules.reads_outputs) {
                spec[parent.as_str()] = json!({"$output": name(parent), "key": "run"});
                // Some edits take the reference to the sensitive output away, and keep the parent.
                if wish.edit % 3 != 2 {
                    spec[key_field(parent.as_str())] = json!({"$output": name(parent), "key": "key"});
                }
            }
            json!({
                "kind": "Resource", "path": name(path), "moved_from": wish.is_renamed.then_some(path),
                "depends_on": Vec::from_iter(wish.parents.iter().map(name)), "delete": wish.delete, "spec": spec,
            })
        };
        let resources = self.wishes.iter().filter(|(_, wish)| wish.is_declared).map(resource);
        account.into_iter().chain([module]).chain(resources).collect()
    }
}
