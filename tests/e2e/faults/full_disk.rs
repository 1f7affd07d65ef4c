//! A home, with its SQLite file and its runs, on a file system that really fills up.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::estate::Estate;
use super::{demand_a_clean_verdict, use_the_judged_module};
use crate::support::{Sandbox, eventually};

const INSIDE: &str = "TEST_IN_MOUNT_NAMESPACE";

/// Runs the calling test again, in a mount namespace that ends with it.
fn in_a_mount_namespace(test: fn()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let output = Command::new("unshare")
        .args(["--map-root-user", "--mount"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(text.contains("test result: ok. 1 passed"), "{text}");
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(dir: PathBuf) -> Self {
        fs::create_dir(&dir).unwrap();
        let mount = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=32m", "tmpfs"])
            .arg(&dir)
            .status();
        assert!(mount.unwrap().success());
        Self(dir)
    }

    /// It is full until the files are dropped. They include all that is there, so deleting frees nothing.
    fn fill(&self) -> Vec<File> {
        let mut files: Vec<_> = files_under(&self.0.join("runs"))
            .iter()
            .flat_map(File::open)
            .collect();
        let mut ballast = tempfile::tempfile_in(&self.0).unwrap();
        assert_eq!(
            io::copy(&mut io::repeat(1), &mut ballast)
                .unwrap_err()
                .kind(),
            ErrorKind::StorageFull
        );
        files.push(ballast);
        files
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

#[test]
fn a_full_disk_refuses_changes_and_loses_no_result() {
    in_a_mount_namespace(|| {
        let sandbox = Sandbox::local();
        let disk = SmallDisk::at(sandbox.file(".trimtab"));
        let count = |name| {
            files_under(&disk.0)
                .iter()
                .filter(|file| file.ends_with(name))
                .count()
        };
        use_the_judged_module(&sandbox);
        let mut estate = Estate::of(20);
        let roots = estate
            .things
            .values()
            .filter(|thing| thing.parents.is_empty())
            .count();
        estate.declare(&sandbox);
        sandbox.switch("hold", true);
        sandbox.ok("apply source");
        let mut workers = [sandbox.worker(), sandbox.worker()];
        eventually("every root has written its outputs", || {
            let is_written = |file: &&PathBuf| {
                file.ends_with("output.json") && fs::metadata(file).unwrap().len() > 0
            };
            files_under(&disk.0).iter().filter(is_written).count() == roots
        });

        let ballast = disk.fill();
        sandbox.switch("hold", false);
        // A supervisor removes its run's input just before it saves the result.
        eventually("the runs have ended", || count("input.json") == 0);
        // SQLite's log may have room left for a while, and what is accepted then counts.
        let (mut round, mut refusal) = (0, None);
        eventually("a change is refused", || {
            estate.change(round);
            estate.declare(&sandbox);
            round += 1;
            refusal = Some(sandbox.run("apply source")).filter(|ran| ran.code != Some(0));
            refusal.is_some()
        });
        assert_eq!(
            refusal
                .unwrap()
                .says("disk is full")
                .says("trimtab.db")
                .code,
            Some(1)
        );
        workers
            .iter()
            .for_each(|worker| worker.await_log("disk is full"));
        sandbox.ok("status");
        std::thread::sleep(Duration::from_secs(3));

        drop(ballast);
        sandbox.ok("apply source");
        demand_a_clean_verdict(&sandbox, &estate);
        for name in estate.things.keys() {
            let results = sandbox.json(&format!("history {}", crate::support::path(name)));
            assert!(!results.to_string().contains("failed"), "{results}");
        }
        assert_eq!(
            workers.each_mut().map(|worker| worker.terminate()),
            [Some(0); 2]
        );
        let database = rusqlite::Connection::open(disk.0.join("trimtab.db")).unwrap();
        let check =
            database.pragma_query_value(None, "integrity_check", |row| row.get::<_, String>(0));
        assert_eq!(check.unwrap(), "ok");
    });
}
