//! Collects connection parameters from the places where libpq looks: the URL, then the service file, then the
//! environment. The first place that has a parameter wins.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs, io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

/// Errors quote no part of the URL: in a malformed one, any part may be the password.
pub(super) const MALFORMED: &str = "the PostgreSQL URL is malformed or has an unknown parameter; the form is \
    postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with @ : / ? # and % in a password percent-encoded";

/// Where Debian's libpq looks for the system's service file.
const SYSTEM_DIRECTORY: &str = "/etc/postgresql-common";

/// Every parameter that is accepted, with its environment variable.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_retries", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// Looks up an environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub(super) struct Parameters {
    /// Every value is UTF-8, except perhaps the password.
    values: HashMap<&'static str, Vec<u8>>,
    /// The variables that values came from, by parameter.
    variables: HashMap<&'static str, &'static str>,
    home: Option<PathBuf>,
}

impl Parameters {
    pub fn collect(url: &str, environment: Environment) -> Result<Self> {
        let home = environment("HOME").filter(|home| !home.is_empty()).map(PathBuf::from).or_else(std::env::home_dir);
        let mut parameters = Self { values: HashMap::new(), variables: HashMap::new(), home };
        // Within the URL, the last value of a parameter wins.
        for (name, value) in split_url(url).context(MALFORMED)?.into_iter().rev() {
            parameters.set_default(name, percent_decode_str(value.as_str()).collect()).ok().context(MALFORMED)?;
        }

        let from_variable = || environment("PGSERVICE").map(|name| name.to_string_lossy().into_owned());
        let service = parameters.raw("service").map(str::to_owned).or_else(from_variable);
        if let Some(service) = service.filter(|service| !service.is_empty()) {
            parameters.add_service(&service, environment)?;
        }

        for &(name, variable) in PARAMETERS {
            if let Some(variable) = variable
                && let Some(value) = environment(variable)
                && !parameters.values.contains_key(name)
            {
                parameters.set_default(name, value.into_vec()).context(variable)?;
                parameters.variables.insert(name, variable);
            }
        }
        if environment("PGREQUIRESSL").is_some_and(|value| value.as_encoded_bytes().starts_with(b"1")) {
            parameters.set_default("sslmode", "require".into())?;
        }
        Ok(parameters)
    }

    /// Returns `None` for an empty value too, with which libpq asks for the built-in default.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    /// Returns the value even if it is empty. libpq refuses an empty value where it expects one of a few words.
    pub fn raw(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.values.get(name)?).ok()
    }

    pub fn password(&self) -> Option<&[u8]> {
        self.values.get("password").map(Vec::as_slice).filter(|password| !password.is_empty())
    }

    /// Returns the file that a parameter names, or else the file `default` in the home directory if that exists.
    pub fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        match self.get(name) {
            Some(path) => Some(path.into()),
            None => Some(self.home.as_ref()?.join(default)).filter(|path| path.exists()),
        }
    }

    /// Names a parameter for a message, as the user gave it: `PGSSLMODE` if it came from there, or else `sslmode`.
    pub fn label<'a>(&self, name: &'a str) -> &'a str {
        self.variables.get(name).copied().unwrap_or(name)
    }

    fn set_default(&mut self, name: &str, value: Vec<u8>) -> Result<()> {
        let &(name, _) = PARAMETERS.iter().find(|(known, _)| *known == name).context("the parameter is unknown")?;
        ensure!(name == "password" || str::from_utf8(&value).is_ok(), "the value is not UTF-8");
        self.values.entry(name).or_insert(value);
        Ok(())
    }

    fn add_service(&mut self, service: &str, environment: Environment) -> Result<()> {
        let in_home = || Some(self.home.as_ref()?.join(".pg_service.conf"));
        let user_file = environment("PGSERVICEFILE").map(PathBuf::from).or_else(in_home);
        let system_directory = environment("PGSYSCONFDIR").unwrap_or_else(|| SYSTEM_DIRECTORY.into());
        let system_file = Path::new(&system_directory).join("pg_service.conf");
        for path in user_file.into_iter().chain([system_file]) {
            let text = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                result => result.with_context(|| format!("cannot read the service file {}", path.display()))?,
            };
            if self.add_section(&text, service).with_context(|| format!("in the service file {}", path.display()))? {
                return Ok(());
            }
        }
        bail!("no service file defines the PostgreSQL service that `service` or PGSERVICE names")
    }

    /// Returns false if the file has no section for the service.
    fn add_section(&mut self, text: &str, service: &str) -> Result<bool> {
        let heading = format!("[{service}]");
        let mut lines = text.lines().map(str::trim).zip(1..);
        if !lines.any(|(line, _)| line.starts_with(&heading)) {
            return Ok(false);
        }
        for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (name, value) = line.split_once('=').with_context(|| format!("line {number} is not NAME=VALUE"))?;
            self.set_default(name, value.into()).with_context(|| format!("line {number}"))?;
        }
        Ok(true)
    }
}

