//! Flags and `STREAMGAUGE_*` variables.

use super::{
    Backend, Config, Secret, Sources,
    backends::has_key_in_query,
    file::check_ledger,
    keys, provider,
    table::Reading,
    url::parse_backend_url,
    values::{check_name, parse_address},
};

/// `None` where neither `--backend` nor its variable is given.
pub fn backends(sources: &Sources, reading: &Reading) -> Option<Vec<Backend>> {
    let (origin, given) = match variable(reading, "STREAMGAUGE_BACKEND") {
        _ if !sources.backends.is_empty() => ("--backend", sources.backends.clone()),
        Some(list) if reading.is_serving => {
            let items = list.split([',', ' ', '\n']).filter(|item| !item.is_empty());
            ("STREAMGAUGE_BACKEND", items.map(str::to_owned).collect())
        }
        _ => return None,
    };
    let mut backends = vec![];
    for text in given {
        backends.extend(checked(reading, origin, parse_backend(&text, &backends)));
    }
    Some(backends)
}

/// `NAME=URL`, or a URL that is named for its host and port.
fn parse_backend(text: &str, earlier: &[Backend]) -> Result<Backend, String> {
    let is_taken = |name: &str| earlier.iter().any(|backend| backend.name == name);
    let (name, url) = match text.split_once('=').filter(|(name, _)| !name.contains(['/', '?', '@'])) {
        Some((name, _)) if is_taken(name) => return Err(format!("two backends are named `{}`", name.escape_debug())),
        Some((name, url)) => (check_name(name).map(|()| name.to_owned())?, parse_backend_url(url)?),
        None => {
            let url = parse_backend_url(text)?;
            let host = url.authority().map(|host| host.as_str().to_ascii_lowercase()).unwrap_or_default();
            let numbered = (2..).map(|number| format!("{host}-{number}"));
            (std::iter::once(host.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default(), url)
        }
    };
    Ok(Backend { provider: provider::infer(&url), has_key: has_key_in_query(&url), ..Backend::new(name, url) })
}

pub fn apply(config: &mut Config, sources: &Sources, reading: &Reading) {
    let given = |flag: &Option<String>, flag_name: &'static str, variable_name: &'static str| {
        let flag = flag.clone().filter(|value| !value.is_empty()).map(|value| (flag_name, value));
        flag.or_else(|| Some((variable_name, variable(reading, variable_name)?)))
    };
    if let Some((origin, location)) = given(&sources.ledger, "--ledger", "STREAMGAUGE_LEDGER") {
        checked(reading, origin, check_ledger(&location));
        config.ledger = Secret(location);
    }
    if !reading.is_serving {
        return;
    }
    let proxy = given(&sources.listen, "--listen", "STREAMGAUGE_LISTEN");
    let admin = given(&sources.admin_listen, "--admin-listen", "STREAMGAUGE_ADMIN_LISTEN");
    for (given, address, position) in
        [(proxy, &mut config.listen, &reading.listen_at), (admin, &mut config.admin_listen, &reading.admin_listen_at)]
    {
        if let Some(given) = given.and_then(|(origin, text)| checked(reading, origin, parse_address(&text))) {
            *address = given;
            position.set(None);
        }
    }
    if let Some(token) = variable(reading, "STREAMGAUGE_ADMIN_TOKEN") {
        config.admin_token = checked(reading, "STREAMGAUGE_ADMIN_TOKEN", keys::usable(&token));
    }
}

/// An empty variable counts as unset, since that is what Compose and systemd make of a missing one.
fn variable(reading: &Reading, name: &str) -> Option<String> {
    (reading.environment)(name).filter(|value| !value.trim().is_empty())
}

fn checked<T>(reading: &Reading, origin: &str, result: Result<T, String>) -> Option<T> {
    result.map_err(|message| reading.problems.add(None, format!("{origin}: {message}"))).ok()
}
