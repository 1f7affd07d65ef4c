//! The life of `trimtab serve`: checks its settings, listens, and finishes its requests when asked
//! to stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::net::lookup_host;
use trimtab_backends::Backends;

use crate::access::{Access, AllowedHost, TOKEN_VARIABLE};
use crate::app::Sources;
use crate::error::{ListenError, SettingError};
use crate::fleet_cache::FleetCache;
use crate::policy::Policy;
use crate::repair::Executor;
use crate::{http, routes};

/// A scan of the store is reused for this many times as long as it took. So while the page is open,
/// the table is being read for about a tenth of the time.
const REST_PER_CENSUS: u32 = 10;
/// How long the requests that are under way at SIGTERM may take to finish.
const TIME_TO_FINISH: Duration = Duration::from_secs(20);

/// The server of `trimtab serve`, with its settings checked. Nothing listens until
/// [`run`](Self::run).
pub struct Server {
    listen: String,
    addresses: Vec<SocketAddr>,
    access: Access,
}

impl Server {
    /// Checks the values of `--listen`, `--allowed-hosts` and `--access`, and the API token in the
    /// environment. `page` is `--public-url`, whose host is allowed too.
    pub async fn new(
        listen: &str,
        allowed_hosts: &[String],
        policy: Option<Policy>,
        page: Option<&url::Url>,
    ) -> Result<Self, SettingError> {
        let addresses: Vec<SocketAddr> = lookup_host(listen)
            .await
            .map_err(|error| SettingError(format!("--listen {listen}: {error}")))?
            .collect();
        let of_page = page.map(|page| &page[url::Position::BeforeHost..url::Position::AfterPort]);
        let hosts = allowed_hosts
            .iter()
            .map(String::as_str)
            .chain(of_page)
            .filter(|name| !name.trim().is_empty());
        let hosts = hosts.map(AllowedHost::parse).collect::<Result<_, _>>()?;
        let token = std::env::var_os(TOKEN_VARIABLE);
        let access = Access::new(
            token
                .as_ref()
                .map(|token| token.to_string_lossy())
                .as_deref(),
            hosts,
            &addresses,
            policy,
            page,
        )?;
        Ok(Self {
            listen: listen.to_owned(),
            addresses,
            access,
        })
    }

    /// Serves until `stop` completes.
    pub async fn run(
        self,
        backends: Backends,
        executor: Executor,
        qontract_metrics: bool,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ListenError> {
        let stop = stop.shared();
        let app = Arc::new(Sources {
            fleet: FleetCache::new(backends.store.clone(), REST_PER_CENSUS),
            series: crate::metrics::RecordSeries::new(backends.store.clone(), qontract_metrics),
            dead_letters: Default::default(),
            readiness: Default::default(),
            access: self.access,
            executor,
            backends,
        });
        let listener = http::bind(&self.listen, &self.addresses[..]).await?;
        tokio::select! {
            () = http::serve(listener, routes::all(app), stop.clone()) => {}
            () = stop.then(|()| tokio::time::sleep(TIME_TO_FINISH)) => tracing::warn!("some requests were cut off by the shutdown"),
        }
        Ok(())
    }
}
