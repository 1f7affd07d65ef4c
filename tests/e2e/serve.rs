//! `serve`: the API and its guards.

mod guards;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::support::{Process, Sandbox, Setup, after, eventually, path, resource};

const TOKEN: &str = "open-sesame";

pub(crate) struct Server {
    pub(crate) process: Process,
    client: Client,
}

impl Server {
    pub(crate) fn start(sandbox: &Sandbox) -> Self {
        let client = Client::builder().no_proxy().timeout(None).build().unwrap();
        Self {
            process: sandbox.spawn("serve --listen 127.0.0.1:0"),
            client,
        }
    }

    /// A route that does not start with `/` is the API's.
    pub(crate) fn call(&self, method: Method, route: &str) -> RequestBuilder {
        let prefix = if route.starts_with('/') {
            ""
        } else {
            "/api/v1/"
        };
        self.client
            .request(method, format!("{}{prefix}{route}", self.process.url()))
    }

    fn status(&self, route: &str, headers: &[(&str, &str)]) -> u16 {
        let with = |call: RequestBuilder, (name, value): &(&str, &str)| call.header(*name, *value);
        headers
            .iter()
            .fold(self.call(Method::GET, route), with)
            .send()
            .unwrap()
            .status()
            .as_u16()
    }

    #[track_caller]
    pub(crate) fn get(&self, route: &str) -> Value {
        answer(200, self.call(Method::GET, route))
    }

    #[track_caller]
    fn post(&self, status: u16, route: &str, body: Value) -> Value {
        answer(status, self.call(Method::POST, route).json(&body))
    }

    /// The last segment of each row's path.
    #[track_caller]
    fn names(&self, route: &str) -> Vec<String> {
        let name = |row: &Value| {
            row["path"]
                .as_str()
                .unwrap()
                .rsplit('/')
                .next()
                .unwrap()
                .to_owned()
        };
        self.get(route)
            .as_array()
            .unwrap()
            .iter()
            .map(name)
            .collect()
    }
}

#[track_caller]
fn answer(status: u16, call: RequestBuilder) -> Value {
    let response = call.send().unwrap();
    let (found, text) = (response.status().as_u16(), response.text().unwrap());
    assert_eq!(found, status, "{text}");
    text.parse().unwrap()
}

fn of(name: &str, part: &str) -> String {
    format!("resources/{}{part}", path(name))
}

/// `net` is ready, `db` is parked, and `app` is blocked by it.
fn troubled(sandbox: Sandbox) -> Sandbox {
    sandbox.declare(&[
        resource("net", ""),
        resource("db", &after("net")),
        resource("app", &after("db")),
    ]);
    sandbox.switch("fail-db", true);
    sandbox.up(1);
    sandbox
}

fn document() -> Value {
    let sandbox = Sandbox::local();
    Server::start(&sandbox).get("openapi.json")
}

/// The method and route of each, for the resource `db`.
pub(crate) fn documented_operations() -> Vec<(Method, String)> {
    let operation = |(route, item): (&String, &Value)| {
        let method = if item["post"].is_object() {
            Method::POST
        } else {
            Method::GET
        };
        (
            method,
            route[1..].replace("{provider}/{account}/{type}/{identifier}", &path("db")),
        )
    };
    document()["paths"]
        .as_object()
        .unwrap()
        .iter()
        .map(operation)
        .collect()
}

/// Understands the keywords that the document's answers use.
fn conforms(document: &Value, schema: &Value, value: &Value) -> bool {
    let fits = |schema: &Value, value: &Value| conforms(document, schema, value);
    let each = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let kind = json!(match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    });
    let fields_fit = |fields: &serde_json::Map<String, Value>| {
        each("required").all(|name| fields.contains_key(name.as_str().unwrap()))
            && fields
                .iter()
                .all(|(name, field)| fits(&schema["properties"][name], field))
    };
    schema["$ref"]
        .as_str()
        .is_none_or(|target| fits(document.pointer(&target[1..]).unwrap(), value))
        && (schema["type"].is_null()
            || schema["type"] == kind
            || each("type").any(|one| *one == kind))
        && (schema["enum"].is_null() || each("enum").any(|one| one == value))
        && (schema["oneOf"].is_null() || each("oneOf").filter(|one| fits(one, value)).count() == 1)
        && (schema["anyOf"].is_null() || each("anyOf").any(|one| fits(one, value)))
        && each("allOf").all(|one| fits(one, value))
        && value
            .as_array()
            .is_none_or(|items| items.iter().all(|item| fits(&schema["items"], item)))
        && value.as_object().is_none_or(fields_fit)
}

