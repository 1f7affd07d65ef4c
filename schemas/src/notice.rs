//! What people are told of, and what is stored until each receiver has been told.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Id, StatePath, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Held,
    Parked,
    Recovered,
    Drift,
    Halted,
}

impl Topic {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Parked => "parked",
            Self::Recovered => "recovered",
            Self::Drift => "drift",
            Self::Halted => "halted",
        }
    }
}

/// One thing to tell of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub id: Id,
    pub at: Timestamp,
    pub topic: Topic,
    pub path: StatePath,
    pub reason: String,
    /// What like notices have in common. Those with the same topic and cause share a message.
    pub cause: String,
    pub plan_id: Option<String>,
}

/// The notices that become one message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The first notice, whose id is the message's.
    pub first: Notice,
    /// The reason that all have, or else their common cause.
    pub reason: String,
    pub count: usize,
    /// The first few paths.
    pub paths: Vec<StatePath>,
}

/// The messages about one topic and cause.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub gathered: Option<Batch>,
    /// How many messages have been sent, and when the next may be.
    pub sent: usize,
    pub not_before: Timestamp,
}

/// All that is still to be told to one receiver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mailbag {
    pub threads: BTreeMap<String, Thread>,
    /// The message on its way. It no longer changes, so a repeat of it is the same message.
    pub sending: Option<Batch>,
    pub failures: u32,
    /// How many of those failures were the receiver's refusals of this very message.
    pub refusals: u32,
    /// Until then a worker is sending, or the receiver is left alone after a failure.
    pub busy_until: Timestamp,
}
