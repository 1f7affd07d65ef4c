//! The real control plane, behind a proxy that gives Pods a log, and refuses as a careless webhook would.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::cluster_proxy::ClusterProxy;
use crate::support::proxy::header;

/// A secret that JSON, Go and a form each escape in their own way.
pub(super) const AWKWARD: &str = r#"hunter2 "é\ <&> marker"#;

#[derive(Default)]
struct Behaviour {
    log: String,
    refuses: Option<(&'static str, &'static str)>,
}

pub(super) struct QuotingCluster {
    proxy: ClusterProxy,
    behaviour: Arc<Mutex<Behaviour>>,
}

impl QuotingCluster {
    /// It becomes the sandbox's context `test`.
    pub(super) fn start(sandbox: &mut Sandbox) -> Self {
        let behaviour = Arc::<Mutex<Behaviour>>::default();
        let shared = behaviour.clone();
        let answer = move |head: &[String], body: &[u8]| {
            let Behaviour { log, refuses } = &*shared.lock().unwrap();
            if head[0].contains("/log?") {
                return Some((200, log.clone()));
            }
            refuses
                .filter(|(method, route)| head[0].starts_with(method) && head[0].contains(route))?;
            let sent: Value = serde_json::from_slice(body).unwrap_or_default();
            let values = sent["data"]
                .as_object()
                .into_iter()
                .flat_map(|data| data.values());
            let decoded = values.filter_map(|value| {
                String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok()
            });
            let token = header(head, "authorization").unwrap_or_default();
            // The repeats make it long enough to be cut, in the middle of a value.
            let quoted =
                format!("{token} {} {} ", sent["data"], decoded.collect::<String>()).repeat(50);
            let status = json!({"kind": "Status", "status": "Failure", "code": 403, "reason": "Forbidden", "message": format!("denied: {quoted}")});
            Some((403, status.to_string()))
        };
        let proxy = ClusterProxy::answering(|_| true, answer);
        proxy.add_context(sandbox, "test");
        Self { proxy, behaviour }
    }

    /// An Account's connection to it, with field `token` of the secret `entry`.
    pub(super) fn connection(&self, entry: &str) -> String {
        format!(
            "{{server: 'http://{}', token: {{$secret: {entry}, field: token}}}}",
            self.proxy.address
        )
    }

    pub(super) fn print(&self, log: &str) {
        self.behaviour.lock().unwrap().log = log.to_owned();
    }

    pub(super) fn refuse(&self, method: &'static str, route: &'static str) {
        self.behaviour.lock().unwrap().refuses = Some((method, route));
    }
}
