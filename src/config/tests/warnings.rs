//! The warnings that doubtful settings get.

use super::*;

#[test]
fn the_example_gives_no_warning() {
    assert_eq!(serving(EXAMPLE, &[("HOSTED_KEY", "one"), ("ACME_KEY", "two")]).unwrap().warnings(), [""; 0]);
}

#[test]
fn each_doubt_gives_one_warning() {
    for (text, warning) in [
        (BACKEND.to_owned(), "backend `a` has no price"),
        (format!("{BACKEND}[prices.m]\ninput = 1"), "has no `output`"),
        (format!("{BACKEND}hourly_usd = 1\nprice_factor = 0.8"), "`price_factor` with no effect"),
        (
            format!("{BACKEND}hourly_usd = 1\n[[routes]]\nmodel = 'a*'\n[[routes]]\nmodel = 'ab'"),
            "\"ab\" is never reached",
        ),
        (
            format!("{BACKEND}hourly_usd = 1\n[backends.b]\nurl = 'https://api.x.ai'\n[[routes]]\nbackends = ['a']"),
            "`b` is in no route",
        ),
        ("[backends.a]\nurl = 'http://gpu'\nhourly_usd = 1\napi_key_env = 'KEY'".into(), "its key unencrypted"),
        (format!("listen = '0.0.0.0:1'\n{BACKEND}hourly_usd = 1\n[tenants.t]\nkey_env = 'KEY'"), "add [tls]"),
    ] {
        let warnings = serving(&text, &[("KEY", "k")]).unwrap().warnings();
        assert!(warnings.len() == 1 && warnings[0].contains(warning), "{text}: {warnings:?}");
    }
}

#[test]
fn a_hold_of_a_minute_or_more_gets_a_warning_unless_max_hold_is_set() {
    for (settings, longest_hold) in [
        ("", None),
        ("first_token_timeout = '19999ms'", None),
        ("first_token_timeout = '20s'", Some("60s")),
        ("first_token_timeout = '59s'\nmax_attempts = 1", None),
        ("first_token_timeout = '45s'\nmax_attempts = 2", Some("90s")),
        ("first_token_timeout = '45s'\nmax_hold = '0s'", None),
        ("first_token_timeout = '45s'\nmax_hold = '10m'", None),
    ] {
        let config = serving(&format!("{BACKEND}hourly_usd = 1\n[[routes]]\nmodel = 'm*'\n{settings}"), &[]).unwrap();
        let expected = longest_hold.map(|hold| {
            format!(
                "the route for \"m*\" may keep a client without a byte for {hold} (`first_token_timeout` for each \
                 attempt), and a load balancer in front may close such a connection; set `max_hold`"
            )
        });
        assert_eq!(config.warnings(), expected.as_slice(), "{settings}");
    }
}
