//! Four workers that are killed and frozen at random.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use trimtab_backends::{Clock, SystemClock};

use crate::support::{Process, Sandbox};

const WORKERS: usize = 4;

struct Worker {
    process: Process,
    frozen_until: Option<Instant>,
}

pub(super) struct Workers<'a> {
    sandbox: &'a Sandbox,
    all: Vec<Worker>,
    longest_freeze: Duration,
    /// This many are left alone, to show that they get over a fault without a restart.
    spared: usize,
    pub(super) kills: usize,
    pub(super) freezes: usize,
}

fn below(limit: usize) -> usize {
    (SystemClock.fresh_id().seed() % limit as u64) as usize
}

impl Worker {
    fn start(sandbox: &Sandbox) -> Self {
        Self {
            process: sandbox.worker(),
            frozen_until: None,
        }
    }

    fn thaw(&mut self) {
        if self.frozen_until.take().is_some() {
            self.process.signal(Signal::CONT);
        }
    }
}

impl<'a> Workers<'a> {
    pub(super) fn start(sandbox: &'a Sandbox, longest_freeze: Duration) -> Self {
        let mut workers = Self {
            sandbox,
            all: Vec::new(),
            longest_freeze,
            spared: 0,
            kills: 0,
            freezes: 0,
        };
        workers.replace_all_after(|| ());
        workers
    }

    pub(super) fn replace_all_after<T>(&mut self, with_none_alive: impl FnOnce() -> T) -> T {
        self.kills += self.all.drain(..).count();
        let result = with_none_alive();
        self.all
            .resize_with(WORKERS, || Worker::start(self.sandbox));
        result
    }

    /// Kills and freezes take turns. Two at most are frozen, so that there are others to overtake them.
    pub(super) fn strike(&mut self) {
        let is_over = |worker: &&mut Worker| {
            worker
                .frozen_until
                .is_some_and(|until| until <= Instant::now())
        };
        self.all.iter_mut().filter(is_over).for_each(Worker::thaw);
        let frozen = self
            .all
            .iter()
            .filter(|worker| worker.frozen_until.is_some())
            .count();
        let victim = &mut self.all[self.spared + below(WORKERS - self.spared)];
        if victim.frozen_until.is_some() {
            // What it does on waking is the point of the freeze.
        } else if frozen < 2 && self.freezes < self.kills {
            victim.process.signal(Signal::STOP);
            victim.frozen_until =
                Some(Instant::now() + self.longest_freeze / 100 * below(101) as u32);
            self.freezes += 1;
        } else {
            *victim = Worker::start(self.sandbox);
            self.kills += 1;
        }
    }

    /// Returns once it is at work.
    pub(super) fn spare_one(&mut self) {
        self.spared = 1;
        self.all[0].thaw();
        self.all[0].process.await_log("worker started");
    }

    pub(super) fn spare_none(&mut self) {
        self.spared = 0;
    }

    pub(super) fn all_frozen(&mut self, meanwhile: impl FnOnce()) {
        self.all
            .iter()
            .for_each(|worker| worker.process.signal(Signal::STOP));
        meanwhile();
        let was_running = |worker: &&Worker| worker.frozen_until.is_none();
        self.all
            .iter()
            .filter(was_running)
            .for_each(|worker| worker.process.signal(Signal::CONT));
    }

    pub(super) fn log_of_the_spared(&self) -> String {
        self.all[0].process.log()
    }

    pub(super) fn thaw(&mut self) {
        self.all.iter_mut().for_each(Worker::thaw);
    }

    /// A worker that had given up would have another exit code.
    pub(super) fn stop(mut self) {
        for worker in &mut self.all {
            worker.process.await_log("worker started");
            assert_eq!(worker.process.terminate(), Some(0));
        }
    }
}
