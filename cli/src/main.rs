//! The `trimtab` binary: wiring and presentation only.

mod args;
mod commands;
mod exit;
mod home;
mod logging;
mod output;
mod progress;
mod registry;
mod repository;

mod settings;
mod signals;
mod summary;
mod watch;

use std::process::ExitCode;

use crate::args::Cli;
use crate::exit::{Exit, UsageError};

/// The AWS SDK allocates so much that the system's allocator takes a fifth of a worker's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // A run waits for its supervisor to start, so that skips the runtime and the parser.
    if std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == trimtab_worker::SUPERVISE_ARGUMENT)
    {
        return trimtab_worker::supervise();
    }
    match run(args::parse()) {
        Ok(Exit::Success) => ExitCode::SUCCESS,
        Ok(Exit::Failure) => ExitCode::FAILURE,
        Err(error) => {
            output::error(format_args!("{error:#}"));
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
    // A blocking call that is stuck on a dead disk must not keep the process.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    exit
}
