//! `[[routes]]`, and the `[slo]` that a route may override.

use wildmatch::WildMatch;

use super::{
    Fallback, Route, Slo,
    problems::{quoted, suggestion},
    table::{Table, Value},
};
use crate::record::Elapsed;

pub const NO_LIMITS: Slo =
    Slo { ttft: None, first_answer: None, tpot: None, itl: None, max_gap: None, percentile: 95.0 };

/// MLPerf Inference's limits on p99 TTFT and TPOT, in milliseconds.
const PRESETS: [(&str, u64, u64); 4] = [
    ("mlperf-llama2-70b-server", 2000, 200),
    ("mlperf-llama2-70b-interactive", 450, 40),
    ("mlperf-llama3.1-8b-server", 2000, 100),
    ("mlperf-llama3.1-8b-interactive", 500, 30),
];

/// The backends that may be named. `None` where the command cannot know those that `serve` was given as flags.
pub type Names<'a> = Option<&'a [&'a str]>;

/// A route that lists no backends has an empty list here.
pub fn read(section: &Value, names: Names, slo: Slo) -> Vec<Route> {
    section.items().iter().filter_map(|value| value.table(|table| read_route(table, names, slo))).collect()
}

fn read_route(table: &Table, names: Names, slo: Slo) -> Route {
    let listed = table.get("backends");
    if let Some(listed) = listed.as_ref().filter(|listed| listed.items().is_empty()) {
        listed.error("is empty; name a backend, or remove the key to use them all");
    }
    let mut backends = vec![];
    for name in listed.iter().flat_map(Value::items).filter_map(|item| backend_name(&item, names)) {
        if !backends.contains(&name) {
            backends.push(name);
        }
    }
    let fallbacks = table.get("fallbacks").map(|list| list.items()).unwrap_or_default();
    Route {
        model: WildMatch::new(table.read("model", Value::text).as_deref().unwrap_or("*")),
        backends,
        fallbacks: fallbacks.iter().filter_map(|item| read_fallback(item, names)).collect(),
        max_attempts: table.read("max_attempts", |value| value.count(1..=20)).unwrap_or(3),
        first_token_timeout: table.read("first_token_timeout", Value::duration),
        max_hold: table.read("max_hold", Value::duration_or_zero),
        stall_timeout: table.read("stall_timeout", Value::duration),
        task_affinity: table.read("affinity", |value| value.one_of(&["task", "none"])) == Some("task"),
        slo: table.read("slo", |value| read_slo(value, slo)).filter(has_limits),
    }
}

fn read_fallback(value: &Value, names: Names) -> Option<Fallback> {
    if !value.is_table() {
        return Some(Fallback { backend: backend_name(value, names)?, model: None });
    }
    value.table(|table| {
        let model = table.read("model", Value::text);
        Some(Fallback { backend: backend_name(&table.required("backend", "hosted")?, names)?, model })
    })?
}

pub fn backend_name(value: &Value, names: Names) -> Option<String> {
    let name = value.text()?;
    if let Some(names) = names.filter(|names| !names.contains(&name.as_str())) {
        value.error(format!("there is no backend {}; {}", quoted(&name), suggestion(&name, names)));
    }
    Some(name)
}

/// A key beats the preset beside it, which beats `slo`.
pub fn read_slo(value: &Value, mut slo: Slo) -> Option<Slo> {
    value.table(|table| {
        let preset = table.read("preset", |value| value.one_of(&PRESETS.map(|(name, ..)| name)));
        if let Some(&(_, ttft, tpot)) = PRESETS.iter().find(|(name, ..)| Some(*name) == preset) {
            (slo.ttft, slo.tpot) = (Some(Elapsed::from_millis(ttft)), Some(Elapsed::from_millis(tpot)));
            slo.percentile = 99.0;
        }
        let limit = |value: &Value| value.duration().map(|limit| Some(limit.into()));
        table.set("ttft", &mut slo.ttft, limit);
        table.set("first_answer", &mut slo.first_answer, limit);
        table.set("tpot", &mut slo.tpot, limit);
        table.set("itl", &mut slo.itl, limit);
        table.set("max_gap", &mut slo.max_gap, limit);
        // From 1, so that 0.99 is an error and not a limit that nearly everything meets.
        table.set("percentile", &mut slo.percentile, |value| value.number(1.0..=100.0));
        slo
    })
}

pub fn has_limits(slo: &Slo) -> bool {
    [slo.ttft, slo.first_answer, slo.tpot, slo.itl, slo.max_gap].iter().any(Option::is_some)
}
