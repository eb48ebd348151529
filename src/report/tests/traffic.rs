//! Seeded traffic with the variety of the real thing: several models, backends and tenants, tasks, failures, retries.

use fastrand::Rng;
use jiff::Timestamp;

use super::{ms, stream};
use crate::record::{CostSource, Elapsed, Outcome, Record, RequestId, TaskSource, Usd};

/// Each with its backend, its usual wait and gap in milliseconds, and its pico-dollars for a token.
const MODELS: [(&str, &str, f64, f64, i128); 5] = [
    ("small-1", "gpu-a", 120.0, 12.0, 300_000),
    ("medium-2", "gpu-a", 250.0, 22.0, 1_000_000),
    ("large-3-instruct", "gpu-b", 450.0, 35.0, 4_000_000),
    ("coder-2", "gpu-b", 300.0, 18.0, 2_000_000),
    ("hosted-pro", "hosted", 700.0, 15.0, 9_000_000),
];

/// Log-normal around `usual` milliseconds.
fn around(usual: f64, spread: f64, random: &mut Rng) -> Elapsed {
    let normal = (random.f64() + random.f64() + random.f64() - 1.5) * 2.0;
    Elapsed::from_millis_f64(usual * (normal * spread).exp()).unwrap()
}

/// The request of number `index`. A fifth of requests are in tasks of four, and the rest are tasks of their own.
pub fn request(index: u64, arrived_at: Timestamp, events: u32) -> Record {
    let task = (index % 20 < 4).then_some(index / 20);
    let (mut random, mut of_task) = (Rng::with_seed(index), Rng::with_seed(!task.map_or(index, |task| task * 20)));
    let (model, backend, wait, gap, price) = MODELS[of_task.usize(..MODELS.len())];
    let concurrency = random.u32(1..=48);
    let slowdown = 1.0 + f64::from(concurrency) / 48.0;
    let first = around(wait * slowdown, 0.5, &mut random);
    let gaps: Vec<_> = (1..events).map(|_| around(gap * slowdown, 0.35, &mut random)).collect();
    let last = first + gaps.iter().copied().sum();
    let (input, output) = (random.u64(20..8000), u64::from(events));

    let id = uuid::Builder::from_unix_timestamp_millis(
        arrived_at.as_millisecond() as u64,
        &std::array::from_fn(|_| random.u8(..)),
    );
    let id = RequestId::from_bytes(id.into_uuid().into_bytes());
    let record = Record {
        id,
        call_id: id,
        task_id: task.map_or_else(|| id.to_string(), |task| format!("task-{task}")),
        task_source: if task.is_some() { TaskSource::Header } else { TaskSource::Own },
        tenant: Some(format!("tenant-{}", of_task.u8(..20))),
        task_type: Some(["chat", "summarise", "extract", "agent"][of_task.usize(..4)].into()),
        labels: [("team".into(), format!("team-{}", of_task.u8(..8)))].into(),
        client: [Some("codex"), Some("openai-python"), None][of_task.usize(..3)].map(Into::into),
        status: Some(200),
        arrived_at,
        dispatch: Some(Elapsed::from_micros(80)),
        first_byte: Some(ms(2)),
        first_token: Some(first),
        first_answer: Some(first),
        caller_wait: Some(first),
        last_token: Some(last),
        total: last,
        token_events: events,
        max_gap: gaps.iter().max().copied(),
        tpot: (last - first).micros().checked_div(gaps.len() as u64).map(Elapsed::from_micros),
        fingerprint: Some(crate::record::Digest(random.u128(..).to_le_bytes())),
        prompt_hash: Some(crate::record::Digest(random.u128(..).to_le_bytes())),
        gaps,
        ..stream(0, &[0]).of_model(model)
    };
    let record = record.with_attempt(|attempt| {
        (attempt.backend, attempt.concurrency, attempt.status) = (backend.into(), concurrency, Some(200));
        (attempt.model, attempt.served_model) = (Some(model.into()), Some(format!("{model}-2026-01")));
        attempt.response_id = Some(format!("chatcmpl-{:024x}", random.u128(..) >> 32));
        (attempt.started, attempt.first_token, attempt.ended) = (Elapsed::from_micros(80), Some(first), last);
        (attempt.usage.input, attempt.usage.output) = (Some(input), Some(output));
        attempt.cost.usd = Some(Usd::from_picos(price * i128::from(input + 4 * output)));
        attempt.cost.source = CostSource::Configured;
    });
    let prefill = (backend == "gpu-b").then(|| first - ms(3));
    let record = record.with_attempt(|attempt| attempt.engine.prefill = prefill);
    let total = last.micros().div_ceil(1000);
    match random.u8(..100) {
        0 | 1 => record.ending(Outcome::Cancelled, total),
        2 => record.ending(Outcome::Truncated, total),
        3 => record.after_failure_of("spare", 1).changed(|record| record.attempts[0].cost.usd = Some(Usd::ZERO)),
        _ => record,
    }
}
