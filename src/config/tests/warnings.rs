//! What doubtful settings are told.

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
