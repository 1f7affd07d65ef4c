//! Stands between trimtab and the real API server, to hold a call back, fail it or answer it.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use super::proxy::{header, listen, read_http};
use super::{Sandbox, cluster, server_variable};

/// A request, as in `POST /api/v1/namespaces/test/secrets`, and its reply's status once there is one.
pub(crate) type Moment<'a> = (&'a str, Option<u16>);

pub(crate) struct ClusterProxy {
    /// Each request that has been answered, with its status.
    pub(crate) calls: Arc<Mutex<Vec<(String, u16)>>>,
    pub(crate) address: String,
}

impl ClusterProxy {
    /// `admit` is asked before a request is passed on and before its reply is; false drops the connection.
    pub(crate) fn start(admit: impl Fn(Moment<'_>) -> bool + Send + Sync + 'static) -> Self {
        Self::answering(admit, |_, _| None)
    }

    /// `answer` gets a request's head and body, and may give a status and a body in the server's place.
    pub(crate) fn answering(
        admit: impl Fn(Moment<'_>) -> bool + Send + Sync + 'static,
        answer: impl Fn(&[String], &[u8]) -> Option<(u16, String)> + Send + Sync + 'static,
    ) -> Self {
        let (calls, client) = (Arc::<Mutex<Vec<_>>>::default(), cluster::client());
        let seen = calls.clone();
        let address = listen(move |mut stream| {
            let Some((head, body)) = read_http(&stream) else {
                return;
            };
            let line = head[0].rsplit_once(' ').unwrap().0;
            if !admit((line, None)) {
                return;
            } else if let Some((status, text)) = answer(&head, &body) {
                return drop(write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{text}"
                ));
            }
            let (method, route) = line.split_once(' ').unwrap();
            let request = client.request(
                method.parse().unwrap(),
                server_variable("TEST_KUBERNETES_URL") + route,
            );
            let request = request.header(
                "content-type",
                header(&head, "content-type").unwrap_or("application/json"),
            );
            let mut reply = request
                .bearer_auth(server_variable("TEST_KUBERNETES_TOKEN"))
                .body(body)
                .send()
                .unwrap();
            seen.lock()
                .unwrap()
                .push((line.to_owned(), reply.status().as_u16()));
            if admit((line, Some(reply.status().as_u16()))) {
                let _ = write!(
                    stream,
                    "HTTP/1.1 {}\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n",
                    reply.status()
                );
                let _ = io::copy(&mut reply, &mut stream);
            }
        });
        Self { calls, address }
    }

    /// Adds a context that leads here. Of two with one name, the later wins.
    pub(crate) fn add_context(&self, sandbox: &mut Sandbox, context: &str) {
        let (file, address) = (
            format!("kubeconfig-{}", self.address.replace(':', "-")),
            &self.address,
        );
        let clusters =
            format!("clusters: [{{name: proxy, cluster: {{server: 'http://{address}'}}}}]");
        let contexts =
            format!("contexts: [{{name: {context}, context: {{cluster: proxy, user: admin}}}}]");
        sandbox.write(
            &file,
            &format!("apiVersion: v1\nkind: Config\n{clusters}\n{contexts}\n"),
        );
        sandbox.set(
            "KUBECONFIG",
            format!(
                "{}:{}",
                sandbox.file(&file).display(),
                server_variable("TEST_KUBECONFIG")
            ),
        );
    }
}
