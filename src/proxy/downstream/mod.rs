//! The client's side of the proxy: its connection, and the writer that sends it a response and times the delivery.
//!
//! hyper takes a chunk long before it sends it. A chunk therefore reports when it has been written (`hyper_body`), and
//! the connection reports when the kernel has accepted what was written (`client_io`). Only then is a token event timed,
//! in `DeliveryState::deliver`. After the head of an HTTP/1.1 stream, `takeover` stands in for hyper.

mod client_io;
mod conn;
mod delivery;
mod hyper_body;
mod takeover;
mod writer;

pub use self::{
    client_io::ClientIo,
    conn::DownstreamConn,
    delivery::BodyEnd,
    hyper_body::{Body, PendingResponse},
    takeover::finish_stream,
    writer::{ClientGone, Delivered, ResponseProgress, ResponseWriter},
};
