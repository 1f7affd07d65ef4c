//! Holds the journal against what was declared. It asks trimtab nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::estate::Estate;
use crate::support::{Sandbox, eventually};

struct Run<'a> {
    id: &'a str,
    is_destroy: bool,
    generation: u64,
    spec: Value,
    /// Lines of the journal.
    started: usize,
    ended: Option<usize>,
    is_orphaned: bool,
}

#[derive(Default)]
struct Life<'a> {
    runs: Vec<Run<'a>>,
    /// The lines on which the test noted a request.
    requests: Vec<usize>,
    met_a_held_lock: bool,
}

fn lives(journal: &[String]) -> BTreeMap<&str, Life<'_>> {
    let mut lives = BTreeMap::<_, Life>::new();
    for (line, text) in journal.iter().enumerate() {
        let words: Vec<&str> = text.trim_end().splitn(6, ' ').collect();
        let life = lives.entry(words[1]).or_default();
        let run = |id| life.runs.iter().rposition(|run| run.id == id).unwrap();
        match words[..] {
            ["start", _, id, action, generation, input] => life.runs.push(Run {
                id,
                is_destroy: action == "Destroy",
                generation: generation.parse().unwrap(),
                spec: input.parse::<Value>().unwrap()["data"].take(),
                started: line,
                ended: None,
                is_orphaned: false,
            }),
            [event @ ("end" | "orphaned"), _, id] => match (event, run(id)) {
                ("end", place) => life.runs[place].ended = Some(line),
                (_, place) => life.runs[place].is_orphaned = true,
            },
            ["overlap", ..] => life.met_a_held_lock = true,
            ["request", _] => life.requests.push(line),
            _ => panic!("a garbled line in the journal: {text}"),
        }
    }
    lives
}

/// What has been accepted and is not done yet.
pub(super) fn lost(journal: &[String], estate: &Estate) -> Vec<String> {
    let (lives, mut found) = (lives(journal), Vec::new());
    let last = |name: &str| lives.get(name)?.runs.last();
    for (name, thing) in &estate.things {
        let mut unless =
            |holds: bool, what| found.extend((!holds).then(|| format!("{name}: lost {what}")));
        let Some(run) = last(name) else {
            // What never ran has nothing to destroy.
            unless(thing.is_deleted, "its first run");
            continue;
        };
        unless(run.ended.is_some(), "the end of its last run");
        unless(
            lives[&**name]
                .requests
                .iter()
                .all(|line| *line < run.started),
            "a request",
        );
        if thing.is_deleted {
            unless(run.is_destroy, "its deletion");
        } else {
            unless(run.spec["version"] == thing.version, "an edit");
            let follows =
                |parent: &String| last(parent).is_some_and(|theirs| run.spec[parent] == theirs.id);
            unless(thing.parents.iter().all(follows), "a parent's run");
        }
    }
    found
}

/// Every rule that was broken, as `name: what`.
pub(super) fn verdict(journal: &[String], estate: &Estate) -> Vec<String> {
    let (lives, mut found) = (lives(journal), BTreeSet::from_iter(lost(journal, estate)));
    for (name, life) in &lives {
        let thing = &estate.things[*name];
        let mut when = |broken: bool, what| found.extend(broken.then(|| format!("{name}: {what}")));
        when(life.met_a_held_lock, "overlap");
        let ids: BTreeSet<_> = life.runs.iter().map(|run| run.id).collect();
        when(ids.len() < life.runs.len(), "one run started twice");
        for (earlier, later) in life.runs.iter().zip(life.runs.iter().skip(1)) {
            let order = |run: &Run| (run.is_destroy, run.spec["version"].as_u64());
            when(
                earlier.ended.is_some_and(|line| line > later.started),
                "overlap",
            );
            when(
                later.generation < earlier.generation || order(later) < order(earlier),
                "backwards",
            );
            when(
                earlier.ended.is_none() && !earlier.is_orphaned,
                "a run was cut short",
            );
        }
        // A dependant may rightly run again with the same input, if its parent ran between its commit and its start.
        let whole: Vec<_> = life.runs.iter().filter(|run| !run.is_orphaned).collect();
        let repeats = whole
            .windows(2)
            .filter(|pair| pair[0].generation == pair[1].generation)
            .count();
        when(
            thing.parents.is_empty() && repeats > life.requests.len(),
            "repeated for no reason",
        );

        let destroy = |life: &Life| {
            life.runs
                .iter()
                .find(|run| run.is_destroy)
                .map(|run| run.started)
        };
        when(
            destroy(life).is_some() && !thing.is_deleted,
            "destroyed unasked",
        );
        let last_seen = life.runs.last().map(|run| run.ended.unwrap_or(run.started));
        let mut parents_destroyed = thing
            .parents
            .iter()
            .filter_map(|parent| destroy(lives.get(&**parent)?));
        when(
            parents_destroyed.any(|line| Some(line) < last_seen),
            "outlived its parent",
        );
    }
    found.into_iter().collect()
}

