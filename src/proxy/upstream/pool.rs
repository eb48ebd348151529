//! A worker's idle connections to backends.

use std::{
    cell::RefCell,
    collections::HashMap,
    time::{Duration, Instant},
};

use super::backends::Lease;
use crate::{net::Http1, route::InstanceId};

/// Engines close an idle connection after about 5 s, and a close that races a request would fail it.
const IDLE_LIFE: Duration = Duration::from_secs(4);
/// Providers keep connections far longer, and a new handshake would add to the time to the first token.
const TLS_IDLE_LIFE: Duration = Duration::from_secs(30);
const MAX_IDLE_PER_INSTANCE: usize = 1024;

/// Keeps each connection with the time until which it may be used. The latest one is used first.
#[derive(Default)]
pub struct Pool(RefCell<HashMap<InstanceId, Vec<(Http1, Instant)>>>);

impl Pool {
    pub fn take(&self, lease: &Lease, now: Instant) -> Option<Http1> {
        let mut pool = self.0.borrow_mut();
        let idle = pool.get_mut(&lease.grant.id)?;
        while let Some((mut connection, until)) = idle.pop() {
            if now < until && connection.is_quiet() {
                return Some(connection);
            }
        }
        None
    }

    /// Keeps the connection if it can take another request, and closes it otherwise.
    pub fn put(&self, lease: &Lease, connection: Http1, now: Instant) {
        let mut pool = self.0.borrow_mut();
        let idle = pool.entry(lease.grant.id).or_default();
        if idle.len() < MAX_IDLE_PER_INSTANCE && connection.can_be_kept() {
            idle.push((connection, now + if lease.upstream.dialer.is_tls() { TLS_IDLE_LIFE } else { IDLE_LIFE }));
        }
    }

    pub fn close_expired(&self, now: Instant) {
        self.0.borrow_mut().retain(|_, idle| {
            idle.retain(|(_, until)| now < *until);
            !idle.is_empty()
        });
    }

    pub fn close_all(&self) {
        self.0.borrow_mut().clear();
    }
}
