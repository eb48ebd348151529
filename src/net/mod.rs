//! Sockets that know when bytes arrived and when they left.

mod dial;
mod http1;
mod link;
mod listener;
mod os;
mod socket;
mod tls;
mod transport;

pub use self::{
    dial::{Dialer, resolve},
    http1::{Http1, WireRequest},
    link::{AwaitsFlush, ClientIo, Link, Sent},
    listener::bind,
    os::{is_out_of_descriptors, raise_descriptor_limit, yield_to_streams},
    socket::{Socket, SocketClock, Stamp},
    tls::{acceptor, client_config, crypto_provider},
    transport::Transport,
};
