//! A directory with its own declarations, store and queue, and the real binary to run in it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use trimtab_backends::{Clock, IfMissing, Queue, QueueAddress, Store, StoreAddress, SystemClock};

use super::{Setup, eventually, path};

pub(crate) struct Sandbox {
    dir: TempDir,
    /// Of its table and its queue.
    #[cfg(feature = "servers")]
    pub(crate) name: String,
    pub(crate) env: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} in:\n{}{}",
            self.out,
            self.err
        );
        self
    }

    pub(crate) fn json(&self) -> Value {
        self.out.parse().unwrap()
    }
}

impl Sandbox {
    pub(crate) fn local() -> Self {
        Self::uninitialised(Setup::Sqlite)
    }

    pub(crate) fn new(setup: Setup) -> Self {
        let sandbox = Self::uninitialised(setup);
        sandbox.ok("init");
        sandbox
    }

    pub(crate) fn uninitialised(setup: Setup) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let name = format!("test-{}", SystemClock.fresh_id());
        let is_passed_on = |(name, _): &(String, String)| {
            name == "PATH" || (setup != Setup::Sqlite && name.starts_with("AWS_"))
        };
        let mut env: BTreeMap<_, _> = std::env::vars().filter(is_passed_on).collect();
        let (store, queue) = setup.addresses(dir.path(), &name);
        let settings = [
            ("TRIMTAB_STORE", &*store),
            ("TRIMTAB_QUEUE", &queue),
            ("TRIMTAB_ALLOW_COMMANDS", "true"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        env.extend(settings.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let sandbox = Self {
            dir,
            #[cfg(feature = "servers")]
            name,
            env,
        };
        sandbox.write("control/journal", "");
        sandbox.module("");
        sandbox
    }

    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        self.env.insert(name.to_owned(), value.to_string());
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.file(name).parent().unwrap()).unwrap();
        fs::write(self.file(name), content).unwrap();
    }

