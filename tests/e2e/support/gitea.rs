//! A real Gitea of a test's own, with one user and one private repository.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Process, Sandbox, eventually, server_variable};

pub(crate) const USER: &str = "platform";
pub(crate) const PASSWORD: &str = "hunter2-gitea";
pub(crate) const REPOSITORY: &str = "platform/estate";

pub(crate) struct Gitea {
    _process: Process,
    address: String,
}

impl Gitea {
    pub(crate) fn start(sandbox: &Sandbox) -> Self {
        let address = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let (home, port) = (sandbox.file("gitea"), address.port());
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://{address}/\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 30000\n\
             [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\n[cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Warn\n"
        );
        sandbox.write("gitea/custom/conf/app.ini", &settings);
        let gitea = |line: &str| {
            let mut command = sandbox.program(server_variable("TEST_GITEA"));
            command
                .env("HOME", &home)
                .env("GITEA_WORK_DIR", &home)
                .env("USER", "gitea")
                .args(line.split(' '));
            command
        };
        let user = format!(
            "admin user create --admin --username {USER} --password {PASSWORD} --email platform@example.test"
        );
        for line in ["migrate", &user] {
            let output = gitea(line).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        let gitea = Self {
            _process: sandbox.start(gitea("web")),
            address: address.to_string(),
        };
        eventually("Gitea listens", || {
            reqwest::blocking::get(gitea.api() + "/version").is_ok()
        });
        let repository = json!({"name": "estate", "private": true, "default_branch": "main"});
        gitea.call(Method::POST, "/user/repos", repository);
        gitea
    }

    pub(crate) fn api(&self) -> String {
        format!("http://{}/api/v1", self.address)
    }

    /// The repository's URL, with its password.
    pub(crate) fn url(&self) -> String {
        format!("http://{USER}:{PASSWORD}@{}/{REPOSITORY}.git", self.address)
    }

    pub(crate) fn try_call(
        &self,
        method: Method,
        route: &str,
        body: Value,
    ) -> Result<Value, String> {
        let request = reqwest::blocking::Client::new().request(method, self.api() + route);
        let reply = request
            .basic_auth(USER, Some(PASSWORD))
            .json(&body)
            .send()
            .unwrap();
        let (status, text) = (reply.status(), reply.text().unwrap());
        if status.is_success() {
            Ok(text.parse().unwrap_or_default())
        } else {
            Err(format!("{route}: {status} {text}"))
        }
    }

    #[track_caller]
    pub(crate) fn call(&self, method: Method, route: &str, body: Value) -> Value {
        self.try_call(method, route, body).unwrap()
    }

    /// Calls a route under the repository's.
    #[track_caller]
    pub(crate) fn post(&self, route: &str, body: Value) -> Value {
        self.call(Method::POST, &format!("/repos/{REPOSITORY}/{route}"), body)
    }

    /// Opens a pull request from `branch`, and merges it once Gitea has checked it.
    pub(crate) fn merge(&self, branch: &str, title: &str) {
        let mut pull = Value::Null;
        let pulls = format!("/repos/{REPOSITORY}/pulls");
        eventually("the pull request", || {
            let opened = self.try_call(
                Method::POST,
                &pulls,
                json!({"head": branch, "base": "main", "title": title}),
            );
            opened.map(|opened| pull = opened).is_ok()
        });
        let route = format!("{pulls}/{}/merge", pull["number"]);
        eventually("the merge", || {
            self.try_call(Method::POST, &route, json!({"Do": "squash"}))
                .is_ok()
        });
    }
}
