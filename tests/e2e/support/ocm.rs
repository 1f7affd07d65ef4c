//! A stand-in for OCM and its token endpoint, with the routes and fields of `clusters_mgmt/v1` in
//! openshift-online/ocm-api-model. It keeps state, and refuses what OCM would.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};
use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::Timestamp;

use super::proxy::{header, listen, read_http};
use super::{Sandbox, eventually};

pub(crate) const SECRET: &str = "client-secret-marker";
pub(crate) const GATES: [&str; 3] = [
    "api.openshift.com/gate-ocp",
    "api.openshift.com/gate-sts",
    "api.openshift.com/gate-ingress",
];

type Reply = (u16, Value);

#[derive(Default)]
pub(crate) struct State {
    /// By route, such as `clusters/a-id/machine_pools`.
    pub(crate) lists: BTreeMap<String, Vec<Value>>,
    /// Each write that was made, as `POST clusters/a-id/upgrade_policies`, with its body.
    pub(crate) writes: Vec<(String, Value)>,
    pub(crate) tokens: Vec<String>,
    pub(crate) logins: usize,
    /// Statuses to answer the next calls with.
    pub(crate) faults: VecDeque<u16>,
    pub(crate) is_down: bool,
    /// Requests whose first line holds this are refused, and quoted.
    pub(crate) quotes: Option<&'static str>,
    /// The reply to the write with this number, counted from 1, never comes.
    pub(crate) hangs_at: Option<usize>,
}

pub(crate) struct Ocm {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
}

fn refusal(status: u16, reason: &str) -> Reply {
    (
        status,
        json!({"kind": "Error", "id": status.to_string(), "code": format!("CLUSTERS-MGMT-{status}"), "reason": reason}),
    )
}

/// The fields that the model gives each kind of item.
fn fields_of(route: &str) -> &'static [&'static str] {
    match route.rsplit('/').next().unwrap() {
        "gate_agreements" => &["version_gate"],
        "upgrade_policies" => &[
            "version",
            "schedule_type",
            "next_run",
            "upgrade_type",
            "cluster_id",
            "node_pool_id",
        ],
        "machine_pools" => &[
            "id",
            "instance_type",
            "subnets",
            "replicas",
            "autoscaling",
            "labels",
            "taints",
        ],
        _ => &[
            "id",
            "aws_node_pool",
            "subnet",
            "replicas",
            "autoscaling",
            "labels",
            "taints",
        ],
    }
}

/// OCM leaves out what is empty.
fn merge(item: &mut Value, body: &Value) {
    let fields = item.as_object_mut().unwrap();
    fields.extend(body.as_object().unwrap().clone());
    fields.retain(|_, value| ![json!(null), json!({}), json!([])].contains(value));
}

