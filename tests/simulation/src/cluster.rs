//! A cluster's Job controller, garbage collector and kubelet, each of which takes its time, and the module.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::channel::mpsc::UnboundedSender;
use serde_json::{Value, json};
use trimtab_schemas::job::outputs_secret_name;
use trimtab_schemas::{Action, Id, StatePath};

use super::judge::Execution;
use super::moves::first_path;
use super::secrets::MARKER;
use super::world::World;

const LONGEST_RUN: Duration = Duration::from_secs(60);
const LONGEST_REACTION: Duration = Duration::from_secs(20);
pub(super) const SOME_TIME: &str = "2027-01-15T08:00:00Z";

pub(super) struct Pod {
    pub(super) job: String,
    pub(super) run: Id,
    pub(super) succeeded: Option<bool>,
    pub(super) is_being_deleted: bool,
    pub(super) log: String,
}

#[derive(Default)]
pub(super) struct Cluster {
    pub(super) jobs: BTreeMap<String, Value>,
    /// Each Job's Pod template, by uid. Workers never read it back, and it is most of the text to parse.
    pub(super) templates: BTreeMap<String, Value>,
    /// By name, which is also the uid.
    pub(super) pods: BTreeMap<String, Pod>,
    pub(super) secrets: BTreeMap<String, Value>,
    pub(super) watchers: Vec<UnboundedSender<String>>,
    /// Their module fails every time.
    pub(super) broken: BTreeSet<StatePath>,
}

pub(super) fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap()
}

fn is_being_deleted(job: &Value) -> bool {
    job["metadata"]["deletionTimestamp"].is_string()
}

impl World {
    fn react(&mut self, then: impl FnOnce(&mut Self) + Send + 'static) {
        let delay = self.a_while(LONGEST_REACTION);
        self.later(delay, then);
    }

    fn job_named_by(&self, uid: &str) -> Option<String> {
        self.cluster
            .jobs
            .iter()
            .find(|(_, job)| uid_of(job) == uid)
            .map(|(name, _)| name.clone())
    }

    fn announce(&mut self, kind: &str, job: &Value) {
        if !self.chance(self.faults.lost_event) {
            let line = format!("{{\"type\":\"{kind}\",\"object\":{job}}}\n");
            self.cluster
                .watchers
                .retain(|watcher| watcher.unbounded_send(line.clone()).is_ok());
        }
    }

    fn change_job(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut job = self.cluster.jobs.remove(name).unwrap();
        change(&mut job);
        self.announce("MODIFIED", &job);
        self.cluster.jobs.insert(name.to_owned(), job);
    }

    pub(super) fn admit(&mut self, job: &Value) {
        if job["spec"]["suspend"] != true {
            let uid = uid_of(job).to_owned();
            self.react(move |world| world.start_pod(uid));
        }
    }

    fn start_pod(&mut self, job_uid: String) {
        if self
            .job_named_by(&job_uid)
            .is_none_or(|name| is_being_deleted(&self.cluster.jobs[&name]))
        {
            return;
        }
        let pod = &self.cluster.templates[&job_uid]["spec"];
        let module = pod["initContainers"]
            .get(0)
            .unwrap_or(&pod["containers"][0]);
        let variable = |name: &str| {
            let found = module["env"]
                .as_array()
                .unwrap()
                .iter()
                .find(|variable| variable["name"] == name);
            found.unwrap()["value"].as_str().unwrap()
        };
        let mounted = pod["volumes"].as_array().unwrap().last().unwrap()["secret"]["secretName"]
            .as_str()
            .unwrap();
        let Some(secret) = self.cluster.secrets.get(mounted) else {
            return self
                .judge
                .fail(format!("a Job was started without its input, {mounted}"));
        };
        let input = BASE64_STANDARD
            .decode(secret["data"]["input.json"].as_str().unwrap())
            .unwrap();
        let (run, path): (Id, StatePath) = (
            variable("TRIMTAB_RUN_ID").parse().unwrap(),
            variable("TRIMTAB_CURRENT_PATH").parse().unwrap(),
        );
        let action = if variable("ACTION") == "Apply" {
            Action::Apply
        } else {
            Action::Destroy
        };
        let execution = Execution {
            path: first_path(&path),
            action,
            generation: variable("TRIMTAB_GENERATION").parse().unwrap(),
            image: module["image"].as_str().unwrap().to_owned(),
            spec: serde_json::from_slice::<Value>(&input).unwrap()["data"].take(),
            started_at: self.now(),
            end: None,
        };
        self.note(format_args!(
            "POD starts {action} {path} generation {} run {:.8}",
            execution.generation,
            run.to_string()
        ));
        self.count(if action == Action::Apply {
            "Apply"
        } else {
            "Destroy"
        });
        let (name, log) = (self.fresh_id().to_string(), execution.spec.to_string());
        self.judge.started(run, execution);
        self.cluster.pods.insert(
            name.clone(),
            Pod {
                job: job_uid,
                run,
                succeeded: None,
                is_being_deleted: false,
                log,
            },
        );
        if !self.befalls("timeout", self.faults.hang) {
            let succeeds = !self.cluster.broken.contains(&first_path(&path))
                && !self.chance(self.faults.failure);
            let time = self.a_while(LONGEST_RUN);
            self.later(time, move |world| {
                world.end_pod(&name, &path, action, succeeds)
            });
        }
    }

