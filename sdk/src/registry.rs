//! The list of built-in types, which the binary makes and hands to the producer and the worker.

use std::sync::Arc;

use trimtab_schemas::{Program, StatePath};

use crate::{BuiltinType, Deliverer, Driver, Handler};

#[derive(Default)]
pub struct Registry {
    types: Vec<Arc<dyn BuiltinType>>,
    handlers: Vec<Arc<dyn Handler>>,
    drivers: Vec<Box<dyn Driver>>,
    deliverer: Option<Box<dyn Deliverer>>,
}

impl Registry {
    /// Adds a type that runs inside the worker.
    pub fn add_handler(&mut self, handler: impl Handler + 'static) {
        let handler = Arc::new(handler);
        self.types.push(handler.clone());
        self.handlers.push(handler);
    }

    /// Adds a type whose [`program`](BuiltinType::program) is run by a driver.
    pub fn add_driven_type(&mut self, builtin: impl BuiltinType + 'static) {
        self.types.push(Arc::new(builtin));
    }

    pub fn add_driver(&mut self, driver: impl Driver + 'static) {
        self.drivers.push(Box::new(driver));
    }

    pub fn set_deliverer(&mut self, deliverer: impl Deliverer + 'static) {
        self.deliverer = Some(Box::new(deliverer));
    }

    /// Every built-in type, in the order in which they were added.
    pub fn types(&self) -> &[Arc<dyn BuiltinType>] {
        &self.types
    }

    pub fn handler_of(&self, path: &StatePath) -> Option<&dyn Handler> {
        let module_type = path.module_type();
        self.handlers
            .iter()
            .map(Arc::as_ref)
            .find(|handler| handler.module_type() == module_type.as_str())
    }

    pub fn driver_of(&self, program: &Program) -> Option<&dyn Driver> {
        self.drivers
            .iter()
            .map(Box::as_ref)
            .find(|driver| driver.drives(program))
    }

    pub fn deliverer(&self) -> Option<&dyn Deliverer> {
        self.deliverer.as_deref()
    }
}
