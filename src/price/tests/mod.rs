mod agreement;
mod checks;
mod extras;
mod models;

use std::path::Path;

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    config::Config,
    record::{AppliedPrice, Attempt, Extra, Extras, Outcome, Record, Usage, UsageSource},
};

const BACKENDS: &str = "
[backends.own]
url = 'http://gpu'
[backends.rented]
url = 'http://gpu'
hourly_usd = 4
[backends.openai]
url = 'https://api.openai.com'
[backends.anthropic]
url = 'https://api.anthropic.com'
[backends.azure]
url = 'https://ours.cognitiveservices.azure.com'
[backends.bedrock]
url = 'https://bedrock-runtime.us-east-1.amazonaws.com'
[backends.vertex]
url = 'https://us-east5-aiplatform.googleapis.com'
[backends.deepseek]
url = 'https://api.deepseek.com'
[backends.openrouter]
url = 'https://openrouter.ai/api/v1'
";
const NOW: &str = "2026-11-01T12:00:00Z";
const MILLION: u64 = 1_000_000;

fn pricer(prices: &str) -> Pricer {
    Pricer::new(&Config::parse(&format!("{BACKENDS}{prices}"), Path::new("")).unwrap())
}

fn attempt(backend: &str, model: &str, input: u64, output: u64) -> Attempt {
    Attempt {
        backend: backend.into(),
        model: Some(model.into()),
        usage: Usage { input: Some(input), output: Some(output), ..Usage::default() },
        usage_source: UsageSource::Reported,
        ..Attempt::default()
    }
}

fn in_tier(tier: &str, attempt: Attempt) -> Attempt {
    Attempt { service_tier: Some(tier.into()), ..attempt }
}

fn with_extras(extras: &[(Extra, u32)], mut attempt: Attempt) -> Attempt {
    for &(extra, count) in extras {
        attempt.usage.extras[extra] = count;
    }
    attempt
}

fn served_by(model: &str, attempt: Attempt) -> Attempt {
    Attempt { served_model: Some(model.into()), ..attempt }
}

fn http_error(backend: &str, model: &str) -> Attempt {
    let outcome = Outcome::UpstreamError;
    Attempt { usage: Usage::default(), usage_source: UsageSource::None, outcome, ..attempt(backend, model, 0, 0) }
}

impl Pricer {
    /// Such as `configured 1.5`, or `catalog 2 without input_audio` for a partial cost.
    fn told_at(&self, attempt: &Attempt, time: &str) -> String {
        let cost = self.cost(attempt, time.parse().unwrap());
        let missing = cost.missing_price.map(|item| format!(" without {item}")).unwrap_or_default();
        cost.usd.map_or_else(|| cost.source.to_string(), |usd| format!("{} {usd}{missing}", cost.source))
    }

    fn describe_cost(&self, attempt: &Attempt) -> String {
        self.told_at(attempt, NOW)
    }
}

#[test]
fn each_kind_of_token_is_charged_once_at_its_own_rate() {
    let mut used = attempt("own", "m", 1111, 10_000);
    used.usage = Usage {
        cached_input: Some(10),
        cache_write: Some(1100),
        cache_write_1h: Some(1000),
        reasoning: Some(5),
        ..used.usage
    };
    let full = pricer("[prices.m]\ninput = 1\ncached_input = 2\ncache_write = 3\ncache_write_1h = 4\noutput = 5");
    assert_eq!(full.describe_cost(&used), "configured 0.054321");
    assert_eq!(
        pricer("[prices.m]\ninput = 1\noutput = 5").describe_cost(&used),
        "configured 0.051111 without cache_write_1h"
    );
    assert_eq!(
        pricer("[prices.m]\ninput = 0.1\noutput = 0.2").describe_cost(&attempt("own", "m", 1, 1)),
        "configured 0.0000003"
    );
}

#[test]
fn sources_are_tried_in_order() {
    let priced = pricer("[prices.gpt-5]\ninput = 1\noutput = 1");
    let reported = |backend| Attempt { backend_cost: "0.25".parse().ok(), ..attempt(backend, "gpt-5", 0, MILLION) };
    assert_eq!(priced.describe_cost(&reported("rented")), "hourly");
    assert!(priced.cost(&reported("rented"), Timestamp::UNIX_EPOCH).pending);
    assert_eq!(priced.describe_cost(&reported("openai")), "configured 1");
    assert_eq!(pricer("").describe_cost(&reported("openai")), "backend 0.25");
    assert_eq!(pricer("").describe_cost(&attempt("openai", "gpt-5", 0, MILLION)), "catalog 10");
    assert_eq!(pricer("").describe_cost(&attempt("own", "gpt-5", 0, MILLION)), "unpriced");
}

