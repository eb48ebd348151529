//! Reads `[[routes]]`, and the `[slo]` that a route may override.

use wildmatch::WildMatch;

use super::{
    model::{Fallback, Route, Slo},
    problems::{quoted, suggestion},
    table::{Table, Value},
};
use crate::record::Elapsed;

pub const NO_LIMITS: Slo =
    Slo { ttft: None, first_answer: None, tpot: None, itl: None, max_gap: None, percentile: 95.0 };

/// Each preset's name, with MLPerf Inference's limits on p99 TTFT and TPOT, in milliseconds.
const PRESETS: [(&str, u64, u64); 4] = [
    ("mlperf-llama2-70b-server", 2000, 200),
    ("mlperf-llama2-70b-interactive", 450, 40),
    ("mlperf-llama3.1-8b-server", 2000, 100),
    ("mlperf-llama3.1-8b-interactive", 500, 30),
];

/// The backends that a route or price may name. It is `None` if names cannot be checked, because the file has no
/// backends and this command does not know those that `serve` was given as flags.
pub type KnownBackends<'a> = Option<&'a [&'a str]>;

/// A route that lists no backends is returned with an empty list, which the caller fills in.
pub fn read(root: &Table, known: KnownBackends, default_slo: Slo) -> Vec<Route> {
    root.list("routes").iter().filter_map(|value| value.table(|table| read_route(table, known, default_slo))).collect()
}

fn read_route(table: &Table, known: KnownBackends, default_slo: Slo) -> Route {
    let backends = table.get("backends").map(|list| read_backends(&list, known)).unwrap_or_default();
    Route {
        model: WildMatch::new(table.read("model", Value::text).as_deref().unwrap_or("*")),
        backends,
        fallbacks: table.list("fallbacks").iter().filter_map(|item| read_fallback(item, known)).collect(),
        max_attempts: table.read("max_attempts", |value| value.integer(1..=20)).unwrap_or(3),
        first_token_timeout: table.read("first_token_timeout", Value::duration),
        max_hold: table.read("max_hold", Value::duration_or_zero),
        stall_timeout: table.read("stall_timeout", Value::duration),
        task_affinity: table.read("affinity", |value| value.one_of(&["task", "none"])) == Some("task"),
        slo: table.read("slo", |value| read_slo(value, default_slo)).filter(has_limits),
    }
}

/// A backend that is listed twice counts once.
fn read_backends(list: &Value, known: KnownBackends) -> Vec<String> {
    let items = list.items();
    if items.is_empty() {
        list.error("is empty; name a backend, or remove the key to use them all");
    }
    let mut backends = vec![];
    for item in items {
        if let Some(name) = backend_name(&item, known)
            && !backends.contains(&name)
        {
            backends.push(name);
        }
    }
    backends
}

/// A fallback is either a backend's name, or a table of `backend` and `model`.
fn read_fallback(value: &Value, known: KnownBackends) -> Option<Fallback> {
    if !value.is_table() {
        return Some(Fallback { backend: backend_name(value, known)?, model: None });
    }
    value.table(|table| {
        let model = table.read("model", Value::text);
        let backend = backend_name(&table.required("backend", "hosted")?, known)?;
        Some(Fallback { backend, model })
    })?
}

pub fn backend_name(value: &Value, known: KnownBackends) -> Option<String> {
    let name = value.text()?;
    if let Some(known) = known
        && !known.contains(&name.as_str())
    {
        value.error(format!("there is no backend {}; {}", quoted(&name), suggestion(&name, known)));
    }
    Some(name)
}

/// Starts from the inherited `slo`. A preset overrides that, and the table's own keys override the preset.
pub fn read_slo(value: &Value, mut slo: Slo) -> Option<Slo> {
    value.table(|table| {
        let preset = table.read("preset", |value| value.one_of(&PRESETS.map(|(name, ..)| name)));
        if let Some(&(_, ttft, tpot)) = PRESETS.iter().find(|(name, ..)| Some(*name) == preset) {
            slo.ttft = Some(Elapsed::from_millis(ttft));
            slo.tpot = Some(Elapsed::from_millis(tpot));
            slo.percentile = 99.0;
        }
        let limit = |value: &Value| value.duration().map(|limit| Some(limit.into()));
        table.set("ttft", &mut slo.ttft, limit);
        table.set("first_answer", &mut slo.first_answer, limit);
        table.set("tpot", &mut slo.tpot, limit);
        table.set("itl", &mut slo.itl, limit);
        table.set("max_gap", &mut slo.max_gap, limit);
        // The range starts at 1, so that 0.99 is an error and not a limit that nearly every request meets.
        table.set("percentile", &mut slo.percentile, |value| value.number(1.0..=100.0));
        slo
    })
}

pub fn has_limits(slo: &Slo) -> bool {
    [slo.ttft, slo.first_answer, slo.tpot, slo.itl, slo.max_gap].iter().any(Option::is_some)
}
