//! `streamgauge serve`: runs the proxy. SIGHUP reloads the configuration, and SIGTERM or SIGINT drains and stops.

use std::io;

use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{Signal, SignalKind, signal},
};

use crate::{
    background::{self, Priority},
    config::{Config, Sources},
    server::Server,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: super::CommonArgs,
    /// A backend's base URL, as an OpenAI SDK takes it, or NAME=URL; may be repeated [env: STREAMGAUGE_BACKEND]
    #[arg(long = "backend", value_name = "URL")]
    backends: Vec<String>,
    /// Address of the proxy [env: STREAMGAUGE_LISTEN] [default: 127.0.0.1:7400]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Address of the dashboard, metrics and JSON API [env: STREAMGAUGE_ADMIN_LISTEN] [default: 127.0.0.1:7401]
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { common, backends, listen, admin_listen } = args;
    let sources = Sources { backends, listen, admin_listen, ..common.sources() };
    let config = Config::load_for_serving(&sources)?;
    // Catch signals before anything listens, so that none can end the process before its records are flushed.
    let mut signals = Signals::catch()?;
    let server = Server::start(config)?;
    tracing::info!(proxy = %server.proxy_address, admin = %server.admin_address, "listening");
    while signals.next() == SignalKind::hangup() {
        reload(&server, &sources);
    }
    tracing::info!("stopping once the open streams have ended; Ctrl-C interrupts them");
    let interrupter = server.interrupter();
    let watcher = background::spawn("signals", Priority::Normal, move || {
        while signals.next() != SignalKind::interrupt() {}
        interrupter();
    });
    server.stop();
    watcher.map(drop)
}

fn reload(server: &Server, sources: &Sources) {
    match server.reload(Config::load_for_serving(sources)) {
        Ok(()) => tracing::info!("reloaded the configuration"),
        Err(error) => tracing::error!("keeping the old configuration: {error:#}"),
    }
}

/// Owns the signal handlers, and a small runtime so that a plain thread can block on them.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
    runtime: Runtime,
}

impl Signals {
    fn catch() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let catch = |kind| runtime.block_on(async { signal(kind) });
        let terminate = catch(SignalKind::terminate())?;
        let interrupt = catch(SignalKind::interrupt())?;
        let hang_up = catch(SignalKind::hangup())?;
        Ok(Self { terminate, interrupt, hang_up, runtime })
    }

    fn next(&mut self) -> SignalKind {
        self.runtime.block_on(async {
            tokio::select! {
                _ = self.terminate.recv() => SignalKind::terminate(),
                _ = self.interrupt.recv() => SignalKind::interrupt(),
                _ = self.hang_up.recv() => SignalKind::hangup(),
            }
        })
    }
}
