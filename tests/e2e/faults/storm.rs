//! One fault after another, while declarations change and workers and supervisors are struck throughout.

use std::fs::OpenOptions;
use std::io::Write;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::broker::Broker;
use super::estate::Estate;
use super::workers::Workers;
use super::{demand_a_clean_verdict, judge, use_the_judged_module, while_runs_go_on};
use crate::support::proxy::Link;
use crate::support::{Sandbox, Setup, eventually, path};

const BETWEEN_STRIKES: Duration = Duration::from_millis(700);

struct Size {
    resources: usize,
    outage: Duration,
    /// A supervisor waits 10 seconds for its worker, and SQS hides a delivery for 30.
    longest_freeze: Duration,
}

impl Size {
    fn chosen() -> Self {
        let is_full = std::env::var_os("TEST_FULL_SIZE").is_some();
        let (resources, outage, freeze) = if is_full {
            (1000, 300, 45)
        } else {
            (60, 10, 15)
        };
        Self {
            resources,
            outage: Duration::from_secs(outage),
            longest_freeze: Duration::from_secs(freeze),
        }
    }
}

#[test]
fn nothing_overlaps_is_lost_or_goes_backwards_on_sqs() {
    weather(Setup::Sqs);
}

#[test]
fn nothing_overlaps_is_lost_or_goes_backwards_on_rabbitmq() {
    weather(Setup::RabbitMq);
}

#[test]
fn nothing_overlaps_is_lost_or_goes_backwards_on_postgres() {
    weather(Setup::Postgres);
}

fn weather(setup: Setup) {
    let (size, mut sandbox) = (Size::chosen(), Sandbox::uninitialised(setup));
    let broker = Broker::start(setup, &sandbox);
    broker.serve(&mut sandbox);
    let endpoint = if setup == Setup::Postgres {
        "TRIMTAB_STORE"
    } else {
        "AWS_ENDPOINT_URL_DYNAMODB"
    };
    let direct = sandbox.env[endpoint].clone();
    let link = Link::to(&direct);
    sandbox.set(endpoint, &link.url);
    sandbox.ok("init");
    use_the_judged_module(&sandbox);

    let (sandbox, began) = (&sandbox, Instant::now());
    let workers = Mutex::new(Workers::start(sandbox, size.longest_freeze));
    let mut storm = Storm {
        sandbox,
        workers: &workers,
        estate: Estate::of(size.resources),
        round: 0,
        direct: (endpoint, direct),
    };
    let (_broker, purged) = thread::scope(|scope| {
        // Dropped by a panic too, which ends the strikes.
        let (_raging, calm) = mpsc::channel::<()>();
        let workers = &workers;
        scope.spawn(move || {
            for strike in (0..).take_while(|_| {
                calm.recv_timeout(BETWEEN_STRIKES) == Err(RecvTimeoutError::Timeout)
            }) {
                workers.lock().unwrap().strike();
                if strike % 4 == 0 {
                    sandbox.switch("kill-a-supervisor", true);
                }
            }
        });
        storm.create();
        let broker = storm.restart_the_broker(setup, broker);
        let purged = storm.purge_the_queue(&broker);
        storm.cut_off_the_store(&link, &broker, size.outage);
        storm.change().unwrap();
        storm.let_some_run();
        (broker, purged)
    });
    let (estate, calmed) = (storm.estate, Instant::now());
    let mut workers = workers.into_inner().unwrap();
    workers.thaw();
    demand_a_clean_verdict(sandbox, &estate);

    let count = |event: &str| {
        sandbox
            .journal()
            .iter()
            .filter(|line| line.starts_with(event))
            .count()
    };
    let (kills, freezes, orphans) = (workers.kills, workers.freezes, count("orphaned"));
    assert!(
        freezes > 0 && orphans > 0 && purged > 0,
        "a fault missed: {freezes}, {orphans}, {purged}"
    );
    println!(
        "{setup:?}: {} resources, {} runs, {} requests; {kills} workers killed, {freezes} frozen, {orphans} \
         supervisors killed, {purged} messages purged; {:.0?} of faults, settled {:.0?} later",
        size.resources,
        count("start"),
        count("request"),
        calmed - began,
        calmed.elapsed()
    );
    workers.stop();
}

struct Storm<'a, 'b> {
    sandbox: &'a Sandbox,
    workers: &'b Mutex<Workers<'a>>,
    estate: Estate,
    round: usize,
    /// The producer's way to the store, which is never cut: its wake-ups must arrive during the outage.
    direct: (&'static str, String),
}

impl Storm<'_, '_> {
    /// The error is what it printed.
    fn apply(&self) -> Result<(), String> {
        self.estate.declare(self.sandbox);
        let mut apply = self.sandbox.program(env!("CARGO_BIN_EXE_trimtab"));
        apply
            .args(["apply", "source", "--max-deletes", "1000"])
            .env(self.direct.0, &self.direct.1);
        let output = apply.output().unwrap();
        output
            .status
            .success()
            .then_some(())
            .ok_or_else(|| String::from_utf8_lossy(&output.stderr).into())
    }

