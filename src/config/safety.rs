//! The checks that keep a server from starting with an unsafe or unusable combination of settings.

use std::net::SocketAddr;

use super::{context::LoadContext, model::Config, problems::quoted};

pub fn check(config: &Config, context: &LoadContext) {
    let problems = &context.problems;
    if config.backends.is_empty() && problems.is_empty() {
        problems.add(None, "there is no backend; give --backend URL, or --config FILE with a [backends.NAME] table");
    }
    if !is_loopback(config.admin_listen) && config.admin_token.is_none() && !context.names_admin_token.get() {
        let message = format!(
            "the admin listener on {} is beyond loopback, so it needs a token; \
             set STREAMGAUGE_ADMIN_TOKEN, `admin_token_env` or `admin_token_file`",
            config.admin_listen
        );
        problems.add(context.admin_listen_offset.get(), message);
    }
    if !is_loopback(config.listen)
        && config.tenants.is_empty()
        && !config.allow_anonymous
        && let Some(backend) = config.backends.iter().find(|backend| backend.has_key)
    {
        let message = format!(
            "anyone who reaches {} could spend the key of backend {}; \
             add [tenants], or set `allow_anonymous = true` if something else guards the proxy",
            config.listen,
            quoted(&backend.name)
        );
        problems.add(context.listen_offset.get(), message);
    }
    if config.listen == config.admin_listen && config.listen.port() != 0 {
        let message = format!("the proxy and the admin listener are both on {}; give each its own port", config.listen);
        problems.add(context.admin_listen_offset.get().or(context.listen_offset.get()), message);
    }
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
