//! Reads the file as a whole, and its small sections.

use std::{path::PathBuf, sync::Arc};

use toml::de::{DeTable, DeValue};

use super::{
    backends, budgets,
    catalog::CatalogData,
    context::LoadContext,
    labels,
    model::{Backend, Config, Limits, Route, Secret, Tasks, Tls},
    prices,
    problems::line_at,
    routes, secrets,
    table::{Table, Value},
    task_ids,
    url::parse_origin,
    values::{check_ledger, parse_address, parse_timezone},
};

const MAX_SYNTAX_ERRORS: usize = 100;

/// Returns `None` if the text is not valid TOML. `backend_overrides` replace the file's backends.
pub fn read(text: &str, context: &LoadContext, backend_overrides: Option<Vec<Backend>>) -> Option<Config> {
    let (document, errors) = DeTable::parse_recoverable(text);
    if !errors.is_empty() {
        report_syntax_errors(text, &errors, context);
        return None;
    }
    Value::root(context, &DeValue::Table(document.into_inner())).table(|table| {
        let mut config = Config::default();
        read_listeners(table, &mut config);
        read_access(table, &mut config);
        read_storage(table, &mut config);
        read_catalog(table, &mut config);
        read_routing(table, &mut config, backend_overrides);
        read_resilience(table, &mut config);
        table.set("timezone", &mut config.timezone, |value| value.parsed("Europe/Berlin", parse_timezone));
        config.budgets = budgets::read(table, &config.tenants);
        table.section("limits", |table| read_limits(table, &mut config.limits));
        table.section("tasks", |table| read_tasks(table, &mut config.tasks));
        table.section("metrics", |table| {
            table.set("max_label_values", &mut config.metrics.max_label_values, |value| value.integer(1..=100_000));
        });
        config
    })
}

/// Reports the first error of each line, since the others on it usually follow from that one.
fn report_syntax_errors(text: &str, errors: &[toml::de::Error], context: &LoadContext) {
    let mut previous_line = 0;
    for error in errors.iter().take(MAX_SYNTAX_ERRORS) {
        let offset = error.span().map_or(0, |span| span.start);
        let line = line_at(text, offset);
        if line == previous_line {
            continue;
        }
        previous_line = line;
        let cause = match text.lines().nth(line - 1).and_then(pasting_mistake) {
            Some(advice) => advice.to_owned(),
            None => error.message().replace('\n', "; "),
        };
        context.problems.add(Some(offset), format!("not valid TOML: {cause}"));
    }
}

/// Recognises characters that were pasted from a web page or a word processor. They are hard to see, and the parser's
/// own message about them misleads.
fn pasting_mistake(line: &str) -> Option<&'static str> {
    let code = line.split('#').next()?;
    if code.contains(['\u{a0}', '\u{200b}', '\u{202f}']) {
        Some("the line holds a no-break or zero-width space; type a plain one")
    } else if code.contains(['“', '”', '‘', '’']) {
        Some("the line holds curly quotes; type straight ones")
    } else if code.starts_with("```") {
        Some("remove the Markdown fence")
    } else {
        None
    }
}

fn read_listeners(table: &Table, config: &mut Config) {
    let context = table.value.context;
    context.listen_offset.set(table.get("listen").map(|value| value.offset));
    context.admin_listen_offset.set(table.get("admin_listen").map(|value| value.offset));
    table.set("listen", &mut config.listen, |value| value.parsed("127.0.0.1:7400", parse_address));
    table.set("admin_listen", &mut config.admin_listen, |value| value.parsed("127.0.0.1:7401", parse_address));
    config.workers = table.read("workers", |value| value.integer(1..=1024));
    table.set("drain_timeout", &mut config.drain_timeout, Value::duration_or_zero);
    table.section("tls", |table| {
        let cert_file = table.required("cert_file", "cert.pem").and_then(|value| value.path());
        let key_file = table.required("key_file", "key.pem").and_then(|value| value.path());
        if let (Some(cert_file), Some(key_file)) = (cert_file, key_file) {
            config.tls = Some(Tls { cert_file, key_file });
        }
    });
}

fn read_access(table: &Table, config: &mut Config) {
    if let Some(token) = secrets::read(table, "admin_token_env", "admin_token_file") {
        table.value.context.names_admin_token.set(true);
        config.admin_token = token.secret;
    }
    table.set("allow_anonymous", &mut config.allow_anonymous, Value::boolean);
    for origin in table.list("cors_origins") {
        config.cors_origins.extend(origin.parsed("https://app.example.com", parse_origin));
    }
    config.labels = labels::read_sources(table);
    config.tenants = secrets::read_tenants(table, config.labels.len());
}

