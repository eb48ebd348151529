//! Shares out the process's file descriptors, so that clients cannot take those of the ledger and the admin listener.
//!
//! A connection counts as two: its own socket, and one to a backend. On HTTP/2 each further stream counts as one more.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// These are left for the ledger, the admin listener and the exporters.
const RESERVED_DESCRIPTORS: usize = 256;

pub struct Descriptors {
    for_clients: usize,
    connections: Arc<AtomicUsize>,
    further_streams: Arc<AtomicUsize>,
}

/// Counts as one for as long as it lives.
pub struct Permit(Arc<AtomicUsize>);

impl Permit {
    pub fn of(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count.clone())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Descriptors {
    /// `limit` is the process's limit on open files.
    pub fn new(limit: usize) -> Self {
        let for_clients = limit - RESERVED_DESCRIPTORS.min(limit / 2);
        Self { for_clients, connections: Arc::default(), further_streams: Arc::default() }
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// How many connections there is room for beside the streams that are open now.
    pub fn affordable_connections(&self) -> usize {
        self.for_clients.saturating_sub(self.further_streams.load(Relaxed)) / 2
    }

    /// This never fails, since a connection past the limit is still accepted in order to be refused.
    pub fn take_connection(&self) -> Permit {
        Permit::of(&self.connections)
    }

    /// A permit for an HTTP/2 stream on a connection that has another under way.
    pub fn take_further_stream(&self) -> Option<Permit> {
        let permit = Permit::of(&self.further_streams);
        if self.connections() <= self.affordable_connections() { Some(permit) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_and_connections_share_what_the_reserve_leaves() {
        let descriptors = Descriptors::new(1024);
        assert_eq!(descriptors.affordable_connections(), 384);
        let _connections = [(); 2].map(|()| descriptors.take_connection());
        let mut streams: Vec<_> = (0..1000).filter_map(|_| descriptors.take_further_stream()).collect();
        assert_eq!((streams.len(), descriptors.affordable_connections()), (764, 2));
        streams.truncate(760);
        assert_eq!(descriptors.affordable_connections(), 4);
    }
}
