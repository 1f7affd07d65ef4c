//! A secret that is passed in, and printed or quoted back by the far side, is found nowhere.

#[cfg(feature = "servers")]
mod handlers;
mod leftovers;
#[cfg(feature = "servers")]
mod modules;
mod printing;
#[cfg(feature = "servers")]
mod quoting_cluster;
mod search;

use std::collections::BTreeSet;

use self::search::Search;
use crate::support::{Sandbox, Setup, path, resource};

fn planted_values_are_found(setup: Setup) {
    let search = Search::start(Sandbox::uninitialised(setup));
    let large = format!("spec: {{text: {}zipped-value}}", "filler-".repeat(2000));
    search.sandbox.declare(&[resource("planted", &large)]);
    let script = r#"printf '%s\n' '"an \"escaped\" value"'; echo 0first-value | base64; echo 00second-value | base64
                    echo third-value | base64; exit 1"#;
    search.sandbox.script("planted", script);
    search.reconcile(1);
    search.sandbox.write(".trimtab/left", "planted");

    let seen = search.finish();
    let places = |value| BTreeSet::from_iter(seen.find(value).into_iter().map(|(place, _)| place));
    let expected = "state table, second table, messages, dead letters, logs, commands, traces, metrics, \
                    file .trimtab/left, route overview, route resources, route dead-letters";
    for place in expected.split(", ") {
        assert!(
            places("planted").contains(place),
            "not in {place}, only in {:?}",
            places("planted")
        );
    }
    assert!(places("zipped-value").contains("second table"));
    for value in [
        r#"an "escaped" value"#,
        "first-value",
        "second-value",
        "third-value",
    ] {
        assert!(
            places(value).contains(&format!("route resources/{}/logs", path("planted"))),
            "{value}"
        );
    }
}

fn a_process_leaks_nothing(setup: Setup) {
    let search = Search::start(crate::secrets::sandbox(setup));
    let script = search.sandbox.read("control/script-db");
    // An output this large is stored apart from its record.
    let large = r#"printf '{"key": {"value": "marker-new", "sensitive": true}, "plain": {"value": "%09000d"},
        "encoded": {"value": "%s"}}' 0 "$(echo "user:$TOKEN" | base64)" | tee "$WORK/output.json""#;
    search
        .sandbox
        .script("db", &format!("{script}; base64 <\"$INPUT_FILE\""));
    search.sandbox.script("app", r#"cat "$INPUT_FILE""#);
    search.run("render source");
    search.run("plan source --run").says("***");
    search.reconcile(0);
    search.sandbox.script("db", large);
    search.sandbox.script("app", r#"cat "$INPUT_FILE"; exit 1"#);
    search.reconcile(1).says("***");
    search.assert_no_leak();
}

#[test]
fn the_search_finds_what_is_planted_in_each_place_on_sqlite() {
    planted_values_are_found(Setup::Sqlite);
}

#[cfg(feature = "servers")]
#[test]
fn the_search_finds_what_is_planted_in_each_place_on_aws() {
    planted_values_are_found(Setup::Sqs);
}

#[test]
fn a_process_leaks_nothing_on_sqlite() {
    a_process_leaks_nothing(Setup::Sqlite);
}

#[cfg(feature = "servers")]
#[test]
fn a_process_leaks_nothing_on_aws() {
    a_process_leaks_nothing(Setup::Sqs);
}
