//! Tenants' limits, and what they share.

use super::{backends, quick};
use crate::support::*;

/// The tenants `heavy` and `light` have their names as keys.
fn start(backend: &Backend, backend_keys: &str, more: &str) -> Gauge {
    let tenants = "[tenants.light]\nkey_env = 'LIGHT'\n[tenants.heavy]\nkey_env = 'HEAVY'";
    let config = format!("{}{tenants}\n{more}", backends(&[(&backend.url, backend_keys)]));
    Setup::new().config(&config).env("LIGHT", "light").env("HEAVY", "heavy").start()
}

fn from(tenant: &str) -> Request {
    Request::chat("m").with("user", tenant).bearer(tenant)
}

#[test]
fn a_tenant_over_its_limits_is_told_when_to_come_back() {
    let gate = Gate::default();
    let backend = Backend::sequence([quick().head_after(&gate), quick()]);
    let gauge = start(&backend, "", "max_in_flight = 1\nrequests_per_minute = 2");
    let first = gauge.open(from("heavy"));
    backend.wait_for(1);
    let refusal = gauge.ask(from("heavy"));
    assert_eq!((refusal.status, refusal.header("retry-after")), (429, Some("1")));
    assert!(refusal.text().contains("max_in_flight"));
    assert_eq!(gauge.record(&refusal)["outcome"], "rate_limited");
    assert_eq!(gauge.ask(from("light")).status, 200);

    gate.open();
    first.finish();
    assert_eq!(gauge.ask(from("heavy")).status, 200);
    let refusal = gauge.ask(from("heavy"));
    let seconds: u64 = refusal.header("retry-after").unwrap().parse().unwrap();
    assert!((2..=30).contains(&seconds) && refusal.text().contains("requests_per_minute"), "{seconds}");
}

#[test]
fn a_light_tenant_gets_a_place_and_an_early_turn_in_a_full_queue() {
    let gate = Gate::default();
    let backend = Backend::always(quick().head_after(&gate));
    let gauge = start(&backend, "max_in_flight = 1\nmax_queue = 5", "");
    let heavy = [(); 6].map(|()| gauge.open(from("heavy")));
    gauge.metric_reaches("streamgauge_requests_queued", &[], 5.0);
    let light = gauge.open(from("light"));
    assert_eq!(gauge.records(1)[0]["tenant"], "heavy");
    gate.open();
    assert_eq!(light.finish().status, 200);
    assert_eq!(heavy.map(|exchange| exchange.finish().status).iter().filter(|&&status| status == 503).count(), 1);
    assert_eq!(backend.requests().iter().position(|request| request.json()["user"] == "light"), Some(2));
}

#[test]
fn one_tenants_bodies_leave_room_for_anothers() {
    let gate = Gate::default();
    let backend = Backend::always(quick().head_after(&gate));
    let gauge = start(&backend, "", "[limits]\nmax_body = 900000\nmax_buffered = 900000");
    let large = |tenant| from(tenant).with("padding", "x".repeat(200_000));
    let held = [(); 3].map(|()| gauge.open(large("heavy")));
    backend.wait_for(3);
    assert_eq!(gauge.ask(large("heavy")).status, 503);
    let light = gauge.open(from("light").with("padding", "x".repeat(100_000)));
    backend.wait_for(4);
    gate.open();
    assert!(held.into_iter().chain([light]).all(|exchange| exchange.finish().status == 200));
}
