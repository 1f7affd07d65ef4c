//! The wake-up that travels on the queue.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{StatePath, limits};

const VERSION: u32 = 1;
const OWN_ORIGIN: &str = "trimtab";
/// How many envelopes are unwrapped. An EventBridge event inside an SNS notification has two.
const MOST_ENVELOPES: usize = 3;

/// One of the two parts of the queue. Drift checks use the background lane, so that a change never
/// queues behind them. `Foreground` sorts first, so `min` picks the more urgent lane.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    #[default]
    Foreground,
    Background,
}

impl Lane {
    pub const ALL: [Self; 2] = [Self::Foreground, Self::Background];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Foreground => "foreground",
            Self::Background => "background",
        }
    }
}

/// A wake-up: the worker does whatever the resource's record needs, perhaps nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    pub state_path: StatePath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = VERSION, max = VERSION))]
    version: Option<u32>,
    /// A UUID. A request that arrives several times with the same id counts once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Asks for a run even if nothing changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request: Option<bool>,
    /// Why the message was sent, for people to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A W3C trace context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// Set by trimtab on its own messages. Other publishers leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<Value>,
    /// When the message was sent, in milliseconds since 1970. Only trimtab sets this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sent_at: Option<Value>,
    /// Set if a person follows or has cancelled the resource's run. Only trimtab sets this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    attention: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MessageError {
    #[error("the message is larger than {} bytes", limits::MESSAGE_BYTES)]
    TooLarge,
    #[error("the message is not JSON: {0}")]
    NotJson(String),
    #[error("the message is not a JSON object")]
    NotAnObject,
    #[error("message version {0} is unknown; this trimtab reads version {VERSION}")]
    UnknownVersion(String),
    #[error("the message is invalid: {0}")]
    Invalid(String),
}

impl Message {
    /// A wake-up sent by trimtab itself.
    pub fn wake(state_path: StatePath, reason: &str) -> Self {
        Self {
            state_path,
            version: Some(VERSION),
            id: None,
            request: None,
            reason: Some(reason.to_owned()),
            traceparent: None,
            origin: Some(OWN_ORIGIN.into()),
            sent_at: None,
            attention: None,
        }
    }

    /// A call for attention to the resource's run. Only a worker that can see the run acts on it,
    /// so the sender repeats it until such a worker has got one.
    pub fn attention(state_path: StatePath) -> Self {
        Self {
            attention: Some(true.into()),
            ..Self::wake(state_path, "a person attends to its run")
        }
    }

    pub fn asks_for_attention(&self) -> bool {
        self.is_own() && self.attention.is_some()
    }

    pub fn into_request(self, id: String) -> Self {
        Self {
            id: Some(id),
            request: Some(true),
            ..self
        }
    }

    pub fn sent(self, at: crate::Timestamp) -> Self {
        Self {
            sent_at: Some(at.millis().into()),
            ..self
        }
    }

    pub fn sent_at(&self) -> Option<crate::Timestamp> {
        self.sent_at
            .as_ref()?
            .as_i64()
            .map(crate::Timestamp::from_millis)
    }

    pub fn is_request(&self) -> bool {
        self.request == Some(true)
    }

    /// Whether trimtab sent this message. Its own wake-up may arrive after the record was removed,
    /// whereas anyone else's message should name a path that exists.
    pub fn is_own(&self) -> bool {
        self.origin
            .as_ref()
            .is_some_and(|origin| origin == OWN_ORIGIN)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a message has only string keys")
    }

    /// Reads a message, unwrapping SNS and EventBridge envelopes.
    pub fn parse(body: &[u8]) -> Result<Self, MessageError> {
        if body.len() > limits::MESSAGE_BYTES {
            return Err(MessageError::TooLarge);
        }
        let mut value = json_of(body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body))?;
        for _ in 0..MOST_ENVELOPES {
            if value.get("state_path").is_some() {
                break;
            } else if let Some(Value::String(notification)) = value.get("Message") {
                value = json_of(notification.as_bytes())?;
            } else if let Some(detail) = value.get_mut("detail") {
                value = detail.take();
            }
        }
        if !value.is_object() {
            return Err(MessageError::NotAnObject);
        }
        if let Some(version) = value
            .get("version")
            .filter(|v| !v.is_null() && **v != VERSION)
        {
            return Err(MessageError::UnknownVersion(limits::clip(
                &version.to_string(),
                20,
            )));
        }
        serde_json::from_value(value)
            .map_err(|error| MessageError::Invalid(limits::clip(&error.to_string(), 500)))
    }
}

fn json_of(bytes: &[u8]) -> Result<Value, MessageError> {
    serde_json::from_slice(bytes).map_err(|error| MessageError::NotJson(error.to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(value: &Value) -> Result<Message, MessageError> {
        Message::parse(value.to_string().as_bytes())
    }

    #[test]
    fn a_path_alone_is_a_wake_up_and_unknown_fields_are_ignored() {
        let message =
            parse(&json!({"state_path": "a/b/c/d", "action": "Destroy", "origin": 7})).unwrap();
        assert_eq!(message.state_path.as_str(), "a/b/c/d");
        assert!(!message.is_request() && !message.is_own());
    }

    #[test]
    fn sns_and_eventbridge_envelopes_are_unwrapped() {
        let inner = json!({"state_path": "a/b/c/d", "request": true});
        let event = json!({"version": "0", "id": "x", "detail-type": "t", "detail": inner});
        let sns = |value: &Value| json!({"Type": "Notification", "Message": value.to_string()});
        for envelope in [sns(&inner), sns(&event), event] {
            assert_eq!(parse(&envelope), parse(&inner));
        }
    }

    #[test]
    fn a_bad_message_is_refused_with_its_cause() {
        for (body, cause) in [
            ("{", "not JSON"),
            (r#"["a/b/c/d"]"#, "not a JSON object"),
            ("{}", "missing field `state_path`"),
            (r#"{"state_path": "a/b"}"#, "is not of the form"),
            (
                r#"{"state_path": "a/b/c/d", "version": 2}"#,
                "version 2 is unknown",
            ),
            (
                r#"{"state_path": "a/b/c/d", "request": "yes"}"#,
                "expected a boolean",
            ),
        ] {
            let error = Message::parse(body.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{body}: {error}");
        }
    }
}