/// Returns the parameters of a URL in order, still percent-encoded, or `None` if the URL is malformed.
fn split_url(url: &str) -> Option<Vec<(&str, String)>> {
    let (_, rest) = url.split_once("://")?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, addresses) = authority.split_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    // A second @ suggests a password that was not encoded, and whose end would then be shown as a host or a database.
    if addresses.contains('@') || database.contains('@') {
        return None;
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(split_address).collect::<Option<_>>()?;
    let mut pairs = vec![
        ("user", user.to_owned()),
        ("password", password.to_owned()),
        ("host", hosts.join(",")),
        ("port", ports.join(",")),
        ("dbname", database.to_owned()),
    ];
    pairs.retain(|(_, value)| !value.is_empty());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = match pair.split_once('=')? {
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            other => other,
        };
        pairs.push((name, value.to_owned()));
    }
    Some(pairs)
}

/// Splits `host:port` or `[IPv6]:port`. Either part may be empty.
fn split_address(address: &str) -> Option<(&str, &str)> {
    let Some(bracketed) = address.strip_prefix('[') else {
        return Some(address.split_once(':').unwrap_or((address, "")));
    };
    match bracketed.split_once(']')? {
        (host, "") => Some((host, "")),
        (host, rest) => Some((host, rest.strip_prefix(':')?)),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Collects parameters with only these variables, and by default no home directory.
    pub fn collect(url: &str, variables: &[(&str, &str)]) -> Result<Parameters> {
        let mut all = HashMap::from([("HOME", "/nonexistent"), ("PGSYSCONFDIR", "/nonexistent")]);
        all.extend(variables.iter().copied());
        Parameters::collect(url, &|name| all.get(name).map(OsString::from))
    }

    #[test]
    fn the_url_wins_over_the_service_and_the_service_over_the_environment() {
        let home = tempfile::tempdir().unwrap();
        let services = "[other]\nuser=other\n\n[gauge]\n# A comment.\nhost=service\nport=2\n[last]\ndbname=last\n";
        fs::write(home.path().join(".pg_service.conf"), services).unwrap();
        let home = ("HOME", home.path().to_str().unwrap());
        let variables = [home, ("PGSERVICE", "gauge"), ("PGHOST", "variable"), ("PGPORT", "3"), ("PGUSER", "variable")];

        let parameters = collect("postgres://url", &variables).unwrap();
        let found = ["host", "port", "user", "dbname"].map(|name| parameters.get(name));
        assert_eq!(found, [Some("url"), Some("2"), Some("variable"), None]);
        assert_eq!(["port", "user"].map(|name| parameters.label(name)), ["port", "PGUSER"]);

        let error = collect("postgres://url?service=missing", &variables).err().unwrap();
        assert!(error.to_string().contains("no service file defines"), "{error}");
    }

    #[test]
    fn a_url_is_split_and_decoded() {
        let parameters = collect("postgresql://m%40e:%ff%2f@[::1]:1,b,%2Ftmp:3/x?dbname=y&dbname=a+b", &[]).unwrap();
        let found = ["user", "host", "port", "dbname"].map(|name| parameters.get(name).unwrap());
        assert_eq!(found, ["m@e", "::1,b,/tmp", "1,,3", "a+b"]);
        assert_eq!(parameters.password().unwrap(), b"\xff/");
        for malformed in ["postgres://[::1", "postgres://[::1]2", "postgres://a?sslmode", "postgres://a?sslmod=require"]
        {
            assert_eq!(collect(malformed, &[]).err().unwrap().to_string(), MALFORMED);
        }
    }

    #[test]
    fn the_old_ways_to_require_tls_work_but_yield_to_sslmode() {
        let mode = |url, variables: &[_]| collect(url, variables).unwrap().get("sslmode").unwrap().to_owned();
        assert_eq!(mode("postgres://a?ssl=true", &[("PGSSLMODE", "disable")]), "require");
        assert_eq!(mode("postgres://a", &[("PGREQUIRESSL", "1")]), "require");
        assert_eq!(mode("postgres://a", &[("PGREQUIRESSL", "1"), ("PGSSLMODE", "verify-ca")]), "verify-ca");
    }
}
