//! The demo: simulated backends and users around the real proxy, all on loopback.

mod answer;
mod backend;
mod client;
mod dice;
mod engine;
mod fleet;
mod traffic;
