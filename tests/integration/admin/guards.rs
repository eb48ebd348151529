use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::serving;
use crate::support::{ClosedPort, Exchange, PATIENCE, Request, Setup, wait_until};

const GUARDED: [&str; 6] = ["/", "/metrics", "/api/v1/requests", "/api/v1/scorecard", "/tasks", "/cost"];
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
const TOKEN: &str = "first-token-0123456789";

#[test]
fn with_a_token_everything_but_the_probes_needs_it() {
    let backend = ClosedPort::new();
    let gauge = Setup::new().flags(&["--backend", &backend.url()]).admin_token(TOKEN).start();
    let as_browser = format!("Basic {}", BASE64_STANDARD.encode(format!("anyone:{TOKEN}")));
    for path in GUARDED {
        let get = || Request::get(path).header("host", "gauge.example");
        let refusal = get().send(gauge.admin);
        assert_eq!(refusal.status, 401, "{path}");
        assert!(refusal.header("www-authenticate").is_some());
        assert_eq!(get().bearer("wrong").send(gauge.admin).status, 401, "{path}");
        assert_eq!(get().bearer(TOKEN).send(gauge.admin).status, 200, "{path}");
        assert_eq!(get().header("authorization", &as_browser).send(gauge.admin).status, 200, "{path}");
    }
    assert_eq!(PROBES.map(|path| Request::get(path).send(gauge.admin).status), [200, 200]);
}

#[test]
fn a_reload_replaces_the_token() {
    let (backend, config) = (ClosedPort::new(), "admin_token_file = 'token'");
    let gauge = Setup::new().config(config).file("token", TOKEN).flags(&["--backend", &backend.url()]).start();
    let status = |token| Request::get("/metrics").bearer(token).send(gauge.admin).status;
    assert_eq!(status(TOKEN), 200);
    std::fs::write(gauge.setup.path("token"), "second-token-0123456789\n").unwrap();
    gauge.reload(config);
    wait_until("the new token to work", || status("second-token-0123456789") == 200);
    assert_eq!(status(TOKEN), 401);
}

#[test]
fn other_sites_can_neither_read_nor_frame_it() {
    let (_backend, gauge) = serving();
    for path in GUARDED {
        assert_eq!(Request::get(path).header("host", "site.example").send(gauge.admin).status, 403, "{path}");
        assert_eq!(Request::get(path).header("sec-fetch-site", "cross-site").send(gauge.admin).status, 403, "{path}");
        let answer = Request::get(path).header("origin", "https://site.example").send(gauge.admin);
        assert_eq!(answer.header("access-control-allow-origin"), None);
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
        let policy = answer.header("content-security-policy").unwrap();
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"), "{policy}");
    }
    assert_eq!(
        PROBES.map(|path| Request::get(path).header("host", "pod.example").send(gauge.admin).status),
        [200, 200]
    );
}

#[test]
fn pages_probes_and_errors_all_carry_the_security_headers() {
    let (_backend, gauge) = serving();
    let expected = [
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ];
    for (request, status) in [
        (Request::get("/"), 200),
        (Request::get("/healthz"), 200),
        (Request::get("/no-such-route"), 404),
        (Request::get("/").header("host", "site.example"), 403),
    ] {
        let answer = request.send(gauge.admin);
        assert_eq!(answer.status, status);
        assert!(answer.header("content-security-policy").is_some(), "{status}");
        for (name, value) in expected {
            assert_eq!(answer.header(name), Some(value), "{name} with {status}");
        }
    }
}

#[test]
fn an_oversized_head_is_refused_and_an_unfinished_one_times_out() {
    let (_backend, gauge) = serving();
    let mut silent = Exchange::connect(gauge.admin);
    silent.write(b"GET /healthz HTTP/1.1\r\nhost: local");
    let mut oversized = Request::get("/healthz").header("x-padding", "x".repeat(70_000)).open(gauge.admin);
    assert_eq!(oversized.read_head().status, 431);
    assert_eq!(gauge.get("/healthz").status, 200);
    silent.socket().set_read_timeout(Some(PATIENCE)).unwrap();
    silent.socket().read_to_end(&mut vec![]).expect("the connection should be closed");
}
