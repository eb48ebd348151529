//! The file as a whole, and its small sections.

use std::{path::PathBuf, sync::Arc};

use toml::de::{DeTable, DeValue};

use super::{
    Backend, Config, IdSource, Limits, Secret, Tasks, Tls,
    backends::{self, header_name},
    keys, prices,
    problems::line_at,
    routes,
    table::{Reading, Table, Value},
    url::parse_origin,
    values::parse_address,
};
use crate::credentials;

/// TOML puts a key that is added at the end of a file into the last table, which surprises people.
pub const TOP_LEVEL_VALUES: [&str; 10] = [
    "listen",
    "admin_listen",
    "ledger",
    "workers",
    "admin_token_env",
    "admin_token_file",
    "allow_anonymous",
    "cors_origins",
    "access_log",
    "drain_timeout",
];

/// `None` for what is not TOML. `given_backends` replace those of the file.
pub fn read(text: &str, reading: &Reading, given_backends: Option<Vec<Backend>>) -> Option<Config> {
    let (document, errors) = DeTable::parse_recoverable(text);
    if !errors.is_empty() {
        let mut last_line = 0;
        for error in errors.iter().take(100) {
            let offset = error.span().map_or(0, |span| span.start);
            let line = line_at(text, offset);
            if std::mem::replace(&mut last_line, line) != line {
                let pasted = text.lines().nth(line - 1).and_then(pasting_mistake).map(str::to_owned);
                let cause = pasted.unwrap_or_else(|| error.message().replace('\n', "; "));
                reading.problems.add(Some(offset), format!("not valid TOML: {cause}"));
            }
        }
        return None;
    }
    Value::root(reading, &DeValue::Table(document.into_inner())).table(|table| {
        let mut config = Config::default();
        read_listeners(table, &mut config);
        read_storage(table, &mut config);
        read_traffic(table, &mut config, given_backends);
        read_resilience(table, &mut config);
        table.section("limits", |table| read_limits(table, &mut config.limits));
        table.section("tasks", |table| read_tasks(table, &mut config.tasks));
        table.section("metrics", |table| {
            table.set("max_label_values", &mut config.metrics.max_label_values, |value| value.count(1..=100_000));
        });
        config
    })
}

/// What comes along from web pages and word processors is hard to see, and the parser's words for it mislead.
fn pasting_mistake(line: &str) -> Option<&'static str> {
    let code = line.split('#').next()?;
    if code.contains(['\u{a0}', '\u{200b}', '\u{202f}']) {
        Some("the line holds a no-break or zero-width space; type a plain one")
    } else if code.contains(['“', '”', '‘', '’']) {
        Some("the line holds curly quotes; type straight ones")
    } else {
        code.starts_with("```").then_some("remove the Markdown fence")
    }
}

fn read_listeners(table: &Table, config: &mut Config) {
    let reading = table.value.reading;
    reading.listen_at.set(table.get("listen").map(|value| value.offset));
    reading.admin_listen_at.set(table.get("admin_listen").map(|value| value.offset));
    table.set("listen", &mut config.listen, |value| value.parsed("127.0.0.1:7400", parse_address));
    table.set("admin_listen", &mut config.admin_listen, |value| value.parsed("127.0.0.1:7401", parse_address));
    config.workers = table.read("workers", |value| value.count(1..=1024));
    table.set("drain_timeout", &mut config.drain_timeout, Value::duration_or_zero);
    table.section("tls", |table| {
        let path = |key, example| table.required(key, example)?.path();
        let files = path("cert_file", "cert.pem").zip(path("key_file", "key.pem"));
        config.tls = files.map(|(cert_file, key_file)| Tls { cert_file, key_file });
    });

    let admin_token = keys::read(table, "admin_token_env", "admin_token_file");
    reading.names_admin_token.set(admin_token.is_some());
    config.admin_token = admin_token.and_then(|token| token.secret);
    table.set("allow_anonymous", &mut config.allow_anonymous, Value::flag);
    let origins = table.get("cors_origins").map(|list| list.items()).unwrap_or_default();
    config.cors_origins =
        origins.iter().filter_map(|item| item.parsed("https://app.example.com", parse_origin)).collect();
    config.tenants = table.get("tenants").map(|section| keys::tenants(&section)).unwrap_or_default();
}

fn read_storage(table: &Table, config: &mut Config) {
    table.set("ledger", &mut config.ledger, |value| {
        let location = value.text()?;
        value.checked(check_ledger(&location))?;
        Some(Secret(if location.contains("://") { location } else { value.path()?.to_string_lossy().into_owned() }))
    });
    config.access_log = table.read("access_log", |value| match value.text()?.as_str() {
        "-" => Some(PathBuf::from("-")),
        _ => value.path(),
    });
    table.section("retention", |table| {
        table.set("gaps", &mut config.retention.gaps, Value::retention);
        table.set("records", &mut config.retention.records, Value::retention);
    });
    table.section("spool", |table| {
        config.spool.dir = table.read("dir", Value::path);
        table.set("max_size", &mut config.spool.max_size, |value| value.size(0));
    });
}

