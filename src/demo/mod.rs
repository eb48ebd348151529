//! The demo: simulated backends and users around the real proxy, all on loopback.

mod agent;
mod answer;
mod backend;
mod client;
mod fault_injector;
mod fleet;
mod simulator;
mod tour;
mod traffic;

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    task, time,
};

use self::{client::Client, traffic::Traffic};
use crate::{
    config::{Config, Route, Secret, Slo},
    ledger::Ledger,
    record::Elapsed,
    report::{self, Dimension, Format, Query, Scorecard, Window},
    server::Server,
};

const FIRST_ROUND: Duration = Duration::from_secs(10);
/// Traffic stops after this long, so that a forgotten demo does not fill the disk.
const LATER_TRAFFIC: Duration = Duration::from_hours(1);
const FOR_EVER: Duration = Duration::from_hours(24 * 365 * 100);
const MAX_SETTLING: Duration = Duration::from_secs(20);
const SETTLING_POLL: Duration = Duration::from_millis(250);

pub struct Options {
    /// If this is `None`, the demo runs until it is interrupted.
    pub length: Option<Duration>,
    pub ledger: Option<String>,
    pub slo: Option<Slo>,
    pub listen: Option<SocketAddr>,
    pub admin_listen: Option<SocketAddr>,
}

pub fn run(options: Options) -> Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let interrupted = runtime.block_on(async { listen_for_signals() })?;
    let folder =
        tempfile::Builder::new().prefix("streamgauge-demo-").tempdir().context("cannot make a temporary folder")?;
    let backends = fleet::PROFILES.iter().map(|profile| runtime.block_on(backend::start(profile)));
    let backends = backends.collect::<io::Result<Vec<_>>>().context("cannot start the simulated backends")?;
    let config = configure(&options, &backends, folder.path())?;

    let since = Timestamp::now();
    let server = start(config.clone(), &options)?;
    let result = runtime.block_on(async {
        tokio::select! {
            result = send_traffic_and_report(&server, Arc::new(config), &options, since) => result,
            () = interrupted => Ok(()),
        }
    });
    // The runtime keeps the backends running while the proxy stops, so that stopping records no backend failure.
    runtime.block_on(runtime.spawn_blocking(|| server.stop()))?;
    result
}

fn listen_for_signals() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
        }
    })
}

fn configure(options: &Options, backends: &[SocketAddr], folder: &Path) -> Result<Config> {
    let mut config = Config::parse(&fleet::configuration(backends), &folder.join("demo.toml"))?;
    config.ledger = Secret(options.ledger.clone().unwrap_or_else(|| folder.join("demo.db").display().to_string()));
    // The default directory may hold the spool of a real server.
    config.spool.dir = Some(folder.join("spool"));
    if options.ledger.is_some() {
        // The ledger may hold real records, and the demo must not expire them.
        config.retention.gaps = FOR_EVER;
        config.retention.records = FOR_EVER;
    }
    if options.slo.is_some() {
        config.slo = options.slo;
        let routes = config.routes.iter().map(|route| Route { slo: options.slo, ..route.clone() });
        config.routes = routes.collect::<Vec<_>>().into();
    }
    Ok(config)
}

/// Starts the server on the usual ports, or on free ones if those are taken.
fn start(config: Config, options: &Options) -> Result<Server> {
    let start_at = |fallback: fn(SocketAddr) -> SocketAddr| {
        let listen = options.listen.unwrap_or_else(|| fallback(config.listen));
        let admin_listen = options.admin_listen.unwrap_or_else(|| fallback(config.admin_listen));
        Server::start(Config { listen, admin_listen, ..config.clone() })
    };
    start_at(|usual| usual).or_else(|_| start_at(|usual| SocketAddr::new(usual.ip(), 0)))
}

async fn send_traffic_and_report(
    server: &Server,
    config: Arc<Config>,
    options: &Options,
    since: Timestamp,
) -> Result<()> {
    let dashboard = format!("http://{}/", server.admin_address);
    let length = options.length.unwrap_or(FIRST_ROUND);
    let ledger = match &options.ledger {
        Some(location) => Ledger::name_of(location)?,
        None => "a temporary file, removed at the end".into(),
    };
    writeln!(
        io::stdout(),
        "The backends, their prices and their users are simulated. The proxy and its measurements are real.\n\n\
         Dashboard  {dashboard}\nProxy      http://{}/v1\nLedger     {ledger}\n\nSending traffic for {} s ...\n",
        server.proxy_address,
        length.as_secs(),
    )?;
    let client = Client::new(server.proxy_address);
    let mut traffic = Traffic::new(client.clone());
    traffic.send(length).await;

    let card = settled_scorecard(&config, since, client.requests_sent()).await?;
    report::print(&card, Format::Table)?;
    write!(io::stdout(), "\n{}", tour::describe(&card))?;
    if options.length.is_none() {
        writeln!(io::stdout(), "\nTraffic continues for an hour. Watch it at {dashboard} and stop with Ctrl-C.")?;
        traffic.send(LATER_TRAFFIC).await;
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// Waits until the ledger has every request, with its task settled and its cost final. If that takes too long, the
/// report says what is still open.
async fn settled_scorecard(config: &Arc<Config>, since: Timestamp, requests: u64) -> Result<Scorecard> {
    let started = Instant::now();
    // The extra second covers the end of the last stream, which may outlast a client that left.
    let window = Window { since, until: Elapsed::from_millis(1000).after(Timestamp::now()) };
    let query = Query { by: Dimension::parse_list(&["model"])?, ..Query::new(window) };
    loop {
        time::sleep(SETTLING_POLL).await;
        let config = config.clone();
        let query = query.clone();
        let read =
            move || report::scorecard(&mut Ledger::open(&config.ledger.0)?, &config, &query, report::Format::Table);
        let card = task::spawn_blocking(read).await??;
        let is_settled = card.total.requests >= requests && card.total.tasks.open == 0 && card.total.cost_is_final;
        if is_settled || started.elapsed() > MAX_SETTLING {
            return Ok(card);
        }
    }
}
