//! The demo: simulated backends and users around the real proxy, all on loopback.

mod answer;
mod backend;
mod client;
mod dice;
mod engine;
mod fleet;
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
    config::{Config, Secret, Slo},
    ledger::Ledger,
    record::Elapsed,
    report::{self, Dimension, Format, Query, Scorecard, Window},
    server::Server,
};

const FIRST_ROUND: Duration = Duration::from_secs(10);
/// A demo that is forgotten must not fill the disk.
const LATER_TRAFFIC: Duration = Duration::from_hours(1);
const FOR_EVER: Duration = Duration::from_hours(24 * 365 * 100);
const MAX_SETTLING: Duration = Duration::from_secs(20);
const SETTLING_POLL: Duration = Duration::from_millis(250);

pub struct Options {
    /// Without one, the demo goes on until it is interrupted.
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
            result = show(&server, Arc::new(config), &options, since) => result,
            () = interrupted => Ok(()),
        }
    });
    // The users have left, and the backends outlive the proxy, so that stopping records no fault.
    runtime.block_on(runtime.spawn_blocking(|| server.stop()))?;
    result
}

fn listen_for_signals() -> io::Result<impl Future<Output = ()>> {
    let [mut interrupt, mut terminate, mut hang_up] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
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
    // The usual place may hold the spool of a real server.
    config.spool.dir = Some(folder.join("spool"));
    if options.ledger.is_some() {
        // The ledger's owner decides what expires.
        (config.retention.gaps, config.retention.records) = (FOR_EVER, FOR_EVER);
    }
    if options.slo.is_some() {
        config.slo = options.slo;
        config.routes.iter_mut().for_each(|route| route.slo = options.slo);
    }
    Ok(config)
}

/// Where the usual ports are taken, free ones do.
fn start(config: Config, options: &Options) -> Result<Server> {
    let start_at = |fallback: fn(SocketAddr) -> SocketAddr| {
        let listen = options.listen.unwrap_or_else(|| fallback(config.listen));
        let admin_listen = options.admin_listen.unwrap_or_else(|| fallback(config.admin_listen));
        Server::start(Config { listen, admin_listen, ..config.clone() })
    };
    start_at(|usual| usual).or_else(|_| start_at(|usual| SocketAddr::new(usual.ip(), 0)))
}

async fn show(server: &Server, config: Arc<Config>, options: &Options, since: Timestamp) -> Result<()> {
    let (dashboard, length) = (format!("http://{}/", server.admin_address), options.length.unwrap_or(FIRST_ROUND));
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
        writeln!(io::stdout(), "\nTraffic goes on for an hour. Watch it at {dashboard} and end with Ctrl-C.")?;
        traffic.send(LATER_TRAFFIC).await;
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// Waits until the ledger has every request, with its task settled and its cost final. If that takes too long, the
/// report says what is still open.
async fn settled_scorecard(config: &Arc<Config>, since: Timestamp, requests: u64) -> Result<Scorecard> {
    let started = Instant::now();
    // A second more takes in the ending of the last stream, which its client may have left.
    let window = Window { since, until: Elapsed::from_millis(1000).after(Timestamp::now()) };
    let query = Query { by: Dimension::parse_list(&["model"])?, ..Query::new(window) };
    loop {
        time::sleep(SETTLING_POLL).await;
        let (config, query) = (config.clone(), query.clone());
        let read = move || report::scorecard(&mut Ledger::open(&config.ledger.0)?, &config, &query);
        let card = task::spawn_blocking(read).await??;
        let is_settled = card.total.requests >= requests && card.total.tasks.open == 0 && card.total.cost_is_final;
        if is_settled || started.elapsed() > MAX_SETTLING {
            return Ok(card);
        }
    }
}
