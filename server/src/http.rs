//! Serves routes over HTTP, and drops clients that stall.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, ToSocketAddrs};
use tokio_io_timeout::TimeoutWriter;

use crate::error::ListenError;

/// How long a client has to send a request's head or its body, or to read more of a reply.
pub(crate) const CLIENT_WAIT: Duration = Duration::from_secs(30);

/// Listens on `addresses`. `name` is the address as the user gave it, for the error message.
pub(crate) async fn bind(
    name: &str,
    addresses: impl ToSocketAddrs,
) -> Result<TcpListener, ListenError> {
    let failed = |source| ListenError {
        address: name.to_owned(),
        source,
    };
    let listener = TcpListener::bind(addresses).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    tracing::info!(%address, "listening");
    Ok(listener)
}

/// Serves `routes`. Returns once `stop` has completed and the requests that were under way have
/// ended.
pub(crate) async fn serve(
    mut listener: TcpListener,
    routes: Router,
    stop: impl Future<Output = ()>,
) {
    let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
    loop {
        // After an error, such as running out of file descriptors, axum's `accept` pauses and tries
        // again.
        let (stream, peer): (_, SocketAddr) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut stop => break,
        };
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(CLIENT_WAIT));
        let service = TowerToHyperService::new(routes.clone().layer(Extension(ConnectInfo(peer))));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(CLIENT_WAIT);
        tokio::spawn(
            connections.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service)),
        );
    }
    drop(listener);
    connections.shutdown().await;
}
