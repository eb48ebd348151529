//! The admin listener's thread and its connections.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime,
    sync::{Semaphore, oneshot},
    time,
};
use tower::Layer;

use crate::background::{self, Priority, Thread};

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD: usize = 64 << 10;
/// The time allowed for a request's head. It also closes idle connections.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection of this age takes no new request. At twice this age it is closed, even if its client is not reading.
const MAX_CONNECTION_AGE: Duration = Duration::from_mins(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Serves `routes` until the sender of `stopped` is dropped.
pub fn spawn(socket: std::net::TcpListener, routes: Router, stopped: oneshot::Receiver<()>) -> anyhow::Result<Thread> {
    let runtime = runtime::Builder::new_current_thread().enable_all().thread_name("admin-reader").build()?;
    socket.set_nonblocking(true)?;
    let socket = {
        let _context = runtime.enter();
        TcpListener::from_std(socket)?
    };
    background::spawn("admin", Priority::Normal, move || {
        runtime.spawn(accept(socket, routes));
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    })
}

async fn accept(socket: TcpListener, routes: Router) {
    let connection_limit = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = connection_limit.clone().acquire_owned().await {
        match socket.accept().await {
            Ok((stream, peer)) => {
                let routes = routes.clone();
                tokio::spawn(async move {
                    serve(stream, peer.ip(), routes).await;
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::debug!("the admin listener cannot accept a connection: {error}");
                time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, peer: IpAddr, routes: Router) {
    let _ = stream.set_nodelay(true);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(Extension(peer).layer(routes)));
    tokio::pin!(connection);
    if time::timeout(MAX_CONNECTION_AGE, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = time::timeout(MAX_CONNECTION_AGE, connection).await;
    }
}
