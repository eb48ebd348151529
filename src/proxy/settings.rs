//! A configuration made ready for use. A request keeps the one that it began with.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio_rustls::TlsAcceptor;
use tower::retry::budget::TpsBudget;

use super::upstream::Upstream;
use crate::{
    config::{Backend, Config},
    net,
    route::Plans,
};

const RETRY_BUDGET_WINDOW: Duration = Duration::from_secs(10);

pub struct Settings {
    pub(super) config: Config,
    pub(super) plans: Plans,
    pub(super) upstreams: Vec<Arc<Upstream>>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) retry_budget: Arc<TpsBudget>,
    /// Whoever reaches the listener spends the keys of its backends.
    pub(super) lends_keys: bool,
}

impl Settings {
    /// Reads the certificate files that the configuration names.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let upstream = |backend: &Arc<Backend>| {
            Upstream::new(backend.clone()).map(Arc::new).with_context(|| format!("backend {}", backend.name))
        };
        let upstreams: Vec<_> = config.backends.iter().map(upstream).collect::<Result<_, _>>()?;
        let retry = &config.retry;
        Ok(Self {
            config: config.clone(),
            plans: Plans::new(config),
            tls: config.tls.as_ref().map(net::acceptor).transpose()?,
            retry_budget: Arc::new(TpsBudget::new(RETRY_BUDGET_WINDOW, retry.min_per_second, retry.budget)),
            lends_keys: config.tenants.is_empty() && config.backends.iter().any(|backend| backend.has_key),
            upstreams,
        })
    }
}
