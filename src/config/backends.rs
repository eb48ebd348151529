//! `[backends.NAME]`.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Uri};

use super::{
    Backend, keys,
    problems::quoted,
    provider,
    table::{Table, Value},
    url::{parse_backend_url, parse_http_url},
    values::check_name,
};
use crate::record::{Family, Outcome, Word};

/// The outcomes that a finish reason can stand for.
const ENDINGS: [Outcome; 5] =
    [Outcome::Ok, Outcome::Length, Outcome::ContentFilter, Outcome::MalformedToolCall, Outcome::StreamError];

/// The proxy frames messages itself.
const RESERVED_HEADERS: [&str; 8] =
    ["connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"];

/// A backend with errors is kept, so that the routes that name it add none.
pub fn read(section: &Value) -> Vec<Backend> {
    let backend = |(name, value): (&str, Value)| {
        value.checked(check_name(name));
        if !value.is_table() {
            value.error("expected a table; write [backends.NAME], and `url = \"...\"` below it");
            return placeholder(name);
        }
        value.table(|table| read_backend(name, table)).unwrap_or_else(|| placeholder(name))
    };
    section.named().into_iter().map(backend).collect()
}

/// The names alone, for when flags replace the backends: their keys need not be at hand.
pub fn placeholders(section: &Value) -> Vec<Backend> {
    section.named().into_iter().map(|(name, _)| placeholder(name)).collect()
}

fn placeholder(name: &str) -> Backend {
    Backend::new(name.into(), Uri::default())
}

fn read_backend(name: &str, table: &Table) -> Backend {
    const EXAMPLE: &str = "http://127.0.0.1:8000/v1";
    let url = table.required("url", EXAMPLE).and_then(|url| url.parsed(EXAMPLE, parse_backend_url));
    let mut backend = Backend::new(name.into(), url.unwrap_or_default());
    backend.provider = table.read("provider", provider::read).unwrap_or_else(|| provider::infer(&backend.url));
    backend.apis = table.read("apis", read_apis);
    backend.hourly_usd = table.read("hourly_usd", Value::usd);

    table.set("weight", &mut backend.weight, |value| value.count(1..=1_000_000));
    backend.max_in_flight = table.read("max_in_flight", |value| value.count(1..=1_000_000));
    table.set("max_queue", &mut backend.max_queue, |value| value.count(0..=1_000_000));
    table.set("queue_timeout", &mut backend.queue_timeout, Value::duration);
    table.set("connect_timeout", &mut backend.connect_timeout, Value::duration);
    backend.ca_file = table.read("ca_file", Value::path);
    backend.discover_dns = table.read("discover", |value| value.one_of(&["dns"])).is_some();
    table.set("discover_interval", &mut backend.discover_interval, Value::duration);

    table.set("ask_for_usage", &mut backend.ask_for_usage, Value::flag);
    table.set("require_finish_reason", &mut backend.require_finish_reason, Value::flag);
    backend.finish_reasons = table.get("finish_reasons").map(|reasons| read_finish_reasons(&reasons));
    backend.metrics_url = table.read("metrics_url", |url| url.parsed("http://127.0.0.1:8000/metrics", parse_http_url));
    table.set("metrics_interval", &mut backend.metrics_interval, Value::duration);

    backend.has_key = read_credentials(table, &mut backend) || has_key_in_query(&backend.url);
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
    let names = ENDINGS.map(Outcome::as_str);
    let entry = |(reason, outcome): (&str, Value)| Some((reason.to_owned(), outcome.one_of(&names)?.parse().ok()?));
    table.named().into_iter().filter_map(entry).collect()
}

/// Says whether any of it is secret.
fn read_credentials(table: &Table, backend: &mut Backend) -> bool {
    let key = keys::read(table, "api_key_env", "api_key_file");
    let mut has_secret = key.is_some();
    backend.api_key = key.and_then(|key| key.secret);
    backend.api_key_header = table.read("api_key_header", |value| {
        value.parsed("x-api-key", |name| {
            header_name(if name.eq_ignore_ascii_case("bearer") { "authorization" } else { name })
        })
    });

    for (name, value) in table.get("headers").iter().flat_map(Value::named) {
        has_secret |= names_a_credential(name);
        backend.headers.extend(header(name, &value, value.text()));
    }
    for (name, value) in table.get("headers_env").iter().flat_map(Value::named) {
        has_secret = true;
        backend.headers.extend(header(name, &value, keys::from_variable(&value).map(|secret| secret.0)));
    }
    has_secret
}

fn header(name: &str, at: &Value, text: Option<String>) -> Option<(HeaderName, HeaderValue)> {
    let name = at.checked(header_name(name))?;
    let value =
        HeaderValue::from_str(&text?).map_err(|_| "a header cannot hold a line break or control character".into());
    let mut value = at.checked(value)?;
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

fn names_a_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "credential", "key", "password", "secret", "sig", "token"].iter().any(|part| name.contains(part))
}

pub fn has_key_in_query(url: &Uri) -> bool {
    let mut parameters = form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
    parameters.any(|(name, _)| name == "code" || names_a_credential(&name))
}
