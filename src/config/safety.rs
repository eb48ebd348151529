//! What must hold before anything listens.

use std::net::SocketAddr;

use super::{Config, problems::quoted, table::Reading};

pub fn check(config: &Config, reading: &Reading) {
    let problems = &reading.problems;
    if config.backends.is_empty() && problems.is_empty() {
        problems.add(None, "there is no backend; give --backend URL, or --config FILE with a [backends.NAME] table");
    }
    if !is_loopback(config.admin_listen) && config.admin_token.is_none() && !reading.names_admin_token.get() {
        let message = format!(
            "the admin listener on {} is beyond loopback, so it needs a token; \
             set STREAMGAUGE_ADMIN_TOKEN, `admin_token_env` or `admin_token_file`",
            config.admin_listen
        );
        problems.add(reading.admin_listen_at.get(), message);
    }
    if !is_loopback(config.listen)
        && config.tenants.is_empty()
        && !config.allow_anonymous
        && let Some(holder) = config.backends.iter().find(|backend| backend.has_key)
    {
        let message = format!(
            "anyone who reaches {} could spend the key of backend {}; \
             add [tenants], or set `allow_anonymous = true` if something else guards the proxy",
            config.listen,
            quoted(&holder.name)
        );
        problems.add(reading.listen_at.get(), message);
    }
    if config.listen == config.admin_listen && config.listen.port() != 0 {
        let message = format!("the proxy and the admin listener are both on {}; give each its own port", config.listen);
        problems.add(reading.admin_listen_at.get().or(reading.listen_at.get()), message);
    }
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
