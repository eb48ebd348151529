//! Applies flags and `STREAMGAUGE_*` variables. A flag overrides a variable, and a variable overrides the file.

use std::{net::SocketAddr, path::PathBuf};

use http::Uri;

use super::{
    backends::has_key_in_query,
    context::LoadContext,
    model::{Backend, Config, Secret},
    provider, secrets,
    url::parse_backend_url,
    values::{check_ledger, check_name, parse_address},
};

/// The settings that the command line gave.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub ledger: Option<String>,
    pub listen: Option<String>,
    pub admin_listen: Option<String>,
    /// Each is `URL` or `NAME=URL`.
    pub backends: Vec<String>,
    /// True if clients' base-URL variables give the backends where nothing else does.
    pub adopts_base_urls: bool,
}

/// A value from a flag or a variable.
struct Override {
    /// The name of the flag or variable, for error messages.
    origin: &'static str,
    text: String,
}

/// Returns the backends of `--backend` or its variable, or `None` if neither is given.
pub fn backends(sources: &Sources, context: &LoadContext) -> Option<Vec<Backend>> {
    if !sources.backends.is_empty() {
        return Some(parse_backends(context, "--backend", sources.backends.iter().map(String::as_str)));
    }
    if !context.is_serving() {
        return None;
    }
    let list = variable(context, "STREAMGAUGE_BACKEND")?;
    let items = list.text.split([',', ' ', '\n']).filter(|item| !item.is_empty());
    Some(parse_backends(context, list.origin, items))
}

fn parse_backends<'a>(context: &LoadContext, origin: &str, items: impl Iterator<Item = &'a str>) -> Vec<Backend> {
    let mut backends = vec![];
    for text in items {
        let backend = parse_backend(text, &backends);
        backends.extend(ok_or_report(context, origin, backend));
    }
    backends
}

/// Parses `NAME=URL` or a bare URL.
fn parse_backend(text: &str, earlier: &[Backend]) -> Result<Backend, String> {
    // A `=` that follows one of these characters is part of a URL.
    if let Some((name, url)) = text.split_once('=')
        && !name.contains(['/', '?', '@'])
    {
        if is_taken(name, earlier) {
            return Err(format!("two backends are named `{}`", name.escape_debug()));
        }
        check_name(name)?;
        return Ok(new_backend(name.to_owned(), parse_backend_url(url)?));
    }
    unnamed_backend(text, earlier)
}

pub fn unnamed_backend(url: &str, earlier: &[Backend]) -> Result<Backend, String> {
    let url = parse_backend_url(url)?;
    Ok(new_backend(default_name(&url, earlier), url))
}

/// Names a backend after its host and port, and adds `-2`, `-3` and so on if that name is taken.
fn default_name(url: &Uri, earlier: &[Backend]) -> String {
    let authority = url.authority().map(|authority| authority.as_str().to_ascii_lowercase()).unwrap_or_default();
    let mut name = authority.clone();
    let mut number = 1;
    while is_taken(&name, earlier) {
        number += 1;
        name = format!("{authority}-{number}");
    }
    name
}

fn is_taken(name: &str, backends: &[Backend]) -> bool {
    backends.iter().any(|backend| backend.name == name)
}

fn new_backend(name: String, url: Uri) -> Backend {
    Backend { provider: provider::infer(&url), has_key: has_key_in_query(&url), ..Backend::new(name, url) }
}

/// Applies every override except the backends, which `file::read` needs earlier.
pub fn apply(config: &mut Config, sources: &Sources, context: &LoadContext) {
    if let Some(ledger) = flag("--ledger", &sources.ledger).or_else(|| variable(context, "STREAMGAUGE_LEDGER")) {
        ok_or_report(context, ledger.origin, check_ledger(&ledger.text));
        config.ledger = Secret(ledger.text);
    }
    if !context.is_serving() {
        return;
    }
    if let Some(address) = address(context, flag("--listen", &sources.listen), "STREAMGAUGE_LISTEN") {
        config.listen = address;
        context.listen_offset.set(None);
    }
    if let Some(address) = address(context, flag("--admin-listen", &sources.admin_listen), "STREAMGAUGE_ADMIN_LISTEN") {
        config.admin_listen = address;
        context.admin_listen_offset.set(None);
    }
    if let Some(token) = variable(context, "STREAMGAUGE_ADMIN_TOKEN") {
        config.admin_token = ok_or_report(context, token.origin, secrets::parse(&token.text));
    }
}

fn address(context: &LoadContext, flag: Option<Override>, variable_name: &'static str) -> Option<SocketAddr> {
    let given = flag.or_else(|| variable(context, variable_name))?;
    ok_or_report(context, given.origin, parse_address(&given.text))
}

fn flag(name: &'static str, value: &Option<String>) -> Option<Override> {
    let text = value.clone().filter(|text| !text.is_empty())?;
    Some(Override { origin: name, text })
}

fn variable(context: &LoadContext, name: &'static str) -> Option<Override> {
    Some(Override { origin: name, text: value_of(context, name)? })
}

/// An empty variable counts as unset, since Compose and systemd turn a missing variable into an empty one.
pub fn value_of(context: &LoadContext, name: &str) -> Option<String> {
    (context.environment)(name).filter(|text| !text.trim().is_empty())
}

fn ok_or_report<T>(context: &LoadContext, origin: &str, result: Result<T, String>) -> Option<T> {
    if let Err(message) = &result {
        context.problems.add(None, format!("{origin}: {message}"));
    }
    result.ok()
}