#[test]
fn answers_are_as_the_openapi_document_describes_them() {
    let sandbox = troubled(Sandbox::local());
    let (server, document) = (Server::start(&sandbox), document());
    let pause = &document["components"]["schemas"]["Target"];
    let fields = Vec::from_iter(pause["properties"].as_object().unwrap().keys());
    assert_eq!(fields, ["by", "glob", "reason"]);
    let check = |method: &str, route: &str, answer: Value| {
        let route = format!(
            "/{}",
            route.replace(&path("db"), "{provider}/{account}/{type}/{identifier}")
        );
        let schema = &document["paths"][&route][method]["responses"]["200"]["content"]["application/json"]
            ["schema"];
        assert!(conforms(&document, schema, &answer), "{route}: {answer}");
        assert!(
            !conforms(&document, schema, &json!(1)),
            "{route} has no schema"
        );
    };
    let post = |route: &str, body: Value| check("post", route, server.post(200, route, body));
    post("pause", json!({"glob": path("net")}));
    for (_, route) in documented_operations()
        .into_iter()
        .filter(|(method, _)| *method == Method::GET)
    {
        check("get", &route, server.get(&route));
    }
    post("resume", json!({"glob": path("net")}));
    post("request", json!({"glob": "**", "phase": ["ready"]}));
    let letter = &server.get("dead-letters")["groups"][0]["letters"][0];
    post("dead-letters/redrive", json!({"ids": [letter["id"]]}));
}

#[test]
fn the_api_gives_what_the_commands_give() {
    let sandbox = troubled(Sandbox::local());
    let mut server = Server::start(&sandbox);
    assert_eq!(server.get("resources"), sandbox.json("status"));
    for (part, command) in [("", "why"), ("/history", "history"), ("/logs", "logs")] {
        assert_eq!(
            server.get(&of("db", part)),
            sandbox.json(&format!("{command} {}", path("db")))
        );
        assert_eq!(server.status(&of("absent", part), &[]), 404);
    }
    let first = &server.get(&of("db", "/history"))[1]["run_id"];
    assert_eq!(
        &server.get(&of("db", &format!("/logs?run={}", first.as_str().unwrap())))["run_id"],
        first
    );

    let overview = server.get("overview");
    let phases = json!({"ready": 1, "parked": 1, "blocked": 1});
    assert_eq!(
        overview["accounts"],
        json!([{"account": "test/dev", "total": 3, "phases": phases}])
    );
    assert_eq!(overview["problems"][0]["example"], path("db"));
    server
        .process
        .await_metric(r#"trimtab_resources{phase="parked"} 1"#);
    assert_eq!(server.process.terminate(), Some(0));
}

#[test]
fn a_server_that_started_before_the_first_apply_sees_it() {
    let sandbox = Sandbox::local();
    let server = Server::start(&sandbox);
    assert_eq!(server.get("resources"), json!([]));
    sandbox.declare(&[resource("db", "")]);
    sandbox.ok("apply source");
    eventually("db is listed", || server.names("resources") == ["db"]);
}

#[test]
fn the_list_is_filtered_and_paged() {
    let sandbox = troubled(Sandbox::local());
    let server = Server::start(&sandbox);
    assert_eq!(server.names("resources?phase=parked,ready"), ["db", "net"]);
    assert_eq!(server.names("resources?glob=**/n*"), ["net"]);
    assert_eq!(server.names("resources?search=QUOTA+thing"), ["db"]);
    assert_eq!(server.names("resources?reason=up+to+date"), ["net"]);
    assert_eq!(server.names("resources?reason_code=up_to_date"), ["net"]);
    assert_eq!(server.status("resources?reason_code=fine", &[]), 400);

    let first = server
        .call(Method::GET, "resources?limit=2")
        .send()
        .unwrap();
    assert_eq!(first.headers()["x-total-count"], "3");
    let rest = format!(
        "resources?limit=1&after={}",
        first.headers()["x-next-after"].to_str().unwrap()
    );
    assert_eq!(server.names(&rest), ["net"]);
    assert!(
        !server
            .call(Method::GET, &rest)
            .send()
            .unwrap()
            .headers()
            .contains_key("x-next-after")
    );
}

#[test]
fn a_wide_graph_is_cut_and_keeps_what_is_in_trouble() {
    let sandbox = Sandbox::local();
    let leaves = (10..22).map(|number| resource(&format!("leaf{number}"), &after("net")));
    sandbox.declare(
        &leaves
            .chain([resource("net", ""), resource("other", "")])
            .collect::<Vec<_>>(),
    );
    sandbox.switch("fail-leaf21", true);
    sandbox.up(1);
    let server = Server::start(&sandbox);
    let nodes = server.get(&of("net", "/graph"));
    assert_eq!(
        nodes[7],
        json!({"path": path("leaf21"), "phase": "parked", "parents": [path("net")], "more": 0})
    );
    assert_eq!(
        nodes[8],
        json!({"path": path("net"), "phase": "ready", "parents": [], "more": 4})
    );
    assert_eq!(server.names(&of("leaf10", "/graph")), ["leaf10", "net"]);
}

#[test]
fn every_documented_route_answers_and_a_sensitive_output_is_only_named() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("db", "")]);
    sandbox.script(
        "db",
        r#"echo '{"key": {"value": "hunter2-key", "sensitive": true}}' | tee "$WORK/output.json""#,
    );
    sandbox.up(0);
    let server = Server::start(&sandbox);
    assert_eq!(
        server.get(&of("db", "/outputs")),
        json!({"key": "<sensitive>"})
    );
    for (method, route) in documented_operations() {
        let status = if method == Method::POST && route != "sign-out" {
            415
        } else {
            200
        };
        answer(status, server.call(method, &route));
    }
}

