//! What passes between the dry runs of one preview, so that each is planned with what its ancestors
//! would output.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_schemas::terraform::StateLocation;
use trimtab_schemas::{Outputs, StatePath};

/// What a [`Driver`](crate::Driver)'s dry run is told of the dry runs before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upstream {
    /// The Terraform states of ancestors whose outputs would change.
    pub states: Vec<PlannedState>,
    /// The stand-ins, in the input or in `states`, for outputs whose type is not known either. Each
    /// is a text, which the driver may turn into the type that the code asks for.
    pub untyped: BTreeSet<String>,
}

/// The outputs that a resource's Terraform state would hold after its plan was applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedState {
    pub path: StatePath,
    /// Where the state is declared to be, and where it is now if that differs.
    pub locations: Vec<StateLocation>,
    pub outputs: Outputs,
    /// See [`Foresight::types`].
    pub types: BTreeMap<String, Value>,
}

/// What a [`Driver`](crate::Driver)'s dry run found, besides its plan's changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Foresight {
    /// All the outputs that an apply would leave, with null for what is unknown. `None` if no plan
    /// was made.
    pub outputs: Option<Outputs>,
    /// The texts of the sensitive outputs that the Terraform state holds now.
    pub present_secrets: Vec<String>,
    /// For each output that is not wholly known: a value of the same shape, with `true` in the
    /// place of each unknown part.
    pub unknown: BTreeMap<String, Value>,
    /// The Terraform type of each output that is wholly known. JSON alone does not tell a set from a
    /// list.
    pub types: BTreeMap<String, Value>,
    /// Whether an apply would change an output in the Terraform state.
    pub changes_outputs: bool,
    /// The resources among [`Upstream::states`] whose state the code reads.
    pub states_read: BTreeSet<StatePath>,
    /// Whether the dry run failed for a cause that a stand-in cannot have, such as invalid code.
    pub is_failure_certain: bool,
}
