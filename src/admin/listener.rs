//! The admin listener's thread and connections.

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
/// For a request's head, and so for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// After this a connection takes no new request. After as long again it is closed, even if its client does not read.
const CONNECTION_AGE: Duration = Duration::from_mins(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Serves `routes` until the sender of `stopped` is dropped.
pub fn spawn(socket: std::net::TcpListener, routes: Router, stopped: oneshot::Receiver<()>) -> anyhow::Result<Thread> {
    let runtime = runtime::Builder::new_current_thread().enable_all().thread_name("admin-reader").build()?;
    socket.set_nonblocking(true)?;
    let socket = {
        let _inside = runtime.enter();
        TcpListener::from_std(socket)?
    };
    background::spawn("admin", Priority::Normal, move || {
        runtime.spawn(accept(socket, routes));
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    })
}

async fn accept(socket: TcpListener, routes: Router) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        match socket.accept().await {
            Ok((stream, peer)) => {
                let routes = routes.clone();
                tokio::spawn(async move {
                    serve(stream, peer.ip(), routes).await;
                    drop(place);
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
    if time::timeout(CONNECTION_AGE, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = time::timeout(CONNECTION_AGE, connection).await;
    }
}