#[test]
fn a_request_waits_out_a_pause_and_both_record_who_asked() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("db", "")]);
    sandbox.up(0);
    let server = Server::start(&sandbox);
    assert_eq!(server.names("resources?phase=ready"), ["db"]);
    server.post(
        200,
        "pause",
        json!({"glob": "test/**", "by": "on-call", "reason": "a freeze"}),
    );
    assert_eq!(
        server.get("pauses")[0]["by"],
        "on-call through the API from 127.0.0.1"
    );
    let requested = server.post(
        200,
        "request",
        json!({"glob": "**", "by": "ci", "reason": "a check"}),
    );
    assert_eq!(requested["requested"], json!([path("db")]));
    assert_eq!(server.names("resources?phase=paused"), ["db"]);
    server.post(409, &of("db", "/approve"), json!({"plan_id": "none"}));

    server.post(200, "resume", json!({"glob": "test/**"}));
    sandbox.up(0);
    let cause = &server.get(&of("db", ""))["last_run"]["cause"];
    assert_eq!(
        cause,
        "requested: a check (by ci through the API from 127.0.0.1)"
    );
}

#[test]
fn a_caller_ends_their_own_pause_by_its_glob_and_anyone_elses_only_by_its_id() {
    let mut sandbox = Sandbox::local();
    sandbox.declare(&[resource("db", "")]);
    sandbox.up(0);
    sandbox.set("USER", "ann");
    sandbox.ok("pause test/** --reason freeze");
    let server = Server::start(&sandbox);
    let incident = &server.post(200, "pause", json!({"glob": "test/**", "by": "bob"}))["id"];
    server.post(409, "resume", json!({"glob": "test/**", "by": "cy"}));

    let resumed = server.post(200, "resume", json!({"glob": "test/**", "by": "ann"}));
    assert_eq!(
        [&resumed["resumed"], &resumed["ended"][0]["reason"]],
        [&json!([]), &json!("freeze")]
    );
    assert_eq!(
        [
            &resumed["still_paused"][0]["id"],
            &server.get(&of("db", ""))["pauses"][0]["id"]
        ],
        [incident; 2]
    );

    server.post(400, "resume", json!({}));
    server.post(400, "resume", json!({"id": incident, "rollout": true}));
    server.post(404, "resume", json!({"id": incident, "glob": "aws/**"}));
    assert_eq!(
        server.post(200, "resume", json!({"id": incident, "by": "cy"}))["resumed"],
        json!([path("db")])
    );
    server.post(404, "resume", json!({"id": incident}));
}

