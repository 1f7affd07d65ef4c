//! Tests of loading native declarations from files.

use std::fs;

use crate::{Source, load};

const MODULE: &str = "kind: Module\ntype: t/db\nimage: db\nversion: '1'\n";

fn source(files: &[(&str, &[u8])]) -> Source {
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let file = dir.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }
    load(
        dir.path(),
        &[dir.path().join("home")],
        &Default::default(),
        |_, _, _| Ok(None),
    )
    .unwrap()
}

fn with_module(resources: &str) -> Source {
    source(&[
        ("module.yaml", MODULE.as_bytes()),
        ("r.yaml", resources.as_bytes()),
    ])
}

fn resource(name: &str, rest: &str) -> String {
    format!("kind: Resource\npath: t/a/db/{name}\n{rest}\n---\n")
}

fn names(source: &Source) -> Vec<&str> {
    source
        .resources
        .iter()
        .map(|resource| resource.path.segments()[3])
        .collect()
}

fn errors(source: &Source) -> Vec<String> {
    let short = |problem: &crate::Problem| {
        format!("{}: {}", problem.location.line.unwrap_or(0), problem.cause)
    };
    source
        .conflicts
        .iter()
        .map(|conflict| &conflict.problem)
        .chain(&source.errors)
        .map(short)
        .collect()
}

#[test]
fn an_output_reference_makes_a_parent_and_parents_come_first() {
    let source = with_module(
        &(resource("a", "spec: {x: [{$output: t/a/db/z, key: k}]}") + &resource("z", "")),
    );
    assert_eq!((names(&source), errors(&source)), (vec!["z", "a"], vec![]));
}

#[test]
fn every_error_of_a_document_is_listed_with_its_line_and_the_nearest_name() {
    let text = "kind: Module\ntype: t/db\ncommand: [sh]\ntimout: 5m\ndrift_interval: 30\nretry:\n  atempts: 3\nenv: {WORK: x}\n";
    let found = errors(&source(&[("m.yaml", text.as_bytes())]));
    assert_eq!(found.len(), 4, "{found:#?}");
    assert_eq!(
        found[0],
        "4: unknown field `timout`; did you mean `timeout`?"
    );
    assert!(
        found[1].starts_with("5: drift_interval: `30` is not a duration"),
        "{found:#?}"
    );
    assert_eq!(
        found[2..],
        [
            "7: unknown field `atempts`; did you mean `attempts`?",
            "8: env: `WORK` is set by trimtab"
        ]
    );
}

