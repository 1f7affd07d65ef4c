//! What a `trimtab follow` process last reported about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CommitNote, Interval, Timestamp, canonical};

/// How much longer than its interval a follower may be silent. A fetch or an apply may take minutes.
const GRACE: Duration = Duration::from_secs(15 * 60);

/// A branch and folder of a repository that is being followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Followed {
    /// The repository's URL, without a user or a password.
    pub url: String,
    pub branch: String,
    /// The source's folder in the repository.
    pub path: String,
}

impl Followed {
    /// A short name that is the same for every process that follows this.
    pub fn id(&self) -> String {
        let all = serde_json::json!([self.url, self.branch, self.path]);
        canonical::sha256_hex(all.to_string().as_bytes())[..16].to_owned()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Follower {
    pub followed: Followed,
    /// The name of the source, once a commit has been read.
    pub source: Option<String>,
    /// The glob of `--only`, if the follower applies only a part of the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
    /// The last commit that was applied, wholly or in part.
    pub applied: Option<AppliedCommit>,
    /// When the last fetch, with its apply, ended.
    pub checked_at: Timestamp,
    pub interval: Interval,
    /// Why that fetch or apply failed.
    pub error: Option<String>,
    /// When the present series of failures began.
    pub failing_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedCommit {
    pub id: String,
    pub note: Option<CommitNote>,
    /// When the commit was first applied.
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FollowerHealth {
    Ok,
    Failing,
    /// The process has not reported for too long, so it has probably stopped.
    Silent,
}

impl FollowerHealth {
    pub const ALL: [Self; 3] = [Self::Ok, Self::Failing, Self::Silent];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failing => "failing",
            Self::Silent => "silent",
        }
    }
}

impl Follower {
    pub fn health(&self, now: Timestamp) -> FollowerHealth {
        if now.since(self.checked_at) > self.interval.duration() + GRACE {
            FollowerHealth::Silent
        } else if self.error.is_some() {
            FollowerHealth::Failing
        } else {
            FollowerHealth::Ok
        }
    }
}
