//! The embedded queue. Like SQS, it hides a delivery for a while instead of tracking connections.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, params};
use tokio::sync::Notify;
use tokio::time::Instant;
use trimtab_schemas::{Lane, Timestamp};

use super::{
    Consumer, DELIVERY_LIMIT, DeadLetter, DeadLetters, Delivery, MOST_DEAD_LETTERS, Queue, Receipt,
    VISIBILITY,
};
use crate::sqlite::{Database, begin};
use crate::{Clock, IfMissing, Result, SystemClock};

/// How often a consumer looks for messages from other processes. Messages from this process are
/// noticed at once.
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct SqliteQueue {
    database: Database,
    sent: Arc<Notify>,
}

impl SqliteQueue {
    pub(crate) async fn open(file: &Path, if_missing: IfMissing) -> Result<Self> {
        Ok(Self {
            database: Database::open(file, if_missing).await?,
            sent: Arc::default(),
        })
    }
}

#[async_trait]
impl Queue for SqliteQueue {
    fn name(&self) -> &str {
        self.database.name()
    }

    async fn init(&self) -> Result<Vec<String>> {
        Ok(vec![self.name().to_owned()])
    }

    async fn send(&self, lane: Lane, bodies: Vec<Vec<u8>>) -> Result<()> {
        let send = move |connection: &mut Connection| {
            let transaction = begin(connection)?;
            let now = SystemClock.now().millis();
            for body in bodies {
                let sql = "INSERT INTO messages (lane, visible_at, body) VALUES (?1, ?2, ?3)";
                transaction
                    .prepare_cached(sql)?
                    .execute(params![lane.as_str(), now, body])?;
            }
            transaction.commit()
        };
        self.database.call("send", send).await?;
        self.sent.notify_waiters();
        Ok(())
    }

    fn consumer(&self, lane: Lane, _: usize) -> Box<dyn Consumer> {
        Box::new(SqliteConsumer {
            queue: self.clone(),
            lane,
        })
    }

    async fn dead_letter(&self, letter: DeadLetter) -> Result<()> {
        self.database
            .call("send a dead letter", move |connection| {
                bury(connection, &letter)
            })
            .await
    }

    async fn dead_letter_count(&self) -> Result<u32> {
        let count = |connection: &mut Connection| {
            connection.query_row("SELECT count(*) FROM dead_letters", [], |row| row.get(0))
        };
        self.database.call("count dead letters", count).await
    }

    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>> {
        let list = |connection: &mut Connection| {
            let mut select = connection
                .prepare("SELECT id, cause, body FROM dead_letters ORDER BY rowid LIMIT ?1")?;
            let letter_of = |row: &rusqlite::Row<'_>| {
                Ok(DeadLetter {
                    id: row.get(0)?,
                    cause: row.get(1)?,
                    body: row.get(2)?,
                })
            };
            select
                .query_map([MOST_DEAD_LETTERS as i64], letter_of)?
                .collect()
        };
        let letters = self.database.call("list dead letters", list).await?;
        Ok(Box::new(Listed {
            database: self.database.clone(),
            letters,
        }))
    }
}

fn bury(connection: &Connection, letter: &DeadLetter) -> rusqlite::Result<()> {
    let sql = "INSERT OR IGNORE INTO dead_letters VALUES (?1, ?2, ?3)";
    connection
        .execute(sql, params![letter.id, letter.cause, letter.body])
        .map(drop)
}

struct Claimed {
    id: i64,
    deliveries: u32,
    body: Vec<u8>,
}

