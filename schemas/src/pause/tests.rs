//! Tests of how the pauses and resumes of several people combine.

use serde_json::json;

use super::{Author, PauseRule, Pauses};
use crate::{Glob, StatePath, Timestamp};

const PROD: &str = "aws/prod/**";
const ORDERS: &str = "aws/prod/rds/orders";
const USERS: &str = "aws/prod/rds/users";
const STAGE: &str = "aws/stage/rds/orders";

/// Parses `name@place`, where the name may be empty.
fn author(by: &str) -> Author {
    let (name, place) = by.split_once('@').unwrap();
    Author {
        by: by.to_owned(),
        name: (!name.is_empty()).then(|| name.to_owned()),
        place: Some(place.to_owned()),
    }
}

fn fleet() -> [StatePath; 3] {
    [ORDERS, USERS, STAGE].map(|path| path.parse().unwrap())
}

#[derive(Default)]
struct Team {
    pauses: Pauses,
    clock: i64,
}

impl Team {
    fn pause_for(&mut self, by: &str, glob: &str, reason: Option<&str>) -> &mut Self {
        self.clock += 1;
        let (reason, at) = (
            reason.map(str::to_owned),
            Timestamp::from_millis(self.clock),
        );
        self.pauses.add(PauseRule::pause(
            glob.parse().unwrap(),
            author(by),
            reason,
            at,
        ));
        self
    }

    fn pause(&mut self, by: &str, glob: &str) -> &mut Self {
        self.pause_for(by, glob, None)
    }

    fn resume(&mut self, by: &str, glob: &str) -> &mut Self {
        let glob: Glob = glob.parse().unwrap();
        let paths = Vec::from_iter(fleet().into_iter().filter(|path| glob.matches(path)));
        if let Some(lift) = self.pauses.choose_lift(&glob, &author(by), &paths).unwrap() {
            self.pauses.lift(
                &lift,
                &glob,
                &author(by),
                None,
                Timestamp::from_millis(self.clock),
            );
        }
        self
    }

    #[track_caller]
    fn leaves_paused(&mut self, expected: &[&str]) -> &mut Self {
        let paused = fleet()
            .into_iter()
            .filter(|path| self.pauses.of(path).is_some());
        assert_eq!(
            Vec::from_iter(paused.map(|path| path.to_string())),
            expected
        );
        self
    }
}

#[test]
fn resuming_a_maintenance_window_repeatedly_leaves_an_incidents_pause() {
    for on_call in ["ann@laptop", "root@bastion", "root@ci"] {
        for incident in [ORDERS, "aws/prod/*/orders"] {
            let mut team = Team::default();
            team.pause(on_call, incident).pause("root@ci", PROD);
            team.resume("root@ci", PROD).leaves_paused(&[ORDERS]);
            team.resume("root@ci", PROD).leaves_paused(&[ORDERS]);
            team.resume(on_call, incident).leaves_paused(&[]);
        }
    }
}

#[test]
fn a_resume_that_crosses_someone_elses_pause_leaves_it_whole() {
    Team::default()
        .pause("ann@laptop", "**/orders")
        .resume("bob@ci", PROD)
        .leaves_paused(&[ORDERS, STAGE]);
}

#[test]
fn ending_a_narrow_pause_opens_no_hole_in_a_freeze() {
    for owner in ["ann@laptop", "bob@desk"] {
        let mut team = Team::default();
        team.pause(owner, PROD).pause("ann@laptop", ORDERS);
        team.resume("ann@laptop", ORDERS)
            .leaves_paused(&[ORDERS, USERS]);
        team.resume("ann@laptop", ORDERS).leaves_paused(&[USERS]);
    }
}

#[test]
fn each_person_ends_their_own_pause_of_a_glob_from_any_host() {
    let mut team = Team::default();
    team.pause("ann@laptop", ORDERS).pause("bob@ci-1", ORDERS);
    team.resume("bob@ci-2", ORDERS)
        .resume("bob@ci-2", ORDERS)
        .resume("@10.0.0.1", ORDERS);
    team.leaves_paused(&[ORDERS])
        .resume("ann@desk", ORDERS)
        .leaves_paused(&[]);
}

#[test]
fn a_repeated_pause_counts_once_and_two_for_different_reasons_must_be_told_apart() {
    let mut team = Team::default();
    team.pause("ann@laptop", PROD)
        .pause("ann@laptop", PROD)
        .resume("ann@laptop", PROD)
        .leaves_paused(&[]);
    team.pause_for("ann@laptop", PROD, Some("freeze"))
        .pause_for("ann@laptop", PROD, Some("incident"));
    let choice = team
        .pauses
        .choose_lift(&PROD.parse().unwrap(), &author("ann@laptop"), &[]);
    assert_eq!(choice, Err(team.pauses.rules.clone()));
}

#[test]
fn an_exception_does_not_reach_a_later_pause_and_ends_with_its_own() {
    let mut team = Team::default();
    team.pause("ann@laptop", PROD)
        .resume("bob@desk", ORDERS)
        .leaves_paused(&[USERS]);
    team.pause("cy@ci", "aws/**")
        .leaves_paused(&[ORDERS, USERS, STAGE]);
    team.resume("cy@ci", "aws/**").leaves_paused(&[USERS]);
    assert_eq!(team.resume("ann@laptop", PROD).pauses.rules, []);
}

#[test]
fn an_exception_to_ones_own_pause_leaves_the_others() {
    let mut team = Team::default();
    team.pause("ann@laptop", "aws/prod/rds/*")
        .pause("bob@desk", "aws/**")
        .resume("bob@desk", ORDERS);
    team.leaves_paused(&[ORDERS, USERS, STAGE]);
    team.resume("ann@laptop", "aws/prod/rds/*")
        .leaves_paused(&[USERS, STAGE]);
}

#[test]
fn among_the_rules_of_format_1_the_last_that_matches_decides() {
    let globs = ["aws/**", PROD, "**/orders", ORDERS];
    let rules = Vec::from_iter(globs.into_iter().flat_map(|glob| {
        [true, false].map(|paused| {
            json!({"glob": glob, "paused": paused, "by": "ann@laptop", "reason": null, "at": "2026-01-01T00:00:00Z"})
        })
    }));
    for choice in 0..rules.len().pow(4) {
        let list = Vec::from_iter(
            (0..4).map(|place| &rules[choice / rules.len().pow(place) % rules.len()]),
        );
        let mut pauses: Pauses =
            serde_json::from_value(json!({"rules": list, "resuming": []})).unwrap();
        let last = |path: &StatePath| {
            pauses
                .rules
                .iter()
                .rfind(|rule| rule.glob.matches(path))
                .cloned()
        };
        let expected = fleet().map(|path| last(&path).filter(|rule| rule.paused));
        pauses.add(PauseRule::pause(
            "gcp/**".parse().unwrap(),
            author("bob@desk"),
            None,
            Timestamp::default(),
        ));
        assert_eq!(
            fleet().map(|path| pauses.of(&path).cloned()),
            expected,
            "{list:?}"
        );
    }
}

#[test]
fn a_pause_of_format_1_is_ended_by_anyone_who_names_its_very_glob() {
    let mut team = Team::default();
    team.pause("ann@laptop", ORDERS).pauses.rules[0].author = Author {
        by: "ann@laptop".into(),
        ..Author::default()
    };
    team.resume("bob@desk", PROD)
        .leaves_paused(&[ORDERS])
        .resume("bob@desk", ORDERS)
        .leaves_paused(&[]);
}