impl State {
    fn answer(
        &mut self,
        method: &str,
        route: &str,
        query: &BTreeMap<String, String>,
        body: &Value,
    ) -> Reply {
        if let Some(items) = self.lists.get(route).filter(|_| method == "GET") {
            let terms = query
                .get("search")
                .into_iter()
                .flat_map(|search| search.split(" and "));
            let terms = Vec::from_iter(terms.map(|term| term.split_once(" = ").unwrap()));
            let meets = |item: &Value, (field, value): &(&str, &str)| {
                field.split('.').fold(item, |item, key| &item[key]) == value.trim_matches('\'')
            };
            let [page, size] = ["page", "size"].map(|name| query[name].parse::<usize>().unwrap());
            let found = items
                .iter()
                .filter(|item| terms.iter().all(|term| meets(item, term)));
            let items: Vec<&Value> = found.skip((page - 1) * size).take(size).collect();
            return (
                200,
                json!({"page": page, "size": items.len(), "items": items}),
            );
        } else if method == "POST" {
            let open = self.open_gates(route, body);
            return match (open.is_empty(), query.contains_key("dryRun")) {
                (false, _) => (
                    400,
                    json!({"reason": "There are missing version gate agreements", "details": open}),
                ),
                (true, true) => (204, Value::Null),
                (true, false) => self.create(route, body),
            };
        }
        let (of_state, route) = route
            .strip_suffix("/state")
            .map_or((false, route), |policy| (true, policy));
        let (list, id) = route.rsplit_once('/').unwrap();
        let Some((items, place)) = self.lists.get_mut(list).and_then(|items| {
            items
                .iter()
                .position(|item| item["id"] == id)
                .map(|place| (items, place))
        }) else {
            return refusal(404, "Not found");
        };
        match method {
            "GET" if of_state => (200, items[place]["hidden_state"].clone()),
            "GET" => (200, items[place].clone()),
            "DELETE" => (204, items.remove(place)),
            _ if ["instance_type", "aws_node_pool", "subnet", "subnets"]
                .iter()
                .any(|field| body.get(field).is_some()) =>
            {
                refusal(400, "Immutable")
            }
            _ if let Some(channel) = body["channel"].as_str() => {
                let version = &mut items[place]["version"];
                let Some(upgrades) = version["hidden_upgrades"].get(channel).cloned() else {
                    return refusal(400, "The channel is not available");
                };
                version["available_upgrades"] = upgrades;
                items[place]["channel"] = json!(channel);
                (200, items[place].clone())
            }
            _ => {
                merge(&mut items[place], body);
                (200, items[place].clone())
            }
        }
    }

    /// For a cluster's policy. A gate's `hidden_clusters` stands for its `cluster_condition`.
    fn open_gates(&self, route: &str, policy: &Value) -> Vec<&Value> {
        let is_policy = route.ends_with("upgrade_policies") && !route.contains("node_pools");
        let cluster = self.lists["clusters"]
            .iter()
            .find(|cluster| is_policy && cluster["id"] == route.split('/').nth(1).unwrap());
        let Some(cluster) = cluster else {
            return Vec::new();
        };
        let minor = |version: &Value| {
            version
                .as_str()
                .unwrap()
                .rsplit_once('.')
                .unwrap()
                .0
                .to_owned()
        };
        let agreed = &self.lists[&format!(
            "clusters/{}/gate_agreements",
            cluster["id"].as_str().unwrap()
        )];
        let is_open = |gate: &&Value| {
            let applies = gate["label"] == GATES[0]
                || (gate["label"] == GATES[1] && cluster["aws"]["sts"]["enabled"] == true)
                || gate["hidden_clusters"]
                    .as_array()
                    .is_some_and(|names| names.contains(&cluster["name"]));
            applies
                && gate["version_raw_id_prefix"] == minor(&policy["version"])
                && gate["version_raw_id_prefix"] != minor(&cluster["version"]["raw_id"])
                && agreed
                    .iter()
                    .all(|agreement| agreement["version_gate"]["id"] != gate["id"])
        };
        self.lists["version_gates"].iter().filter(is_open).collect()
    }

    fn create(&mut self, route: &str, body: &Value) -> Reply {
        let Some(items) = self.lists.get_mut(route) else {
            return refusal(404, "Not found");
        };
        let mut item = json!({"id": format!("item-{}", self.writes.len())});
        merge(&mut item, body);
        if let Some(field) = body
            .as_object()
            .unwrap()
            .keys()
            .find(|field| !fields_of(route).contains(&field.as_str()))
        {
            return refusal(400, &format!("Attribute '{field}' is not allowed"));
        } else if route.ends_with("upgrade_policies") {
            if body["next_run"]
                .as_str()
                .unwrap()
                .parse::<Timestamp>()
                .unwrap()
                < SystemClock.now() + Duration::from_secs(300)
            {
                return refusal(400, "Upgrade can be scheduled at least 5 minutes from now");
            }
            // A classic policy's state has a route of its own.
            item[if body["upgrade_type"].is_null() {
                "hidden_state"
            } else {
                "state"
            }] = json!({"value": "scheduled"});
        }
        items.push(item.clone());
        (201, item)
    }

