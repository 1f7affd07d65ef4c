//! The hook that copies a resource's outputs to where its declaration wants them.

use async_trait::async_trait;
use trimtab_backends::Backends;
use trimtab_schemas::{OutputDelivery, Outputs, StatePath};

use crate::Failed;

#[async_trait]
pub trait Deliverer: Send + Sync {
    /// Writes the outputs to the target. It must be safe to repeat, and may be cut off at any
    /// `await`.
    async fn deliver(&self, context: &mut DeliveryContext<'_>) -> Result<(), Failed>;
}

pub struct DeliveryContext<'a> {
    pub backends: &'a Backends,
    pub path: &'a StatePath,
    pub target: &'a OutputDelivery,
    /// The outputs to deliver, with their sensitive values.
    pub outputs: Outputs,
    /// The deliverer adds each secret value that it handles, and the worker masks them in any
    /// error.
    pub secrets: Vec<String>,
    /// The deliverer sets this once the outputs are in the secret store, where other resources read
    /// them.
    pub is_stored: bool,
}
