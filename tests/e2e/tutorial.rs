//! Runs `docs/tutorial.md` as a reader would, so that the page cannot drift from the binary.
//!
//! Each `sh` block runs in `sh -e`, in the folder where the block before it ended. If a `text` block follows,
//! the commands must print its lines in that order, and may print others between them. In those lines `…`
//! stands for any text, and the width of a gap does not matter. With no `text` block, the commands must
//! print nothing.

use std::path::Path;

use crate::support::Sandbox;

const PAGE: &str = include_str!("../../docs/tutorial.md");

/// An `sh` block of the page, with the lines of output that the page shows for it.
struct Example<'a> {
    commands: &'a str,
    shown: Vec<&'a str>,
}

fn examples(page: &str) -> Vec<Example<'_>> {
    let mut examples = Vec::new();
    // Every second piece lies between an opening fence and a closing one.
    for block in page.split("\n```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => examples.push(Example {
                commands,
                shown: Vec::new(),
            }),
            ("text", output) => examples.last_mut().unwrap().shown.extend(output.lines()),
            (language, _) => {
                panic!("the tutorial has a `{language}` block, which this test cannot check")
            }
        }
    }
    examples
}

/// Whether `text` equals `pattern`, in which each `…` stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else {
        return pattern == text;
    };
    text.strip_prefix(start).is_some_and(|tail| {
        (0..=tail.len())
            .filter_map(|at| tail.get(at..))
            .any(|end| fits(rest, end))
    })
}

fn with_single_spaces(line: &str) -> String {
    Vec::from_iter(line.split_whitespace()).join(" ")
}

/// Returns the first of the `shown` lines that `printed` lacks, or has out of order.
fn first_missing<'a>(shown: &[&'a str], printed: &str) -> Option<&'a str> {
    let mut lines = printed.lines().map(with_single_spaces);
    shown
        .iter()
        .copied()
        .find(|pattern| !lines.any(|line| fits(&with_single_spaces(pattern), &line)))
}

#[test]
fn its_commands_succeed_and_print_what_the_page_shows() {
    let mut sandbox = Sandbox::local();
    sandbox.env.retain(|name, _| !name.starts_with("TRIMTAB_"));
    let binaries = Path::new(env!("CARGO_BIN_EXE_trimtab")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), sandbox.env["PATH"]);
    sandbox.set("PATH", path);

    let examples = examples(PAGE);
    assert!(
        examples.iter().any(|example| !example.shown.is_empty()),
        "found no output in the tutorial"
    );
    let mut folder = sandbox.file(".");
    for Example { commands, shown } in examples {
        let script = format!("exec 2>&1\n{commands}\npwd >\"$1\"");
        let output = sandbox
            .program("sh")
            .args(["-ec", script.as_str(), "sh"])
            .arg(sandbox.file("last-folder"))
            .current_dir(&folder)
            .output()
            .unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let transcript = format!("{commands}\n--- printed:\n{printed}");
        assert!(output.status.success(), "a command failed:\n{transcript}");
        assert!(
            !shown.is_empty() || printed.is_empty(),
            "the page shows no output for:\n{transcript}"
        );
        assert_eq!(
            first_missing(&shown, &printed),
            None,
            "the page shows another output for:\n{transcript}"
        );
        folder = sandbox.read("last-folder").trim_end().into();
    }
}

#[test]
fn a_shown_line_that_differs_or_is_out_of_order_is_noticed() {
    let printed = "1 created\nready   a/b  applied in 0.1s\n1 ready; 1 ran\n";
    assert_eq!(
        first_missing(&["ready a/b … in …", "1 ready; 1 ran"], printed),
        None
    );
    assert_eq!(first_missing(&["1 ready"], printed), Some("1 ready"));
    assert_eq!(
        first_missing(&["parked a/b …"], printed),
        Some("parked a/b …")
    );
    assert_eq!(
        first_missing(&["1 ready; 1 ran", "1 created"], printed),
        Some("1 created")
    );
}
