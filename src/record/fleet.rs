//! The backends as the proxy sees them right now.

use std::sync::Arc;

use super::Place;
use crate::config::Backend;

pub trait Fleet: Send + Sync {
    /// Follows reloads and discovery.
    fn instances(&self) -> Vec<InstanceStatus>;

    /// Measured requests between arrival and ending.
    fn requests_in_flight(&self) -> usize;

    /// Requests that wait for a backend with room.
    fn requests_queued(&self) -> usize;
}

#[derive(Clone, Debug)]
pub struct InstanceStatus {
    pub place: Place,
    pub backend: Arc<Backend>,
    /// Set where the instance was discovered; `place.instance` is its text.
    pub address: Option<std::net::SocketAddr>,
    pub healthy: bool,
    pub in_flight: usize,
}
