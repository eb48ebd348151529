//! Sockets that know when bytes arrived and when they left.

mod dial;
mod http1;
mod link;
mod listener;
mod os;
mod socket;
mod transport;

pub use self::{
    dial::{Dialer, resolve},
    http1::{Http1, WireRequest},
    link::{AwaitsFlush, ClientIo, Link, Sent},
    listener::bind,
    socket::{Socket, SocketClock, Stamp},
    transport::Transport,
};