    /// Replaces the first `old` in a file.
    #[track_caller]
    pub(crate) fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "no {old:?} in {name}");
        self.write(name, &self.read(name).replacen(old, new, 1));
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap_or_default()
    }

    /// Declares the tests' Module; `rest` is more of its YAML, and may start with more of `env`.
    pub(crate) fn module(&self, rest: &str) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/support/module.sh");
        let retry = if rest.contains("retry:") {
            ""
        } else {
            "retry: {initial: 50ms, max: 100ms, attempts: 2}"
        };
        let control = self.file("control");
        let text = format!(
            "kind: Module\ntype: test/thing\ncommand: [{script:?}]\n{retry}\nenv:\n  CONTROL: {control:?}\n{rest}\n"
        );
        self.write("source/module.yaml", &text);
    }

    pub(crate) fn declare(&self, resources: &[String]) {
        self.write("source/resources.yaml", &resources.concat());
    }

    /// Tells the module to `hold` or `fail`, as in `hold-db`.
    pub(crate) fn switch(&self, name: &str, on: bool) {
        let file = format!("control/{name}");
        if on {
            self.write(&file, "")
        } else {
            fs::remove_file(self.file(&file)).unwrap()
        }
    }

    pub(crate) fn script(&self, name: &str, shell: &str) {
        self.write(&format!("control/script-{name}"), shell);
    }

    pub(crate) fn journal(&self) -> Vec<String> {
        // A line that is being appended may be seen in part.
        let text = self.read("control/journal");
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(str::to_owned)
            .collect()
    }

    /// Each run as `name Action generation`, in the order of starting.
    pub(crate) fn runs(&self) -> Vec<String> {
        self.journal()
            .iter()
            .filter_map(|line| line.strip_prefix("start "))
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    pub(crate) fn await_runs(&self, count: usize) {
        eventually(&format!("{count} runs"), || self.runs().len() >= count);
    }

    pub(crate) fn input(&self, name: &str) -> Value {
        self.read(&format!("control/input-{name}")).parse().unwrap()
    }

    /// The module's, then its supervisor's.
    pub(crate) fn pids(&self, name: &str) -> Vec<u32> {
        self.read(&format!("control/pids-{name}"))
            .split_whitespace()
            .map(|pid| pid.parse().unwrap())
            .collect()
    }

    pub(crate) fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .envs(&self.env)
            .current_dir(self.dir.path())
            .stdin(Stdio::null());
        command
    }

    /// `line` is split at spaces.
    fn trimtab(&self, line: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_trimtab"));
        command.args(line.split_whitespace());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        let output = self.trimtab(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn exits(&self, code: i32, line: &str) -> Ran {
        let ran = self.run(line);
        assert_eq!(
            ran.code,
            Some(code),
            "trimtab {line}\n{}{}",
            ran.out,
            ran.err
        );
        ran
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> Ran {
        self.exits(0, line)
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        self.ok(&format!("{line} -o json")).json()
    }

    /// One field of each row.
    #[track_caller]
    pub(crate) fn column(&self, line: &str, field: &str) -> Vec<Value> {
        self.json(line)
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[field].clone())
            .collect()
    }

    #[track_caller]
    pub(crate) fn up(&self, code: i32) -> Ran {
        self.exits(code, "up source --timeout 120s")
    }

    #[track_caller]
    pub(crate) fn wait(&self, code: i32) -> Ran {
        self.exits(code, "wait --timeout 120s")
    }

    pub(crate) fn status(&self, name: &str) -> Value {
        self.json(&format!("status {}", path(name)))[0].clone()
    }

    #[track_caller]
    pub(crate) fn await_phase(&self, path: &str, phase: &str) -> String {
        let mut row = Value::Null;
        eventually(&format!("{path} is {phase}"), || {
            row = self.json(&format!("status {path}"))[0].clone();
            row["phase"] == phase
        });
        row["reason"].as_str().unwrap().to_owned()
    }

    /// Changes a record as only the passing of time would.
    pub(crate) fn age(
        &self,
        path: &str,
        change: impl Fn(&mut trimtab_schemas::Record) -> Option<()>,
    ) {
        super::block_on(async {
            let store = self.store().await;
            let record = store
                .get(&path.parse().unwrap())
                .await
                .unwrap()
                .unwrap()
                .unwrap();
            let changed = |record: &trimtab_schemas::Record| {
                let mut record = record.clone();
                change(&mut record).map(|()| record)
            };
            trimtab_backends::store::records::update(&*store, &SystemClock, record, changed)
                .await
                .unwrap();
        });
    }

    #[cfg(feature = "servers")]
    pub(crate) fn end_lease(&self, path: &str) {
        self.age(path, |record| {
            let trimtab_schemas::Place::Worker(lease) = &mut record.run.as_mut()?.place else {
                return None;
            };
            (lease.until, record.due.as_mut()?.at) = Default::default();
            Some(())
        });
    }

    pub(crate) fn spawn(&self, line: &str) -> Process {
        self.start(self.trimtab(line))
    }

    pub(crate) fn start(&self, mut command: Command) -> Process {
        let log = self.file(&format!("process-{}.log", SystemClock.fresh_id()));
        let file = File::create(&log).unwrap();
        Process {
            child: command
                .stdout(file.try_clone().unwrap())
                .stderr(file)
                .spawn()
                .unwrap(),
            log,
        }
    }

    pub(crate) fn worker(&self) -> Process {
        self.spawn("worker --sweep-interval 1s --listen 127.0.0.1:0")
    }

    pub(crate) async fn store(&self) -> Arc<dyn Store> {
        StoreAddress::parse(&self.env["TRIMTAB_STORE"], self.dir.path())
            .unwrap()
            .open(IfMissing::Create)
            .await
            .unwrap()
    }

    pub(crate) async fn queue(&self) -> Arc<dyn Queue> {
        QueueAddress::parse(&self.env["TRIMTAB_QUEUE"], self.dir.path())
            .unwrap()
            .open(IfMissing::Create)
            .await
            .unwrap()
    }
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Killed with SIGKILL when dropped.
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn await_log(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), || {
            self.log().contains(text)
        });
    }

    /// For a process that was told to listen on port 0.
    #[track_caller]
    pub(crate) fn url(&self) -> String {
        self.await_log("address=");
        format!(
            "http://{}",
            self.log()
                .split("address=")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
        )
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, line: &str) {
        eventually(line, || {
            reqwest::blocking::get(self.url() + "/metrics")
                .unwrap()
                .text()
                .unwrap()
                .contains(line)
        });
    }

    pub(crate) fn signal(&self, which: Signal) {
        signal(self.child.id(), which);
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        eventually("an exit", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    pub(crate) fn terminate(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.exit_code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}
