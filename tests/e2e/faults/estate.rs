//! What is declared, and how it changes from round to round.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Sandbox, path, resource};

const ROUNDS: usize = 5;

pub(super) struct Thing {
    pub(super) version: u64,
    pub(super) parents: Vec<String>,
    pub(super) is_deleted: bool,
}

#[derive(Default)]
pub(super) struct Estate {
    pub(super) things: BTreeMap<String, Thing>,
}

/// A diamond, two pairs and two that stand alone. No edit reaches `asked`, so only a request runs it again.
const GROUP: [(&str, &[&str]); 10] = [
    ("top", &[]),
    ("left", &["top"]),
    ("right", &["top"]),
    ("bottom", &["left", "right"]),
    ("busy", &[]),
    ("follower", &["busy"]),
    ("old", &[]),
    ("leaf", &["old"]),
    ("alone", &[]),
    ("asked", &[]),
];

impl Estate {
    pub(super) fn of(resources: usize) -> Self {
        let mut estate = Self::default();
        for group in 0..resources / GROUP.len() {
            let name = |role: &&str| format!("{role}-{group}");
            for (role, parents) in GROUP {
                estate.add(&name(&role), 1, parents.iter().map(name).collect());
            }
        }
        estate
    }

    pub(super) fn add(&mut self, name: &str, version: u64, parents: Vec<String>) {
        self.things.insert(
            name.to_owned(),
            Thing {
                version,
                parents,
                is_deleted: false,
            },
        );
    }

    /// Most change in one round only, so that no later edit makes up for one that was lost.
    pub(super) fn change(&mut self, round: usize) {
        for (name, thing) in &mut self.things {
            let (role, group) = name.split_once('-').unwrap();
            match (role, (group.parse::<usize>().unwrap() + round) % ROUNDS) {
                ("busy", _) | ("top" | "alone", 0) | ("right", 1) => thing.version += 1,
                ("old" | "leaf", 2) => thing.is_deleted = true,
                _ => {}
            }
        }
    }

    /// A dependant's input names the run of each parent that it follows.
    pub(super) fn declare(&self, sandbox: &Sandbox) {
        let document = |(name, thing): (&String, &Thing)| {
            let output = |parent: &String| {
                (
                    parent.clone(),
                    json!({"$output": path(parent), "key": "run"}),
                )
            };
            let mut spec: Value = thing.parents.iter().map(output).collect();
            spec["version"] = thing.version.into();
            resource(name, &format!("delete: {}\nspec: {spec}", thing.is_deleted))
        };
        sandbox.declare(&self.things.iter().map(document).collect::<Vec<_>>());
    }
}
