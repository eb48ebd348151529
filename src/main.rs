//! streamgauge: a reverse proxy that measures LLM streams.

mod admin;
mod background;
mod budget;
mod calendar;
mod cli;
mod config;
mod credentials;
mod demo;
mod descriptors;
mod engines;
mod http_client;
mod ledger;
mod live;
mod logging;
mod maintenance;
mod net;
mod pipeline;
mod ports;
mod price;
mod proxy;
mod record;
mod report;
mod route;
mod server;
mod slo;
mod task;
mod telemetry;
mod timeline;
mod tls;
mod uri;
mod wire;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::run()
}