#[test]
fn a_broken_resource_stops_only_itself_and_its_dependants() {
    let text = resource("bad", "delete: yes")
        + &resource("child", "depends_on: [t/a/db/bad]")
        + &resource("good", "");
    let source = with_module(&text);
    assert_eq!(
        (names(&source), source.left_out.len(), source.is_complete),
        (vec!["good"], 2, true)
    );
    assert_eq!(
        errors(&source),
        [r#"3: delete: invalid type: string "yes", expected true or false"#]
    );
}

#[test]
fn each_misread_number_is_listed_and_stops_only_its_own_resource() {
    let text = resource(
        "bad",
        "spec:\n  account: 012345670123\n  versions: [1.9, 1.10]",
    ) + &resource("good", "");
    let source = with_module(&text);
    assert_eq!(
        (names(&source), source.left_out.len(), source.is_complete),
        (vec!["good"], 1, true)
    );
    assert_eq!(
        errors(&source),
        [
            r#"4: `012345670123` would be read as 1402433619; quote it as "012345670123" to keep it as typed, or write 1402433619 for that number"#,
            r#"5: `1.10` would be read as 1.1; quote it as "1.10" to keep it as typed, or write 1.1 for that number"#
        ]
    );
}

#[test]
fn two_declarations_of_one_path_are_an_error_that_names_both() {
    let one = resource("a", "");
    let source = source(&[
        ("m.yml", MODULE.as_bytes()),
        ("x.yaml", one.as_bytes()),
        ("sub/y.yaml", one.as_bytes()),
    ]);
    let shown = source.errors[0].to_string();
    assert!(
        shown.contains("x.yaml:2") && shown.contains("sub/y.yaml:2") && source.resources.is_empty(),
        "{shown}"
    );
}

#[test]
fn a_cycle_is_spelled_out_and_left_out_with_what_hangs_on_it() {
    let text = [("a", "b"), ("b", "a"), ("c", "b"), ("self", "self")]
        .map(|(name, parent)| resource(name, &format!("depends_on: [t/a/db/{parent}]")));
    let source = with_module(&(text.concat() + &resource("free", "")));
    assert_eq!(names(&source), ["free"]);
    assert_eq!(
        errors(&source),
        [
            "2: dependency cycle: t/a/db/a → t/a/db/b → t/a/db/a",
            "14: dependency cycle: t/a/db/self → t/a/db/self"
        ]
    );
}

#[test]
fn an_undeclared_parent_and_the_deletion_of_a_needed_one_are_refused() {
    let text = resource("main", "delete: true")
        + &resource("b", "depends_on: [t/a/db/main]")
        + &resource("typo", "depends_on: [t/a/db/mian]");
    assert_eq!(
        errors(&with_module(&text)),
        [
            "2: t/a/db/main cannot be deleted: t/a/db/b still depends on it",
            "10: t/a/db/typo depends on t/a/db/mian, which this source does not declare; did you mean `t/a/db/main`?"
        ]
    );
}

#[test]
fn a_chain_is_cut_at_the_depth_limit() {
    let link = |n: usize| {
        resource(
            &format!("n{n}"),
            &format!("depends_on: [t/a/db/n{}]", n - 1),
        )
    };
    let source = with_module(&(resource("n0", "") + &(1..150).map(link).collect::<String>()));
    assert_eq!((source.resources.len(), source.errors.len()), (100, 1));
}

#[test]
fn a_malformed_reference_is_an_error_and_other_dollar_keys_are_data() {
    let spec = "spec:\n  a: {$secret: s}\n  b: {$ouput: t/a/db/x, key: k}\n  c: {$ref: x, $schema: y}\n  d: {$secret:s, field: f}";
    assert_eq!(
        errors(&with_module(&resource("a", spec))),
        [
            "4: missing field `field`; the form is {$secret: PATH, field: NAME}",
            "5: `$ouput` is not a reference; did you mean `$output`?",
            "7: `$secret:s` is not a reference; put a space after the colon"
        ]
    );
}

#[test]
fn a_file_that_does_not_parse_may_hide_any_resource_or_the_source() {
    let broken = with_module("kind: Resource\npath: [");
    assert_eq!((broken.is_complete, broken.is_identified), (false, true));
    assert!(!with_module("kind: Source\nname: [").is_identified);
    assert!(!with_module("kind: Source\nstore: dynamo://x").is_identified);
}

#[test]
fn encodings_line_ends_json_and_key_order_change_nothing() {
    let plain = resource("a", "spec:\n  é: 1\n  text: |\n    one\n    two");
    let utf16: Vec<u8> = format!("\u{feff}{plain}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let windows = format!("\u{feff}---\n---\n{plain}").replace('\n', "\r\n");
    let json =
        r#"[{"spec": {"text": "one\ntwo\n", "é": 1}, "path": "t/a/db/a", "kind": "Resource"}]"#;
    for (name, content) in [
        ("r.yaml", &utf16[..]),
        ("r.YML", windows.as_bytes()),
        ("r.json", json.as_bytes()),
    ] {
        let source = source(&[("m.yaml", MODULE.as_bytes()), (name, content)]);
        assert_eq!(
            source.resources[0].data,
            with_module(&plain).resources[0].data,
            "{name}"
        );
    }
}

#[test]
fn dot_files_and_trimtabs_own_files_are_not_declarations() {
    let source = source(&[
        ("m.yaml", MODULE.as_bytes()),
        (".ci/x.yaml", b"["),
        (".y.yaml", b"["),
        ("home/s.json", b"["),
    ]);
    assert_eq!(errors(&source), Vec::<String>::new());
}

#[test]
fn a_missing_or_empty_directory_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    assert!(
        load(dir.path(), &[], &Default::default(), |_, _, _| Ok(None))
            .unwrap_err()
            .cause
            .contains("no declarations")
    );
    assert!(
        load(
            &dir.path().join("gone"),
            &[],
            &Default::default(),
            |_, _, _| Ok(None)
        )
        .unwrap_err()
        .cause
        .contains("cannot read")
    );
}