    fn serve(&mut self, head: &[String], body: &[u8]) -> Option<Reply> {
        let [method, target, _] = head[0].split(' ').collect::<Vec<_>>()[..] else {
            panic!("{head:?}")
        };
        let (route, query) = target.split_once('?').unwrap_or((target, ""));
        let pairs = |text: &[u8]| {
            url::form_urlencoded::parse(text)
                .into_owned()
                .collect::<BTreeMap<_, _>>()
        };
        if self.quotes.is_some_and(|part| head[0].contains(part)) {
            let token = header(head, "authorization").unwrap_or_default();
            return Some(refusal(
                403,
                &format!("denied: {token} {}", String::from_utf8_lossy(body)),
            ));
        } else if route == "/token" {
            let form = pairs(body);
            if (&*form["grant_type"], &*form["client_secret"]) != ("client_credentials", SECRET) {
                return Some((
                    401,
                    json!({"error": "unauthorized_client", "error_description": "Invalid client secret"}),
                ));
            }
            self.logins += 1;
            self.tokens.push(format!("token-marker-{}", self.logins));
            return Some((
                200,
                json!({"access_token": self.tokens.last(), "expires_in": 900}),
            ));
        } else if self
            .tokens
            .iter()
            .all(|token| header(head, "authorization") != Some(&format!("Bearer {token}")))
        {
            return Some(refusal(401, "Bearer token is expired"));
        } else if let Some(status) = self.faults.pop_front().or(self.is_down.then_some(503)) {
            return Some(refusal(status, "As the test asked"));
        }
        let (route, body) = (
            route.strip_prefix("/api/clusters_mgmt/v1/").unwrap(),
            serde_json::from_slice(body).unwrap_or_default(),
        );
        let reply = self.answer(method, route, &pairs(query.as_bytes()), &body);
        let only_asks = method == "GET" || query.contains("dryRun");
        if !only_asks {
            self.writes.push((format!("{method} {route}"), body));
        }
        (only_asks || self.hangs_at != Some(self.writes.len())).then_some(reply)
    }
}

