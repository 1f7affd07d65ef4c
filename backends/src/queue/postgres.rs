//! A queue in PostgreSQL. Like SQS, it hides a delivery for a while instead of tracking connections.
//! All its times are the server's. `postgres.sql` has the tables.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use trimtab_schemas::Lane;

use super::{
    Consumer, DELIVERY_LIMIT, DeadLetter, DeadLetters, Delivery, MOST_DEAD_LETTERS, Queue, Receipt,
    VISIBILITY,
};
use crate::Result;
use crate::postgres::{Database, PostgresAddress};

/// Besides these, each consumer has a connection on which it listens.
const CONNECTIONS: usize = 3;
const MESSAGES_PER_CALL: usize = 1000;
/// How often a consumer looks for what is not announced: a message that has become visible again, or
/// one that was sent while it was not listening.
const POLL: Duration = Duration::from_secs(1);

/// A condition that always holds, and spares its statement the wait for the disk. If a crash of the
/// server undoes a claim or an ack, the message is only delivered again.
const UNSYNCED: &str = "(SELECT set_config('synchronous_commit', 'off', true)) IS NOT NULL";

pub(crate) struct PostgresQueue(Database);

impl PostgresQueue {
    pub(crate) fn open(address: &PostgresAddress) -> Result<Self> {
        Database::open(address, CONNECTIONS).map(Self)
    }
}

#[async_trait]
impl Queue for PostgresQueue {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn init(&self) -> Result<Vec<String>> {
        self.0.create(include_str!("postgres.sql")).await?;
        Ok(vec![self.name().to_owned()])
    }

    async fn send(&self, lane: Lane, bodies: Vec<Vec<u8>>) -> Result<()> {
        let sql = "INSERT INTO {schema}.messages (lane, body) SELECT $1, unnest($2::bytea[])";
        for part in bodies.chunks(MESSAGES_PER_CALL) {
            self.0.query("send", sql, &[&lane.as_str(), &part]).await?;
        }
        Ok(())
    }

    fn consumer(&self, lane: Lane, _: usize) -> Box<dyn Consumer> {
        Box::new(PostgresConsumer {
            database: self.0.clone(),
            lane,
            announced: Arc::default(),
            listener: None,
        })
    }

    async fn dead_letter(&self, letter: DeadLetter) -> Result<()> {
        let sql = "INSERT INTO {schema}.dead_letters (id, cause, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.0
            .query(
                "send a dead letter",
                sql,
                &[&letter.id, &letter.cause.as_bytes(), &letter.body],
            )
            .await
            .map(drop)
    }

    async fn dead_letter_count(&self) -> Result<u32> {
        let rows = self
            .0
            .query(
                "count dead letters",
                "SELECT count(*) FROM {schema}.dead_letters",
                &[],
            )
            .await?;
        Ok(rows
            .first()
            .map_or(0, |row| row.get::<_, i64>(0).try_into().unwrap_or(u32::MAX)))
    }

    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>> {
        let sql = "SELECT id, cause, body FROM {schema}.dead_letters ORDER BY place LIMIT $1";
        let rows = self
            .0
            .query("list dead letters", sql, &[&(MOST_DEAD_LETTERS as i64)])
            .await?;
        let letter = |row: &tokio_postgres::Row| {
            let cause = row
                .get::<_, Option<&[u8]>>(1)
                .map(|cause| String::from_utf8_lossy(cause).into_owned());
            DeadLetter::new(row.get(0), cause, row.get(2))
        };
        Ok(Box::new(Listed {
            database: self.0.clone(),
            letters: rows.iter().map(letter).collect(),
        }))
    }
}

struct PostgresConsumer {
    database: Database,
    lane: Lane,
    announced: Arc<Notify>,
    listener: Option<AbortOnDropHandle<()>>,
}

impl PostgresConsumer {
    /// Starts the task that hears of new messages, unless it is running.
    fn listen(&mut self) {
        if self
            .listener
            .as_ref()
            .is_none_or(|listener| listener.is_finished())
        {
            let (database, lane, announced) =
                (self.database.clone(), self.lane, self.announced.clone());
            let listen = async move {
                let wake = |of: &str| {
                    if of == lane.as_str() {
                        announced.notify_one()
                    }
                };
                if let Err(error) = database.listen(wake).await {
                    tracing::debug!("{} announces no messages: {error}", database.name());
                }
                tokio::time::sleep(POLL).await;
            };
            self.listener = Some(AbortOnDropHandle::new(tokio::spawn(listen)));
        }
    }

