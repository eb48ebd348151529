//! Keeps the set of instances true: finds those behind a name, and brings back those that were ejected.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, TcpStream},
    rc::Rc,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;

use super::{Shared, backends::Found, models, worker::Worker};
use crate::{
    config::{Backend, Config},
    net,
    ports::Fleet,
};

const DISCOVERY_TICK: Duration = Duration::from_millis(250);
const STILL_THERE_WITHIN: Duration = Duration::from_secs(1);

pub async fn probe_ejected(worker: Rc<Worker>) {
    let backends = &worker.shared.backends;
    loop {
        let interval = worker.shared.settings.load().config.health.probe_interval;
        tokio::time::sleep(interval).await;
        let probes = backends.ejected().into_iter().map(async |(grant, upstream)| {
            if models::is_alive(&upstream, &grant).await {
                let endpoint = grant.endpoint();
                tracing::info!(
                    backend = endpoint.backend,
                    instance = endpoint.instance,
                    "answered a probe, and is back"
                );
                backends.reinstate(grant.id);
            }
        });
        join_all(probes).await;
    }
}

/// The addresses of every backend that has `discover = "dns"`, where its name can be looked up. Blocks.
pub fn discover_all(config: &Config) -> Vec<Found> {
    let look_up = |backend: &Arc<Backend>| match instances(backend) {
        Ok(addresses) => Some((backend.clone(), addresses)),
        Err(error) => {
            tracing::warn!(backend = backend.name, %error, "cannot look up its instances");
            None
        }
    };
    config.backends.iter().filter(|backend| backend.discover_dns).filter_map(look_up).collect()
}

/// Looks names up again, on a thread of its own because that blocks, for as long as the proxy lives.
pub fn keep_discovering(shared: Weak<Shared>) -> io::Result<()> {
    let run = move || {
        let mut looked_up = HashMap::new();
        while let Some(shared) = shared.upgrade() {
            for backend in shared.settings.load_full().config.backends.iter().filter(|backend| backend.discover_dns) {
                let last = looked_up.entry(backend.name.clone()).or_insert_with(Instant::now);
                if last.elapsed() >= backend.discover_interval {
                    *last = Instant::now();
                    rediscover(&shared, backend);
                }
            }
            drop(shared);
            thread::sleep(DISCOVERY_TICK);
        }
    };
    thread::Builder::new().name("discovery".into()).spawn(run).map(drop)
}

fn rediscover(shared: &Shared, backend: &Arc<Backend>) {
    let known = shared.backends.instances().into_iter().filter(|instance| instance.endpoint.backend == backend.name);
    let mut known: Vec<_> = known.filter_map(|instance| instance.address).collect();
    known.sort();
    // A failed look-up may be a fault of DNS or a scale to zero. The instances themselves can tell which.
    let is_still_there = |address: &SocketAddr| TcpStream::connect_timeout(address, STILL_THERE_WITHIN).is_ok();
    let found = instances(backend).unwrap_or_else(|_| known.iter().copied().filter(is_still_there).collect());
    if found != known {
        tracing::info!(backend = backend.name, instances = found.len(), "its instances have changed");
        shared.backends.discovered(backend, &found);
    }
}

/// One address family only: a dual-stack pod must not be balanced and charged twice.
fn instances(backend: &Backend) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = net::resolve(&backend.url)?;
    if addresses.iter().any(SocketAddr::is_ipv4) {
        addresses.retain(SocketAddr::is_ipv4);
    }
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}
