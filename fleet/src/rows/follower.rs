//! The JSON of `status --followers`.

use serde::{Deserialize, Serialize};
use trimtab_schemas::Timestamp;
use trimtab_schemas::follower::Follower;
use utoipa::ToSchema;

/// The last report of one `trimtab follow` process.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FollowerRow {
    /// The source's name. Null until a commit has been read.
    pub source: Option<String>,
    pub url: String,
    pub branch: String,
    pub path: String,
    #[schema(examples("ok", "failing", "silent"))]
    pub health: String,
    /// The last commit that was applied, wholly or in part.
    pub revision: Option<String>,
    pub author: Option<String>,
    pub subject: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub applied_at: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub checked_at: Timestamp,
    pub error: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub failing_since: Option<Timestamp>,
}

impl FollowerRow {
    pub fn new(follower: &Follower, now: Timestamp) -> Self {
        let (health, own) = (follower.health(now).as_str().to_owned(), follower.clone());
        let note = own
            .applied
            .as_ref()
            .and_then(|applied| applied.note.clone());
        let (author, subject) = note.map(|note| (note.author, note.subject)).unzip();
        let (revision, applied_at) = own.applied.map(|applied| (applied.id, applied.at)).unzip();
        Self {
            source: own.source,
            url: own.followed.url,
            branch: own.followed.branch,
            path: own.followed.path,
            health,
            revision,
            author,
            subject,
            applied_at,
            checked_at: own.checked_at,
            error: own.error,
            failing_since: own.failing_since,
        }
    }
}
