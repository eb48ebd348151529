//! A configuration made ready for use. A request keeps the one that it began with.

use std::sync::Arc;

use anyhow::Context;
use tokio_rustls::TlsAcceptor;

use super::upstream::{Backends, Upstream, discovery};
use crate::{
    config::{Backend, Config},
    route::{Budget, Plans},
};

/// All that is derived from one configuration. A reload makes a new one.
pub struct Settings {
    pub(super) config: Config,
    pub(super) plans: Plans,
    pub(super) upstreams: Vec<Arc<Upstream>>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) retry_budget: Arc<Budget>,
    /// True if whoever reaches the listener spends the keys of its backends.
    pub(super) lends_keys: bool,
}

impl Settings {
    /// Reads the certificate files that the configuration names.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let upstream = |backend: &Arc<Backend>| {
            Upstream::new(backend.clone()).map(Arc::new).with_context(|| format!("backend {}", backend.name))
        };
        let upstreams: Vec<_> = config.backends.iter().map(upstream).collect::<Result<_, _>>()?;
        Ok(Self {
            config: config.clone(),
            plans: Plans::new(config),
            tls: config.tls.as_ref().map(crate::tls::acceptor).transpose()?,
            retry_budget: Arc::new(Budget::new(&config.retry)),
            lends_keys: config.tenants.is_empty() && config.backends.iter().any(|backend| backend.has_key),
            upstreams,
        })
    }

    /// The first set of instances. This blocks while names are looked up.
    pub fn backends(&self) -> Arc<Backends> {
        let backends = Arc::<Backends>::default();
        backends.configure(&self.upstreams, discovery::discover_all(&self.config), || ());
        backends
    }
}
