//! Runs `tofu` or `terraform`. When the driver is asked to stop, it interrupts the tool and waits
//! for it, so that the state is saved.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::signal::unix::{self, SignalKind};
use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::terraform::{Findings, StateLock, ToolName};

use trimtab_sdk::mask;

use super::order::{LOCKING, UNLOCKED, Verdict};
use super::progress;

const MOST_OUTPUT_BYTES: u64 = 256 << 20;
const MOST_ERROR_BYTES: u64 = 1 << 20;

pub(super) struct Tool {
    pub(super) name: ToolName,
    program: PathBuf,
    dir: PathBuf,
    env: Vec<(&'static str, OsString)>,
    stops: [unix::Signal; 2],
    pub(super) was_stopped: bool,
    pub(super) workspace: Option<String>,
    /// Whether the last command, or one of its providers, was killed or crashed. The state may then
    /// lack what the command did.
    pub(super) has_crashed: bool,
    /// Whether an error of the last command points at a line of the code.
    has_blamed_code: bool,
    /// Secrets that only the state still holds. The worker does not know them, so they are masked here
    /// in the tool's errors.
    pub(super) former_secrets: Vec<String>,
}

/// Reads at most `most` bytes of `stream`. The rest is read and dropped, so that the tool never
/// blocks.
async fn read_up_to(stream: Option<impl AsyncRead + Unpin>, most: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        let _ = (&mut stream).take(most).read_to_end(&mut bytes).await;
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
    bytes
}

fn lock_in(errors: &str) -> Option<StateLock> {
    let info = errors.split_once("Lock Info:")?.1;
    let field = |name: &str| {
        info.lines()
            .find_map(|line| line.trim().strip_prefix(name))
            .map(|value| trimtab_schemas::limits::clip(value.trim(), 300))
    };
    let created = field("Created:")?;
    let [day, time, offset, ..] = created.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(StateLock {
        id: field("ID:")?,
        who: field("Who:")?,
        created_at: format!("{day}T{time}{offset}").parse().ok()?,
    })
}

/// Returns a verdict that names the lock, if `errors` says that the state is locked.
pub(super) fn locked_out(errors: &str) -> Option<Verdict> {
    let lock = lock_in(errors)?;
    let cause = format!(
        "its state is locked: lock {} was taken by {} at {:.0}",
        lock.id, lock.who, lock.created_at
    );
    Some(Verdict {
        findings: Box::new(Findings {
            lock: Some(lock),
            ..Findings::default()
        }),
        ..cause.into()
    })
}

/// The beginnings of errors that reject a variable's value. A retry would not help.
const VARIABLE_ERRORS: [&str; 2] = [
    "Invalid value for variable",
    "Invalid value for input variable",
];
/// The beginnings of other errors that follow from the code and its variables alone.
const CODE_ERRORS: [&str; 5] = [
    "No value for required variable",
    "Required variable not set",
    "Unsupported OpenTofu Core version",
    "Unsupported Terraform Core version",
    "Instance cannot be destroyed",
];

/// Whether a retry would fail in the same way. `first` is the first error's summary, and `all` is
/// the tool's whole standard error, where `init` puts the same preface before any error about
/// invalid code.
fn is_permanent(first: &str, all: &str) -> bool {
    VARIABLE_ERRORS
        .iter()
        .chain(&CODE_ERRORS)
        .any(|start| first.starts_with(start))
        || all.contains("configuration must be valid before")
}

impl Tool {
    /// Whether `validate`, which asks no remote system, rejects the code.
    pub(super) async fn finds_code_invalid(&mut self) -> bool {
        // `validate` also fails if a provider cannot be started, but no such error points at a line
        // of the code.
        !self.was_stopped
            && self.run(&["validate", "-no-color"]).await.is_err()
            && self.has_blamed_code
    }