/// Two installations that know nothing of each other really do what one must never do.
#[test]
fn two_stores_that_manage_one_resource_are_convicted() {
    let sandbox = Sandbox::local();
    super::use_the_judged_module(&sandbox);
    sandbox.switch("hold", true);
    let estate = |version| {
        let mut estate = Estate::default();
        estate.add("db", version, Vec::new());
        estate
    };
    estate(2).declare(&sandbox);
    let mut first = sandbox.spawn("up source");
    sandbox.await_runs(1);
    estate(1).declare(&sandbox);
    let mut second =
        sandbox.spawn("up source --home b --store sqlite://b/b.db --queue sqlite://b/b.db");
    eventually("the second finds the lock held", || {
        sandbox.read("control/journal").contains("overlap db")
    });
    sandbox.switch("hold", false);
    assert_eq!((first.exit_code(), second.exit_code()), (Some(0), Some(0)));
    assert_eq!(
        verdict(&sandbox.journal(), &estate(2)),
        [
            "db: backwards",
            "db: lost an edit",
            "db: overlap",
            "db: repeated for no reason"
        ]
    );
}

#[test]
fn each_other_rule_convicts_a_journal_that_breaks_it() {
    let mut estate = Estate::default();
    estate.add("db", 1, Vec::new());
    estate.add("app", 1, vec!["db".into()]);
    let judged = |estate: &Estate, text: &str| {
        let input = r#"{"data": {"version": 1, "db": "a"}}"#;
        let lines: Vec<_> = text
            .split("; ")
            .map(|line| line.replace('@', input))
            .collect();
        verdict(&lines, estate)
    };
    let clean = "start db a Apply 1 @; end db a; start app b Apply 1 @; end app b";
    assert_eq!(judged(&estate, clean), [""; 0]);
    assert_eq!(
        judged(&estate, "start db a Apply 1 @; end db a"),
        ["app: lost its first run"]
    );
    for (more, broken) in [
        ("request db", "db: lost a request"),
        ("start app c Apply 1 @", "app: lost the end of its last run"),
        ("start db c Apply 2 @; end db c", "app: lost a parent's run"),
        (
            "start app b Apply 1 @; end app b",
            "app: one run started twice",
        ),
        (
            "start app c Apply 1 @; start app d Apply 1 @; end app d",
            "app: a run was cut short",
        ),
        (
            "start app c Apply 1 @; start app d Apply 1 @; end app c; end app d",
            "app: overlap",
        ),
        (
            "start app c Apply 3 @; end app c; start app d Apply 2 @; end app d",
            "app: backwards",
        ),
        (
            "start app c Destroy 2 @; end app c",
            "app: destroyed unasked",
        ),
    ] {
        assert_eq!(judged(&estate, &format!("{clean}; {more}")), [broken]);
    }
    estate
        .things
        .values_mut()
        .for_each(|thing| thing.is_deleted = true);
    assert_eq!(
        judged(&estate, clean),
        ["app: lost its deletion", "db: lost its deletion"]
    );
    let parent_first =
        format!("{clean}; start db c Destroy 2 @; end db c; start app d Destroy 2 @; end app d");
    assert_eq!(judged(&estate, &parent_first), ["app: outlived its parent"]);
}
