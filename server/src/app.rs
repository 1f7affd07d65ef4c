//! What the routes of `serve` share.

use std::sync::Arc;

use trimtab_backends::Backends;

use crate::access::Access;
use crate::dead_letter_desk::DeadLetterDesk;
use crate::fleet_cache::FleetCache;
use crate::metrics::RecordSeries;
use crate::repair::Executor;
use crate::shared_reading::SharedReading;

pub(crate) type App = Arc<Sources>;

pub(crate) struct Sources {
    pub(crate) backends: Backends,
    pub(crate) access: Access,
    pub(crate) executor: Executor,
    pub(crate) fleet: FleetCache,
    pub(crate) dead_letters: DeadLetterDesk,
    pub(crate) readiness: SharedReading<()>,
    pub(crate) series: RecordSeries,
}
