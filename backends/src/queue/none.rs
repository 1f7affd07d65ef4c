//! The queue of a command that must send nothing.

use std::time::Duration;

use async_trait::async_trait;
use trimtab_schemas::Lane;

use super::{Consumer, DeadLetter, DeadLetters, Delivery, Queue};
use crate::{BackendError, CallError, Result};

/// Refuses every call.
pub struct NoQueue;

fn refusal<T>() -> Result<T> {
    Err(BackendError::new(
        NoQueue.name(),
        "use the queue",
        CallError::permanent("this command has none"),
    ))
}

#[async_trait]
impl Queue for NoQueue {
    fn name(&self) -> &str {
        "no queue"
    }

    async fn init(&self) -> Result<Vec<String>> {
        refusal()
    }

    async fn send(&self, _: Lane, _: Vec<Vec<u8>>) -> Result<()> {
        refusal()
    }

    fn consumer(&self, _: Lane, _: usize) -> Box<dyn Consumer> {
        Box::new(Self)
    }

    async fn dead_letter(&self, _: DeadLetter) -> Result<()> {
        refusal()
    }

    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>> {
        refusal()
    }

    async fn dead_letter_count(&self) -> Result<u32> {
        refusal()
    }
}

#[async_trait]
impl Consumer for NoQueue {
    async fn receive(&mut self, _: usize, _: Duration) -> Result<Vec<Delivery>> {
        refusal()
    }
}
