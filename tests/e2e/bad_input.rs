//! Files as people save them, and each limit from both sides, under a cap on memory.

use std::process::{Child, Command, Stdio};

use serde_json::json;
use trimtab_schemas::{Lane, limits};

use crate::support::tree::PROD;
use crate::support::{Sandbox, block_on, eventually, path, resource};

/// With 1 GiB for each process. A cap on address space would also count what threads merely reserve.
fn capped(sandbox: &Sandbox, line: &str) -> Command {
    let mut shell = sandbox.program("sh");
    shell.args([
        "-c",
        r#"ulimit -d 1048576 && exec "$0" "$@""#,
        env!("CARGO_BIN_EXE_trimtab"),
    ]);
    shell.args(line.split_whitespace());
    shell
}

/// Running out of memory ends in a signal, so it never passes for a refusal.
#[track_caller]
fn exits(sandbox: &Sandbox, code: i32, line: &str) -> String {
    let output = capped(sandbox, line).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(
        output.status.code(),
        Some(code),
        "{}",
        limits::clip(&said, 2000)
    );
    said
}

#[track_caller]
fn validates(code: i32, text: &str) -> String {
    let sandbox = Sandbox::local();
    sandbox.write("source/resources.yaml", text);
    exits(&sandbox, code, "validate source")
}

#[track_caller]
fn is_refused(text: &str, cause: &str) {
    let said = validates(1, text);
    let is_named = said.contains("resources.yaml") && said.contains(cause);
    assert!(
        is_named && said.len() < 2000,
        "no {cause:?} in {}",
        limits::clip(&said, 2000)
    );
}

struct Worker(Child);

