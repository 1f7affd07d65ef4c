//! The queue: two lanes of wake-ups, and their dead letters.

mod none;
mod postgres;
mod rabbitmq;
mod sqlite;
mod sqs;

use std::time::Duration;

use async_trait::async_trait;
use trimtab_schemas::{Lane, Message, StatePath, TraceParent};

pub use self::none::NoQueue;
pub(crate) use self::postgres::PostgresQueue;
pub use self::rabbitmq::RabbitAddress;
pub(crate) use self::rabbitmq::RabbitQueue;
pub(crate) use self::sqlite::SqliteQueue;
pub(crate) use self::sqs::SqsQueue;
use crate::Result;

/// A message that has been handed back about this often is dead-lettered by the queue itself.
pub const DELIVERY_LIMIT: u32 = 20;
/// How long a delivery stays hidden from other consumers unless it is extended.
pub const VISIBILITY: Duration = Duration::from_secs(30);
/// How many dead letters one listing reads.
const MOST_DEAD_LETTERS: usize = 10_000;

const CAUSE_ATTRIBUTE: &str = "trimtab-cause";
const ID_ATTRIBUTE: &str = "trimtab-id";

/// One message, as the queue hands it to a consumer.
pub struct Delivery {
    pub body: Vec<u8>,
    /// The broker's id for the message, if it has one. It is the same in every delivery of the
    /// message.
    pub broker_id: Option<String>,
    /// How many times the message has been delivered, starting at 1.
    pub attempt: u32,
    pub receipt: Box<dyn Receipt>,
}

/// Settles one delivery. A message that is neither acked nor handed back is delivered again.
#[async_trait]
pub trait Receipt: Send + Sync {
    async fn ack(&self) -> Result<()>;

    /// Hands the message back, to be delivered again no sooner than `delay`.
    async fn retry(&self, delay: Duration) -> Result<()>;

    /// Keeps the message hidden for another [`VISIBILITY`].
    async fn extend(&self) -> Result<()>;
}

#[async_trait]
pub trait Consumer: Send {
    /// Returns up to `max` deliveries, or none after about `wait`. It may be called again after an
    /// error.
    async fn receive(&mut self, max: usize, wait: Duration) -> Result<Vec<Delivery>>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    /// Identifies the letter. A letter may be sent more than once, so several copies may share an
    /// id.
    pub id: String,
    pub cause: String,
    pub body: Vec<u8>,
}

impl DeadLetter {
    /// Builds a letter, and infers a missing `cause` from the body. A letter lacks trimtab's
    /// attributes if the broker dead-lettered it, or if they did not fit.
    fn new(id: String, cause: Option<String>, body: Vec<u8>) -> Self {
        let cause = cause.unwrap_or_else(|| match Message::parse(&body) {
            Ok(_) => "it could not be handled within the queue's delivery limit".to_owned(),
            Err(error) => error.to_string(),
        });
        Self { id, cause, body }
    }

    pub fn path(&self) -> Option<StatePath> {
        Message::parse(&self.body)
            .ok()
            .map(|message| message.state_path)
    }
}

/// A listing of dead letters, which may hide them from other readers while it lasts. Letters that
/// are not removed go back on `release`, or by themselves if the process dies.
#[async_trait]
pub trait DeadLetters: Send {
    fn letters(&self) -> &[DeadLetter];

    /// Whether the listing is complete. False if the queue may hold more letters.
    fn is_whole(&self) -> bool {
        self.letters().len() < MOST_DEAD_LETTERS
    }

    /// Permanently removes the letters at these indexes of [`letters`](Self::letters).
    async fn remove(&mut self, places: &[usize]) -> Result<()>;

    async fn release(self: Box<Self>) -> Result<()>;
}

#[async_trait]
pub trait Queue: Send + Sync {
    fn name(&self) -> &str;

    /// Creates the queues that are missing, and returns the names of all of them, for display.
    async fn init(&self) -> Result<Vec<String>>;

    /// Sends a message for each body, and succeeds only once the broker has them all. After an
    /// error, some may have been sent.
    async fn send(&self, lane: Lane, bodies: Vec<Vec<u8>>) -> Result<()>;

    /// Returns a consumer of `lane`. `capacity` is how many deliveries the caller handles at once.
    fn consumer(&self, lane: Lane, capacity: usize) -> Box<dyn Consumer>;

    async fn dead_letter(&self, letter: DeadLetter) -> Result<()>;

    /// Lists up to 10,000 dead letters.
    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>>;

    /// Returns the broker's own count of dead letters, without taking any out. The count may lag.
    async fn dead_letter_count(&self) -> Result<u32>;

    /// Closes the connection, after the acks that were sent have reached the broker.
    async fn close(&self) {}
}

/// Sends one of trimtab's own wake-ups for each path.
pub async fn wake<'a>(
    queue: &dyn Queue,
    lane: Lane,
    paths: impl IntoIterator<Item = &'a StatePath>,
    reason: &str,
) -> Result<()> {
    wake_in_trace(queue, lane, paths, reason, None).await
}

/// Sends `copies` calls for attention to the run of `path`. See [`Message::attention`].
pub async fn call_attention(queue: &dyn Queue, path: &StatePath, copies: usize) -> Result<()> {
    let body = Message::attention(path.clone()).to_bytes();
    queue.send(Lane::Foreground, vec![body; copies]).await
}

pub async fn wake_in_trace<'a>(
    queue: &dyn Queue,
    lane: Lane,
    paths: impl IntoIterator<Item = &'a StatePath>,
    reason: &str,
    trace: Option<TraceParent>,
) -> Result<()> {
    let body = |path: &StatePath| {
        let mut message =
            Message::wake(path.clone(), reason).sent(crate::Clock::now(&crate::SystemClock));
        message.traceparent = trace.map(String::from);
        message.to_bytes()
    };
    let paths = Vec::from_iter(paths);
    for some in paths.chunks(WAKE_UPS_PER_SEND) {
        queue
            .send(lane, some.iter().map(|path| body(path)).collect())
            .await?;
    }
    Ok(())
}

const WAKE_UPS_PER_SEND: usize = 5000;

/// One of the three queues that a queue's address stands for: a lane, or the dead-letter queue.
#[derive(Clone, Copy, Debug)]
enum Role {
    Lane(Lane),
    Dead,
}

impl Role {
    /// The dead-letter queue is first, since the lanes point to it.
    const ALL: [Self; 3] = [
        Self::Dead,
        Self::Lane(Lane::Foreground),
        Self::Lane(Lane::Background),
    ];

    fn queue_name(self, name: &str) -> String {
        let (stem, fifo) = name
            .strip_suffix(".fifo")
            .map_or((name, ""), |stem| (stem, ".fifo"));
        match self {
            Self::Lane(Lane::Foreground) => name.to_owned(),
            Self::Lane(Lane::Background) => format!("{stem}-background{fifo}"),
            Self::Dead => format!("{stem}-dlq{fifo}"),
        }
    }
}