fn viewers_at_once_see_every_dead_letter_and_a_redrive_revives_its_group(setup: Setup) {
    let sandbox = troubled(Sandbox::new(setup));
    let server = Server::start(&sandbox);
    let listings = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| server.get("dead-letters")))
            .map(|viewer| viewer.join().unwrap())
    });
    for listing in &listings {
        assert_eq!(
            listing["groups"][0]["letters"][0]["path"],
            path("db"),
            "{listing}"
        );
    }
    sandbox.switch("fail-db", false);
    server.post(404, "dead-letters/redrive", json!({"ids": []}));
    server.post(404, "dead-letters/redrive", json!({"group": "exit code"}));
    let group = json!({"group": listings[0]["groups"][0]["cause"]});
    assert_eq!(
        server.post(200, "dead-letters/redrive", group)["redriven"],
        1
    );
    assert_eq!(server.get("dead-letters")["total"], 0);
    server
        .process
        .await_log("someone through the API from 127.0.0.1");
    sandbox.up(0);
}

#[test]
fn redriving_a_group_only_removes_a_letter_whose_resource_has_become_ready() {
    let sandbox = troubled(Sandbox::local());
    sandbox.switch("fail-db", false);
    sandbox.ok(&format!("request {}", path("db")));
    sandbox.up(0);
    let server = Server::start(&sandbox);
    let group = &server.get("dead-letters")["groups"][0];
    assert_eq!(group["resolved"], 1);
    let settled = server.post(
        200,
        "dead-letters/redrive",
        json!({"group": group["cause"]}),
    );
    assert_eq!(settled, json!({"redriven": 0, "removed": 1, "whole": true}));
    assert_eq!(sandbox.json("dlq list"), json!([]));
}

on_every_setup!(viewers_at_once_see_every_dead_letter_and_a_redrive_revives_its_group);

#[cfg(feature = "servers")]
#[test]
fn without_its_table_it_lives_but_is_not_ready() {
    let sandbox = Sandbox::uninitialised(Setup::Sqs);
    let server = Server::start(&sandbox);
    assert_eq!(
        ["/healthz", "/readyz", "resources"].map(|route| server.status(route, &[])),
        [200, 503, 503]
    );
    sandbox.ok("init");
    eventually("it is ready", || server.status("/readyz", &[]) == 200);
}

#[cfg(feature = "servers")]
#[test]
fn viewers_share_a_scan_and_one_resource_needs_none() {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use crate::support::{proxy::tamper, server_variable};

    static SCANS: AtomicU64 = AtomicU64::new(0);
    let mut sandbox = troubled(Sandbox::new(Setup::Sqs));
    let counting = tamper(&server_variable("AWS_ENDPOINT_URL_DYNAMODB"), |call| {
        // A parallel scan is one reading.
        let is_first_segment = call.body["Segment"].as_u64().unwrap_or(0) == 0;
        SCANS.fetch_add(
            u64::from(call.operation == "Scan" && is_first_segment),
            Relaxed,
        );
        call.forward()
    });
    sandbox.set("AWS_ENDPOINT_URL_DYNAMODB", counting);
    let server = Server::start(&sandbox);
    for part in ["", "/history", "/logs", "/outputs"] {
        server.get(&of("db", part));
    }
    assert_eq!(SCANS.load(Relaxed), 0);

    let started = std::time::Instant::now();
    for route in [
        "overview",
        "resources",
        "plans",
        "pauses",
        &of("db", "/graph"),
    ]
    .repeat(10)
    {
        server.get(route);
    }
    // A reading serves for at least a second.
    let (scans, most) = (SCANS.load(Relaxed), started.elapsed().as_secs() + 1);
    assert!((1..=most).contains(&scans), "{scans} scans");
}