pub fn check_ledger(location: &str) -> Result<(), String> {
    match location.split_once("://") {
        None | Some(("postgres" | "postgresql", _)) => Ok(()),
        Some(_) => Err("expected the path of a SQLite file, or a URL that begins with postgres://".into()),
    }
}

fn read_traffic(table: &Table, config: &mut Config, given_backends: Option<Vec<Backend>>) {
    let reading = table.value.reading;
    let in_file = match table.get("backends") {
        Some(section) if given_backends.is_some() => backends::placeholders(&section),
        Some(section) => backends::read(&section),
        None => vec![],
    };
    let all = in_file.iter().chain(given_backends.iter().flatten());
    let names: Vec<_> = all.map(|backend| backend.name.as_str()).collect();
    let names = (reading.is_serving || !names.is_empty()).then_some(names.as_slice());

    let slo = table.read("slo", |value| routes::read_slo(value, routes::NO_LIMITS)).unwrap_or(routes::NO_LIMITS);
    config.slo = Some(slo).filter(routes::has_limits);
    config.routes = table.get("routes").map(|section| routes::read(&section, names, slo)).unwrap_or_default();
    config.prices = table.get("prices").map(|section| prices::read(&section, names)).unwrap_or_default();

    let is_replaced = given_backends.is_some();
    config.backends = given_backends.unwrap_or(in_file).into_iter().map(Arc::new).collect();
    let names: Vec<_> = config.backends.iter().map(|backend| backend.name.clone()).collect();
    for route in &mut config.routes {
        if is_replaced {
            route.backends.retain(|name| names.contains(name));
            route.fallbacks.retain(|fallback| names.contains(&fallback.backend));
        }
        if route.backends.is_empty() {
            let is_fallback = |name: &&String| route.fallbacks.iter().any(|fallback| fallback.backend == **name);
            let others: Vec<_> = names.iter().filter(|name| !is_fallback(name)).cloned().collect();
            route.backends = if others.is_empty() { names.clone() } else { others };
        }
    }
}

fn read_resilience(table: &Table, config: &mut Config) {
    table.section("retry", |table| {
        let retry = &mut config.retry;
        table.set("budget", &mut retry.budget, |value| value.number(0.0..=1000.0).map(|budget| budget as f32));
        table.set("min_per_second", &mut retry.min_per_second, |value| value.count(0..=100_000));
        table.set("backoff", &mut retry.backoff, Value::duration_or_zero);
        table.set("max_backoff", &mut retry.max_backoff, Value::duration_or_zero);
        table.set("stop_client_retries", &mut retry.stop_client_retries, Value::flag);
    });
    table.section("health", |table| {
        table.set("eject_after", &mut config.health.eject_after, |value| value.count(1..=1_000_000));
        table.set("probe_interval", &mut config.health.probe_interval, Value::duration);
    });
}

fn read_limits(table: &Table, limits: &mut Limits) {
    table.set("max_body", &mut limits.max_body, |value| value.size(1));
    // hyper's read buffer cannot be smaller.
    table.set("max_head", &mut limits.max_head, |value| value.size(8192));
    limits.max_buffered = limits.max_buffered.max(limits.max_body);
    table.set("max_buffered", &mut limits.max_buffered, |value| {
        let size = value.size(1)?;
        let too_small = format!("is less than `max_body` ({} bytes); raise it, or lower that", limits.max_body);
        value.checked(if size < limits.max_body { Err(too_small) } else { Ok(size) })
    });
    table.set("max_connections", &mut limits.max_connections, |value| value.count(1..=10_000_000));
    table.set("head_timeout", &mut limits.head_timeout, Value::duration);
    table.set("body_timeout", &mut limits.body_timeout, Value::duration);
    table.set("send_timeout", &mut limits.send_timeout, Value::duration);
}

fn read_tasks(table: &Table, tasks: &mut Tasks) {
    let sources =
        |list: &Value| Some(list.items().iter().filter_map(|item| item.parsed("x-run-id", parse_id_source)).collect());
    table.set("idle_timeout", &mut tasks.idle_timeout, Value::duration);
    table.set("infer", &mut tasks.infer, Value::flag);
    table.set("turn_ids", &mut tasks.turn_ids, sources);
    table.set("session_ids", &mut tasks.session_ids, sources);
    table.set("use_trace_id", &mut tasks.use_trace_id, Value::flag);
}

fn parse_id_source(text: &str) -> Result<IdSource, String> {
    let source = match text.split_once(':') {
        Some((_, "")) => return Err("expected \"HEADER\", \"HEADER:FIELD\" or \"baggage:KEY\"".into()),
        Some(("baggage", key)) => IdSource::Baggage(key.into()),
        Some((name, field)) => IdSource::JsonField(header_name(name)?, field.into()),
        None => IdSource::Header(header_name(text)?),
    };
    match source {
        IdSource::Header(name) | IdSource::JsonField(name, _) if credentials::is_secret(&name) => {
            Err(format!("`{name}` carries a key, and task ids are stored; use [tenants] to tell callers apart"))
        }
        source => Ok(source),
    }
}
