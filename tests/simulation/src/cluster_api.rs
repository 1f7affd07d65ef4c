//! As much of the Kubernetes API as the Job runner uses, behind a real `kube` client.

use std::convert::Infallible;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::client::Body;
use serde_json::{Value, json};

use super::cluster::{Pod, SOME_TIME, uid_of};
use super::process::Process;
use super::world::World;

pub(super) const NAMESPACE: &str = "jobs";

type Reply = (u16, BoxStream<'static, String>);

pub(super) fn client(process: &Process) -> kube::Client {
    let process = process.clone();
    let serve = move |request: Request<Body>| {
        let process = process.clone();
        // In a task of its own, a request lands even if its caller has stopped waiting.
        let answered = tokio::spawn(async move {
            let (head, body) = request.into_parts();
            let body =
                serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
            if head
                .uri
                .query()
                .is_some_and(|query| query.contains("dryRun"))
            {
                return reply(201, body);
            } else if head.method != http::Method::GET {
                process.before_a_write().await;
            }
            let answer = move |world: &mut World| {
                world.answer(
                    head.method.as_str(),
                    head.uri.path(),
                    head.uri.query().unwrap_or_default(),
                    body,
                )
            };
            process
                .call(answer)
                .await
                .unwrap_or_else(|_| refusal(500, "InternalError"))
        });
        async move {
            let (code, text) = answered.await?;
            let frames = text.map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
            Ok::<_, tokio::task::JoinError>(
                Response::builder()
                    .status(code)
                    .body(StreamBody::new(frames))
                    .unwrap(),
            )
        }
    };
    kube::Client::new(tower::service_fn(serve), NAMESPACE)
}

fn reply(code: u16, body: impl ToString) -> Reply {
    (code, stream::iter([body.to_string()]).boxed())
}

fn refusal(code: u16, reason: &str) -> Reply {
    reply(
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason}),
    )
}

fn list(items: Value) -> Reply {
    reply(
        200,
        json!({"metadata": {"resourceVersion": "1"}, "items": items}),
    )
}

fn pod_object((name, pod): (&String, &Pod)) -> Value {
    let (phase, state) = match pod.succeeded {
        None => ("Running", json!({"running": {}})),
        Some(true) => ("Succeeded", json!({"terminated": {"exitCode": 0}})),
        Some(false) => ("Failed", json!({"terminated": {"exitCode": 1}})),
    };
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": pod.job});
    json!({
        "metadata": {"name": name, "uid": name, "ownerReferences": [owner], "deletionTimestamp": pod.is_being_deleted.then_some(SOME_TIME)},
        "status": {"phase": phase, "containerStatuses": [{"name": "job", "state": state}]},
    })
}

impl World {
    fn answer(&mut self, method: &str, path: &str, query: &str, mut body: Value) -> Reply {
        let mut parts = path
            .split_once("/namespaces/")
            .unwrap()
            .1
            .split('/')
            .skip(1);
        let (kind, name) = (
            parts.next().unwrap(),
            parts
                .next()
                .or(body["metadata"]["name"].as_str())
                .map(str::to_owned),
        );
        let Some(name) = name else {
            return self.list(kind, query);
        };
        if method != "GET" {
            self.note(format_args!("API {method} {kind} {name}"));
        }
        if kind == "pods" {
            let Some(pod) = self.cluster.pods.get_key_value(&name) else {
                return refusal(404, "NotFound");
            };
            if method == "GET" {
                return reply(200, &pod.1.log);
            }
            let (object, run, now) = (pod_object(pod), pod.1.run, self.now());
            self.judge.stopped_by_a_worker(run, now);
            self.delete_pod(name);
            return reply(200, object);
        }
        let (is_job, fresh) = (kind == "jobs", self.fresh_id());
        let objects = if is_job {
            &mut self.cluster.jobs
        } else {
            &mut self.cluster.secrets
        };
        let Some(object) = objects.get_mut(&name) else {
            if method != "POST" {
                return refusal(404, "NotFound");
            }
            (body["metadata"]["uid"], body["metadata"]["resourceVersion"]) =
                (json!(fresh), json!("1"));
            let template = body
                .pointer_mut("/spec/template")
                .map(|template| std::mem::replace(template, json!({})));
            objects.insert(name, body.clone());
            if let Some(template) = template {
                self.cluster.templates.insert(fresh.to_string(), template);
                self.admit(&body);
            }
            return reply(201, body);
        };
        let expected = body["preconditions"]["uid"]
            .as_str()
            .or(body["metadata"]["uid"].as_str());
        if method == "POST" || expected.is_some_and(|uid| uid != uid_of(object)) {
            return refusal(409, "Conflict");
        }
        let answer = reply(200, &object);
        match (method, is_job) {
            ("PATCH", true) if object["spec"]["suspend"] == true => {
                object["spec"]["suspend"] = body["spec"]["suspend"].take();
                let added = body["metadata"]["annotations"].as_object().unwrap().clone();
                object["metadata"]["annotations"]
                    .as_object_mut()
                    .unwrap()
                    .extend(added);
                let job = object.clone();
                self.admit(&job);
            }
            ("DELETE", true) => {
                let (uid, now) = (uid_of(object).to_owned(), self.now());
                for pod in self.cluster.pods.values().filter(|pod| pod.job == uid) {
                    self.judge.stopped_by_a_worker(pod.run, now);
                }
                self.delete_job(&name, body["propagationPolicy"] == "Foreground");
            }
            ("DELETE", false) => drop(objects.remove(&name)),
            _ => {}
        }
        answer
    }

    fn list(&mut self, kind: &str, query: &str) -> Reply {
        match kind {
            "jobs" if query.contains("watch=true") => {
                let (watcher, events) = futures::channel::mpsc::unbounded();
                self.cluster.watchers.push(watcher);
                (200, events.boxed())
            }
            "jobs" => list(self.cluster.jobs.values().cloned().collect()),
            "pods" => list(
                self.cluster
                    .pods
                    .iter()
                    .filter(|(_, pod)| query.contains(&pod.job))
                    .map(pod_object)
                    .collect(),
            ),
            _ => list(json!([])),
        }
    }
}
