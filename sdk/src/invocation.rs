//! What a run is started with.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_schemas::{Action, Id, Module, StatePath};

/// The parts of a run's input that hold secret values. There is no `Debug`, so that they cannot be
/// logged.
#[derive(Serialize, Deserialize)]
pub struct Resolved {
    pub input: String,
    pub env: BTreeMap<String, String>,
    /// A built-in type's connection.
    pub connection: Value,
    /// The secret values that `input`, `env` and `connection` contain.
    pub secrets: Vec<String>,
    /// The previous run's sensitive outputs, which this run might print too.
    pub former_outputs: Vec<String>,
}

static_assertions::assert_not_impl_any!(Resolved: std::fmt::Debug);

impl Resolved {
    /// Returns all the texts to mask in the run's log.
    pub fn masks(&self) -> Vec<String> {
        [&self.secrets[..], &self.former_outputs].concat()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Invocation {
    pub path: StatePath,
    /// The path that the module is told, so that it finds what it created before the resource was
    /// moved.
    pub original_path: StatePath,
    pub run_id: Id,
    pub generation: u64,
    pub action: Action,
    pub dry_run: bool,
    pub module: Module,
    pub timeout: Duration,
    pub resolved: Resolved,
    /// Set by a [`Driver`](crate::Driver): the subcommand of trimtab's own binary that is run as
    /// the module.
    pub driver_command: Option<String>,
}

impl Invocation {
    /// Returns the environment variables that every module gets, except the two that name files.
    pub fn contract_variables(&self) -> [(&'static str, String); 6] {
        [
            ("ACTION", self.action.to_string()),
            (
                "DRY_RUN",
                if self.dry_run { "True" } else { "False" }.to_owned(),
            ),
            ("TRIMTAB_PATH", self.original_path.to_string()),
            ("TRIMTAB_CURRENT_PATH", self.path.to_string()),
            ("TRIMTAB_RUN_ID", self.run_id.to_string()),
            ("TRIMTAB_GENERATION", self.generation.to_string()),
        ]
    }
}
