//! Writes a batch of notices as a signed CloudEvent, or in Slack's form.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, Url};
use serde_json::{Value, json};
use sha2::Sha256;
use trimtab_schemas::notice::{Batch, Topic};
use trimtab_schemas::{Invalid, Timestamp, canonical};

use super::NotifySettings;

const SLACK_HOSTS: [&str; 2] = ["hooks.slack.com", "hooks.slack-gov.com"];

/// One value of `--notify`. It has no `Debug`, since its address may be a credential.
pub struct Receiver {
    /// Names the receiver in the store.
    pub(super) id: String,
    /// Names it in the log.
    pub(super) host: String,
    url: Url,
    is_slack: bool,
}

/// The key that signs CloudEvents, as the Standard Webhooks specification describes.
pub struct SigningKey(Hmac<Sha256>);

impl SigningKey {
    /// The specification's own secrets are in base64, after `whsec_`. Any other is used as it is.
    pub fn new(secret: &str) -> Result<Self, Invalid> {
        let bytes = match secret.trim().strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|_| "what follows `whsec_` is not base64")?,
            None => secret.trim().into(),
        };
        let key = Hmac::new_from_slice(&bytes)
            .ok()
            .filter(|_| !bytes.is_empty());
        Ok(Self(key.ok_or("it is empty")?))
    }
}

impl Receiver {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let marked = text.trim().strip_prefix("slack+");
        let url = Url::parse(marked.unwrap_or(text.trim()))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected https://…, or slack+https://… for Slack's form")?;
        let host = url.host_str().unwrap_or_default().to_owned();
        Ok(Self {
            id: format!("{:.32}", canonical::sha256_hex(text.trim().as_bytes())),
            is_slack: marked.is_some() || SLACK_HOSTS.contains(&host.as_str()),
            host,
            url,
        })
    }

    pub(super) fn request(
        &self,
        client: &Client,
        batch: &Batch,
        settings: &NotifySettings,
        now: Timestamp,
    ) -> RequestBuilder {
        let request = client.post(self.url.clone());
        if self.is_slack {
            return request.json(&for_slack(batch, &settings.page));
        }
        let (id, seconds, body) = (
            batch.first.id,
            now.millis() / 1000,
            cloud_event(batch, &settings.page).to_string(),
        );
        let mut request = request
            .header("webhook-id", id.to_string())
            .header("webhook-timestamp", seconds);
        if let Some(SigningKey(key)) = &settings.key {
            let signature = key
                .clone()
                .chain_update(format!("{id}.{seconds}.{body}"))
                .finalize()
                .into_bytes();
            request = request.header(
                "webhook-signature",
                format!("v1,{}", BASE64_STANDARD.encode(signature)),
            );
        }
        request
            .header(CONTENT_TYPE, "application/cloudevents+json")
            .body(body)
    }
}

fn link(batch: &Batch, page: &str) -> String {
    match batch.first.topic {
        _ if batch.paths.len() == 1 => format!("{page}#/resources/{}", batch.first.path),
        Topic::Held => format!("{page}#/resources?phase=held"),
        Topic::Parked => format!("{page}#/resources?phase=parked"),
        Topic::Drift => format!("{page}#/resources?search=drift+was+found"),
        Topic::Recovered | Topic::Halted => format!("{page}#/"),
    }
}

fn headline(batch: &Batch) -> String {
    let (one, many) = match batch.first.topic {
        Topic::Held => ("is held", "are held"),
        Topic::Parked => ("is parked", "are parked"),
        Topic::Recovered => ("has recovered", "have recovered"),
        Topic::Drift => ("has drifted", "have drifted"),
        Topic::Halted => ("has halted a rollout", "have halted rollouts"),
    };
    match batch.paths.len() {
        1 => format!("{} {one}", batch.first.path),
        _ => format!("{} resources {many}", batch.count),
    }
}

fn cloud_event(batch: &Batch, page: &str) -> Value {
    let first = &batch.first;
    let mut event = json!({
        "specversion": "1.0",
        "id": first.id,
        "source": page,
        "type": format!("trimtab.{}", first.topic.as_str()),
        "time": first.at,
        "datacontenttype": "application/json",
        "data": {
            "text": headline(batch),
            "reason": batch.reason,
            "count": batch.count,
            "paths": batch.paths,
            "plan_id": first.plan_id.as_ref().filter(|_| batch.count == 1),
            "link": link(batch, page),
        },
    });
    if batch.paths.len() == 1 {
        event["subject"] = json!(first.path);
    }
    event
}

/// Escapes the three characters with which Slack writes links and mentions.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

/// A module's words go only into plain text, where Slack reads no markup.
fn for_slack(batch: &Batch, page: &str) -> Value {
    let (headline, link) = (headline(batch), escaped(&link(batch, page)));
    let paths = batch
        .paths
        .iter()
        .filter(|_| batch.paths.len() > 1)
        .map(|path| format!("\n{path:.200}"));
    let more = (batch.count > batch.paths.len() && batch.paths.len() > 1)
        .then(|| format!("\nand {} more", batch.count - batch.paths.len()));
    let details = String::from_iter([batch.reason.clone()].into_iter().chain(paths).chain(more));
    json!({
        "text": format!("{headline}: {} <{link}>", escaped(&batch.reason)),
        "mrkdwn": false,
        "blocks": [
            {"type": "section", "text": {"type": "mrkdwn", "text": format!("<{link}|{headline}>"), "verbatim": true}},
            {"type": "section", "text": {"type": "plain_text", "text": details, "emoji": false}},
        ],
    })
}
