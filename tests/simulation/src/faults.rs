//! How likely each fault is. A seed leaves some out altogether, since one kind can hide another.

use std::time::Duration;

use fastrand::Rng;

pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(240);
/// Of each clock, either way.
pub(super) const MOST_SKEW: Duration = Duration::from_secs(20);
/// A lease allows for clocks that are five seconds apart.
pub(super) const MOST_SKEW_WITH_LEASES: Duration = Duration::from_millis(2400);

/// The default is none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    // For each call to the store, queue, secret store or cluster.
    pub(super) throttled: f64,
    pub(super) lost_reply: f64,
    /// The caller gives up, and the call lands afterwards.
    pub(super) late: f64,
    // Before and after each such call.
    pub(super) stall: f64,
    pub(super) freeze: f64,
    pub(super) crash: f64,
    /// Before each write to the store, the secret store or the cluster.
    pub(super) slow_write: f64,
    /// After each commit to the store.
    pub(super) slow_reply: f64,
    pub(super) lost_event: f64,
    // For each message.
    pub(super) lost_message: f64,
    pub(super) duplicate: f64,
    pub(super) delayed_message: f64,
    // For each write.
    pub(super) index_lag: f64,
    // For each run.
    pub(super) failure: f64,
    pub(super) hang: f64,
}

impl Faults {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        // Where calls fail often, little gets far enough to go wrong.
        let harshness = rng.f64().powi(2);
        let mut up_to = |most: f64| {
            if rng.u8(..3) == 0 {
                0.0
            } else {
                most * rng.f64()
            }
        };
        let faults = Self {
            throttled: up_to(0.04 * harshness),
            lost_reply: up_to(0.04 * harshness),
            late: up_to(0.03 * harshness),
            stall: up_to(0.06 * harshness.sqrt()),
            freeze: up_to(0.01 * harshness),
            crash: up_to(0.01 * harshness),
            lost_message: up_to(1.2),
            duplicate: up_to(1.0),
            delayed_message: up_to(0.5),
            index_lag: up_to(1.0),
            failure: up_to(0.4),
            hang: up_to(0.06),
            ..Self::default()
        };
        Self {
            lost_event: faults.lost_message,
            ..faults
        }
    }

    pub(super) fn draw_pointed(rng: &mut Rng) -> Self {
        let (lost_message, duplicate) = if rng.bool() { (0.5, 0.0) } else { (0.0, 1.0) };
        Self {
            slow_write: 0.1 + 0.2 * rng.f64(),
            slow_reply: if rng.u8(..3) == 0 { 0.2 } else { 0.0 },
            lost_message,
            duplicate,
            failure: 0.1,
            ..Self::default()
        }
    }
}