fn read_storage(table: &Table, config: &mut Config) {
    table.set("ledger", &mut config.ledger, read_ledger);
    config.access_log = table.read("access_log", |value| match value.text()?.as_str() {
        "-" => Some(PathBuf::from("-")),
        _ => value.path(),
    });
    table.set("record_error_messages", &mut config.record_error_messages, Value::boolean);
    table.section("retention", |table| {
        table.set("gaps", &mut config.retention.gaps, Value::retention);
        table.set("records", &mut config.retention.records, Value::retention);
    });
    table.section("spool", |table| {
        config.spool.dir = table.read("dir", Value::path);
        table.set("max_size", &mut config.spool.max_size, |value| value.size(0));
    });
}

fn read_ledger(value: &Value) -> Option<Secret> {
    let location = value.text()?;
    value.ok_or_report(check_ledger(&location))?;
    if location.contains("://") {
        return Some(Secret(location));
    }
    Some(Secret(value.path()?.to_string_lossy().into_owned()))
}

/// This comes before the backends, whose `provider` may be one that only this catalog has.
fn read_catalog(table: &Table, config: &mut Config) {
    let Some(value) = table.get("catalog_file") else { return };
    let path = value.path().filter(|_| value.context.needs_catalog());
    let catalog = path.and_then(|path| {
        value.ok_or_report(CatalogData::read(&path).map_err(|cause| format!("cannot use {}: {cause}", path.display())))
    });
    config.catalog = catalog.clone().unwrap_or_else(CatalogData::bundled);
    value.context.catalog.replace(catalog);
}

/// Reads the backends, and the sections that refer to them by name.
fn read_routing(table: &Table, config: &mut Config, backend_overrides: Option<Vec<Backend>>) {
    let is_overridden = backend_overrides.is_some();
    let file_backends = if is_overridden { backends::read_names_only(table) } else { backends::read(table) };
    let all_backends = file_backends.iter().chain(backend_overrides.iter().flatten());
    let names: Vec<_> = all_backends.map(|backend| backend.name.as_str()).collect();
    let can_check_names = table.value.context.is_serving() || !names.is_empty();
    let known_backends = if can_check_names { Some(names.as_slice()) } else { None };

    let slo = table.read("slo", |value| routes::read_slo(value, routes::NO_LIMITS)).unwrap_or(routes::NO_LIMITS);
    if routes::has_limits(&slo) {
        config.slo = Some(slo);
    }
    let mut routes = routes::read(table, known_backends, slo);
    config.prices = prices::read(table, known_backends);
    config.backends = backend_overrides.unwrap_or(file_backends).into_iter().map(Arc::new).collect();

    let names_in_use: Vec<_> = config.backends.iter().map(|backend| backend.name.clone()).collect();
    for route in &mut routes {
        if is_overridden {
            route.backends.retain(|name| names_in_use.contains(name));
            route.fallbacks.retain(|fallback| names_in_use.contains(&fallback.backend));
        }
        if route.backends.is_empty() {
            route.backends = default_backends(route, &names_in_use);
        }
    }
    config.routes = routes.into();
}

/// A route that lists no backends uses all that are not its fallbacks. If that leaves none, it uses them all.
fn default_backends(route: &Route, names: &[String]) -> Vec<String> {
    let is_fallback = |name: &str| route.fallbacks.iter().any(|fallback| fallback.backend == name);
    let others: Vec<_> = names.iter().filter(|name| !is_fallback(name)).cloned().collect();
    if others.is_empty() { names.to_vec() } else { others }
}

fn read_resilience(table: &Table, config: &mut Config) {
    table.section("retry", |table| {
        let retry = &mut config.retry;
        table.set("budget", &mut retry.budget, |value| value.number(0.0..=1000.0).map(|budget| budget as f32));
        table.set("min_per_second", &mut retry.min_per_second, |value| value.integer(0..=100_000));
        table.set("backoff", &mut retry.backoff, Value::duration_or_zero);
        table.set("max_backoff", &mut retry.max_backoff, Value::duration_or_zero);
        table.set("stop_client_retries", &mut retry.stop_client_retries, Value::boolean);
    });
    table.section("health", |table| {
        table.set("eject_after", &mut config.health.eject_after, |value| value.integer(1..=1_000_000));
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
        let max_body = limits.max_body;
        if size < max_body {
            return value.reject(format!("is less than `max_body` ({max_body} bytes); raise it, or lower that"));
        }
        Some(size)
    });
    table.set("max_connections", &mut limits.max_connections, |value| value.integer(1..=10_000_000));
    table.set("head_timeout", &mut limits.head_timeout, Value::duration);
    table.set("body_timeout", &mut limits.body_timeout, Value::duration);
    table.set("send_timeout", &mut limits.send_timeout, Value::duration);
}

fn read_tasks(table: &Table, tasks: &mut Tasks) {
    table.set("idle_timeout", &mut tasks.idle_timeout, Value::duration);
    table.set("infer", &mut tasks.infer, Value::boolean);
    table.set("turn_ids", &mut tasks.turn_ids, task_ids::read_sources);
    table.set("session_ids", &mut tasks.session_ids, task_ids::read_sources);
    table.set("use_trace_id", &mut tasks.use_trace_id, Value::boolean);
    table.set("link_conversations", &mut tasks.link_conversations, Value::boolean);
}