    fn change(&mut self) -> Result<(), String> {
        self.estate.change(self.round);
        self.round += 1;
        self.apply()
    }

    fn outstanding(&self) -> Vec<String> {
        judge::lost(&self.sandbox.journal(), &self.estate)
    }

    /// Lets a third of what is outstanding get done, so that the next fault finds work in every state.
    fn let_some_run(&self) {
        let rest = self.outstanding().len() * 2 / 3;
        let got_on = while_runs_go_on(self.sandbox, || self.outstanding().len() <= rest);
        assert!(
            got_on,
            "stalled in round {}: {:?}",
            self.round,
            self.outstanding()
        );
    }

    /// The `asked` resources that have nothing outstanding.
    fn at_rest(&self) -> Vec<&String> {
        let outstanding = self.outstanding();
        let is_at_rest = |name: &&String| {
            !outstanding
                .iter()
                .any(|line| line.starts_with(&format!("{name}:")))
        };
        self.estate
            .things
            .keys()
            .filter(|name| name.starts_with("asked"))
            .filter(is_at_rest)
            .collect()
    }

    /// Only the broker knows of a published request, so no sweep can make up for its loss.
    fn request(&self, broker: &Broker) {
        let names: Vec<_> = self.at_rest().into_iter().step_by(2).collect();
        assert!(!names.is_empty());
        let mut journal = OpenOptions::new()
            .append(true)
            .open(self.sandbox.file("control/journal"))
            .unwrap();
        for name in names {
            journal
                .write_all(format!("request {name}\n").as_bytes())
                .unwrap();
            broker.publish(
                self.sandbox,
                json!({"state_path": path(name), "request": true}).to_string(),
            );
        }
    }

    fn create(&mut self) {
        self.apply().unwrap();
        self.let_some_run();
        self.change().unwrap();
        self.await_one_at_rest();
    }

    fn await_one_at_rest(&self) {
        assert!(
            while_runs_go_on(self.sandbox, || !self.at_rest().is_empty()),
            "nothing comes to rest"
        );
    }

    fn restart_the_broker(&mut self, setup: Setup, broker: Broker) -> Broker {
        self.workers.lock().unwrap().spare_one();
        // ministack keeps nothing, not even its queues, so it cannot be trusted with requests or dead letters.
        let is_durable = setup != Setup::Sqs;
        if is_durable {
            // Frozen workers ack nothing, so the requests are still the broker's when it dies.
            self.workers.lock().unwrap().all_frozen(|| {
                self.request(&broker);
                drop(broker);
            });
        } else {
            assert_eq!(self.sandbox.json("dlq list"), json!([]));
            drop(broker);
        }
        let refusal = self.change().unwrap_err();
        // PostgreSQL is the store too.
        assert_eq!(
            refusal.contains("the changes are stored"),
            setup != Setup::Postgres,
            "{refusal}"
        );
        let broker = Broker::start(setup, self.sandbox);
        if setup == Setup::Postgres {
            self.apply().unwrap();
        } else if !is_durable {
            self.sandbox.ok("init");
        }
        self.let_some_run();
        // The purge that comes next may rightly lose a published request.
        let is_waiting = || {
            self.outstanding()
                .iter()
                .any(|line| line.ends_with("lost a request"))
        };
        assert!(
            while_runs_go_on(self.sandbox, || !is_waiting()),
            "{:?}",
            self.outstanding()
        );
        self.workers.lock().unwrap().spare_none();
        broker
    }

    fn purge_the_queue(&mut self, broker: &Broker) -> u32 {
        let workers = self.workers;
        let purged = workers.lock().unwrap().replace_all_after(|| {
            self.change().unwrap();
            broker.purge(&self.sandbox.name)
        });
        self.let_some_run();
        purged
    }

    fn cut_off_the_store(&mut self, link: &Link, broker: &Broker, outage: Duration) {
        self.await_one_at_rest();
        self.workers.lock().unwrap().spare_one();
        let workers = self.workers;
        let log = || workers.lock().unwrap().log_of_the_spared();
        let read = log().len();
        link.cut();
        self.request(broker);
        self.change().unwrap();
        eventually("the outage is noticed", || {
            log()[read..].contains("waiting for the store")
        });
        thread::sleep(outage);
        link.mend();
        self.let_some_run();
    }
}
