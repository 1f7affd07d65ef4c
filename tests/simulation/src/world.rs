//! All that outlives a process, behind one lock.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;
use trimtab_schemas::{Id, Timestamp};

use super::Tally;
use super::cluster::Cluster;
use super::declarations::Rules;
use super::faults::{Faults, LONGEST_DELAY};
use super::judge::Judge;
use super::lasting::Refusal;
use super::queue::Broker;
use super::secrets::Vault;
use super::store::Tables;

const BEGINNING: i64 = 1_800_000_000_000;

pub(super) struct World {
    pub(super) rng: Rng,
    pub(super) rules: Rules,
    pub(super) faults: Faults,
    pub(super) refusal: Option<Refusal>,
    /// The passing faults have stopped, and their effects have worn off.
    pub(super) is_calm: bool,
    pub(super) tables: Tables,
    pub(super) broker: Broker,
    pub(super) vault: Vault,
    pub(super) cluster: Cluster,
    pub(super) judge: Judge,
    pub(super) tally: Tally,
    /// Every freeze and delay that has begun is over by then.
    pub(super) disturbed_until: Instant,
    began: Instant,
    ids: u64,
    is_verbose: bool,
    own: Weak<Mutex<World>>,
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub(super) fn new(seed: u64, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let rules = Rules::draw(&mut rng, seed >= super::FIRST_POINTED_SEED);
        let faults = if rules.is_pointed {
            Faults::draw_pointed(&mut rng)
        } else {
            Faults::draw(&mut rng)
        };
        Self(Arc::new_cyclic(|own| {
            Mutex::new(World {
                rng,
                rules,
                faults,
                refusal: None,
                is_calm: false,
                tables: Tables::with_unreadable_rows(rules.unreadable_rows),
                broker: Broker::default(),
                vault: Vault::default(),
                cluster: Cluster::default(),
                judge: Judge::new(rules),
                tally: Tally::new(),
                disturbed_until: Instant::now(),
                began: Instant::now(),
                ids: 0,
                is_verbose,
                own: own.clone(),
            })
        }))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    /// The true time, which no process has.
    pub(super) fn now(&self) -> Timestamp {
        Timestamp::from_millis(BEGINNING) + self.began.elapsed()
    }

    pub(super) fn fresh_id(&mut self) -> Id {
        self.ids += 1;
        uuid::Uuid::from_u64_pair(self.ids << 32, self.rng.u64(..)).into()
    }

    pub(super) fn chance(&mut self, of: f64) -> bool {
        of > 0.0 && self.rng.f64() < of
    }

    /// Counts `event` if it happens.
    pub(super) fn befalls(&mut self, event: &'static str, chance: f64) -> bool {
        let happens = self.chance(chance);
        if happens {
            self.count(event);
        }
        happens
    }

    /// From 10 ms to `most`, with each order of magnitude as likely.
    pub(super) fn a_while(&mut self, most: Duration) -> Duration {
        Duration::from_millis((10.0 * (most.as_millis() as f64 / 10.0).powf(self.rng.f64())) as u64)
    }

    /// Draws how long a passing fault lasts.
    pub(super) fn disturbance(&mut self) -> Duration {
        let time = self.a_while(LONGEST_DELAY);
        self.disturbed_until = self.disturbed_until.max(Instant::now() + time);
        time
    }

    pub(super) fn later(&self, delay: Duration, then: impl FnOnce(&mut Self) + Send + 'static) {
        let shared = Shared(self.own.upgrade().unwrap());
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            then(&mut shared.lock());
        });
    }

    pub(super) fn count(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    pub(super) fn note(&self, line: fmt::Arguments<'_>) {
        if self.is_verbose && self.judge.breach.is_none() {
            println!("{:9.3} {line}", self.began.elapsed().as_secs_f64());
        }
    }
}
