//! Wires the parts into a running proxy.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::{
    admin::{Admin, AdminDeps},
    budget::Budgets,
    config::Config,
    engines::Scraper,
    maintenance::Maintenance,
    net,
    pipeline::{Follower, Pipeline},
    ports::Intake,
    proxy::{Consumers, Proxy, RunTask, Settings},
    telemetry::Telemetry,
};

/// How long spans and the access log may hold up a shutdown.
const FLUSH_TIME: Duration = Duration::from_secs(3);

pub struct Server {
    pub proxy_address: SocketAddr,
    pub admin_address: SocketAddr,
    started_with: Config,
    proxy: Proxy,
    scraper: Scraper,
    pipeline: Pipeline,
    budgets: Arc<Budgets>,
    follower: Follower,
    maintenance: Maintenance,
    telemetry: Arc<Telemetry>,
    admin: Admin,
}

impl Server {
    pub fn start(config: Config) -> Result<Self> {
        Self::start_for(config, None)
    }

    /// What is likeliest to fail comes first, so that a failed start has created no ledger.
    pub fn start_for(config: Config, run: Option<Arc<RunTask>>) -> Result<Self> {
        let settings = Settings::new(&config)?;
        let (listener, proxy_address) = listen(config.listen, "--listen")?;
        let (admin_listener, admin_address) = listen(config.admin_listen, "--admin-listen")?;

        let backends = settings.backends();
        let budgets = Budgets::new(&config);
        let telemetry = Telemetry::start(&config, backends.clone(), budgets.clone())?;
        let pipeline = Pipeline::start(&config, backends.clone(), telemetry.clone())?;
        let follower = pipeline.follow(&config, budgets.clone())?;
        let maintenance = Maintenance::start(&config, pipeline.replica())?;
        let store_sample = pipeline.engine_sink();
        let gauges = telemetry.clone();
        let scraper = Scraper::start(backends.clone(), move |sample| {
            gauges.engine_sample(&sample);
            store_sample(sample);
        })?;
        let page = telemetry.clone();
        let metrics = Arc::new(move |scraper: Option<&str>| page.render(scraper));
        let as_bound = Config { listen: proxy_address, ..config.clone() };
        let admin_deps = AdminDeps { config: as_bound, metrics, fleet: backends.clone(), budgets: budgets.clone() };
        let admin = Admin::start(admin_listener, admin_deps)?;
        let consumers = Consumers {
            intake: pipeline.intake(),
            probe: telemetry.clone(),
            response_index: pipeline.response_index(),
            budgets: budgets.clone(),
            run,
        };
        let proxy =
            Proxy::start(listener, settings, backends, consumers).context("cannot start the proxy's threads")?;
        admin.set_ready(true);
        Ok(Self {
            proxy_address,
            admin_address,
            started_with: config,
            proxy,
            scraper,
            pipeline,
            budgets,
            follower,
            maintenance,
            telemetry,
            admin,
        })
    }

    /// Takes the result of reading the configuration again. On an error nothing has changed.
    pub fn reload(&self, config: Result<Config>) -> Result<()> {
        let result = config.and_then(|config| self.apply(config));
        self.telemetry.reload_ended(result.is_ok());
        result
    }

    fn apply(&self, mut config: Config) -> Result<()> {
        let old = &self.started_with;
        // The checks for listening beyond loopback have judged the new addresses, which are not the ones in use.
        let has_moved = (config.listen, config.admin_listen) != (old.listen, old.admin_listen);
        anyhow::ensure!(!has_moved, "a change of listen or admin_listen needs a restart");
        if (&config.ledger, &config.spool, config.workers) != (&old.ledger, &old.spool, old.workers) {
            tracing::warn!("ledger, spool and workers stay as they are until a restart");
            config.ledger = old.ledger.clone();
            config.spool = old.spool.clone();
            config.workers = old.workers;
        }
        let settings = Settings::new(&config)?;
        self.pipeline.reload(&config);
        self.budgets.reload(&config);
        self.follower.wake();
        self.maintenance.reload(&config);
        self.telemetry.reload(&config);
        self.admin.reload(&config);
        self.proxy.reload(settings);
        Ok(())
    }

    /// Gives a way to cut `stop`'s wait for streams short.
    pub fn interrupter(&self) -> impl FnOnce() + Send + use<> {
        self.proxy.interrupter()
    }

    pub fn stop(self) {
        self.stop_with(|_| ());
    }

    /// Each part stops after those that feed it. `last_work` runs once the last request has ended, while the ledger still
    /// takes verdicts and spans are still sent.
    pub fn stop_with<T>(self, last_work: impl FnOnce(&dyn Intake) -> T) -> T {
        self.admin.set_ready(false);
        self.proxy.stop();
        let result = last_work(&*self.pipeline.intake());
        self.scraper.stop();
        drop(self.follower);
        self.maintenance.stop();
        self.pipeline.stop();
        self.telemetry.stop(FLUSH_TIME);
        self.admin.stop();
        result
    }
}

fn listen(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr)> {
    let listener = net::bind(address).with_context(|| format!("cannot listen on {address} ({flag})"))?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}
