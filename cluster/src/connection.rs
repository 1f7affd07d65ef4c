//! A Kubernetes Account's `connection`, and the clients made from it.

use std::collections::HashMap;

use http_body_util::Limited;
use kube::client::ClientBuilder;
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower::util::MapResponseLayer;
use trimtab_backends::chain;
use trimtab_schemas::{EnvValue, Fault, Invalid, canonical, limits, typed};

use super::ClusterError;

const MOST_CLIENTS: usize = 256;
const FORMS: &str = "give `server` and `token`, or `context`, or `in_cluster: true`";

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    in_cluster: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<EnvValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ca: Option<EnvValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    admin_token: Option<EnvValue>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    insecure_skip_tls_verify: bool,
}

fn text_of(value: Option<&EnvValue>) -> Option<&str> {
    value.map(|value| value.text().trim())
}

impl Connection {
    /// Returns the connection for a kubeconfig context. `None` means the cluster that this process
    /// runs in.
    pub fn of_context(context: Option<String>) -> Self {
        Self {
            in_cluster: context.is_none(),
            context,
            ..Self::default()
        }
    }

    /// Validates a `connection` as it was written, and returns it without `admin_token`.
    pub fn check(written: &Value) -> Result<Value, Vec<Fault>> {
        let read: Self = typed::strict(written)?;
        let has_more = read.token.is_some()
            || read.ca.is_some()
            || read.admin_token.is_some()
            || read.insecure_skip_tls_verify;
        let cause = match (&read.server, &read.context, read.in_cluster) {
            (Some(server), ..)
                if !server.starts_with("https://") && !server.starts_with("http://") =>
            {
                "`server` must start with https://"
            }
            (Some(_), None, false) if read.token.is_some() => "",
            (None, Some(_), false) | (None, None, true) if !has_more => "",
            _ => FORMS,
        };
        if cause.is_empty() {
            return Ok(json!(Self {
                admin_token: None,
                ..read
            }));
        }
        Err(vec![Fault::at(&[], cause)])
    }

    /// Builds a client, without calling the cluster. The connection's secret references must have
    /// been resolved.
    pub async fn client(&self) -> Result<Client, ClusterError> {
        let builder = self.config().await.and_then(|config| {
            ClientBuilder::try_from(config).map_err(|error| chain(&error).into())
        });
        // Limit the size of each reply. A watch that reaches the limit ends, and is restarted like
        // any other watch that ends.
        let limit = MapResponseLayer::new(|reply: http::Response<_>| {
            reply.map(|body| Limited::new(body, limits::REPLY_BYTES))
        });
        let client = builder.map(|builder| builder.with_layer(&limit).build());
        client.map_err(|cause| ClusterError::new("connect to the cluster", cause))
    }

    async fn config(&self) -> Result<Config, Invalid> {
        if let Some(server) = &self.server {
            let mut config = Config::new(
                server
                    .parse()
                    .map_err(|_| format!("`{server}` is not a URL"))?,
            );
            config.auth_info.token = text_of(self.token.as_ref()).map(Into::into);
            config.accept_invalid_certs = self.insecure_skip_tls_verify;
            if let Some(ca) = text_of(self.ca.as_ref()) {
                let blocks = pem::parse_many(ca)
                    .ok()
                    .filter(|blocks| !blocks.is_empty())
                    .ok_or("its `ca` is not PEM")?;
                config.root_cert = Some(blocks.into_iter().map(pem::Pem::into_contents).collect());
            }
            Ok(config)
        } else if let Some(context) = &self.context {
            let options = KubeConfigOptions {
                context: Some(context.clone()),
                ..KubeConfigOptions::default()
            };
            Config::from_kubeconfig(&options).await.map_err(|error| {
                format!(
                    "context `{context}`: {}",
                    chain(&error).replace("current context", "it")
                )
                .into()
            })
        } else if self.in_cluster {
            Config::incluster()
                .map_err(|error| format!("this is not a Pod: {}", chain(&error)).into())
        } else {
            Err(FORMS.into())
        }
    }
}

/// A cache of clients, so that their network connections are reused.
#[derive(Default)]
pub struct Clusters(Mutex<HashMap<String, Client>>);

impl Clusters {
    pub async fn client(&self, resolved: &Value) -> Result<Client, ClusterError> {
        let key = canonical::sha256_hex(canonical::to_string(resolved).as_bytes());
        let clients = || self.0.lock();
        if let Some(client) = clients().get(&key) {
            return Ok(client.clone());
        }
        let unreadable = |_| {
            ClusterError::new(
                "connect to the cluster",
                "a value of its connection is not text",
            )
        };
        let connection = Connection::deserialize(resolved).map_err(unreadable)?;
        let client = connection.client().await?;
        // A client for a context is not cached, because the kubeconfig may be rewritten at any
        // time.
        if connection.context.is_none() {
            let mut clients = clients();
            if clients.len() >= MOST_CLIENTS {
                clients.clear();
            }
            clients.insert(key, client.clone());
        }
        Ok(client)
    }
}
