//! The warnings that compare a configuration with the catalog.

use super::*;

fn warnings_at(text: &str, time: &str) -> Vec<String> {
    warnings(&Config::parse(text, Path::new("")).unwrap(), time.parse().unwrap())
}

#[test]
fn a_catalog_that_is_in_use_is_old_after_45_days() {
    let hosted = "[backends.a]\nurl = 'https://api.openai.com'\n";
    assert_eq!(warnings_at(hosted, "2026-12-10T23:59:59Z"), [""; 0]);
    let [warning] = &warnings_at(hosted, "2026-12-11T00:00:00Z")[..] else { panic!() };
    assert!(warning.starts_with("the built-in catalog of 2026-10-26 is 46 days old; run"), "{warning}");
    assert_eq!(warnings_at(&format!("{hosted}hourly_usd = 1"), "2030-01-01T00:00:00Z"), [""; 0]);
}

#[test]
fn a_discount_that_is_typed_as_prices_is_questioned() {
    let omits_cache = "leaves out `cached_input`, which the catalog has for gpt-4o";
    for (host, prices, expected) in [
        ("api.openai.com", "[prices.gpt-4o]\ninput = 2\noutput = 8", &[omits_cache][..]),
        ("a.openai.azure.com", "[prices.gpt-4o-2024-08-06]\nfrom = 2030-01-01\ninput = 2", &[omits_cache]),
        ("api.openai.com", "[prices.gpt-4o]\ninput = 2\ncached_input = 1\noutput = 8", &[]),
        ("api.openai.com", "[prices.ours]\ninput = 2", &[]),
        ("gpu", "[prices.'*']\ninput = 2", &[]),
        (
            "api.openai.com",
            "[prices.'gpt-4.1*']\ninput = 2\ncached_input = 1",
            &["from $0.1 (gpt-4.1-nano) to $2 (gpt-4.1)"],
        ),
        ("api.openai.com", "[prices.'*']\ninput = 2", &["leaves out `cached_input`", "models of the catalog"]),
        (
            "api.openai.com",
            "[prices.'gpt-4.1*']\ncached_input = 1\n[prices.'gpt-4.1-m*']\ncached_input = 1\n[prices.gpt-4o]\nbackend = 'b'\n\
             [prices.'gpt-4.1-n*']\ncached_input = 1\n[backends.b]\nurl = 'http://gpu'",
            &[],
        ),
        (
            "api.anthropic.com",
            "[prices.claude-sonnet-4-5]\ncached_input = 1",
            &["out `cache_write` and `long_context`"],
        ),
    ] {
        let warnings = warnings_at(&format!("[backends.a]\nurl = 'https://{host}'\n{prices}"), NOW);
        assert_eq!(warnings.len(), expected.len(), "{prices}: {warnings:?}");
        for (warning, expected) in warnings.iter().zip(expected) {
            assert!(warning.contains(expected) && warning.contains("`price_factor`"), "{warning}");
        }
    }
}
