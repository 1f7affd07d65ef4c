//! Everything that is particular to qontract-reconcile, the system that trimtab replaces.
//!
//! - `tree` reads an app-interface tree, qontract-reconcile's repository of declarations, for the
//!   producer. Start at [`read_tree`].
//! - `jinja` renders its templates, and `manifest` turns their text into a Kubernetes object.
//! - `recipe` completes, in a worker, the objects that depend on secrets. See [`object_maker`].
//! - `takeover` has [`adopt`], which turns the rows of qontract-reconcile's DynamoDB table into
//!   records, and [`release`], which turns them back.
//! - `delivery` copies a tree resource's outputs to the secret store and to a Kubernetes Secret, as
//!   qontract-reconcile does. [`register`] adds it to a worker.

mod delivery;
mod jinja;
mod manifest;
mod recipe;
mod takeover;
mod tree;

use trimtab_sdk::{ObjectMaker, Registry};

pub use takeover::{RowReport, RowResult, adopt, release};
pub use tree::read_tree;

pub fn register(registry: &mut Registry) {
    registry.set_deliverer(delivery::OutputsDeliverer::default());
}

pub fn object_maker() -> Box<dyn ObjectMaker> {
    Box::new(recipe::RecipeMaker)
}
