//! A queue that loses, repeats, delays and reorders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use trimtab_backends::queue::{Consumer, DeadLetter, DeadLetters, Delivery, Receipt, VISIBILITY};
use trimtab_backends::{Queue, Result};
use trimtab_schemas::{Lane, Message, StatePath, Timestamp};

use super::faults::LONGEST_DELAY;
use super::lasting::Call;
use super::process::Process;
use super::world::World;

pub(super) struct Queued {
    lane: Lane,
    body: Vec<u8>,
    visible_at: Instant,
    deliveries: u32,
}

#[derive(Default)]
pub(super) struct Broker {
    pub(super) messages: BTreeMap<u64, Queued>,
    pub(super) dead_letters: Vec<DeadLetter>,
    sent: u64,
    changed: Arc<Notify>,
}

impl World {
    fn publish(&mut self, lane: Lane, body: Vec<u8>) {
        self.judge.is_public("a message", &body);
        if self.befalls("lost message", self.faults.lost_message) {
            return;
        }
        for _ in 0..1 + u8::from(self.befalls("duplicate", self.faults.duplicate)) {
            let is_delayed = self.befalls("delayed message", self.faults.delayed_message);
            let visible_at = Instant::now()
                + if is_delayed {
                    self.a_while(LONGEST_DELAY)
                } else {
                    Duration::ZERO
                };
            self.broker.sent += 1;
            self.broker.messages.insert(
                self.broker.sent,
                Queued {
                    lane,
                    body: body.clone(),
                    visible_at,
                    deliveries: 0,
                },
            );
        }
        self.broker.changed.notify_waiters();
    }

    /// Publishes a request, as a user's program would.
    pub(super) fn publish_request(&mut self, first: &StatePath) {
        let (id, now) = (format!("published-{}", self.rng.u64(..)), self.now());
        let message = Message::wake(self.present_path(first), "published").into_request(id);
        self.publish(Lane::Foreground, message.sent(now).to_bytes());
    }

    /// Notes that a run of `path` must start after `at`, unless its record is younger than that.
    pub(super) fn accept_request(&mut self, path: &StatePath, at: Timestamp) {
        if let Some(life) = self
            .judge
            .lives
            .get_mut(path)
            .filter(|life| life.created_at < at)
        {
            life.requested_at = life.requested_at.max(Some(at));
        }
    }

    /// A request that is acked counts as accepted, unless a rename may have hidden its record.
    fn ack(&mut self, id: u64) {
        if let Some(queued) = self.broker.messages.remove(&id)
            && let Ok(message) = Message::parse(&queued.body)
            && let Some(at) = message.sent_at().filter(|_| message.is_request())
            && !self.rules.has_moves
        {
            self.accept_request(&message.state_path, at);
        }
    }

    fn hide(&mut self, id: u64, time: Duration) {
        self.broker
            .messages
            .entry(id)
            .and_modify(|message| message.visible_at = Instant::now() + time);
        self.broker.changed.notify_waiters();
    }
}

struct Subscription(Process, Lane);

impl Subscription {
    async fn until_one_is_visible(&self, deadline: Instant) -> bool {
        while Instant::now() < deadline {
            let (next, changed) = {
                let broker = &self.0.world.lock().broker;
                let in_lane = broker
                    .messages
                    .values()
                    .filter(|message| message.lane == self.1);
                (
                    in_lane
                        .map(|message| message.visible_at)
                        .fold(deadline, Instant::min),
                    broker.changed.clone(),
                )
            };
            if next <= Instant::now() {
                return true;
            }
            let _ = timeout_at(next, changed.notified()).await;
        }
        false
    }
}

#[async_trait]
impl Consumer for Subscription {
    async fn receive(&mut self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        if !self.until_one_is_visible(Instant::now() + wait).await {
            return Ok(Vec::new());
        }
        let (process, lane) = (self.0.clone(), self.1);
        let take = move |world: &mut World| {
            let is_visible =
                |message: &Queued| message.lane == lane && message.visible_at <= Instant::now();
            let mut visible = Vec::from_iter(
                world
                    .broker
                    .messages
                    .iter_mut()
                    .filter(|(_, message)| is_visible(message)),
            );
            world.rng.shuffle(&mut visible);
            let deliver = |(id, message): (&u64, &mut Queued)| {
                message.visible_at = Instant::now() + VISIBILITY;
                message.deliveries += 1;
                let receipt = Box::new(Held(process.clone(), *id));
                Delivery {
                    body: message.body.clone(),
                    broker_id: Some(id.to_string()),
                    attempt: message.deliveries,
                    receipt,
                }
            };
            visible
                .into_iter()
                .take(world.rng.usize(1..=max.max(1)))
                .map(deliver)
                .collect()
        };
        self.0.call(take).await
    }
}

struct Held(Process, u64);

#[async_trait]
impl Receipt for Held {
    async fn ack(&self) -> Result<()> {
        let id = self.1;
        self.0.call(move |world| world.ack(id)).await
    }

    async fn retry(&self, delay: Duration) -> Result<()> {
        let id = self.1;
        self.0.call(move |world| world.hide(id, delay)).await
    }

    async fn extend(&self) -> Result<()> {
        self.retry(VISIBILITY).await
    }
}

#[async_trait]
impl Queue for Process {
    fn name(&self) -> &str {
        "the simulated queue"
    }

    async fn init(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn send(&self, lane: Lane, bodies: Vec<Vec<u8>>) -> Result<()> {
        self.call(move |world| {
            bodies
                .into_iter()
                .for_each(|body| world.publish(lane, body))
        })
        .await
    }

    fn consumer(&self, lane: Lane, _: usize) -> Box<dyn Consumer> {
        Box::new(Subscription(self.clone(), lane))
    }

    async fn dead_letter(&self, letter: DeadLetter) -> Result<()> {
        self.call(move |world| {
            world.permit(Call::SendDeadLetter, letter.path())?;
            world.judge.dead_lettered(&letter);
            world.broker.dead_letters.push(letter);
            Ok(())
        })
        .await?
    }

    async fn dead_letter_count(&self) -> Result<u32> {
        unreachable!("only `serve` counts dead letters")
    }

    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>> {
        unreachable!("only commands read dead letters")
    }
}