#[test]
fn the_most_specific_price_that_held_at_the_time_wins() {
    let prices = pricer(
        "[prices.'*']\noutput = 1\n[prices.'big*']\noutput = 2\n[[prices.big]]\nfrom = 2026-03-01\noutput = 4\n\
         [[prices.big]]\nfrom = '2026-01-01T01:00:00+01:00'\noutput = 3\n[prices.'b*']\nbackend = 'openai'\noutput = 5",
    );
    let big = attempt("own", "big", 0, MILLION);
    assert_eq!(prices.describe_cost(&attempt("own", "other", 0, MILLION)), "configured 1");
    assert_eq!(prices.told_at(&big, "2025-12-31T23:59:59Z"), "configured 2");
    assert_eq!(prices.told_at(&big, "2026-01-01T00:00:00Z"), "configured 3");
    assert_eq!(prices.told_at(&big, "2026-03-01T00:00:00Z"), "configured 4");
    assert_eq!(prices.describe_cost(&attempt("openai", "big", 0, MILLION)), "configured 5");
}

#[test]
fn long_prompts_and_tiers_have_their_own_rates_and_none_is_guessed() {
    let prices = pricer(
        "[prices.m]\ninput = 0\noutput = 10\nlong_context = [{ above = 200, output = 30 }, { above = 100, output = 20 }]\n\
         tiers.flex = { output = 5 }\ntiers.priority = { output = 40, long_context = { above = 100, output = 50 } }\n\
         [prices.flat]\noutput = 1\n[prices.embed]\ninput = 1",
    );
    for (tier, input, expected) in [
        ("default", 100, "configured 10"),
        ("standard", 101, "configured 20"),
        ("", 201, "configured 30"),
        ("FLEX", 100, "configured 5"),
        ("priority", 101, "configured 50"),
        ("flex", 101, "unpriced"),
        ("scale", 1, "unpriced"),
    ] {
        assert_eq!(
            prices.describe_cost(&in_tier(tier, attempt("own", "m", input, MILLION))),
            expected,
            "{tier} {input}"
        );
    }
    assert_eq!(prices.describe_cost(&in_tier("scale", attempt("own", "flat", 0, MILLION))), "configured 1");
    assert_eq!(prices.describe_cost(&attempt("own", "embed", MILLION, 0)), "configured 1");
    assert_eq!(prices.describe_cost(&attempt("own", "embed", MILLION, 1)), "unpriced");
}

#[test]
fn catalog_rates_are_exact_whatever_was_asked_before() {
    let catalog = pricer("");
    for (input, rates) in [
        (7, "3 0.3 3.75 6 15"),
        (300_000, "6 0.6 7.5 12 22.5"),
        (200_000, "3 0.3 3.75 6 15"),
        (200_001, "6 0.6 7.5 12 22.5"),
    ] {
        let cost = catalog.cost(&attempt("anthropic", "claude-sonnet-4-5-20250929", input, 1), NOW.parse().unwrap());
        let Some(AppliedPrice::Tokens(r)) = cost.price else { panic!("{cost:?}") };
        assert_eq!(
            format!("{} {} {} {} {}", r.input, r.cached_input, r.cache_write, r.cache_write_1h, r.output),
            rates
        );
    }
    let off_peak = attempt("deepseek", "deepseek-chat", 0, MILLION);
    assert_eq!(catalog.told_at(&off_peak, "2025-06-01T16:29:59Z"), "catalog 1.1");
    assert_eq!(catalog.told_at(&off_peak, "2025-06-01T16:30:00Z"), "catalog 0.55");
    assert_eq!(catalog.describe_cost(&attempt("openai", "text-embedding-3-small", 3, 0)), "catalog 0.00000006");
    let deployment =
        Attempt { served_model: Some("gpt-5-2025-08-07".into()), ..attempt("api.openai.com", "ours", 0, MILLION) };
    assert_eq!(catalog.describe_cost(&deployment), "catalog 10");
}

