//! The built-in types. Each runs inside a worker, in short steps that are safe to repeat.

mod secret;

use async_trait::async_trait;
use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_schemas::{Action, BuiltinType, Outputs, StatePath};

use crate::cluster::Clusters;

static HANDLERS: &[&dyn Handler] = &[&secret::SecretHandler];

/// For the producer, which checks declarations with them.
pub fn builtin_types() -> Vec<&'static dyn BuiltinType> {
    HANDLERS.iter().map(|handler| *handler as &dyn BuiltinType).collect()
}

pub(crate) fn of(path: &StatePath) -> Option<&'static dyn Handler> {
    HANDLERS.iter().copied().find(|handler| handler.module_type() == path.module_type().as_str())
}

/// It has no `Debug`, since `spec` and `connection` hold the values of their references.
pub(crate) struct Step<'a> {
    pub(crate) backends: &'a Backends,
    pub(crate) clusters: &'a Clusters,
    pub(crate) path: &'a StatePath,
    pub(crate) action: Action,
    pub(crate) dry_run: bool,
    pub(crate) spec: Value,
    pub(crate) connection: Value,
    /// Texts to mask. A handler adds those that it reads by itself.
    pub(crate) secrets: Vec<String>,
    pub(crate) log: Vec<String>,
}

/// The cause of a step's failure.
pub(crate) struct Failed(pub(crate) String);

impl<E: std::error::Error> From<E> for Failed {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

#[async_trait]
pub(crate) trait Handler: BuiltinType {
    async fn step(&self, step: &mut Step<'_>) -> Result<Outputs, Failed>;
}
