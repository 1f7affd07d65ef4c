//! The `trimtab` binary. It parses the command line, calls the other crates and prints the results.
//!
//! Start at `commands::dispatch`, which maps each command to the function that carries it out.
//!
//! - `args` defines the commands, the flags and their `--help` texts.
//! - `settings` turns the global flags into a store, a queue and a secret store. `home` finds the
//!   `.trimtab` folder, and `registry` lists the built-in types. `remote` is the client of `--server`.
//! - `output`, `progress`, `summary` and `logging` write to the terminal.
//! - `watch` notices edits for `up --watch`. It and `home` learn about git from `repository`.
//! - `signals` and `exit` say when a command stops, and with which exit code.

mod args;
mod commands;
mod exit;
mod home;
mod logging;
mod output;
mod progress;
mod registry;
mod remote;
mod repository;
mod settings;
mod signals;
mod summary;
mod watch;

use std::process::ExitCode;

use crate::args::Cli;
use crate::exit::{Exit, UsageError};

/// mimalloc replaces the system's allocator, which would take a fifth of a worker's time because
/// the AWS SDK allocates so much.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // A supervisor skips the async runtime and the argument parser, because a run is waiting for it
    // to start.
    if std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == trimtab_worker::SUPERVISE_ARGUMENT)
    {
        return trimtab_worker::supervise();
    }
    match run(args::parse()) {
        Ok(Exit::Success) => ExitCode::SUCCESS,
        Ok(Exit::Failure) => ExitCode::FAILURE,
        Ok(Exit::Code(code)) => code.into(),
        Err(error) => {
            output::error(trimtab_backends::chain(&*error));
            if error.is::<UsageError>() {
                ExitCode::from(2)
            } else {
                ExitCode::FAILURE
            }
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<Exit> {
    logging::init(&cli);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let exit = runtime.block_on(commands::dispatch(cli));
    // A blocking call that is stuck on a dead disk must not keep the process from exiting.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    exit
}