    pub(super) fn find(
        name: Option<ToolName>,
        dir: PathBuf,
        env: Vec<(&'static str, OsString)>,
    ) -> Result<Self, Verdict> {
        let folders = Vec::from_iter(std::env::split_paths(
            &std::env::var_os("PATH").unwrap_or_default(),
        ));
        let (names, absence): (&[&str], _) = match name {
            Some(ToolName::Tofu) => (
                &["tofu"],
                "its Module's `tool` is tofu, which is not on the PATH",
            ),
            Some(ToolName::Terraform) => (
                &["terraform"],
                "its Module's `tool` is terraform, which is not on the PATH",
            ),
            None => (
                &["tofu", "terraform"],
                "neither `tofu` nor `terraform` is on the PATH",
            ),
        };
        let mut candidates = names
            .iter()
            .flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
        let program = candidates
            .find(|file| file.is_file())
            .ok_or(absence.to_owned())?;
        Ok(Self {
            name: if program.ends_with("tofu") {
                ToolName::Tofu
            } else {
                ToolName::Terraform
            },
            former_secrets: Vec::new(),
            program,
            dir,
            env,
            was_stopped: false,
            workspace: None,
            has_crashed: false,
            has_blamed_code: false,
            stops: [
                unix::signal(SignalKind::terminate())?,
                unix::signal(SignalKind::interrupt())?,
            ],
        })
    }

    /// Returns a command that runs `program` in the root, with the tool's environment.
    pub(super) fn surrounded(&self, program: &Path) -> std::process::Command {
        let mut command = std::process::Command::new(program);
        command
            .current_dir(&self.dir)
            .envs(self.env.iter().cloned())
            .env("CHECKPOINT_DISABLE", "1");
        command.env_remove("TF_WORKSPACE").env_remove("TF_DATA_DIR");
        command.envs(self.workspace.iter().map(|name| ("TF_WORKSPACE", name)));
        for (name, _) in self.env.iter().filter(|(_, value)| value.is_empty()) {
            command.env_remove(name);
        }
        command
    }

    /// Runs one command of the tool, and returns its standard output. A plan shows values, so of
    /// that output only the [`progress`] of a real plan or an apply is logged.
    pub(super) async fn run(&mut self, arguments: &[&str]) -> Result<Vec<u8>, Verdict> {
        // Saving the state is all that may follow a stop.
        if self.was_stopped && arguments[0] != "state" {
            return Err("interrupted".to_owned().into());
        }
        let is_locking =
            ["plan", "apply"].contains(&arguments[0]) && !arguments.contains(&"-lock=false");
        let locking = is_locking.then(|| format!("{LOCKING}{}", SystemClock.now()));
        locking.iter().for_each(|line| println!("{line}"));
        let mut command = Command::from(self.surrounded(&self.program));
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stderr(Stdio::piped());
        command.envs([("TF_IN_AUTOMATION", "1"), ("TF_INPUT", "0")]);
        let long = self
            .former_secrets
            .iter()
            .filter_map(|text| mask::maskable_value(text));
        let masker = mask::Masker::new(&Vec::from_iter(long));
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let (pid, streams) = (
            child.id().and_then(|id| Pid::from_raw(id as i32)),
            (child.stdout.take(), child.stderr.take()),
        );
        let mut ended = std::pin::pin!(async {
            tokio::join!(
                async {
                    match (streams.0, &locking) {
                        (Some(stream), Some(locking)) if !arguments.contains(&"-help") => {
                            progress::relay(stream, &masker, locking).await;
                            Vec::new()
                        }
                        (stream, _) => read_up_to(stream, MOST_OUTPUT_BYTES).await,
                    }
                },
                read_up_to(streams.1, MOST_ERROR_BYTES),
                child.wait()
            )
        });
        let [terminate, interrupt] = &mut self.stops;
        let ((output, errors, status), was_stopped) = tokio::select! {
            biased;
            _ = async { tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} } } => {
                println!("interrupting `{}`, so that it saves its state", arguments[0]);
                // Send only one signal: a second would make the tool exit without saving.
                let _ = pid.map(|pid| kill_process(pid, Signal::INT));
                (ended.await, true)
            }
            ended = &mut ended => (ended, false),
        };
        let (status, errors) = (status?, String::from_utf8_lossy(&errors));
        self.was_stopped |= was_stopped;
        self.has_crashed =
            !matches!(status.code(), Some(0 | 1)) || errors.contains("Plugin did not respond");
        let place = errors.lines().find_map(|line| {
            line.strip_prefix("  on ")
                .filter(|rest| rest.contains(" line "))
        });
        let place = place
            .and_then(|place| place.split([',', ':']).next())
            .map(|place| format!(" ({place})"));
        self.has_blamed_code = !self.has_crashed && place.is_some();
        let place = place.unwrap_or_default();
        if is_locking
            && matches!(status.code(), Some(0 | 1))
            && !errors.contains("releasing the state lock")
        {
            println!("{UNLOCKED}");
        }
        if status.success() && !was_stopped {
            return Ok(output);
        }
        let errors = masker.masked(&errors);
        println!("{}", errors.trim());
        Err(
            match (
                locked_out(&errors),
                errors.lines().find_map(|line| line.strip_prefix("Error: ")),
            ) {
                (Some(verdict), _) => verdict,
                (None, _) if was_stopped => "interrupted".to_owned().into(),
                (None, _) if status.code().is_none() => {
                    format!("{} ended with {status}", arguments[0]).into()
                }
                (None, Some(error)) if arguments[0] != "apply" && is_permanent(error, &errors) => {
                    Verdict {
                        is_certain: !VARIABLE_ERRORS.iter().any(|start| error.starts_with(start)),
                        ..super::order::refused(format!("{} failed: {error}{place}", arguments[0]))
                    }
                }
                (None, error) => format!(
                    "{} failed: {}{place}",
                    arguments[0],
                    error.unwrap_or("see its log")
                )
                .into(),
            },
        )
    }

    pub(super) async fn workspaces(&mut self) -> Result<Vec<String>, Verdict> {
        let list = self.run(&["workspace", "list"]).await?;
        let list = String::from_utf8_lossy(&list);
        let names = list
            .lines()
            .filter_map(|line| line.strip_prefix("  ").or(line.strip_prefix("* ")));
        Ok(names
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect())
    }
}
