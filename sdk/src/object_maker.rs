//! The hook that completes a manifest when its run starts, because the manifest depends on secrets.

use async_trait::async_trait;
use serde_json::Value;

use crate::{Failed, StepContext};

#[async_trait]
pub trait ObjectMaker: Send + Sync {
    /// Returns the manifest that `recipe` describes. `outline` is the part of it that is stored,
    /// which has at least its kind and name. The maker adds each secret value that it reads or
    /// derives to the step's secrets.
    async fn make(
        &self,
        outline: &Value,
        recipe: &Value,
        step: &mut StepContext<'_>,
    ) -> Result<Value, Failed>;
}
