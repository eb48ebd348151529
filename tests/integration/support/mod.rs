//! What the integration tests share: a scripted backend, a raw client and a running `streamgauge serve`.
//!
//! ```ignore
//! let backend = Backend::always(Reply::chat(&[(140, "Low"), (170, " tide")]));
//! let gauge = Gauge::in_front_of(&backend);
//! let answer = gauge.ask(Request::chat("m").header("x-task-id", "t1"));
//! assert_eq!(gauge.record(&answer)["outcome"], "ok");
//! ```

mod backend;
mod client;
mod gauge;
mod http;
mod metrics;
mod reply;

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

pub use self::{
    backend::{Backend, Received},
    client::{Answer, Exchange, Request, small_buffered},
    gauge::{Gauge, Output, Running, Setup},
    metrics::Metrics,
    reply::{Gate, Reply, chunk},
};

/// How long anything may take before a test fails. It is long because tests share the machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Looks again and again until there is something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        sleep_ms(25);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn sleep_ms(millis: u64) {
    thread::sleep(Duration::from_millis(millis));
}

/// A JSON number, or a decimal string such as an amount of money.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).unwrap_or_else(|| panic!("{value} is not a number"))
}

/// A port that refuses connections, and that nothing else can take while this lives.
pub struct ClosedPort {
    pub address: SocketAddr,
    _socket: socket2::Socket,
}

impl ClosedPort {
    pub fn new() -> Self {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _socket: socket }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
