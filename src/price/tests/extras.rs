//! What is billed beside plain tokens.

use super::*;
use crate::record::OtherModel;

#[test]
fn the_catalog_prices_media_searches_and_requests() {
    let catalog = pricer("[backends.perplexity]\nurl = 'https://api.perplexity.ai'");
    let audio = [(Extra::InputAudio, 1000), (Extra::OutputAudio, 1000)];
    for (used, expected) in [
        (
            with_extras(&[(Extra::WebSearches, 5)], attempt("anthropic", "claude-haiku-4-5", 1000, 100)),
            "catalog 0.0515",
        ),
        (with_extras(&audio, attempt("openai", "gpt-audio", 1000, 1000)), "catalog 0.096"),
        (with_extras(&audio, attempt("openai", "gpt-4o", 1000, 1000)), "catalog 0.0125 without input_audio"),
        (with_extras(&[(Extra::InputImage, 1000)], attempt("openai", "gpt-4o", 1000, 0)), "catalog 0.0025"),
        (attempt("perplexity", "sonar", 1000, 1000), "catalog 0.014"),
        (http_error("perplexity", "sonar"), "catalog 0"),
    ] {
        assert_eq!(catalog.describe_cost(&used), expected, "{used:?}");
    }
}

#[test]
fn an_extra_has_its_configured_rate_or_makes_the_cost_partial() {
    let mut used = attempt("own", "m", 3 * MILLION, MILLION);
    used.usage.cached_input = Some(MILLION);
    used.usage.cache_write = Some(MILLION);
    for (extra, count, rate, with_rate, without) in [
        (Extra::CacheWrite12h, 1_000_000, "cache_write_12h = 25", "56", "51 without cache_write_12h"),
        (Extra::InputAudio, 1_000_000, "input_audio = 40", "73", "43 without input_audio"),
        (Extra::CachedAudio, 1_000_000, "cached_audio = 4", "46", "43 without cached_audio"),
        (Extra::InputImage, 500_000, "input_image = 12", "44", "43"),
        (Extra::OutputImage, 500_000, "output_image = 120", "93", "43 without output_image"),
        (Extra::WebSearches, 300, "per_1k_web_searches = 10", "46", "43 without per_1k_web_searches"),
    ] {
        let used = with_extras(&[(extra, count)], used.clone());
        let cost = |more: &str| {
            pricer(&format!("[prices.m]\ninput = 10\ncached_input = 1\ncache_write = 12\noutput = 20\n{more}"))
                .describe_cost(&used)
        };
        assert_eq!([cost(rate), cost("")], [with_rate, without].map(|cost| format!("configured {cost}")));
    }
}

#[test]
fn a_field_that_was_not_understood_makes_only_a_cost_from_rates_partial() {
    let prices = pricer("[prices.m]\ninput = 1\noutput = 1");
    let used = |model| Attempt {
        unknown_usage_field: Some("warm_cache".into()),
        backend_cost: "0.5".parse().ok(),
        ..attempt("own", model, MILLION, 0)
    };
    assert_eq!(prices.describe_cost(&used("m")), "configured 1 without warm_cache");
    assert_eq!(prices.describe_cost(&used("other")), "backend 0.5");
}

#[test]
fn a_region_multiplies_tokens_and_no_fee() {
    let prices = pricer("[prices.m]\ninput = 5\noutput = 25\nregions.EU = 1.2");
    let in_region = |region: &str, used| prices.describe_cost(&Attempt { region: Some(region.into()), ..used });
    let opus = attempt("anthropic", "claude-opus-4-6", 1000, 100);
    assert_eq!(in_region("us", opus.clone()), "catalog 0.00825");
    assert_eq!(in_region("us", with_extras(&[(Extra::WebSearches, 1)], opus.clone())), "catalog 0.01825");
    assert_eq!(in_region("moon", opus), "catalog 0.0075 without regions.moon");
    assert_eq!(in_region("eu", attempt("own", "m", 1000, 100)), "configured 0.009");
    assert_eq!(in_region("us", attempt("own", "m", 1000, 100)), "configured 0.0075 without regions.us");
}

#[test]
fn a_price_factor_multiplies_every_catalog_price_and_no_other() {
    let prices =
        pricer("[backends.deal]\nurl = 'https://api.anthropic.com'\nprice_factor = 0.8\n[prices.m]\ninput = 1");
    let mut used = with_extras(&[(Extra::WebSearches, 5)], attempt("anthropic", "claude-sonnet-4-5", 300_000, 1000));
    used.usage.cached_input = Some(100_000);
    assert_eq!(prices.describe_cost(&used), "catalog 1.3325");
    assert_eq!(prices.describe_cost(&Attempt { backend: "deal".into(), ..used }), "catalog 1.066");
    assert_eq!(prices.describe_cost(&attempt("deal", "m", MILLION, 0)), "configured 1");
}

#[test]
fn each_models_turn_is_charged_at_its_own_rates() {
    let with_turn = |model: &str, declined| {
        let turn = OtherModel { model: Some(model.into()), declined, usage: attempt("", "", 1000, 50).usage };
        let asked = attempt("anthropic", if declined { model } else { "claude-opus-4-8" }, 50_000, 200);
        Attempt { other_models: vec![turn], ..served_by("claude-opus-4-8", asked) }
    };
    assert_eq!(pricer("").describe_cost(&with_turn("claude-fable-5", true)), "catalog 0.2675");
    assert_eq!(pricer("").describe_cost(&with_turn("claude-fable-5", false)), "catalog 0.2675");
    assert_eq!(pricer("").describe_cost(&with_turn("wise", false)), "catalog 0.255 without model wise");
    // The entry of the model that declined prices its own turn, and not the answer.
    let prices = pricer("[prices.claude-fable-5]\ninput = 100\noutput = 0");
    assert_eq!(prices.describe_cost(&with_turn("claude-fable-5", true)), "catalog 0.355");
}
