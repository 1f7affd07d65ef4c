//! An error or warning about a declaration, with its file and line.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub file: Arc<PathBuf>,
    /// `None` when the file as a whole is meant.
    pub line: Option<u32>,
}

impl Location {
    pub fn whole(file: &Path) -> Self {
        Self {
            file: Arc::new(file.to_owned()),
            line: None,
        }
    }

    pub fn at(&self, line: u32) -> Self {
        Self {
            file: self.file.clone(),
            line: Some(line),
        }
    }

    pub fn problem(&self, cause: impl fmt::Display) -> Problem {
        Problem {
            location: self.clone(),
            cause: trimtab_schemas::limits::clip(&cause.to_string(), 1000),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// Something wrong with a declaration: where, and why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct Problem {
    pub location: Location,
    pub cause: String,
}
