//! All that is particular to qontract-reconcile, the system that trimtab replaces.
//!
//! - [`read_tree`] reads an app-interface tree, its repository of declarations, for the producer.
//! - [`adopt`] takes over the rows of its DynamoDB table, and [`release`] hands them back.
//! - [`register`] adds the delivery of outputs to the secret store and to a namespace, as it does them.

mod delivery;
mod takeover;
mod tree;

use trimtab_sdk::Registry;

pub use takeover::{RowReport, RowResult, adopt, release};
pub use tree::read_tree;

pub fn register(registry: &mut Registry) {
    registry.set_deliverer(delivery::OutputsDeliverer::default());
}
