//! Keeps each `--help` to the settings that its command uses.
//!
//! Every command accepts every setting, so that one set of flags or variables serves them all.

use clap::{Arg, CommandFactory, FromArgMatches};

use super::Cli;

/// The commands that can use `--server`, as in [`Command::has_route`](super::Command::has_route).
const THROUGH_THE_API: [&str; 16] = [
    "status", "wait", "why", "history", "logs", "outputs", "request", "cancel", "pause", "resume",
    "approve", "unlock", "exec", "forget", "recover", "dlq",
];

/// Whether the help of the command named `command` shows the setting whose field is named
/// `setting`.
fn shows(command: &str, setting: &str) -> bool {
    let is_worker = matches!(command, "worker" | "up");
    let reads_store = !matches!(command, "validate" | "render" | "graph" | "completions");
    let only_reads = matches!(
        command,
        "status" | "wait" | "why" | "history" | "outputs" | "plan" | "adopt" | "migrate"
    );
    match setting {
        "home" => command != "completions",
        "store" => reads_store,
        "server" => THROUGH_THE_API.contains(&command),
        "public_url" => is_worker || command == "serve",
        "queue" => reads_store && !only_reads,
        "secrets" => {
            is_worker
                || matches!(
                    command,
                    "init"
                        | "validate"
                        | "render"
                        | "plan"
                        | "apply"
                        | "follow"
                        | "outputs"
                        | "adopt"
                        | "forget"
                        | "exec"
                        | "migrate"
                )
        }
        "output" => !matches!(
            command,
            "worker" | "serve" | "follow" | "exec" | "completions"
        ),
        "log_format" if command == "follow" => true,
        "log_format" | "qontract_metrics" => is_worker || command == "serve",
        // The remaining settings say how modules and built-in types run.
        _ => is_worker || command == "plan",
    }
}

/// The settings that the main help shows, because most commands use them.
const COMMON: [&str; 5] = ["home", "store", "queue", "secrets", "output"];

/// The definition of the command line, with the settings that a command ignores hidden from its
/// help.
pub(crate) fn command_line() -> clap::Command {
    let main = Cli::command();
    let settings: Vec<Arg> = main
        .get_arguments()
        .filter(|arg| arg.is_global_set())
        .cloned()
        .collect();
    // clap passes a global argument down only to the commands that have no copy of their own.
    let with_own_copies = |command: clap::Command| {
        let name = command.get_name().to_owned();
        command.args(settings.iter().map(|setting| {
            setting
                .clone()
                .hide(!shows(&name, setting.get_id().as_str()))
        }))
    };
    main.mut_subcommands(with_own_copies).mut_args(|arg| {
        let is_rare = arg.is_global_set() && !COMMON.contains(&arg.get_id().as_str());
        arg.hide(is_rare)
    })
}

/// Parses this process's arguments. For `--help` or a usage error, it prints the text and exits.
pub(crate) fn parse() -> Cli {
    let mut definition = command_line();
    Cli::from_arg_matches_mut(&mut definition.get_matches_mut())
        .unwrap_or_else(|error| error.format(&mut definition).exit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn help_of(name: &str) -> String {
        let mut main = command_line();
        main.build();
        main.find_subcommand_mut(name)
            .unwrap()
            .render_long_help()
            .to_string()
    }

    #[test]
    fn every_argument_of_every_command_is_described() {
        let mut commands = vec![command_line()];
        while let Some(command) = commands.pop() {
            for arg in command.get_arguments() {
                assert!(
                    arg.get_help().is_some(),
                    "{} {}",
                    command.get_name(),
                    arg.get_id()
                );
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn a_help_shows_only_the_settings_that_its_command_uses() {
        let (status, worker) = (help_of("status"), help_of("worker"));
        assert!(
            status.contains("--store") && !status.contains("--jobs") && !status.contains("ROSA"),
            "{status}"
        );
        assert!(
            worker.contains("--jobs") && worker.contains("--rosa-role"),
            "{worker}"
        );
        assert!(
            !command_line()
                .render_long_help()
                .to_string()
                .contains("ROSA")
        );
    }

    #[test]
    fn a_hidden_setting_is_still_accepted_before_and_after_the_command() {
        for line in [
            "trimtab --jobs a/b --home h dlq list",
            "trimtab dlq list --jobs a/b --home h",
        ] {
            let cli =
                Cli::from_arg_matches(&command_line().get_matches_from(line.split(' '))).unwrap();
            assert_eq!(
                (cli.global.jobs.unwrap().namespace, cli.global.home),
                ("b".into(), Some("h".into()))
            );
        }
    }
}
