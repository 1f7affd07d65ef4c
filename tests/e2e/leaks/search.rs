//! Gathers all that trimtab stores, sends and shows, and looks for marker values in it.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use opentelemetry_proto::tonic::trace::v1::Span;
use reqwest::Method;
use serde_json::Value;

use crate::serve::{Server, documented_operations};
use crate::support::{Process, Ran, Sandbox, path};

/// Every secret in these tests holds one. Quoting leaves letters alone, so they are found however often a
/// value has been escaped.
const MARKERS: [&str; 2] = ["hunter2", "marker"];
/// SQLite's tables: each one's name, the place that it is, and the columns beside its body.
const TABLES: [(&str, &str, &str); 4] = [
    ("records", "state table", "new.path"),
    ("items", "second table", "new.partition || new.sort"),
    ("messages", "messages", "new.lane"),
    ("dead_letters", "dead letters", "new.cause"),
];

/// Texts, each with the place where it was seen.
#[derive(Clone, Default)]
pub(super) struct Seen(Arc<Mutex<Vec<(String, String)>>>);

impl Seen {
    fn add(&self, place: &str, bytes: impl AsRef<[u8]>) {
        let (bytes, mut unzipped) = (bytes.as_ref(), Vec::new());
        let is_zipped = bytes.starts_with(&[0x1f, 0x8b]);
        if is_zipped {
            flate2::read::GzDecoder::new(bytes)
                .read_to_end(&mut unzipped)
                .unwrap();
        }
        let text = String::from_utf8_lossy(if is_zipped { &unzipped } else { bytes });
        self.0
            .lock()
            .unwrap()
            .push((place.to_owned(), text.into_owned()));
    }

    /// Each place that holds `value`, with the text around it.
    pub(super) fn find(&self, value: &str) -> Vec<(String, String)> {
        // A log that holds JSON is escaped again in a record, and once more in a DynamoDB item.
        let escape = |text: &String| {
            let quoted = Value::from(text.as_str()).to_string();
            Some(quoted[1..quoted.len() - 1].to_owned())
        };
        let escaped = std::iter::successors(Some(value.to_owned()), escape).take(4);
        // Inside a longer text, base64 spells it in one of three ways, whose ends depend on its neighbours.
        let encoded = (0..3).map(|shift| {
            let shifted = " ".repeat(shift) + value;
            BASE64_STANDARD_NO_PAD.encode(&shifted)[(shift * 8).div_ceil(6)..shifted.len() * 8 / 6]
                .to_owned()
        });
        let spellings = BTreeSet::from_iter(escaped.chain(encoded));
        let found = |(place, text): &(String, String)| {
            let at = spellings.iter().find_map(|spelling| text.find(spelling))?;
            let around =
                text.floor_char_boundary(at.saturating_sub(150))..text.ceil_char_boundary(at + 50);
            Some((place.clone(), text[around].to_owned()))
        };
        self.0.lock().unwrap().iter().filter_map(found).collect()
    }

    #[track_caller]
    pub(super) fn assert_lacks(&self, value: &str) {
        let leaks = std::collections::BTreeMap::from_iter(self.find(value));
        assert!(leaks.is_empty(), "{value} has leaked: {leaks:#?}");
    }
}

/// A sandbox with a worker. Every write to its store and queue is kept, so what is soon replaced or
/// consumed is searched too.
pub(super) struct Search {
    pub(super) sandbox: Sandbox,
    worker: Process,
    spans: Arc<Mutex<Vec<Span>>>,
    seen: Seen,
}

impl Search {
    pub(super) fn start(mut sandbox: Sandbox) -> Self {
        let (seen, (collector, spans)) = (Seen::default(), crate::traces::collector());
        sandbox.ok("init");
        if let Some(database) = database(&sandbox) {
            database
                .execute_batch("CREATE TABLE written (place, key, body)")
                .unwrap();
            for (table, place, key) in TABLES {
                for event in ["INSERT", "UPDATE"] {
                    let copy = format!(
                        "INSERT INTO written VALUES ('{place}', {key}, CAST(new.body AS BLOB))"
                    );
                    let trigger = format!(
                        "CREATE TRIGGER {table}_{event} AFTER {event} ON {table} BEGIN {copy}; END"
                    );
                    database.execute_batch(&trigger).unwrap();
                }
            }
        } else {
            #[cfg(feature = "servers")]
            tap_aws(&mut sandbox, &seen);
        }
        sandbox.set("OTEL_EXPORTER_OTLP_ENDPOINT", collector);
        sandbox.set("TRIMTAB_LOG", "trace");
        sandbox.set("TRIMTAB_QONTRACT_METRICS", true);
        Self {
            worker: sandbox.worker(),
            sandbox,
            spans,
            seen,
        }
    }

    /// Whatever its exit code.
    pub(super) fn run(&self, line: &str) -> Ran {
        let ran = self.sandbox.run(line);
        self.seen.add("commands", format!("{}{}", ran.out, ran.err));
        ran
    }

