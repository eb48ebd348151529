//! Works out from a `postgres://` URL which servers to try and how to log in to each, as libpq does.

use std::{fmt, net::IpAddr, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use postgres::config::SslMode;

use super::{
    postgres_parameters::{MALFORMED, Parameters},
    postgres_passfile,
    postgres_tls::TlsSettings,
};

const DEFAULT_PORT: u16 = 5432;

/// Where libpq looks for a socket if it is given no host, as the Linux distributions build it.
const DEFAULT_SOCKET_DIRECTORY: &str = "/var/run/postgresql";

/// With these, a server that has gone silent is noticed within about 10 s.
const DEFAULTS: &str =
    "application_name=streamgauge connect_timeout=3 tcp_user_timeout=10000 keepalives_idle=5 keepalives_interval=1";

/// The parameters that the client library interprets as libpq does.
const PASSED_ON: [&str; 13] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "sslnegotiation",
    "tcp_user_timeout",
];

/// The safeguards that we cannot provide, each with the values that ask for nothing. To ignore one would be to connect
/// where libpq refuses.
const UNSUPPORTED: [(&str, &[&str]); 4] = [
    ("gssencmode", &["disable", "prefer"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("sslcertmode", &["disable", "allow"]),
];

/// The kind of server that is wanted, which is libpq's `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

#[derive(Clone)]
pub(super) struct Server {
    /// A name, an IP address, or the directory of a Unix socket.
    host: String,
    /// The address to connect to in place of looking up the host.
    address: Option<IpAddr>,
    port: u16,
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

pub struct PostgresUrl {
    /// There is at least one.
    pub(super) servers: Vec<Server>,
    pub(super) target: Target,
    pub(super) tls: TlsSettings,
    /// The settings that are the same for every server.
    pub(super) common: postgres::Config,
    passfile: Option<PathBuf>,
}

impl PostgresUrl {
    /// Takes what the URL leaves out from libpq's environment variables and files. No error quotes a value.
    pub fn parse(url: &str) -> Result<Self> {
        Self::new(&Parameters::collect(url, &|name| std::env::var_os(name))?)
    }

    fn new(parameters: &Parameters) -> Result<Self> {
        for (name, harmless) in UNSUPPORTED {
            let is_asked_for = parameters.get(name).is_some_and(|value| !harmless.contains(&value));
            let label = parameters.label(name);
            ensure!(!is_asked_for, "{label} asks for a safeguard that streamgauge lacks, so it does not connect");
        }
        let servers = servers(parameters)?;
        Ok(Self {
            target: target(parameters, servers.len())?,
            servers,
            tls: TlsSettings::new(parameters)?,
            common: common_config(parameters)?,
            passfile: parameters.file("passfile", ".pgpass"),
        })
    }

    /// Returns the URL with only its first server and its database, for messages.
    pub fn name(&self) -> String {
        format!("postgres://{}/{}", self.servers[0], self.common.get_dbname().unwrap_or_default())
    }

    pub(super) fn config_for(&self, server: &Server) -> postgres::Config {
        let mut config = self.common.clone();
        config.host(&server.host).port(server.port);
        if let Some(address) = server.address {
            config.hostaddr(address);
        }
        // PostgreSQL has no TLS on a Unix socket, so libpq ignores `sslmode` there.
        let is_socket = server.host.starts_with('/') && server.address.is_none();
        config.ssl_mode(if is_socket { SslMode::Disable } else { self.tls.mode });
        if config.get_password().is_none()
            && let Some(password) = self.password_in_file(server)
        {
            config.password(password);
        }
        config
    }

    fn password_in_file(&self, server: &Server) -> Option<String> {
        let path = self.passfile.as_ref()?;
        let host = if server.host == DEFAULT_SOCKET_DIRECTORY { "localhost" } else { &server.host };
        let user = self.common.get_user().map(str::to_owned).or_else(|| whoami::username().ok())?;
        let database = self.common.get_dbname().unwrap_or(&user);
        postgres_passfile::look_up(path, [host, &server.port.to_string(), database, &user])
    }
}

fn servers(parameters: &Parameters) -> Result<Vec<Server>> {
    let list = |name| parameters.get(name).map_or(Vec::new(), |values| values.split(',').collect());
    let hosts = list("host");
    let addresses = list("hostaddr");
    let ports = list("port");
    let count = hosts.len().max(addresses.len()).max(1);
    let have_same_length = hosts.is_empty() || addresses.is_empty() || hosts.len() == addresses.len();
    ensure!(have_same_length, "{} must have one address for each host", parameters.label("hostaddr"));
    ensure!(
        ports.len() <= 1 || ports.len() == count,
        "{} must have one port, or one for each host",
        parameters.label("port")
    );

    let mut servers = Vec::new();
    for index in 0..count {
        let host = hosts.get(index).copied().filter(|host| !host.is_empty());
        let address = addresses.get(index).copied().filter(|address| !address.is_empty());
        let port = match ports.get(index).or(ports.first()).copied() {
            None | Some("") => DEFAULT_PORT,
            Some(port) => match port.trim().parse() {
                Ok(port) => port,
                Err(_) if parameters.label("port") == "PGPORT" => bail!("PGPORT is not a port number"),
                Err(_) => bail!(MALFORMED),
            },
        };
        let not_an_address = || format!("{} is not an IP address", parameters.label("hostaddr"));
        servers.push(Server {
            host: host.or(address).unwrap_or(DEFAULT_SOCKET_DIRECTORY).to_owned(),
            address: address.map(str::parse).transpose().with_context(not_an_address)?,
            port,
        });
    }
    Ok(servers)
}

fn target(parameters: &Parameters, servers: usize) -> Result<Target> {
    Ok(match parameters.get("target_session_attrs") {
        // libpq would take the first server that answers, but a ledger cannot be written on a standby.
        None if servers > 1 => Target::ReadWrite,
        None | Some("any") => Target::Any,
        Some("read-write") => Target::ReadWrite,
        Some("read-only") => Target::ReadOnly,
        Some("primary") => Target::Primary,
        Some("standby") => Target::Standby,
        Some("prefer-standby") => Target::PreferStandby,
        Some(_) => bail!(
            "{} is not one of any, read-write, read-only, primary, standby, prefer-standby",
            parameters.label("target_session_attrs")
        ),
    })
}

fn common_config(parameters: &Parameters) -> Result<postgres::Config> {
    // The library's parser lets a later value replace a default.
    let mut settings = DEFAULTS.to_owned();
    for name in PASSED_ON {
        let Some(value) = parameters.get(name) else { continue };
        let key = if name == "keepalives_count" { "keepalives_retries" } else { name };
        let setting = format!(" {key}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"));
        ensure!(setting.parse::<postgres::Config>().is_ok(), "{} has an invalid value", parameters.label(name));
        settings += &setting;
    }
    let mut config: postgres::Config = settings.parse()?;
    if let Some(user) = parameters.get("user") {
        config.user(user);
    }
    if let Some(password) = parameters.password() {
        config.password(password);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{super::postgres_parameters::tests::collect, *};

    fn parse(url: &str, variables: &[(&str, &str)]) -> Result<PostgresUrl> {
        PostgresUrl::new(&collect(url, variables)?)
    }

    #[test]
    fn hosts_are_paired_with_their_ports() {
        let servers = |url, variables: &[_]| {
            let servers = parse(url, variables).unwrap().servers;
            servers.iter().map(Server::to_string).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(servers("postgres://a:1,b/db", &[]), "a:1 b:5432");
        assert_eq!(servers("postgres://a/db", &[("PGPORT", "7")]), "a:7");
        assert_eq!(servers("postgres://", &[("PGHOST", "a,b"), ("PGPORT", "7")]), "a:7 b:7");
        assert_eq!(servers("postgres://?hostaddr=127.0.0.1", &[]), "127.0.0.1:5432");
        assert_eq!(servers("postgres:///db", &[]), "/var/run/postgresql:5432");
    }

    #[test]
    fn several_hosts_mean_the_one_that_takes_writes() {
        assert_eq!(parse("postgres://a", &[]).unwrap().target, Target::Any);
        assert_eq!(parse("postgres://a,b", &[]).unwrap().target, Target::ReadWrite);
        assert_eq!(parse("postgres://a,b", &[("PGTARGETSESSIONATTRS", "standby")]).unwrap().target, Target::Standby);
    }

    #[test]
    fn values_reach_the_client_library_whole_and_replace_the_defaults() {
        let options = r"-c search_path='a\ b'";
        let config = parse("postgres://a?keepalives_count=4", &[("PGOPTIONS", options), ("PGCONNECT_TIMEOUT", "9")]);
        let config = config.unwrap().common;
        assert_eq!(config.get_options(), Some(options));
        assert_eq!(config.get_keepalives_retries(), Some(4));
        assert_eq!(config.get_connect_timeout(), Some(&Duration::from_secs(9)));
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_secs(10)));
    }

    #[test]
    fn a_bad_or_unsupported_variable_is_named_but_not_quoted() {
        for variable in [
            "PGCHANNELBINDING",
            "PGCONNECT_TIMEOUT",
            "PGGSSENCMODE",
            "PGHOSTADDR",
            "PGPORT",
            "PGREQUIREAUTH",
            "PGREQUIREPEER",
            "PGSERVICE",
            "PGSSLCERTMODE",
            "PGSSLMINPROTOCOLVERSION",
            "PGSSLMODE",
            "PGTARGETSESSIONATTRS",
        ] {
            let error = format!("{:#}", parse("postgres://a", &[(variable, "hunter2")]).err().unwrap());
            assert!(error.contains(variable) && !error.contains("hunter2"), "{error}");
        }
    }
}
