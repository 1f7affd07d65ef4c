//! Printing. Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::LazyLock;
use std::time::Duration;

use console::{StyledObject, measure_text_width, style};
use indicatif::MultiProgress;
use serde::Serialize;
use trimtab_engine::Phase;
use trimtab_schemas::{Interval, Timestamp};

/// The live progress list on the terminal. Other output must suspend it while writing.
pub(crate) static LIVE: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes to standard output. A closed pipe, as after `head`, is ignored. Any other error, such as
/// a full disk, ends the process with code 1.
pub(crate) fn raw(bytes: &[u8]) {
    let written = LIVE.suspend(|| {
        io::stdout()
            .write_all(bytes)
            .and_then(|()| io::stdout().flush())
    });
    if let Some(cause) = written
        .err()
        .filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe)
    {
        error(format_args!("cannot write the result: {cause}"));
        std::process::exit(1);
    }
}

pub(crate) fn line(text: impl Display) {
    raw(format!("{text}\n").as_bytes());
}

pub(crate) fn json(value: &impl Serialize) {
    let mut out = BufWriter::with_capacity(64 * 1024, Results);
    serde_json::to_writer_pretty(&mut out, value).expect("results have only string keys");
    let _ = out.write_all(b"\n");
}

/// Standard output, by way of [`raw`], so that no write fails.
struct Results;

impl Write for Results {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        raw(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints one JSON array a part at a time, so that a long one need not be in memory.
#[derive(Default)]
pub(crate) struct JsonList {
    has_begun: bool,
}

impl JsonList {
    pub(crate) fn print(&mut self, part: &[impl Serialize]) {
        let text = serde_json::to_string_pretty(part).expect("results have only string keys");
        if let Some(members) = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix("\n]"))
        {
            let opening = if std::mem::replace(&mut self.has_begun, true) {
                ","
            } else {
                "["
            };
            raw([opening, members].concat().as_bytes());
        }
    }

    pub(crate) fn end(self) {
        line(if self.has_begun { "\n]" } else { "[]" });
    }
}

pub(crate) fn note(text: impl Display) {
    let _ = LIVE.suspend(|| writeln!(io::stderr(), "{text}"));
}

pub(crate) fn warning(text: impl Display) {
    note(format_args!(
        "{}: {}",
        style("warning").for_stderr().yellow().bold(),
        plain(text)
    ));
}

pub(crate) fn error(text: impl Display) {
    note(format_args!(
        "{}: {}",
        style("error").for_stderr().red().bold(),
        plain(text)
    ));
}

/// Removes escape codes and control characters, so that text from a module or a message stays on
/// one line and cannot control the terminal.
pub(crate) fn plain(text: impl Display) -> String {
    console::strip_ansi_codes(&text.to_string()).replace(char::is_control, " ")
}

/// Prints aligned columns. Cells must be trimtab's own text or have gone through [`plain`]. A
/// header of only empty titles is left out.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    Table::new(header).print(rows);
}

/// A [`table`] that is printed a part at a time. A column widens when a later part needs that.
pub(crate) struct Table<const N: usize> {
    unprinted_header: Option<[String; N]>,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(header: [&str; N]) -> Self {
        let bold = |title: &str| {
            if title.is_empty() {
                String::new()
            } else {
                style(title).bold().to_string()
            }
        };
        Self {
            unprinted_header: header
                .iter()
                .any(|title| !title.is_empty())
                .then(|| header.map(bold)),
            widths: [0; N],
        }
    }

    pub(crate) fn print(&mut self, rows: impl IntoIterator<Item = [String; N]>) {
        let rows = Vec::from_iter(self.unprinted_header.take().into_iter().chain(rows));
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = measure_text_width(cell).max(*width);
            }
        }
        let mut text = String::new();
        for row in rows {
            let padded = row
                .iter()
                .zip(self.widths)
                .map(|(cell, width)| console::pad_str(cell, width, console::Alignment::Left, None));
            text += padded.collect::<Vec<_>>().join("  ").trim_end();
            text.push('\n');
        }
        raw(text.as_bytes());
    }
}

pub(crate) fn coloured(phase: Phase) -> StyledObject<Phase> {
    match phase {
        Phase::Ready => style(phase).green(),
        Phase::Running => style(phase).cyan(),
        Phase::Parked | Phase::Blocked => style(phase).red(),
        Phase::Retrying | Phase::Held | Phase::Paused | Phase::Orphaned => style(phase).yellow(),
        Phase::Queued | Phase::Waiting => style(phase).dim(),
    }
}

/// `1 resource`, `2 resources`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats a duration: to a tenth of a second under 10 seconds, to a second under an hour, and
/// otherwise to a minute.
pub(crate) fn length(length: Duration) -> String {
    match length.as_secs() {
        0..10 => format!("{:.1}s", length.as_secs_f64()),
        seconds @ 10..3600 => Interval::from_secs(seconds).to_string(),
        seconds => Interval::from_secs(seconds / 60 * 60).to_string(),
    }
}

/// Formats a time, followed by how far it is from `now`.
pub(crate) fn moment(at: Timestamp, now: Timestamp) -> String {
    if at > now {
        format!("{at:.0} (in {})", length(at.since(now)))
    } else {
        format!("{at:.0} ({} ago)", length(now.since(at)))
    }
}
