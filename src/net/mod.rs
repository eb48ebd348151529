//! Sockets that know when bytes arrived and when they left.

mod dial;
mod http1;
mod listener;
pub mod os;
mod socket;
mod transport;

pub use self::{
    dial::{DialError, Dialer, cause_of_failed_exchange, resolve},
    http1::{Http1, WireRequest},
    listener::bind,
    socket::{Socket, SocketClock, Stamp, send_together},
    transport::Transport,
};
