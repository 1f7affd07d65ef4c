//! Structured logs, on standard error.

use std::io::{self, Write};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::args::{Cli, Command, LogFormat};
use crate::output::LIVE;

pub(crate) fn init(cli: &Cli) {
    let asked = ["TRIMTAB_LOG", "RUST_LOG"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok());
    // Only `worker`, `serve` and `follow` log at `info`. The other commands log only how far long work has got.
    let level = asked.unwrap_or_else(|| {
        if matches!(
            cli.command,
            Command::Worker(_) | Command::Serve(_) | Command::Follow(_)
        ) {
            "info".to_owned()
        } else {
            format!("trimtab=warn,{}=info", trimtab_backends::progress::TARGET)
        }
    });
    let filter = if level.contains(['=', ',']) {
        level
    } else {
        format!("trimtab={level}")
    };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_writer(|| BesideProgress)
        .with_target(false);
    // Libraries log requests and replies, secrets included, and some do so even in warnings. So
    // their logs are dropped, whatever filter the user sets.
    let only_ours = filter_fn(|metadata| metadata.target().starts_with("trimtab"));
    match cli.global.log_format {
        LogFormat::Text => logs
            .with_ansi(console::colors_enabled_stderr())
            .finish()
            .with(only_ours)
            .init(),
        LogFormat::Json => logs
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .finish()
            .with(only_ours)
            .init(),
    }
}

/// Writes log lines to standard error without garbling the live progress list.
struct BesideProgress;

impl Write for BesideProgress {
    /// A closed standard error must not stop a worker, so failures are dropped.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = LIVE.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
