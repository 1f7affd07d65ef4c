//! How a command ends.

/// Whether a command that ran to its end found all well. It has said why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    Failure,
}

impl Exit {
    pub(crate) fn success_if(all_well: bool) -> Self {
        if all_well {
            Self::Success
        } else {
            Self::Failure
        }
    }
}

/// Ends in exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);
