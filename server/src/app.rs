//! What the routes of `serve` share.

use std::sync::Arc;

use trimtab_backends::Backends;

use crate::dead_letter_desk::DeadLetterDesk;
use crate::fleet_cache::FleetCache;
use crate::shared_reading::SharedReading;

pub(crate) type App = Arc<Sources>;

pub(crate) struct Sources {
    pub(crate) backends: Backends,
    pub(crate) fleet: FleetCache,
    pub(crate) dead_letters: DeadLetterDesk,
    pub(crate) readiness: SharedReading<()>,
    pub(crate) qontract_metrics: bool,
}
