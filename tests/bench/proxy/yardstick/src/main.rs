//! Plays both ends of a proxy on loopback, in one thread, and prints what the proxy added.
//!
//! Each token carries the time at which the backend wrote it; the client subtracts that from the
//! kernel's receive stamp. This program's own backlog is therefore not charged to the proxy.

mod agent;
mod backend;
mod client;
mod dialect;
mod os;

use std::{collections::HashMap, time::Duration};

use mio::{Events, Poll};

use crate::dialect::Dialect;

/// Event tokens at or above this belong to the backend, those below to the client.
const BACKEND_TOKENS: usize = 1 << 24;
const SECOND: u64 = 1_000_000_000;

/// The load, from `name=value` arguments.
#[derive(Clone, Copy)]
struct Load {
    proxy_port: u16,
    streams: usize,
    /// Token events an answer; 0 asks for a plain JSON answer.
    tokens: u64,
    gap_ns: u64,
    prompt_bytes: usize,
    ramp_ns: u64,
    keeps_timings: bool,
    dialect: Dialect,
    is_agent: bool,
}

fn main() -> std::io::Result<()> {
    let args: HashMap<String, String> = std::env::args()
        .skip(1)
        .map(|arg| {
            let (name, value) = arg.split_once('=').expect("arguments are name=value");
            (name.to_owned(), value.to_owned())
        })
        .collect();
    let arg = |name: &str, default: u64| args.get(name).map_or(default, |value| value.parse().expect("a whole number"));
    let backend_port = arg("backend_port", 18000) as u16;
    let load = Load {
        proxy_port: arg("proxy_port", backend_port.into()) as u16,
        streams: arg("streams", 10) as usize,
        tokens: arg("tokens", 100),
        gap_ns: arg("gap_ms", 20) * 1_000_000,
        prompt_bytes: arg("prompt_bytes", 1000) as usize,
        ramp_ns: arg("ramp_ms", 1000) * 1_000_000,
        keeps_timings: arg("timings", 0) == 1,
        dialect: Dialect::named(args.get("dialect").map_or("chat", String::as_str)),
        is_agent: arg("agent", 0) == 1,
    };
    let pid = arg("pid", 0) as u32;

    let mut poll = Poll::new()?;
    let mut events = Events::with_capacity(1024);
    let mut backend = backend::Backend::bind(backend_port, load, poll.registry())?;
    let mut clients = client::Clients::new(load, os::now() + arg("wait_ms", 0) * 1_000_000);
    let mut run_until = |end: u64, clients: &mut client::Clients| -> std::io::Result<()> {
        while os::now() < end {
            poll.poll(&mut events, Some(Duration::from_millis(1)))?;
            for event in &events {
                match event.token().0.checked_sub(BACKEND_TOKENS) {
                    Some(index) => backend.ready(index, poll.registry()),
                    None => clients.ready(event.token().0),
                }
            }
            backend.write_due_tokens();
            clients.open_due_streams(poll.registry());
        }
        Ok(())
    };

    run_until(clients.start + load.ramp_ns + SECOND / 2, &mut clients)?;
    clients.seen = client::Seen::default();
    let (cpu_before, began) = (os::cpu_ns(pid), os::now());
    run_until(began + arg("seconds", 4) * SECOND, &mut clients)?;
    let seconds = (os::now() - began) as f64 / 1e9;
    // Work that the proxy put off, such as batched writes, is part of its cost.
    std::thread::sleep(Duration::from_secs(1));
    let cpu_us = os::cpu_ns(pid).saturating_sub(cpu_before) as f64 / 1e3;

    let mut seen = clients.seen;
    let tokens = seen.token_delays.len() as f64;
    let figures = [
        ("requests_per_s", seen.requests as f64 / seconds),
        ("tokens_per_s", tokens / seconds),
        ("errors", seen.errors as f64),
        ("token_delay_p50_us", percentile_us(&mut seen.token_delays, 0.5)),
        ("token_delay_p99_us", percentile_us(&mut seen.token_delays, 0.99)),
        ("first_token_p50_us", percentile_us(&mut seen.first_token_waits, 0.5)),
        ("cpu_us_per_token", cpu_us / tokens.max(1.0)),
        ("cpu_us_per_request", cpu_us / seen.requests.max(1) as f64),
        ("memory_mib", os::memory_kib(pid) as f64 / 1024.0),
    ];
    let fields: Vec<_> = figures.iter().map(|(name, value)| format!("\"{name}\":{value:.2}")).collect();
    let timings: Vec<_> = seen.timings.iter().map(|(id, waits)| format!("[{id:?},{waits:?}]")).collect();
    println!("{{{},\"timings\":[{}]}}", fields.join(","), timings.join(","));
    Ok(())
}

fn percentile_us(samples: &mut [u64], rank: f64) -> f64 {
    if samples.is_empty() {
        return 0.0;
    }
    let index = ((samples.len() - 1) as f64 * rank) as usize;
    *samples.select_nth_unstable(index).1 as f64 / 1e3
}
