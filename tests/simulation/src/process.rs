//! One process's view of the world. It acts only through calls, so a crash or a freeze before and after each call
//! stands for one at any instruction.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use trimtab_backends::{BackendError, Backends, CallError, Clock, Result};
use trimtab_schemas::{Id, Timestamp};

use super::world::{Shared, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Worker(usize),
    Apply(usize),
    Operator(usize),
}

#[derive(Clone)]
pub(super) struct Process {
    pub(super) world: Shared,
    pub(super) role: Role,
    pub(super) death: CancellationToken,
    skew_millis: i64,
    frozen_until: Arc<Mutex<Instant>>,
}

impl Process {
    pub(super) fn new(shared: &Shared, role: Role) -> Self {
        let mut world = shared.lock();
        let most = world.rules.most_skew.as_millis() as i64;
        Self {
            world: shared.clone(),
            role,
            death: CancellationToken::new(),
            skew_millis: world.rng.i64(-most..=most),
            frozen_until: Arc::new(Instant::now().into()),
        }
    }

    pub(super) fn backends(&self) -> Backends {
        let own = Arc::new(self.clone());
        Backends {
            store: own.clone(),
            queue: own.clone(),
            secrets: own.clone(),
            clock: own,
        }
    }

    /// Draws what befalls the process here, and gives how long this one call is held up.
    fn draw_hazard(&self) -> Duration {
        let mut world = self.world.lock();
        let (faults, role) = (world.faults, self.role);
        if world.befalls("crash", faults.crash) {
            world.note(format_args!("{role:?} crashes"));
            self.death.cancel();
        }
        let is_frozen = world.befalls("freeze", faults.freeze);
        if !is_frozen && !world.befalls("stall", faults.stall) {
            return Duration::ZERO;
        }
        let delay = world.disturbance();
        world.note(format_args!(
            "{role:?} {} for {delay:?}",
            if is_frozen { "freezes" } else { "stalls" }
        ));
        if is_frozen {
            let mut until = self.frozen_until.lock().unwrap();
            *until = until.max(Instant::now() + delay);
        }
        delay
    }

    async fn hazard(&self, latency: Duration) {
        self.while_stopped().await;
        let delay = self.draw_hazard() + latency;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.while_stopped().await;
    }

    async fn while_stopped(&self) {
        let thaw =
            || Some(*self.frozen_until.lock().unwrap()).filter(|until| *until > Instant::now());
        while let Some(until) = thaw() {
            sleep_until(until).await;
        }
        if self.death.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }

    /// A write may be a long time on its way, while its process goes on with other work.
    pub(super) async fn before_a_write(&self) {
        let chance = self.world.lock().faults.slow_write;
        self.maybe_delay("slow write", chance).await;
    }

    /// Others may move far on from a commit before its writer hears that it landed.
    pub(super) async fn after_a_commit(&self) {
        let chance = self.world.lock().faults.slow_reply;
        self.maybe_delay("slow reply", chance).await;
    }

    async fn maybe_delay(&self, event: &'static str, chance: f64) {
        let delay = {
            let world = &mut *self.world.lock();
            if !world.befalls(event, chance) {
                return;
            }
            let delay = Duration::from_millis(world.rng.u64(..60_000));
            world.disturbed_until = world.disturbed_until.max(Instant::now() + delay);
            delay
        };
        sleep(delay).await;
    }

    /// After an error `effect` may have happened, or may yet.
    pub(super) async fn call<T: Send>(
        &self,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T> {
        let latency = Duration::from_millis(self.world.lock().rng.u64(1..16));
        self.hazard(latency).await;
        let answer = {
            let mut world = self.world.lock();
            let faults = world.faults;
            world.count("call");
            if world.befalls("throttled call", faults.throttled) {
                Err("throttled")
            } else if world.befalls("late call", faults.late) {
                let delay = world.disturbance();
                world.later(delay, |world| drop(effect(world)));
                Err("timed out")
            } else {
                let answer = effect(&mut world);
                if world.befalls("lost reply", faults.lost_reply) {
                    Err("the reply was lost")
                } else {
                    Ok(answer)
                }
            }
        };
        self.hazard(Duration::ZERO).await;
        answer.map_err(|cause| BackendError::new("simulated", "call", CallError::passing(cause)))
    }
}

impl Clock for Process {
    fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.world.lock().now().millis() + self.skew_millis)
    }

    fn fresh_id(&self) -> Id {
        self.world.lock().fresh_id()
    }
}
