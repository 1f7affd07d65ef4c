//! How a command ends.

/// The result of a command that ran to its end. On `Failure`, the command has already printed why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    Failure,
    /// The exit code of the command that `exec` ran.
    Code(u8),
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

/// A wrong flag or setting. It makes the process exit with code 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);
