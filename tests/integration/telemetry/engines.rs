//! An engine's page on its way to `/metrics` and the scorecard.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use serde_json::Value;

use super::priced;
use crate::support::{Backend, Gauge, Reply, number, wait_for};

/// Each reading finds four more requests, which waited 250 ms each. It is missing while `is_broken`.
pub fn vllm_page(is_broken: Arc<AtomicBool>) -> Backend {
    let readings = AtomicU64::new(0);
    Backend::start(move |_| {
        let count = readings.fetch_add(1, Relaxed);
        let page = format!(
            "vllm:kv_cache_usage_perc 0.5\nvllm:num_requests_waiting 3\nvllm:num_requests_running 8\n\
             vllm:num_preemptions_total {count}\nvllm:request_queue_time_seconds_sum {count}\n\
             vllm:request_queue_time_seconds_count {}\n",
            count * 4
        );
        if is_broken.load(Relaxed) { Reply::error(404) } else { Reply::status(200).write(page) }
    })
}

pub fn watching(page: &Backend) -> String {
    format!("metrics_url = \"http://{}/metrics\"\nmetrics_interval = \"100ms\"", page.address)
}

fn summary_when(gauge: &Gauge, holds: impl Fn(&Value) -> bool) -> Value {
    let summary = || gauge.run(&["report", "--format", "json"]).json()["engines"][0].clone();
    wait_for("the engine's summary", || Some(summary()).filter(&holds))
}

#[test]
fn figures_reach_the_scorecard_and_go_stale_with_the_page() {
    let (backend, is_broken) = (Backend::always(Reply::chat(&[])), Arc::<AtomicBool>::default());
    let page = vllm_page(is_broken.clone());
    let gauge = priced(&backend, &watching(&page)).start();
    let summary = summary_when(&gauge, |summary| summary["queue_ms"].is_number());
    assert_eq!(
        (&summary["backend"], &summary["engine"], &summary["stale"]),
        (&"b".into(), &"vllm".into(), &false.into())
    );
    assert_eq!(
        [&summary["queue_ms"], &summary["kv_cache_usage"]["max"], &summary["waiting"]["mean"]].map(number),
        [250.0, 0.5, 3.0]
    );
    assert!(summary["prefill_ms"].is_null());
    let occupancy = || gauge.metrics().sum("streamgauge_engine_kv_cache_usage_ratio", &[("backend", "b")]);
    assert_eq!(occupancy(), Some(0.5));

    is_broken.store(true, Relaxed);
    let summary = summary_when(&gauge, |summary| summary["stale"] == true);
    assert!(summary["stale_reason"].as_str().unwrap().contains("404"));
    assert_eq!((occupancy(), gauge.metrics().sum("streamgauge_engine_stale", &[])), (None, Some(1.0)));
    assert_eq!(gauge.log().matches("engine metrics are stale").count(), 1);
}

#[test]
fn a_page_that_hangs_delays_no_other_and_a_reload_is_followed() {
    let (silent, page) = (Backend::always(Reply::silence()), vllm_page(Arc::default()));
    let backend = |name, page: &Backend| format!("[backends.{name}]\nurl = \"{}\"\n{}\n", page.url, watching(page));
    let mut gauge = Gauge::with_config(&backend("a", &silent));
    gauge.reload(&(backend("a", &silent) + &backend("b", &page)));
    gauge.metric_reaches("streamgauge_engine_preemptions_total", &[("backend", "b")], 5.0);
    gauge.stop();
}