impl Worker {
    fn start(sandbox: &Sandbox) -> Self {
        Self(
            capped(sandbox, "worker")
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    fn is_alive(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn with_value(value: &str) -> String {
    resource("db", &format!("spec:\n  a: {value}"))
}

#[test]
fn a_file_is_read_up_to_its_limit_and_no_further() {
    let sandbox = Sandbox::local();
    let text = resource("db", "") + "#";
    sandbox.write(
        "source/resources.yaml",
        &(text.clone() + &"x".repeat(limits::FILE_BYTES - text.len())),
    );
    exits(&sandbox, 0, "validate source");
    let file = std::fs::File::options()
        .write(true)
        .open(sandbox.file("source/resources.yaml"))
        .unwrap();
    for size in [limits::FILE_BYTES as u64 + 1, 4 << 30] {
        file.set_len(size).unwrap();
        assert!(
            exits(&sandbox, 1, "validate source")
                .contains("resources.yaml: it is larger than 32 MiB")
        );
    }
}

#[test]
fn nesting_is_read_up_to_its_limit_and_never_overflows_the_stack() {
    // The document and its spec are the first two levels.
    let nested = |depth: usize| with_value(&("[".repeat(depth - 2) + &"]".repeat(depth - 2)));
    let sandbox = Sandbox::local();
    sandbox.declare(&[nested(limits::NESTING)]);
    exits(&sandbox, 0, "up source --timeout 120s");
    for text in [
        nested(limits::NESTING + 1),
        nested(1_000_000),
        "- ".repeat(1_000_000),
    ] {
        is_refused(&text, "nested more than 64 deep");
    }
}

#[test]
fn aliases_may_be_many_but_cannot_exhaust_memory() {
    let repeated =
        |value: &str, times| with_value(&format!("[&x {value}{}]", ", *x".repeat(times)));
    validates(
        0,
        &repeated("{engine: postgres, size: 10, tags: {team: a}}", 10_000),
    );

    let level = |n: usize| format!("k{n}: &k{n} [{}]\n", format!("*k{}, ", n - 1).repeat(9));
    let laughs = "k0: &k0 x\n".to_owned() + &(1..30).map(level).collect::<String>();
    let mappings = "{a: ".repeat(50) + "b" + &"}".repeat(50);
    for text in [
        laughs,
        repeated(&"x".repeat(100_000), 100_000),
        repeated(&mappings, 19_000),
    ] {
        is_refused(&text, "over 2000000 values");
    }
    // The dearest shape that still fits.
    validates(0, &repeated(&mappings, 4400));
}

#[test]
fn a_path_a_number_and_a_spec_are_read_up_to_their_limits() {
    let of_length = |bytes: usize| resource(&"x".repeat(bytes - path("").len()), "");
    validates(0, &of_length(limits::PATH_BYTES));
    is_refused(
        &of_length(limits::PATH_BYTES + 1),
        "is longer than 255 bytes",
    );
    is_refused(&of_length(1_000_000), "is longer than 255 bytes");

    validates(0, &with_value(&"7".repeat(4300)));
    is_refused(&with_value(&"7".repeat(4301)), "limited to 4300 digits");

    let of_size = |bytes: usize| with_value(&"x".repeat(bytes - r#"{"a": ""}"#.len()));
    validates(0, &of_size(limits::SPEC_BYTES));
    is_refused(
        &of_size(limits::SPEC_BYTES + 1),
        "a spec is limited to 4 MiB",
    );
}

#[test]
fn a_huge_unknown_name_gets_a_short_refusal() {
    is_refused(
        &resource("db", &format!("? {}\n: 1", "x".repeat(1 << 20))),
        "unknown field",
    );
}

#[test]
fn one_output_named_many_times_cannot_swell_an_input() {
    let sandbox = Sandbox::local();
    sandbox.module("retry: {attempts: 1}");
    sandbox.write(
        "control/big",
        &json!({"big": {"value": "o".repeat(1_000_000)}}).to_string(),
    );
    sandbox.script("db", r#"cp "$CONTROL/big" "$WORK/output.json""#);
    let reading = |name, times| {
        let reference = format!("{{$output: {}, key: big}}, ", path("db"));
        resource(name, &format!("spec: {{a: [{}]}}", reference.repeat(times)))
    };
    sandbox.declare(&[
        resource("db", ""),
        reading("modest", 4),
        reading("greedy", 2000),
    ]);
    let said = exits(&sandbox, 1, "up source --timeout 120s");
    assert!(
        said.contains("its references stand for come to more than 4 MiB"),
        "{said}"
    );
    assert_eq!(
        ["modest", "greedy"].map(|name| sandbox.status(name)["phase"].clone()),
        ["ready", "parked"]
    );
}

#[test]
fn a_sensitive_output_of_the_largest_size_is_kept_and_masked() {
    let sandbox = Sandbox::local();
    // The more kinds of byte it has, the dearer it is to search for.
    let secret: String = ('#'..='Z')
        .chain('a'..='z')
        .chain(['é'])
        .cycle()
        .take(1_000_000)
        .collect();
    let outputs = json!({"key": {"value": secret, "sensitive": true}}).to_string();
    sandbox.write(
        "control/big",
        &(outputs.clone() + &" ".repeat(limits::OUTPUT_BYTES - outputs.len())),
    );
    sandbox.script(
        "db",
        r#"cp "$CONTROL/big" "$WORK/output.json"; tr -d ' ' <"$CONTROL/big""#,
    );
    sandbox.declare(&[resource("db", "")]);
    exits(&sandbox, 0, "up source --timeout 120s");
    assert!(sandbox.json(&format!("outputs {} --show-secrets", path("db")))["key"] == secret);
    let log = sandbox.ok(&format!("logs {}", path("db"))).out;
    assert!(log.contains("***") && !log.contains("abcdef"));
}

#[test]
fn modules_that_print_gigabytes_or_leave_bad_outputs_harm_no_worker() {
    let sandbox = Sandbox::new(crate::support::Setup::Sqlite);
    sandbox.module("retry: {attempts: 1}");
    let bad = [
        (
            "cut",
            r#"printf '{"a": {"val' >"$WORK/output.json""#,
            "EOF while parsing",
        ),
        ("empty", r#": >"$WORK/output.json""#, "EOF while parsing"),
        (
            "binary",
            r#"printf '{"\377": 1}' >"$WORK/output.json""#,
            "invalid unicode",
        ),
        (
            "deep",
            r#"head -c 500000 /dev/zero | tr '\0' '[' >"$WORK/output.json""#,
            "recursion limit",
        ),
        (
            "huge",
            r#"dd if=/dev/null of="$WORK/output.json" bs=1048576 seek=4096"#,
            "larger than 1 MiB",
        ),
        (
            "endless",
            r#"ln -sf /dev/zero "$WORK/output.json""#,
            "not a regular file",
        ),
    ];
    bad.iter()
        .for_each(|(name, script, _)| sandbox.script(name, script));
    sandbox.script("loud", "head -c 2200000000 /dev/zero; echo last words");
    let mut resources = Vec::from(bad.map(|(name, ..)| resource(name, "")));
    resources.push(resource("loud", ""));
    sandbox.declare(&resources);
    let mut worker = Worker::start(&sandbox);
    sandbox.exits(1, "apply source --wait --timeout 120s");

    for (name, _, cause) in bad {
        let reason = sandbox.status(name)["reason"].to_string();
        assert!(
            reason.contains("output.json is invalid") && reason.contains(cause),
            "{name}: {reason}"
        );
    }
    assert_eq!(sandbox.status("loud")["phase"], "ready");
    let log = sandbox.ok(&format!("logs {}", path("loud"))).out;
    assert!(
        log.len() < limits::LOG_BYTES + 100 && log.ends_with("last words\n"),
        "{} bytes",
        log.len()
    );

    resources.push(resource("later", ""));
    sandbox.declare(&resources);
    sandbox.ok(&format!(
        "apply source --only {} --wait --timeout 120s",
        path("later")
    ));
    assert!(worker.is_alive());
}

#[test]
fn a_message_is_honoured_up_to_its_limit_and_a_dead_letter_beyond() {
    let sandbox = Sandbox::new(crate::support::Setup::Sqlite);
    sandbox.declare(&[resource("db", "")]);
    let mut worker = Worker::start(&sandbox);
    sandbox.ok("apply source --wait --timeout 120s");
    let request = |reason: &str| {
        json!({"state_path": path("db"), "request": true, "reason": reason}).to_string()
    };
    let of_size = |bytes: usize| request(&"r".repeat(bytes - request("").len())).into_bytes();
    let bodies = vec![
        of_size(limits::MESSAGE_BYTES + 1),
        vec![b'['; 100_000],
        of_size(limits::MESSAGE_BYTES),
    ];
    block_on(async {
        sandbox
            .queue()
            .await
            .send(Lane::Foreground, bodies)
            .await
            .unwrap()
    });

    sandbox.await_runs(2);
    eventually("two dead letters", || {
        sandbox.column("dlq list", "id").len() == 2
    });
    let causes = json!(sandbox.column("dlq list", "cause")).to_string();
    assert!(
        causes.contains("larger than 1048576 bytes") && causes.contains("recursion limit"),
        "{causes}"
    );
    sandbox.wait(0);
    assert!(worker.is_alive() && sandbox.runs().len() == 2);
    // DynamoDB would refuse a record that kept the whole reason.
    let record = block_on(async {
        sandbox
            .store()
            .await
            .get(&path("db").parse().unwrap())
            .await
    });
    assert!(record.unwrap().unwrap().unwrap().encode().len() < 16 << 10);
}

#[test]
fn a_trees_file_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::local().with_sample_tree();
    let (clean, text) = (sandbox.json("render source"), sandbox.read(PROD));
    for saved in [
        format!("\u{feff}{text}").replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect(),
        text.replace('\n', "\r").into_bytes(),
        format!("---\n{text}---\n").into_bytes(),
    ] {
        std::fs::write(sandbox.file(PROD), saved).unwrap();
        assert!(sandbox.json("render source") == clean);
    }
}

#[test]
fn a_file_in_an_encoding_that_it_does_not_name_is_refused_with_its_line() {
    let sandbox = Sandbox::local();
    let unmarked_utf16 = resource("db", "")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let latin_1 = b"kind: Resource\n# caf\xe9\n".to_vec();
    for (saved, line) in [(unmarked_utf16, 1), (latin_1, 2)] {
        std::fs::write(sandbox.file("source/resources.yaml"), saved).unwrap();
        sandbox
            .exits(1, "validate source")
            .says(&format!("line {line} is not UTF-8"));
    }
}

#[test]
fn a_slip_in_a_trees_provider_is_an_error_and_orphans_nothing() {
    let sandbox = Sandbox::local().with_sample_tree();
    sandbox.ok("apply source");
    let intact = sandbox.read(PROD);
    for (old, new) in [
        ("provider: aws", "provider: AWS"),
        ("provider: rds\n", "provider: rds.\n"),
    ] {
        sandbox.edit(PROD, old, new);
        let plan = sandbox.exits(1, "plan source -o json");
        assert_eq!(plan.says("did you mean `aws/rds`?").json(), json!([]));
        sandbox.write(PROD, &intact);
    }
}

#[test]
fn what_is_ambiguous_or_not_yaml_is_refused_with_its_line_and_cause() {
    for (rest, cause) in [
        ("spec:\n\ta: 1", ":4: tabs disallowed"),
        (
            "Delete: true",
            ":3: unknown field `Delete`; did you mean `delete`?",
        ),
        ("delete: false\ndelete: true", ":4: duplicate key `delete`"),
        ("spec:\n  a:\n    b:\u{a0}1", ":5: a no-break space"),
    ] {
        is_refused(&resource("db", rest), cause);
    }
    let sandbox = Sandbox::local();
    let text = format!(
        r#"{{"kind": "Resource", "path": "{}", "spec": {{"ratio": NaN}}}}"#,
        path("db")
    );
    sandbox.write("source/db.json", &text);
    sandbox
        .exits(1, "validate source")
        .says("db.json:1: `NaN` is not a number");
}

#[test]
fn a_whole_source_has_limits_and_so_has_its_list_of_errors() {
    let with_files = |count: usize, text_of: &dyn Fn(usize) -> String| {
        let sandbox = Sandbox::local();
        (0..count).for_each(|number| {
            sandbox.write(&format!("source/{number:03}.yaml"), &text_of(number))
        });
        sandbox
    };
    let repeated = format!(
        "spec: {{a: &a {}, b: [{}]}}",
        "x".repeat(100_000),
        "*a, ".repeat(30)
    );
    let large = |count| with_files(count, &|number| resource(&number.to_string(), &repeated));
    exits(&large(80), 0, "validate source");
    assert!(
        exits(&large(400), 1, "validate source").contains("the source comes to more than 256 MiB")
    );

    let wrong = |count| with_files(count, &|_| "- 1\n".repeat(limits::SOURCE_DOCUMENTS / 2));
    let said = exits(&wrong(1), 1, "validate source");
    assert!(
        said.lines().count() < limits::PROBLEMS + 10 && said.contains("and 549000 more"),
        "{}",
        limits::clip(&said, 500)
    );
    assert!(exits(&wrong(2), 1, "validate source").contains("more than 1100000 declarations"));
}

#[test]
fn a_scratch_folder_of_any_depth_is_removed() {
    let sandbox = Sandbox::local();
    let deepen = r#"cd "$WORK"; chain=$(printf 'd/%.0s' $(seq 1000)); mkdir d
        for _ in $(seq 30); do mkdir -p "next/$chain"; mv d "next/$chain"; mv next d; done"#;
    sandbox.script("a", deepen);
    sandbox.declare(&[resource("a", "")]);
    exits(&sandbox, 0, "up source");
    let mut left = sandbox.program("find");
    assert_eq!(
        left.args([".trimtab/runs", "-mindepth", "2", "-type", "d"])
            .output()
            .unwrap()
            .stdout,
        b""
    );
}