#[test]
fn what_the_catalog_does_not_know_is_unpriced() {
    let catalog = pricer("");
    let gpt = |tier| in_tier(tier, attempt("openai", "gpt-5", 0, MILLION));
    assert_eq!(catalog.describe_cost(&gpt("flex")), "catalog 5");
    assert_eq!(catalog.describe_cost(&gpt("scale")), "unpriced");
    assert_eq!(catalog.told_at(&gpt("flex"), "2026-01-01T00:00:00Z"), "unpriced");
    assert_eq!(catalog.describe_cost(&attempt("openai", "no-such-model", 1, 1)), "unpriced");
    let served_by = |model: &str| catalog.describe_cost(&Attempt { served_model: Some(model.into()), ..gpt("flex") });
    assert_eq!([served_by("no-such-model"), served_by("gpt-4o-mini")], ["catalog 5", "unpriced"]);

    let provider = genai_prices::Calculator::bundled().find_provider(Some("openrouter"), None).unwrap().unwrap();
    let listed_free = provider.models().find(|model| model.id().ends_with(":free")).unwrap();
    assert_eq!(catalog.describe_cost(&attempt("openrouter", listed_free.id(), 1, 1)), "unpriced");
}

#[test]
fn an_http_error_makes_no_cost_partial_and_no_unknown_cost_known() {
    let prices = pricer("[prices.known]\ninput = 1\noutput = 1");
    let request = |attempts| {
        let mut record = Record { attempts, ..Record::default() };
        prices.price(&mut record);
        (record.cost().map(|usd| usd.to_string()), record.is_unpriced())
    };
    assert_eq!(request(vec![http_error("own", "known")]), (Some("0".into()), false));
    assert_eq!(request(vec![http_error("own", "other")]), (None, false));
    assert_eq!(
        request(vec![http_error("own", "other"), attempt("own", "known", MILLION, 0)]),
        (Some("1".into()), false)
    );
    assert_eq!(request(vec![http_error("own", "known"), attempt("own", "other", 1, 1)]), (None, true));
}

#[test]
fn absurd_figures_are_not_believed() {
    let prices = pricer("[prices.m]\ninput = 1\noutput = 1");
    assert_eq!(prices.describe_cost(&attempt("own", "m", u64::MAX, 1)), "unpriced");
    for cost in ["-0.01", "1e9"] {
        assert_eq!(
            prices.describe_cost(&Attempt { backend_cost: cost.parse().ok(), ..attempt("own", "x", 1, 1) }),
            "unpriced"
        );
    }
}

fn count() -> impl Strategy<Value = Option<u64>> {
    prop::option::of(prop_oneof![0..1000_u64, 0..20_000_000_000_u64, any::<u64>()])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_cost_lies_between_zero_and_all_tokens_at_the_dearest_rate(counts in [count(), count(), count(), count(), count()]) {
        let [input, cached_input, cache_write, cache_write_1h, output] = counts;
        let usage = Usage { input, cached_input, cache_write, cache_write_1h, output, ..Usage::default() };
        let prices = pricer("[prices.m]\ninput = 1e9\ncached_input = 0\ncache_write = 1e6\noutput = 1e9");
        if let Some(usd) = prices.cost(&Attempt { usage, ..attempt("own", "m", 0, 0) }, Timestamp::UNIX_EPOCH).usd {
            let tokens = i128::from(input.unwrap_or(0)) + i128::from(output.unwrap_or(0));
            prop_assert!((0..=tokens * 10_i128.pow(15)).contains(&usd.picos()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_token_is_charged_twice_or_not_at_all_whatever_the_parts_say(
        parts in prop::collection::vec(prop_oneof![Just(0), 0..1500_u32, any::<u32>()], 14),
    ) {
        let mut used = attempt("own", "m", 1000, 1000);
        used.usage.extras = Extras::from_fn(|extra| if extra < Extra::Reasoning { parts[extra as usize] } else { 0 });
        let [cached_input, cache_write, cache_write_1h, reasoning] = [10, 11, 12, 13].map(|at| Some(parts[at].into()));
        used.usage = Usage { cached_input, cache_write, cache_write_1h, reasoning, ..used.usage };
        let rates: String = used.usage.extras.iter().filter(|(extra, _)| !extra.is_fee()).map(|(extra, _)| format!("{extra} = 1\n")).collect();
        let prices = pricer(&format!("[prices.m]\ninput = 1\ncache_write_1h = 1\noutput = 1\n{rates}"));
        prop_assert_eq!(prices.describe_cost(&used), "configured 0.002");
    }
}
