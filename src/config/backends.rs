//! Reads `[backends.NAME]`.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Uri, header::AUTHORIZATION};

use super::{
    model::Backend,
    prices,
    problems::quoted,
    provider, secrets,
    table::{Table, Value},
    url::{parse_backend_url, parse_http_url},
    values::check_name,
};
use crate::record::{CodedEnum, Family, Outcome};

/// The outcomes that a finish reason can stand for.
const FINISH_OUTCOMES: [Outcome; 5] =
    [Outcome::Ok, Outcome::Length, Outcome::ContentFilter, Outcome::MalformedToolCall, Outcome::StreamError];

/// These headers control framing and the connection, which the proxy manages itself.
const RESERVED_HEADERS: [&str; 8] =
    ["connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"];

/// A backend with errors is kept as a placeholder, so that the routes that name it report no errors of their own.
pub fn read(root: &Table) -> Vec<Backend> {
    let mut backends = vec![];
    for (name, value) in root.map("backends") {
        value.ok_or_report(check_name(name));
        let backend = if value.is_table() {
            value.table(|table| read_backend(name, table))
        } else {
            value.reject("expected a table; write [backends.NAME], and `url = \"...\"` below it")
        };
        backends.push(backend.unwrap_or_else(|| placeholder(name)));
    }
    backends
}

/// Returns placeholders for backends that flags replace, so that their secrets need not be available.
pub fn read_names_only(root: &Table) -> Vec<Backend> {
    root.map("backends").into_iter().map(|(name, _)| placeholder(name)).collect()
}

fn placeholder(name: &str) -> Backend {
    Backend::new(name.into(), Uri::default())
}

fn read_backend(name: &str, table: &Table) -> Backend {
    const EXAMPLE: &str = "http://127.0.0.1:8000/v1";
    let url = table.required("url", EXAMPLE).and_then(|url| url.parsed(EXAMPLE, parse_backend_url));
    let mut backend = Backend::new(name.into(), url.unwrap_or_default());
    backend.provider = table.read("provider", provider::read).unwrap_or_else(|| provider::infer(&backend.url));
    table.set("price_factor", &mut backend.price_factor, prices::read_factor);
    backend.apis = table.read("apis", read_apis);
    backend.hourly_usd = table.read("hourly_usd", Value::usd);

    table.set("weight", &mut backend.weight, |value| value.integer(1..=1_000_000));
    backend.max_in_flight = table.read("max_in_flight", |value| value.integer(1..=1_000_000));
    table.set("max_queue", &mut backend.max_queue, |value| value.integer(0..=1_000_000));
    table.set("queue_timeout", &mut backend.queue_timeout, Value::duration);
    table.set("connect_timeout", &mut backend.connect_timeout, Value::duration);
    backend.ca_file = table.read("ca_file", Value::path);
    backend.discover_dns = table.read("discover", |value| value.one_of(&["dns"])).is_some();
    table.set("discover_interval", &mut backend.discover_interval, Value::duration);

    table.set("ask_for_usage", &mut backend.ask_for_usage, Value::boolean);
    table.set("require_finish_reason", &mut backend.require_finish_reason, Value::boolean);
    backend.finish_reasons = table.get("finish_reasons").map(|reasons| read_finish_reasons(&reasons));
    backend.metrics_url = table.read("metrics_url", |url| url.parsed("http://127.0.0.1:8000/metrics", parse_http_url));
    table.set("metrics_interval", &mut backend.metrics_interval, Value::duration);

    read_credentials(table, &mut backend);
    backend
}

fn read_apis(list: &Value) -> Option<Vec<Family>> {
    let items = list.items();
    if items.is_empty() {
        list.error("is empty; name a family, or remove the key to serve them all");
    }
    let names: Vec<_> = Family::ALL.iter().map(|family| family.as_str()).collect();
    Some(items.iter().filter_map(|item| item.one_of(&names)?.parse().ok()).collect())
}

fn read_finish_reasons(table: &Value) -> Arc<[(String, Outcome)]> {
    let names = FINISH_OUTCOMES.map(Outcome::as_str);
    let mut reasons = vec![];
    for (reason, value) in table.entries() {
        if let Some(name) = value.one_of(&names)
            && let Ok(outcome) = name.parse()
        {
            reasons.push((reason.to_owned(), outcome));
        }
    }
    reasons.into()
}

/// Reads what the proxy adds to the backend's requests, and sets `has_key` if any of it is secret.
fn read_credentials(table: &Table, backend: &mut Backend) {
    backend.has_key = has_key_in_query(&backend.url);
    if let Some(key) = secrets::read(table, "api_key_env", "api_key_file") {
        backend.has_key = true;
        backend.api_key = key.secret;
    }
    backend.api_key_header = table.read("api_key_header", |value| value.parsed("x-api-key", parse_key_header));

    for (name, value) in table.map("headers") {
        backend.has_key |= looks_like_credential(name);
        backend.headers.extend(read_header(name, &value, value.text()));
    }
    for (name, value) in table.map("headers_env") {
        backend.has_key = true;
        let text = secrets::from_variable(&value).map(|secret| secret.0);
        backend.headers.extend(read_header(name, &value, text));
    }
}

fn parse_key_header(name: &str) -> Result<HeaderName, String> {
    if name.eq_ignore_ascii_case("bearer") {
        return Ok(AUTHORIZATION);
    }
    header_name(name)
}

/// Errors are reported at `entry`. The name is checked even if there is no `text`.
fn read_header(name: &str, entry: &Value, text: Option<String>) -> Option<(HeaderName, HeaderValue)> {
    let name = entry.ok_or_report(header_name(name))?;
    let Ok(mut value) = HeaderValue::from_str(&text?) else {
        return entry.reject("a header cannot hold a line break or control character");
    };
    value.set_sensitive(true);
    Some((name, value))
}

pub fn header_name(name: &str) -> Result<HeaderName, String> {
    match name.parse::<HeaderName>() {
        Ok(name) if RESERVED_HEADERS.contains(&name.as_str()) => Err(format!("the proxy sets `{name}` itself")),
        Ok(name) => Ok(name),
        Err(_) => Err(format!("{} is not a header name; use letters, digits and hyphens", quoted(name))),
    }
}

fn looks_like_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "credential", "key", "password", "secret", "sig", "token"].iter().any(|part| name.contains(part))
}

pub fn has_key_in_query(url: &Uri) -> bool {
    let mut parameters = form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
    parameters.any(|(name, _)| name == "code" || looks_like_credential(&name))
}