    /// Waits for all to be at rest, and looks at it as a user can. Gives what `wait` said.
    #[track_caller]
    pub(super) fn settle(&self, code: i32) -> Ran {
        let ran = self.run("wait --timeout 120s");
        assert_eq!(ran.code, Some(code), "{}{}", ran.out, ran.err);
        let server = Server::start(&self.sandbox);
        let (mut lines, mut routes) = (
            vec!["status".to_owned(), "dlq list".to_owned()],
            BTreeSet::new(),
        );
        for resource in self.sandbox.column("status", "path") {
            let resource = resource.as_str().unwrap();
            lines.extend(
                ["why", "history", "logs", "outputs"]
                    .map(|command| format!("{command} {resource}")),
            );
            let reads = documented_operations()
                .into_iter()
                .filter(|(method, _)| *method == Method::GET);
            routes.extend(reads.map(|(_, route)| route.replace(&path("db"), resource)));
        }
        for line in lines {
            self.run(&line);
            self.run(&format!("{line} -o json"));
        }
        let get = |route: &str| {
            server
                .call(Method::GET, route)
                .send()
                .unwrap()
                .text()
                .unwrap()
        };
        routes
            .iter()
            .for_each(|route| self.seen.add(&format!("route {route}"), get(route)));
        server.process.await_metric("trimtab_resources{");
        self.seen.add("metrics", get("/metrics"));
        self.seen.add(
            "metrics",
            reqwest::blocking::get(self.worker.url() + "/metrics")
                .unwrap()
                .text()
                .unwrap(),
        );
        self.seen.add("logs", server.process.log());
        ran
    }

    /// Applies the source, has every resource run, and settles.
    #[track_caller]
    pub(super) fn reconcile(&self, code: i32) -> Ran {
        if self.run("plan source -o json").json() == serde_json::json!([]) {
            self.run("request **");
        } else {
            let applied = self.run("apply source");
            assert_eq!(applied.code, Some(0), "{}", applied.err);
        }
        self.settle(code)
    }

    /// Stops the worker, which makes it export its last spans.
    pub(super) fn finish(mut self) -> Seen {
        assert_eq!(self.worker.terminate(), Some(0));
        self.seen.add("logs", self.worker.log());
        self.seen
            .add("traces", format!("{:?}", self.spans.lock().unwrap()));
        if let Some(database) = database(&self.sandbox) {
            let mut written = database
                .prepare("SELECT place, key, body FROM written")
                .unwrap();
            for row in written
                .query_map([], |row| <(String, String, Vec<u8>)>::try_from(row))
                .unwrap()
            {
                let (place, key, body) = row.unwrap();
                self.seen.add(&place, key);
                self.seen.add(&place, body);
            }
        }
        // The secret store and Terraform's state are where secrets belong.
        let others =
            ".trimtab -type f ! -name secrets.json ! -name trimtab.db* ! -path */terraform/state/*";
        let files = self
            .sandbox
            .program("find")
            .args(others.split(' '))
            .output()
            .unwrap()
            .stdout;
        for file in String::from_utf8(files).unwrap().lines() {
            self.seen.add(
                &format!("file {file}"),
                std::fs::read(self.sandbox.file(file)).unwrap_or_default(),
            );
        }
        self.seen
    }

    #[track_caller]
    pub(super) fn assert_no_leak(self) -> Seen {
        let seen = self.finish();
        MARKERS.iter().for_each(|marker| seen.assert_lacks(marker));
        seen
    }
}

fn database(sandbox: &Sandbox) -> Option<rusqlite::Connection> {
    let file = sandbox.env["TRIMTAB_STORE"].strip_prefix("sqlite://")?;
    Some(rusqlite::Connection::open(file).unwrap())
}

/// Keeps each item that is sent to DynamoDB, and each message that is sent to SQS.
#[cfg(feature = "servers")]
fn tap_aws(sandbox: &mut Sandbox, seen: &Seen) {
    fn keep(seen: &Seen, part: &Value) {
        if let (Some(table), Some(item)) = (part["TableName"].as_str(), part.get("Item")) {
            let place = if table.ends_with("-aux") {
                "second table"
            } else {
                "state table"
            };
            let body = item["body"]["B"].as_str().unwrap_or_default();
            seen.add(place, item.to_string());
            seen.add(
                place,
                base64::prelude::BASE64_STANDARD.decode(body).unwrap(),
            );
        } else if let Some(queue) = part["QueueUrl"].as_str() {
            seen.add(
                if queue.contains("-dlq") {
                    "dead letters"
                } else {
                    "messages"
                },
                part.to_string(),
            );
        }
        part["TransactItems"]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|write| keep(seen, &write["Put"]));
    }
    for variable in ["AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL_SQS"] {
        let seen = seen.clone();
        let tap = crate::support::proxy::tamper(&sandbox.env[variable], move |call| {
            keep(&seen, &call.body);
            call.forward()
        });
        sandbox.set(variable, tap);
    }
}
