//! Caches the result of a costly read. The read is made only on demand, and all callers share it.
//!
//! A result is reused for a *rest*, which is a multiple of the time that the read took.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(600);
/// While a new read is under way, other callers still get a result that went stale this recently.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ReadingFailed(String);

type ReadResult<T> = Result<Arc<T>, ReadingFailed>;

struct Reading<T> {
    outcome: ReadResult<T>,
    took: Duration,
    ended: Instant,
}

impl<T> Reading<T> {
    /// When this result stops being reused. A failure is reused briefly too, so that a store in
    /// trouble is not asked once for each caller.
    fn stale_at(&self, rest_per_reading: u32) -> Instant {
        let rest = if self.outcome.is_ok() {
            self.took * rest_per_reading
        } else {
            Duration::ZERO
        };
        self.ended + rest.clamp(SHORTEST_REST, LONGEST_REST)
    }
}

struct State<T> {
    latest: Option<Reading<T>>,
    under_way: Option<Shared<BoxFuture<'static, ReadResult<T>>>>,
    /// Raised by `discard`, so that a reading begun before it is not kept.
    epoch: u64,
}

pub(crate) struct SharedReading<T>(Arc<Mutex<State<T>>>);

impl<T> Default for SharedReading<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State {
            latest: None,
            under_way: None,
            epoch: 0,
        })))
    }
}

impl<T> Clone for SharedReading<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> SharedReading<T> {
    /// Returns the cached result, or runs `read` if that is stale. A result is reused for
    /// `rest_per_reading` times as long as its read took.
    pub(crate) async fn get(
        &self,
        rest_per_reading: u32,
        read: impl Future<Output = Result<T, impl Display + Send + 'static>> + Send + 'static,
    ) -> ReadResult<T> {
        let next = {
            let mut state = self.state();
            let grace = if state.under_way.is_some() {
                GRACE
            } else {
                Duration::ZERO
            };
            let serves =
                |latest: &&Reading<T>| Instant::now() < latest.stale_at(rest_per_reading) + grace;
            if let Some(latest) = state.latest.as_ref().filter(serves) {
                return latest.outcome.clone();
            }
            let epoch = state.epoch;
            state
                .under_way
                .get_or_insert_with(|| self.begin(epoch, read).shared())
                .clone()
        };
        next.await
    }

    /// Drops the cached result. Call it after a change, so that the next `get` shows the change.
    pub(crate) fn discard(&self) {
        let mut state = self.state();
        *state = State {
            latest: None,
            under_way: None,
            epoch: state.epoch + 1,
        };
    }

    /// Starts `read` in a task of its own, so that it finishes even if its caller has gone.
    fn begin(
        &self,
        epoch: u64,
        read: impl Future<Output = Result<T, impl Display + Send + 'static>> + Send + 'static,
    ) -> BoxFuture<'static, ReadResult<T>> {
        let (this, started) = (self.clone(), Instant::now());
        let task = tokio::spawn(async move {
            let outcome = match tokio::spawn(read).await {
                Ok(read) => read
                    .map(Arc::new)
                    .map_err(|error| ReadingFailed(error.to_string())),
                Err(panic) => Err(ReadingFailed(panic.to_string())),
            };
            let mut state = this.state();
            if state.epoch == epoch {
                let (took, ended) = (started.elapsed(), Instant::now());
                state.latest = Some(Reading {
                    outcome: outcome.clone(),
                    took,
                    ended,
                });
                state.under_way = None;
            }
            outcome
        });
        task.map(|joined| joined.unwrap_or_else(|error| Err(ReadingFailed(error.to_string()))))
            .boxed()
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    const TAKES: Duration = Duration::from_secs(2);
    const REST: u32 = 10;

    /// Each reading gives its own number.
    #[derive(Clone, Default)]
    struct Counter {
        shared: SharedReading<u32>,
        begun: Arc<AtomicU32>,
        fails: bool,
    }

    impl Counter {
        async fn get(&self) -> Option<u32> {
            let Self { begun, fails, .. } = self.clone();
            let read = async move {
                let number = begun.fetch_add(1, Ordering::Relaxed) + 1;
                sleep(TAKES).await;
                if fails { Err("down") } else { Ok(number) }
            };
            self.shared.get(REST, read).await.ok().map(|number| *number)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn any_number_of_viewers_cause_one_reading_for_each_rest() {
        let counter = Counter::default();
        assert_eq!(
            join_all((0..50).map(|_| counter.get())).await,
            [Some(1); 50]
        );
        sleep(TAKES * (REST - 1)).await;
        assert_eq!(counter.get().await, Some(1));
        sleep(TAKES * 2).await;
        assert_eq!(
            tokio::join!(biased; counter.get(), counter.get()),
            (Some(2), Some(1))
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_shared_and_soon_tried_again() {
        let failing = Counter {
            fails: true,
            ..Counter::default()
        };
        let mended = Counter {
            fails: false,
            ..failing.clone()
        };
        assert_eq!((failing.get().await, mended.get().await), (None, None));
        sleep(SHORTEST_REST).await;
        assert_eq!(mended.get().await, Some(2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_reading_outlives_the_viewer_who_began_it_but_not_a_discard() {
        let counter = Counter::default();
        assert!(timeout(TAKES / 2, counter.get()).await.is_err());
        assert_eq!(counter.get().await, Some(1));

        counter.shared.discard();
        assert!(timeout(TAKES / 2, counter.get()).await.is_err());
        counter.shared.discard();
        sleep(TAKES).await;
        assert_eq!(counter.get().await, Some(3));
    }
}