fn claim(
    connection: &mut Connection,
    lane: Lane,
    max: usize,
    now: Timestamp,
) -> rusqlite::Result<Vec<Claimed>> {
    const VISIBLE: &str = "SELECT id FROM messages WHERE lane = ?1 AND visible_at <= ?2 ORDER BY visible_at, id LIMIT ?3";
    // An idle consumer only reads, so it never holds up a writer.
    if !connection
        .prepare_cached(VISIBLE)?
        .exists(params![lane.as_str(), now.millis(), 1])?
    {
        return Ok(Vec::new());
    }
    let transaction = begin(connection)?;
    let hide = format!(
        "UPDATE messages SET visible_at = ?4, deliveries = deliveries + 1 WHERE id IN ({VISIBLE}) RETURNING id, deliveries, body"
    );
    let values = params![
        lane.as_str(),
        now.millis(),
        max as i64,
        (now + VISIBILITY).millis()
    ];
    let claimed_of = |row: &rusqlite::Row<'_>| {
        Ok(Claimed {
            id: row.get(0)?,
            deliveries: row.get(1)?,
            body: row.get(2)?,
        })
    };
    let claimed: Vec<Claimed> = transaction
        .prepare_cached(&hide)?
        .query_map(values, claimed_of)?
        .collect::<Result<_, _>>()?;
    let (live, spent): (Vec<_>, Vec<_>) = claimed
        .into_iter()
        .partition(|message| message.deliveries <= DELIVERY_LIMIT);
    for message in spent {
        transaction.execute("DELETE FROM messages WHERE id = ?1", [message.id])?;
        bury(
            &transaction,
            &DeadLetter::new(SystemClock.fresh_id().to_string(), None, message.body),
        )?;
    }
    transaction.commit().map(|()| live)
}

struct SqliteConsumer {
    queue: SqliteQueue,
    lane: Lane,
}

#[async_trait]
impl Consumer for SqliteConsumer {
    async fn receive(&mut self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        let (database, lane, deadline) = (&self.queue.database, self.lane, Instant::now() + wait);
        loop {
            let sent = self.queue.sent.notified();
            let claimed = database
                .call("receive", move |connection| {
                    claim(connection, lane, max, SystemClock.now())
                })
                .await?;
            if !claimed.is_empty() || Instant::now() >= deadline {
                let delivery = |Claimed {
                                    id,
                                    deliveries,
                                    body,
                                }| Delivery {
                    body,
                    broker_id: Some(format!("sqlite-{id}")),
                    attempt: deliveries,
                    receipt: Box::new(SqliteReceipt {
                        database: database.clone(),
                        id,
                        deliveries,
                    }),
                };
                return Ok(claimed.into_iter().map(delivery).collect());
            }
            let _ = tokio::time::timeout(POLL, sent).await;
        }
    }
}

struct SqliteReceipt {
    database: Database,
    id: i64,
    deliveries: u32,
}

#[async_trait]
impl Receipt for SqliteReceipt {
    async fn ack(&self) -> Result<()> {
        let id = self.id;
        let delete = move |connection: &mut Connection| {
            connection
                .prepare_cached("DELETE FROM messages WHERE id = ?1")?
                .execute([id])
        };
        self.database.call("ack", delete).await.map(drop)
    }

    async fn retry(&self, delay: Duration) -> Result<()> {
        // Matching the delivery count keeps a late caller from disturbing a later delivery.
        let values = (
            self.id,
            self.deliveries,
            (SystemClock.now() + delay).millis(),
        );
        let sql = "UPDATE messages SET visible_at = ?3 WHERE id = ?1 AND deliveries = ?2";
        self.database
            .call("hand back a message", move |connection| {
                connection.execute(sql, values)
            })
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
        let ids: Vec<String> = places
            .iter()
            .filter_map(|place| self.letters.get(*place))
            .map(|letter| letter.id.clone())
            .collect();
        let remove = move |connection: &mut Connection| {
            let transaction = begin(connection)?;
            for id in ids {
                transaction.execute("DELETE FROM dead_letters WHERE id = ?1", [id])?;
            }
            transaction.commit()
        };
        self.database.call("remove dead letters", remove).await
    }

    async fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_delivery_whose_consumer_died_comes_again_once_its_visibility_ends() {
        let queue = SqliteQueue::open(Path::new("/nowhere/queue.db"), IfMissing::TreatAsEmpty)
            .await
            .unwrap();
        queue
            .send(Lane::Foreground, vec![b"body".to_vec()])
            .await
            .unwrap();
        let now = SystemClock.now();
        let mut deliveries = Vec::new();
        for at in [now, now + VISIBILITY / 2, now + VISIBILITY] {
            let claimed = queue
                .database
                .call("receive", move |c| claim(c, Lane::Foreground, 10, at))
                .await
                .unwrap();
            deliveries.push(claimed.first().map(|message| message.deliveries));
        }
        assert_eq!(deliveries, [Some(1), None, Some(2)]);
    }
}