impl Ocm {
    /// Declares it as Account `ocm/test`; `more` is more of its connection. The gates for 4.19 come after a
    /// full page of others.
    pub(crate) fn start(sandbox: &Sandbox, more: &str) -> Self {
        let gate = |id: String, label: &str, minor: &str| json!({"id": id, "label": label, "version_raw_id_prefix": minor});
        let older = (0..100).map(|n| gate(format!("old-{n}"), GATES[0], "4.18"));
        let gates = older.chain([
            gate("ocp".into(), GATES[0], "4.19"),
            gate("sts".into(), GATES[1], "4.19"),
            gate("other".into(), "example.test/gate", "4.19"),
        ]);
        let lists = [
            ("version_gates".to_owned(), gates.collect()),
            ("clusters".to_owned(), Vec::new()),
        ];
        let state = Arc::new(Mutex::new(State {
            lists: lists.into(),
            ..State::default()
        }));
        let shared = state.clone();
        let address = listen(move |mut stream| {
            let Some((head, body)) = read_http(&stream) else {
                return;
            };
            let reply = shared.lock().unwrap().serve(&head, &body);
            let Some((status, body)) = reply else {
                return drop(read_http(&stream));
            };
            let body = if status == 204 {
                String::new()
            } else {
                body.to_string()
            };
            let _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        });
        let url = format!("http://{address}");
        let connection = format!(
            "url: '{url}', token_url: '{url}/token', client_id: test, client_secret: {{$secret: ocm, field: secret}}, {more}"
        );
        sandbox.write(
            "source/account.yaml",
            &format!("kind: Account\nname: ocm/test\nconnection: {{{connection}}}\n"),
        );
        sandbox.write(
            ".trimtab/secrets.json",
            &json!({"ocm": {"secret": SECRET}}).to_string(),
        );
        Self { url, state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// `kind` is `osd`, `rosa`, `sts` or `hosted`. It is at 4.18.9, and its id is its name and `-id`.
    pub(crate) fn add_cluster(&self, name: &str, kind: &str, role_prefix: &str) {
        let sts = json!({"enabled": matches!(kind, "sts" | "hosted"), "role_arn": format!("arn:aws:iam::111122223333:role/path/{role_prefix}-Installer-Role")});
        let version = json!({"raw_id": "4.18.9", "channel_group": "stable", "available_upgrades": ["4.18.12", "4.19.7"]});
        let mut state = self.state();
        state.lists.get_mut("clusters").unwrap().push(json!({
            "id": format!("{name}-id"),
            "name": name,
            "state": "ready",
            "organization": {"id": "example"},
            "product": {"id": if kind == "osd" { "osd" } else { "rosa" }},
            "hypershift": {"enabled": kind == "hosted"},
            "region": {"id": "us-east-1"},
            "version": version,
            "aws": {"sts": sts},
        }));
        let own = if kind == "hosted" {
            ["node_pools", "control_plane/upgrade_policies"]
        } else {
            ["machine_pools", "upgrade_policies"]
        };
        state.lists.extend(
            own.iter()
                .chain(&["gate_agreements"])
                .map(|list| (format!("clusters/{name}-id/{list}"), Vec::new())),
        );
    }

    pub(crate) fn writes(&self) -> Vec<String> {
        self.state()
            .writes
            .iter()
            .map(|(call, _)| call.clone())
            .collect()
    }

    /// `owner` is such as `a-id` or `a-id/node_pools/workers`.
    #[track_caller]
    pub(crate) fn await_policy(&self, owner: &str) -> Value {
        let policies = || self.state().lists[&format!("clusters/{owner}/upgrade_policies")].clone();
        eventually(&format!("a policy for {owner}"), || !policies().is_empty());
        assert_eq!(policies().len(), 1, "policies of {owner}");
        policies().remove(0)
    }

    pub(crate) fn set_policy_state(&self, owner: &str, value: &str) {
        let mut state = self.state();
        let policy = &mut state
            .lists
            .get_mut(&format!("clusters/{owner}/upgrade_policies"))
            .unwrap()[0];
        let field = if policy["state"].is_null() {
            "hidden_state"
        } else {
            "state"
        };
        policy[field] = json!({"value": value, "description": "As the test asked"});
    }

    /// The owner gets its policy's version, and the policy goes.
    #[track_caller]
    pub(crate) fn finish_upgrade(&self, owner: &str) {
        let (version, mut state) = (self.await_policy(owner)["version"].take(), self.state());
        state
            .lists
            .get_mut(&format!("clusters/{owner}/upgrade_policies"))
            .unwrap()
            .clear();
        let route = format!("clusters/{}", owner.trim_end_matches("/control_plane"));
        let (list, id) = route.rsplit_once('/').unwrap();
        state
            .lists
            .get_mut(list)
            .unwrap()
            .iter_mut()
            .find(|item| item["id"] == id)
            .unwrap()["version"] = json!({"raw_id": version});
    }
}

/// What `rosa` would say to these commands, run in turn on a cluster that is going to 4.19.7. Its channel group `group`
/// has 4.20 too, and `stable` has only 4.18 unless it is that group. The rules are those of `cmd/upgrade/` in openshift/rosa.
pub(crate) fn rosa(commands: &[String], group: &str) -> Result<(), String> {
    let mut account_roles = "4.18";
    for command in commands {
        let flag = |name: &str| command.split(' ').skip_while(|word| *word != name).nth(1);
        let newest = if flag("--channel-group").unwrap_or("stable") == group {
            "4.20"
        } else {
            "4.18"
        };
        let refusal = match command.split(' ').nth(2).unwrap() {
            "roles" if flag("--policy-version") > Some(newest) => {
                "A valid policy version number must be specified"
            }
            "operator-roles" if account_roles != "4.20" => {
                "Account roles need to be upgraded before operator roles"
            }
            "operator-roles" if flag("--version") != Some("4.19.7") => {
                "The roles that are new in 4.19 are missing"
            }
            "account-roles" => {
                account_roles = flag("--version").unwrap_or(newest);
                continue;
            }
            _ => continue,
        };
        return Err(refusal.to_owned());
    }
    Ok(())
}
