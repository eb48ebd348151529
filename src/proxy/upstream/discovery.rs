//! Finds the instances behind the name of a backend that has `discover = "dns"`.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, TcpStream},
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use super::backends::{Backends, Found};
use crate::{
    background::{self, Priority},
    config::{Backend, Config},
    net,
    ports::Fleet,
};

const DISCOVERY_TICK: Duration = Duration::from_millis(250);
const STILL_THERE_WITHIN: Duration = Duration::from_secs(1);

/// The addresses of every backend that has `discover = "dns"`, where its name can be looked up. This blocks.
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
pub fn keep_discovering(backends: Weak<Backends>) -> anyhow::Result<()> {
    let run = move || {
        let mut looked_up = HashMap::new();
        while let Some(backends) = backends.upgrade() {
            for backend in backends.with_discovery() {
                let last = looked_up.entry(backend.name.clone()).or_insert_with(Instant::now);
                if last.elapsed() >= backend.discover_interval {
                    *last = Instant::now();
                    rediscover(&backends, &backend);
                }
            }
            drop(backends);
            thread::sleep(DISCOVERY_TICK);
        }
    };
    background::spawn("discovery", Priority::Low, run)?;
    Ok(())
}

fn rediscover(backends: &Arc<Backends>, backend: &Arc<Backend>) {
    let known = backends.instances().into_iter().filter(|instance| instance.endpoint.backend == backend.name);
    let mut known: Vec<_> = known.filter_map(|instance| instance.address).collect();
    known.sort();
    // A failed look-up may be a fault of DNS or a scale to zero. The instances themselves can tell which.
    let is_still_there = |address: &SocketAddr| TcpStream::connect_timeout(address, STILL_THERE_WITHIN).is_ok();
    let found = instances(backend).unwrap_or_else(|_| known.iter().copied().filter(is_still_there).collect());
    if found != known {
        tracing::info!(backend = backend.name, instances = found.len(), "its instances have changed");
        backends.discovered(backend, &found);
    }
}

/// Only one address family is used, so that a dual-stack pod is not balanced and charged twice.
fn instances(backend: &Backend) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = net::resolve(&backend.url)?;
    if addresses.iter().any(SocketAddr::is_ipv4) {
        addresses.retain(SocketAddr::is_ipv4);
    }
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}
