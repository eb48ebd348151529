//! The backends' side of the proxy.

mod backends;
pub mod discovery;
mod endpoint;
pub mod health_check;
mod pool;

pub use self::{
    backends::{Backends, Lease},
    endpoint::{OutgoingBody, OutgoingHead, Upstream},
    pool::Pool,
};
