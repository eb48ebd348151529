//! Finds the server to use among those that a URL lists, and logs in to it.
//!
//! Every new connection searches afresh, which is how the new primary is found after a failover.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use postgres::{Client, config::LoadBalanceHosts};
use tokio::sync::Semaphore;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    PostgresUrl, SqlError,
    postgres_error::{SCHEMA_BEHIND_POOLER, classify},
    postgres_url::{Server, Target},
};
use crate::background::{self, Priority};

/// The limit on login threads, which would otherwise pile up while a server hangs. It applies to each server, so that
/// one that hangs does not keep us from the others.
const MAX_LOGINS: usize = 64;

struct Session {
    client: Client,
    is_standby: bool,
    is_read_only: bool,
}

impl Session {
    /// Says why this is not the kind of server that is wanted, or returns `None` if it is.
    fn mismatch(&self, target: Target) -> Option<&'static str> {
        match target {
            Target::ReadWrite | Target::Primary if self.is_standby => Some("the server is a standby"),
            Target::ReadWrite if self.is_read_only => Some("the server is read-only"),
            Target::ReadOnly if !self.is_read_only => Some("the server is not read-only"),
            Target::Standby | Target::PreferStandby if !self.is_standby => Some("the server is not a standby"),
            _ => None,
        }
    }
}

/// Tries the servers in turn. Like libpq, it goes on past one that is down or of the wrong kind, but not past one that
/// refuses the login.
pub(super) fn connect(url: &PostgresUrl) -> Result<Client> {
    let tls = url.tls.connector()?;
    let mut servers = url.servers.clone();
    if url.common.get_load_balance_hosts() == LoadBalanceHosts::Random {
        fastrand::shuffle(&mut servers);
    }

    let mut failures = Vec::new();
    let mut second_choice = None;
    for server in &servers {
        let prefix = if servers.len() > 1 { format!("{server}: ") } else { String::new() };
        let session = match log_in_with_timeout(server, url.config_for(server), tls.clone()) {
            Ok(session) => session,
            Err(error) => {
                failures.push(format!("{prefix}{error:#}"));
                if SqlError::is_unavailable(&error) {
                    continue;
                }
                bail!(SqlError::Broken(failures.join("; ")));
            }
        };
        let Some(mismatch) = session.mismatch(url.target) else { return Ok(session.client) };
        failures.push(format!("{prefix}{mismatch}"));
        if url.target == Target::PreferStandby {
            second_choice.get_or_insert(session.client);
        }
    }
    second_choice.ok_or_else(|| SqlError::Unavailable(failures.join("; ")).into())
}

/// `connect_timeout` covers only the TCP handshake, so the login runs on a thread that we can stop waiting for.
fn log_in_with_timeout(server: &Server, config: postgres::Config, tls: MakeRustlsConnect) -> Result<Session> {
    static LOGINS: Mutex<BTreeMap<String, Arc<Semaphore>>> = Mutex::new(BTreeMap::new());
    let no_answer = || SqlError::Unavailable("PostgreSQL takes the connection but does not answer".into());
    let logins = LOGINS.lock().entry(server.to_string()).or_insert_with(|| Semaphore::new(MAX_LOGINS).into()).clone();
    let permit = logins.try_acquire_owned().map_err(|_| no_answer())?;

    // The handshake gets one timeout, and the rest of the login another.
    let timeout = config.get_connect_timeout().map_or(Duration::MAX, |timeout| timeout.saturating_mul(2));
    let (sender, logged_in) = mpsc::channel();
    background::spawn("login", Priority::Normal, move || {
        // A panic fails this login alone, and must not mark the server as unhealthy.
        if let Some(result) = background::survive(|| log_in(&config, tls)) {
            let _ = sender.send(result);
        }
        drop(permit);
    })?;
    logged_in.recv_timeout(timeout).map_err(|_| no_answer())?
}

fn log_in(config: &postgres::Config, tls: MakeRustlsConnect) -> Result<Session> {
    const STATE: &str = "
        SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on', source IN ('client', 'session')
        FROM pg_settings WHERE name = 'search_path'";
    let mut client = config.connect(tls).map_err(classify)?;
    let state = client.query_typed_one(STATE, &[]).map_err(classify)?;
    let is_standby = state.try_get(0)?;
    let is_read_only = state.try_get(1)?;
    let has_our_search_path: bool = state.try_get(2)?;

    // A pooler can be set to drop `options` in silence, and we would then create a second ledger in another schema.
    if !has_our_search_path && config.get_options().is_some_and(|options| options.contains("search_path")) {
        bail!(SqlError::Broken(format!("a pooler has dropped the search_path in `options`; {SCHEMA_BEHIND_POOLER}")));
    }
    Ok(Session { client, is_standby, is_read_only })
}
