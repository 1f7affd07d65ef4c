//! The clone that `trimtab follow` keeps of one branch.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use trimtab_backends::files;
use trimtab_schemas::limits;
use trimtab_sdk::mask;

use crate::{Problem, Source};

const GIT_TIMEOUT: Duration = Duration::from_secs(600);
/// git's shell expands this variable at each fetch, so rotated credentials need no restart.
const CREDENTIALS_VARIABLE: &str = "TRIMTAB_GIT_CREDENTIALS";
const PASSWORD_HELPER: &str = r#"!f() { for key in username password; do printf '%s=%s\n' $key "$(cat "$TRIMTAB_GIT_CREDENTIALS/$key")"; done; }; f"#;
const SSH_COMMAND: &str = r#"ssh -i "$TRIMTAB_GIT_CREDENTIALS/ssh-privatekey" -o UserKnownHostsFile="$TRIMTAB_GIT_CREDENTIALS/known_hosts" -o BatchMode=yes"#;

/// Where a branch is fetched from. There is no `Debug`, since the URL may hold a password.
pub struct Remote {
    url: String,
    /// The user and password in `url`, if it has any.
    login: Option<String>,
    /// The full name of the branch, such as `refs/heads/main`.
    reference: String,
    /// A folder with the files `username` and `password`, or `ssh-privatekey` and `known_hosts`.
    credentials: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum MirrorError {
    #[error("`{0}` is not a branch's name")]
    NotABranch(String),
    #[error("another `trimtab follow` is using {}", .0.display())]
    InUse(PathBuf),
    #[error("cannot use {}", .0.display())]
    Folder(PathBuf, #[source] io::Error),
    #[error("git {command} failed: {cause}")]
    Git {
        command: &'static str,
        cause: String,
    },
}

impl Remote {
    /// `branch` is taken for a branch, unless it starts with `refs/`. Git itself would prefer a tag
    /// of the same name, which people who may not push to the branch can often create.
    pub fn new(url: &str, branch: &str, credentials: Option<PathBuf>) -> Result<Self, MirrorError> {
        if branch.is_empty()
            || branch.contains(|c: char| c.is_whitespace() || ":*?[^~\\".contains(c))
        {
            return Err(MirrorError::NotABranch(branch.to_owned()));
        }
        let authority = url
            .split_once("://")
            .filter(|(scheme, _)| scheme.starts_with("http"));
        let login =
            authority.and_then(|(_, rest)| Some(rest.split('/').next()?.rsplit_once('@')?.0));
        // Git runs in the clone, where a relative path would lead elsewhere.
        let on_disk = Path::new(url).canonicalize().ok();
        let prefix = if branch.starts_with("refs/") {
            ""
        } else {
            "refs/heads/"
        };
        Ok(Self {
            url: on_disk.map_or(url.to_owned(), |path| path.to_string_lossy().into_owned()),
            login: login.map(str::to_owned),
            reference: format!("{prefix}{branch}"),
            credentials,
        })
    }

    /// The URL without its user and password. A token is often given as the user.
    pub fn public_url(&self) -> String {
        match &self.login {
            Some(login) => self.url.replacen(&format!("{login}@"), "", 1),
            None => self.url.clone(),
        }
    }

    /// The scheme, host and port of an HTTP URL.
    fn http_server(&self) -> Option<String> {
        let url = self.public_url();
        let (scheme, rest) = url
            .split_once("://")
            .filter(|(scheme, _)| scheme.starts_with("http"))?;
        Some(format!("{scheme}://{}", rest.split('/').next()?))
    }

    fn masked(&self, text: &[u8]) -> String {
        let parts = self
            .login
            .iter()
            .filter_map(|login| login.rsplit(':').next());
        mask::masked_log(
            text,
            &Vec::from_iter(parts.filter_map(mask::maskable_value)),
        )
    }
}

/// A working tree that only this process changes.
pub struct Mirror {
    remote: Remote,
    dir: PathBuf,
    _lock: File,
}

impl Mirror {
    /// Takes the clone in `dir`, which need not exist yet.
    pub fn open(remote: Remote, dir: &Path) -> Result<Self, MirrorError> {
        let failed = |error| MirrorError::Folder(dir.to_owned(), error);
        files::create_private_dir(dir).map_err(failed)?;
        let lock = files::open_private(&dir.with_extension("lock")).map_err(failed)?;
        lock.try_lock()
            .map_err(|_| MirrorError::InUse(dir.to_owned()))?;
        Ok(Self {
            remote,
            dir: dir.canonicalize().map_err(failed)?,
            _lock: lock,
        })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Fetches the branch, and returns its latest commit. The whole history is fetched, because
    /// `apply` must trace a commit back to the last one applied.
    pub async fn fetch(&self) -> Result<String, MirrorError> {
        self.remove_stale_locks();
        self.git("init", &["--quiet"]).await?;
        let Remote { url, reference, .. } = &self.remote;
        // Keeping a reference lets the next fetch ask for only what is new.
        let refspec = format!("+{reference}:refs/trimtab/followed");
        self.git("fetch", &["--quiet", "--no-tags", "--", url, &refspec])
            .await?;
        self.git("rev-parse", &["refs/trimtab/followed^{commit}"])
            .await
    }

    /// Makes the working tree hold exactly the files of `commit`.
    pub async fn check_out(&self, commit: &str) -> Result<(), MirrorError> {
        self.git("checkout", &["--quiet", "--force", "--detach", commit])
            .await?;
        self.git("clean", &["--quiet", "-ffdx"]).await?;
        if self.dir.join(".gitmodules").exists() {
            self.git("submodule", &["--quiet", "sync", "--recursive"])
                .await?;
            self.git(
                "submodule",
                &["--quiet", "update", "--init", "--recursive", "--force"],
            )
            .await?;
        }
        Ok(())
    }

    /// Refuses a source that keeps a Terraform state inside the clone, where the next checkout would
    /// remove it or put an old one back.
    pub fn check_states(&self, source: &Source) -> Result<(), Problem> {
        let is_inside = |resource: &&crate::Resource| {
            let backend = resource
                .module
                .program
                .terraform()
                .and_then(|terraform| terraform.state.backend.as_ref());
            let file = backend
                .filter(|backend| backend.kind == "local")
                .and_then(|backend| backend.settings.get("path")?.as_str());
            file.is_some_and(|file| Path::new(file).starts_with(&self.dir))
        };
        source.resources.iter().find(is_inside).map_or(Ok(()), |resource| {
            Err(resource.location.problem(format!("{} keeps its Terraform state in the repository's folder, which each new commit would overwrite; give it a remote backend", resource.path)))
        })
    }

    /// Removes the locks that a killed git has left. No other git can be running here.
    fn remove_stale_locks(&self) {
        let files = walkdir::WalkDir::new(self.dir.join(".git")).into_iter();
        let files = files
            .filter_entry(|entry| entry.file_name() != "objects")
            .flatten();
        for lock in files.filter(|file| file.path().extension().is_some_and(|end| end == "lock")) {
            let _ = std::fs::remove_file(lock.path());
        }
    }

    async fn git(&self, name: &'static str, arguments: &[&str]) -> Result<String, MirrorError> {
        let mut command = Command::new("git");
        command
            .current_dir(&self.dir)
            .env("GIT_TERMINAL_PROMPT", "0");
        command
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_INDEX_FILE");
        // A submodule's relative URL starts from `origin`. Housekeeping in the background would
        // outlive the call, and hold locks that the next one removes.
        command.args([
            "-c",
            &format!("remote.origin.url={}", self.remote.public_url()),
            "-c",
            "gc.autoDetach=false",
            "-c",
            "maintenance.autoDetach=false",
        ]);
        if let Some(folder) = &self.remote.credentials {
            command
                .env(CREDENTIALS_VARIABLE, folder)
                .env("GIT_SSH_COMMAND", SSH_COMMAND);
            command.args(["-c", "credential.helper="]);
            // Only the followed server gets the password, and not one that a submodule names.
            if let Some(server) = self.remote.http_server() {
                command.args([
                    "-c",
                    &format!("credential.{server}.helper={PASSWORD_HELPER}"),
                ]);
            }
        }
        command
            .arg(name)
            .args(arguments)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let cause = match tokio::time::timeout(GIT_TIMEOUT, command.output()).await {
            Ok(Ok(output)) if output.status.success() => {
                return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
            }
            Ok(Ok(output)) => {
                Vec::from_iter(self.remote.masked(&output.stderr).split_whitespace()).join(" ")
            }
            Ok(Err(error)) => format!("git cannot be started: {error}"),
            Err(_) => trimtab_sdk::timed_out(GIT_TIMEOUT),
        };
        Err(MirrorError::Git {
            command: name,
            cause: limits::clip(&cause, 500),
        })
    }
}