    fn end_pod(&mut self, name: &str, path: &StatePath, action: Action, succeeds: bool) {
        let has_outputs =
            action == Action::Apply && ((succeeds && self.rules.reads_outputs) || self.rng.bool());
        let Some(pod) = self.cluster.pods.get_mut(name) else {
            return;
        };
        pod.succeeded = Some(succeeds);
        let (run, job_uid, now) = (pod.run, pod.job.clone(), self.now());
        self.note(format_args!("POD of {path} ends, succeeded: {succeeds}"));
        self.judge.ended(run, succeeds, has_outputs, now);
        if has_outputs {
            let (secret, encoded) = (outputs_secret_name(path), |text: String| {
                BASE64_STANDARD.encode(text)
            });
            // Only trimtab's own outputs container says which Pod it was.
            let annotations = json!({
                "trimtab/pod-uid": if self.rules.reads_outputs { name } else { "" },
                "trimtab/outputs": r#"{"run": {"sensitive": false, "json": false}}"#,
            });
            let uid = self
                .cluster
                .secrets
                .get(&secret)
                .map(|old| uid_of(old).to_owned());
            let metadata = json!({"name": secret, "uid": uid.unwrap_or_else(|| name.to_owned()), "annotations": annotations});
            let data =
                json!({"run": encoded(run.to_string()), "key": encoded(format!("{MARKER}-{run}"))});
            self.cluster
                .secrets
                .insert(secret, json!({"metadata": metadata, "data": data}));
        }
        self.react(move |world| {
            let Some(name) = world.job_named_by(&job_uid) else {
                return;
            };
            let condition =
                json!({"type": if succeeds { "Complete" } else { "Failed" }, "status": "True"});
            world.change_job(&name, |job| {
                job["status"] = json!({"conditions": [condition]})
            });
        });
    }

    /// In the foreground the Job stays for as long as it has a Pod.
    pub(super) fn delete_job(&mut self, name: &str, in_foreground: bool) {
        let uid = uid_of(&self.cluster.jobs[name]).to_owned();
        if in_foreground {
            self.change_job(name, |job| {
                job["metadata"]["deletionTimestamp"] = json!(SOME_TIME)
            });
        } else {
            self.remove_job(name);
        }
        self.react(move |world| {
            let pods = world
                .cluster
                .pods
                .iter()
                .filter(|(_, pod)| pod.job == uid)
                .map(|(name, _)| name.clone());
            Vec::from_iter(pods)
                .into_iter()
                .for_each(|pod| world.delete_pod(pod));
            world.remove_if_childless(&uid);
        });
    }

    fn remove_job(&mut self, name: &str) {
        let job = self.cluster.jobs.remove(name).unwrap();
        self.announce("DELETED", &job);
        self.react(move |world| {
            world.cluster.secrets.retain(|_, secret| {
                secret["metadata"]["ownerReferences"][0]["uid"] != uid_of(&job)
            });
        });
    }

    fn remove_if_childless(&mut self, job_uid: &str) {
        if let Some(name) = self
            .job_named_by(job_uid)
            .filter(|_| self.cluster.pods.values().all(|pod| pod.job != job_uid))
        {
            self.remove_job(&name);
        }
    }

    /// It runs on through its grace period.
    pub(super) fn delete_pod(&mut self, name: String) {
        self.cluster
            .pods
            .entry(name.clone())
            .and_modify(|pod| pod.is_being_deleted = true);
        self.react(move |world| {
            let Some(pod) = world.cluster.pods.remove(&name) else {
                return;
            };
            if pod.succeeded.is_none() {
                let now = world.now();
                world.note(format_args!(
                    "POD of run {:.8} is killed",
                    pod.run.to_string()
                ));
                world.judge.ended(pod.run, false, false, now);
            }
            world.remove_if_childless(&pod.job);
        });
    }
}
