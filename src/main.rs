//! streamgauge: a reverse proxy that measures LLM streams.

mod admin;
mod cli;
mod config;
mod demo;
mod engines;
mod ledger;
mod net;
mod pipeline;
mod price;
mod proxy;
mod record;
mod report;
mod route;
mod server;
mod task;
mod telemetry;
mod timeline;
mod wire;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::run()
}
