//! The data path, through sockets.

mod accounts;
mod budgets;
mod clocks;
mod compression;
mod endings;
mod errors;
mod failover;
mod families;
mod http2;
mod keys;
mod labels;
mod lifecycle;
mod limits;
mod logs;
mod providers;
mod routing;
mod stored;
mod tenants;
mod tls;
mod transparency;
mod unmeasured;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use serde_json::Value;

use crate::support::{Answer, Gauge, Reply, Request};

/// The `[backends]` of a configuration, named `a`, `b` and so on, each with its further keys.
fn backends(list: &[(&str, &str)]) -> String {
    list.iter().zip('a'..).map(|((url, keys), name)| format!("[backends.{name}]\nurl = '{url}'\n{keys}\n")).collect()
}

fn quick() -> Reply {
    Reply::chat(&[(0, "Low"), (0, " tide")])
}

/// One field of each of a record's attempts.
fn of_attempts<'a>(record: &'a Value, field: &str) -> Vec<&'a str> {
    record["attempts"].as_array().unwrap().iter().map(|attempt| attempt[field].as_str().unwrap_or("")).collect()
}

/// Tokens with 2 KB of comment each. A few hundred are more than the proxy reads ahead and a client's socket holds.
fn flood(events: usize) -> Reply {
    (0..events).fold(Reply::stream(), |reply, _| reply.write(format!(":{:2000}\n\n", "")).token(" tide"))
}

/// More than a client's socket holds, in one write. Only the first token is `Low`.
fn burst() -> Reply {
    let tokens = (0..3000).fold(Reply::stream().token("Low"), |reply, _| reply.token(" tide"));
    Reply::stream().write(tokens.body())
}

/// The answers of eight clients that keep asking while `meanwhile` runs.
fn under_load(gauge: &Gauge, meanwhile: impl FnOnce()) -> Vec<Answer> {
    const MAX_REQUESTS_EACH: usize = 2000;
    let (is_over, address) = (Arc::new(AtomicBool::new(false)), gauge.proxy);
    let client = |_| {
        let is_over = is_over.clone();
        let turns = (0..MAX_REQUESTS_EACH).take_while(move |_| !is_over.load(Relaxed));
        thread::spawn(move || turns.map(|_| Request::chat("m").send(address)).collect::<Vec<_>>())
    };
    let clients: Vec<_> = (0..8).map(client).collect();
    meanwhile();
    is_over.store(true, Relaxed);
    clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
}
