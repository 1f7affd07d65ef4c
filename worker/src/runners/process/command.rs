//! Makes a module's files and command line, as the module contract gives them.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{Access, access};
use rustix::io::Errno;
use trimtab_backends::files;
use trimtab_schemas::{Program, aws};
use trimtab_sdk::Invocation;

/// A module that is ready to be started.
pub(super) struct Prepared {
    program: PathBuf,
    argv: Vec<String>,
    dir: PathBuf,
    env: Vec<(OsString, OsString)>,
}

impl Prepared {
    pub(super) fn new(invocation: &Invocation, scratch: &Path) -> io::Result<Self> {
        let (argv, dir) = match (&invocation.module.program, &invocation.driver_command) {
            (Program::Command { argv, dir }, _) => (argv.clone(), dir.clone()),
            (_, Some(command)) => (
                vec![own_program()?.display().to_string(), command.clone()],
                PathBuf::from("/"),
            ),
            _ => return Err(io::Error::other("its Module has no command to run")),
        };
        if !dir.is_dir() {
            return Err(io::Error::other(format!(
                "its folder {} is not on this host",
                dir.display()
            )));
        }
        let declared = &invocation.resolved.env;
        let search = declared
            .get("PATH")
            .map(OsString::from)
            .or_else(|| std::env::var_os("PATH"));
        let program = find(argv.first().map_or("", String::as_str), &dir, search)?;

        let (input, work) = (scratch.join("input.json"), scratch.join("work"));
        files::create_private_dir(&work)?;
        files::open_private(&input)?.write_all(invocation.resolved.input.as_bytes())?;

        let mut env = Vec::from_iter(
            std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)),
        );
        if let Some(text) = declared.get(&[aws::OWN, aws::CREDENTIALS].concat()) {
            files::open_private(&scratch.join("credentials"))?.write_all(text.as_bytes())?;
            env.push((
                "AWS_SHARED_CREDENTIALS_FILE".into(),
                scratch.join("credentials").into(),
            ));
        }
        env.push(("PWD".into(), dir.clone().into()));
        env.extend(
            declared
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        env.extend(
            invocation
                .contract_variables()
                .map(|(name, value)| (name.into(), value.into())),
        );
        env.extend([
            ("INPUT_FILE".into(), input.into()),
            ("WORK".into(), work.into()),
        ]);
        Ok(Self {
            program,
            argv,
            dir,
            env,
        })
    }

    /// Starts the module as the leader of a new process group. The pipe carries its standard output
    /// and standard error.
    pub(super) fn start(&self) -> io::Result<(Child, PipeReader)> {
        match self.spawn(&mut Command::new(&self.program)) {
            // The file is a script with no `#!` line. Run it with `sh`, as a shell would.
            Err(error)
                if Errno::from_io_error(&error) == Some(Errno::NOEXEC)
                    && is_text(&self.program) =>
            {
                self.spawn(Command::new("/bin/sh").arg(&self.program))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(io::Error::other(format!(
                    "the interpreter that {} names is not on this host",
                    self.program.display()
                )))
            }
            started => started,
        }
    }

    /// Gives `command` the module's folder and environment.
    pub(super) fn surround(&self, command: &mut Command) {
        command
            .current_dir(&self.dir)
            .env_clear()
            .envs(self.env.iter().cloned());
    }

    /// The program and its arguments.
    pub(super) fn line(&self) -> impl Iterator<Item = &OsStr> {
        [self.program.as_os_str()]
            .into_iter()
            .chain(self.argv.iter().skip(1).map(OsStr::new))
    }

    fn spawn(&self, command: &mut Command) -> io::Result<(Child, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        self.surround(command.args(self.line().skip(1)).process_group(0));
        Ok((
            command
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn()?,
            reader,
        ))
    }
}

fn is_text(file: &Path) -> bool {
    let mut start = Vec::new();
    File::open(file)
        .and_then(|file| file.take(256).read_to_end(&mut start))
        .is_ok()
        && !start.contains(&0)
}

fn is_inherited(name: &str) -> bool {
    matches!(name, "PATH" | "HOME" | "LANG" | "LANGUAGE") || name.starts_with("LC_")
}

pub(super) fn own_program() -> io::Result<PathBuf> {
    // This link still leads to the running version after an upgrade has replaced the file.
    let link = Path::new("/proc/self/exe");
    if link.exists() {
        Ok(link.to_owned())
    } else {
        std::env::current_exe()
    }
}

/// Returns the file that a shell in `dir` would run for `program`, with `search` as its `PATH`.
fn find(program: &str, dir: &Path, search: Option<OsString>) -> io::Result<PathBuf> {
    let search = search.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut found: Vec<PathBuf> = match program.contains('/') {
        true => vec![dir.join(program).components().collect()],
        false => std::env::split_paths(&search)
            .map(|folder| dir.join(folder).join(program))
            .collect(),
    };
    found.retain(|file| file.is_file());
    let cause = if found.is_empty() {
        format!("there is no program {program}")
    } else {
        format!("{program} is not executable")
    };
    found
        .into_iter()
        .find(|file| access(file, Access::EXEC_OK).is_ok())
        .ok_or_else(|| io::Error::other(cause))
}
