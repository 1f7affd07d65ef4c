//! The queue: two lanes of wake-ups, and their dead letters.

mod rabbitmq;
mod sqlite;
mod sqs;

use std::time::Duration;

use async_trait::async_trait;
use trimtab_schemas::{Lane, Message, StatePath, TraceParent};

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

pub struct Delivery {
    pub body: Vec<u8>,
    /// The same for every delivery of one message, where the broker has such an id.
    pub broker_id: Option<String>,
    /// 1 the first time.
    pub attempt: u32,
    pub receipt: Box<dyn Receipt>,
}

/// A delivery that is neither acked nor handed back comes again.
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
    /// Up to `max` deliveries, or none after about `wait`. After an error it may be called again.
    async fn receive(&mut self, max: usize, wait: Duration) -> Result<Vec<Delivery>>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    /// Sending is at least once, so several copies may share an id.
    pub id: String,
    pub cause: String,
    pub body: Vec<u8>,
}

impl DeadLetter {
    /// For a letter that arrived without our attributes: the broker moved it, or they did not fit.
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

/// Dead letters taken out for a look. Those not removed go back on `release`, or by themselves if
/// the process dies.
#[async_trait]
pub trait DeadLetters: Send {
    fn letters(&self) -> &[DeadLetter];

    /// False if there may be more than these.
    fn is_whole(&self) -> bool {
        self.letters().len() < MOST_DEAD_LETTERS
    }

    /// Removes for good the letters at these places in [`letters`](Self::letters).
    async fn remove(&mut self, places: &[usize]) -> Result<()>;

    async fn release(self: Box<Self>) -> Result<()>;
}

#[async_trait]
pub trait Queue: Send + Sync {
    fn name(&self) -> &str;

    /// Creates what is missing, and names all that the queue consists of.
    async fn init(&self) -> Result<Vec<String>>;

    /// Succeeds only once the broker has every body. After an error, some may have been sent.
    async fn send(&self, lane: Lane, bodies: Vec<Vec<u8>>) -> Result<()>;

    /// `capacity` is how many deliveries the caller handles at once.
    fn consumer(&self, lane: Lane, capacity: usize) -> Box<dyn Consumer>;

    async fn dead_letter(&self, letter: DeadLetter) -> Result<()>;

    /// Up to 10,000.
    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>>;

    /// The broker's own figure, which takes no letter out. It may lag.
    async fn dead_letter_count(&self) -> Result<u32>;

    /// Says goodbye to the broker, after what has been acked has reached it.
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
    let bodies: Vec<_> = paths.into_iter().map(body).collect();
    if bodies.is_empty() {
        Ok(())
    } else {
        queue.send(lane, bodies).await
    }
}

/// The queues behind one name.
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
