//! An account's cap as the whole fleet sees it. It binds the runs of every source, and not only
//! those of the source that declares it.

use serde::{Deserialize, Serialize};

/// The most runs that an account may have at once, and the source that says so. The lowest cap
/// sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cap {
    pub size: usize,
    pub source: String,
}
