//! Which model's price applies, and what is said when none does.

use super::*;

#[test]
fn the_exact_price_of_the_model_that_served_wins_unless_the_requested_one_names_the_backend() {
    let prices = pricer(
        "[prices.large]\noutput = 1\n[prices.small]\noutput = 2\n[prices.'sm*']\noutput = 3\n\
         [prices.tuned]\nbackend = 'own'\noutput = 4",
    );
    for (requested, served, expected) in [
        ("large", "small", 2),
        ("large", "smaller", 1),
        ("large", "other", 1),
        ("tuned", "small", 4),
        ("deployment", "smaller", 3),
    ] {
        let used = served_by(served, attempt("own", requested, 0, MILLION));
        assert_eq!(prices.describe_cost(&used), format!("configured {expected}"), "{requested} {served}");
    }
}

#[test]
fn the_spellings_of_clouds_and_gateways_are_found() {
    let catalog = pricer("");
    for (backend, model, expected) in [
        ("vertex", "models/gemini-2.5-flash", "catalog 2.5"),
        ("vertex", "google/gemini-2.5-flash", "catalog 2.5"),
        ("vertex", "projects/p/locations/l/publishers/google/models/gemini-2.5-flash", "catalog 2.5"),
        ("vertex", "claude-sonnet-4-5@20250929", "catalog 15"),
        ("vertex", "claude-sonnet-5@default", "catalog 10"),
        ("azure", "gpt-35-turbo", "catalog 1.5"),
        ("openai", "openai/gpt-5", "catalog 10"),
        ("openai", "acme/gpt-5", "unpriced"),
        ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "catalog 16.5"),
        (
            "bedrock",
            "arn:aws:bedrock:us-east-1::foundation-model/anthropic.claude-sonnet-4-5-20250929-v1:0",
            "catalog 16.5",
        ),
    ] {
        assert_eq!(catalog.describe_cost(&attempt(backend, model, 0, MILLION)), expected, "{model}");
    }
    let on_bedrock =
        |id| catalog.describe_cost(&served_by("claude-sonnet-4-5-20250929", attempt("bedrock", id, 0, MILLION)));
    assert_eq!(on_bedrock("global.anthropic.claude-sonnet-4-5-20250929-v1:0"), "catalog 15");
    assert_eq!(on_bedrock("arn:aws:bedrock:us-east-1:1:application-inference-profile/abc"), "catalog 16.5");
}

#[test]
fn the_advice_for_an_unpriced_model_names_what_is_missing() {
    let prices = pricer("[prices.m]\ninput = 1");
    let update = "run `streamgauge prices update --to FILE` and set `catalog_file`";
    let catalog = "the built-in catalog of 2026-10-26";
    for (backend, model, service_tier, expected) in [
        ("own", "x", None, "add [prices.'x'], or give the backend `hourly_usd` or a `provider`".to_owned()),
        (
            "own",
            "m",
            None,
            "[prices.'m'] has no rate for this service tier, prompt size or kind of token; add it".into(),
        ),
        ("openai", "x", None, format!("{catalog} does not list the model; {update}, or add [prices.'x']")),
        ("openai", "o3", Some("scale"), format!("{catalog} has no rates for the tier; {update}, or add [prices.'o3']")),
        (
            "openai",
            "whisper-1",
            None,
            format!("{catalog} has no rates for the model's tokens; add [prices.'whisper-1']"),
        ),
    ] {
        let subject =
            Subject { backend, model: Some(model), service_tier, at: NOW.parse().unwrap(), ..Subject::default() };
        assert_eq!(prices.advice(&subject, 1), expected);
    }
}
