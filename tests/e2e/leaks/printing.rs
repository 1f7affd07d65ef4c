//! Secrets that real tools colour or quote, and that libraries would log.

use serde_json::json;

use crate::support::{Sandbox, path, resource};

/// No word of it is printed by anything else.
const SECRET: &str = "zebra's $quartz \"jinx\"&é\\vex\tfjord\nnymph";

#[test]
fn a_secret_that_grep_colours_or_a_shell_quotes_is_masked_in_runs_and_dry_runs() {
    let sandbox = Sandbox::local();
    sandbox.write(
        ".trimtab/secrets.json",
        &json!({"team": {"long": SECRET, "line": "glyph-waltz-crypt"}}).to_string(),
    );
    sandbox.module("  LONG: {$secret: team, field: long}\n  LINE: {$secret: team, field: line}");
    sandbox.declare(&[resource("db", "")]);
    let script = r#"
        export -p | grep -A1 LONG
        for locale in C C.UTF-8; do
          LC_ALL=$locale bash -xc 'export -p | grep -A1 LONG; printf "%q\n" "--key=$LONG"; : "$(printf %q "${LONG%%é*}é${LONG#*é}")"'
        done
        bash -xc ': "$(echo "$LINE" | grep --color=always waltz)"'
        echo "the key is $LINE" | grep --color=always waltz
        exit 1"#;
    sandbox.script("db", script);
    let mut seen = vec![sandbox.exits(1, "plan source --run"), sandbox.up(1)];
    seen.extend(
        ["status", "dlq list", &format!("logs {}", path("db"))].map(|line| sandbox.ok(line)),
    );
    for ran in seen {
        let printed = format!("{}{}", ran.says("the key is ***").out, ran.err);
        for word in [
            "zebra", "quartz", "jinx", "vex", "fjord", "nymph", "glyph", "crypt",
        ] {
            assert!(!printed.contains(word), "{word} in:\n{printed}");
        }
    }
}

#[cfg(feature = "servers")]
#[test]
fn no_log_filter_turns_on_a_librarys_logs() {
    let mut sandbox = Sandbox::new(crate::support::Setup::Sqs);
    for variable in ["RUST_LOG", "TRIMTAB_LOG"] {
        for filter in [
            "trace,",
            "trace,trimtab=off",
            "aws_smithy_runtime=trace,hyper_util=trace",
            "[{}]=trace",
        ] {
            sandbox.set(variable, filter);
            for format in ["text", "json"] {
                let said = sandbox
                    .ok(&format!("status -o json --log-format {format}"))
                    .err;
                assert!(
                    !said.contains("TRACE") && !said.contains("DEBUG"),
                    "{variable}={filter}:\n{said}"
                );
            }
        }
    }
    sandbox.set("TRIMTAB_LOG", "warn,trimtab_worker=info");
    sandbox.worker().await_log("worker started");
}