    /// Hides up to `max` messages and returns them, except those that are now dead letters.
    async fn claim(&self, max: usize) -> Result<Vec<Delivery>> {
        let sql = format!(
            "WITH chosen AS (
                 SELECT id, deliveries FROM {{schema}}.messages WHERE lane = $1 AND visible_at <= now() AND {UNSYNCED}
                 ORDER BY visible_at, id LIMIT $2 FOR UPDATE SKIP LOCKED),
             spent AS (
                 DELETE FROM {{schema}}.messages WHERE id = ANY (ARRAY(SELECT id FROM chosen WHERE deliveries >= {DELIVERY_LIMIT})) RETURNING body),
             buried AS (INSERT INTO {{schema}}.dead_letters (id, body) SELECT gen_random_uuid(), body FROM spent)
             UPDATE {{schema}}.messages SET visible_at = now() + make_interval(secs => $3), deliveries = deliveries + 1
             WHERE id = ANY (ARRAY(SELECT id FROM chosen WHERE deliveries < {DELIVERY_LIMIT})) RETURNING id, deliveries, body"
        );
        let rows = self
            .database
            .query(
                "receive",
                &sql,
                &[
                    &self.lane.as_str(),
                    &(max as i64),
                    &VISIBILITY.as_secs_f64(),
                ],
            )
            .await?;
        let delivery = |row: &tokio_postgres::Row| {
            let (id, deliveries): (i64, i32) = (row.get(0), row.get(1));
            Delivery {
                body: row.get(2),
                broker_id: Some(format!("postgres-{id}")),
                attempt: deliveries.unsigned_abs(),
                receipt: Box::new(PostgresReceipt {
                    database: self.database.clone(),
                    id,
                    deliveries,
                }),
            }
        };
        Ok(rows.iter().map(delivery).collect())
    }
}

#[async_trait]
impl Consumer for PostgresConsumer {
    async fn receive(&mut self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        let deadline = Instant::now() + wait;
        loop {
            self.listen();
            let claimed = self.claim(max).await?;
            if !claimed.is_empty() || Instant::now() >= deadline {
                return Ok(claimed);
            }
            let _ = tokio::time::timeout_at(
                deadline.min(Instant::now() + POLL),
                self.announced.notified(),
            )
            .await;
        }
    }
}

struct PostgresReceipt {
    database: Database,
    id: i64,
    deliveries: i32,
}

#[async_trait]
impl Receipt for PostgresReceipt {
    async fn ack(&self) -> Result<()> {
        let sql = format!("DELETE FROM {{schema}}.messages WHERE id = $1 AND {UNSYNCED}");
        self.database
            .query("ack", &sql, &[&self.id])
            .await
            .map(drop)
    }

    async fn retry(&self, delay: Duration) -> Result<()> {
        // Matching the delivery count keeps a late caller from disturbing a later delivery.
        let sql = "UPDATE {schema}.messages SET visible_at = now() + make_interval(secs => $3) WHERE id = $1 AND deliveries = $2";
        self.database
            .query(
                "hand back a message",
                sql,
                &[&self.id, &self.deliveries, &delay.as_secs_f64()],
            )
            .await
            .map(drop)
    }

    async fn extend(&self) -> Result<()> {
        self.retry(VISIBILITY).await
    }
}

struct Listed {
    database: Database,
    letters: Vec<DeadLetter>,
}

#[async_trait]
impl DeadLetters for Listed {
    fn letters(&self) -> &[DeadLetter] {
        &self.letters
    }

    async fn remove(&mut self, places: &[usize]) -> Result<()> {
        let ids = Vec::from_iter(
            places
                .iter()
                .filter_map(|place| Some(&self.letters.get(*place)?.id)),
        );
        self.database
            .query(
                "remove dead letters",
                "DELETE FROM {schema}.dead_letters WHERE id = ANY ($1)",
                &[&ids],
            )
            .await
            .map(drop)
    }

    async fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
