//! Holds our cost equal to the result of the `genai-prices` crate, for every model that it lists.

use std::time::SystemTime;

use fastrand::Rng;
use genai_prices::{Calculator, PriceRequest};

use super::*;
use crate::config::Backend;

const USAGES_PER_MODEL: usize = 6;

/// A usage whose parts fit in their wholes, as ours and in the crate's units. The first ones have only plain tokens.
fn varied_usage(rng: &mut Rng, has_extras: bool) -> (Usage, genai_prices::Usage) {
    let scale = [10, 3000, 150_000][rng.usize(..3)];
    let mut count = |is_possible: bool| if is_possible && rng.u8(..3) == 0 { rng.u32(1..scale) } else { 0 };
    let [fresh, cached, written, text] = [count(true) + scale, count(true), count(true), count(true) + 1];
    let [written_1h, reasoning] = [count(has_extras), count(true)];
    let is_listed = |extra| !matches!(extra, Extra::CacheWrite12h | Extra::Reasoning | Extra::Requests);
    let mut extras = Extras::from_fn(|extra| count(has_extras && is_listed(extra)));
    extras[Extra::WebSearches] %= 20;
    extras[Extra::FileSearches] %= 20;
    let mut cached = cached;
    let mut input = fresh + cached + written + written_1h;
    for (medium, cached_medium) in [
        (Extra::InputAudio, Extra::CachedAudio),
        (Extra::InputImage, Extra::CachedImage),
        (Extra::InputVideo, Extra::CachedVideo),
    ] {
        extras[medium] += extras[cached_medium];
        cached += extras[cached_medium];
        input += extras[medium];
    }
    let output =
        text + reasoning + extras[Extra::OutputAudio] + extras[Extra::OutputImage] + extras[Extra::OutputVideo];
    let theirs = [
        ("input_tokens", input),
        ("cache_read_tokens", cached),
        ("cache_write_tokens", written + written_1h),
        ("cache_write_1h_tokens", written_1h),
        ("output_tokens", output + extras[Extra::Citations]),
        ("output_reasoning_tokens", reasoning),
        ("input_audio_tokens", extras[Extra::InputAudio]),
        ("input_image_tokens", extras[Extra::InputImage]),
        ("input_video_tokens", extras[Extra::InputVideo]),
        ("cache_audio_read_tokens", extras[Extra::CachedAudio]),
        ("cache_image_read_tokens", extras[Extra::CachedImage]),
        ("cache_video_read_tokens", extras[Extra::CachedVideo]),
        ("output_audio_tokens", extras[Extra::OutputAudio]),
        ("output_image_tokens", extras[Extra::OutputImage]),
        ("output_video_tokens", extras[Extra::OutputVideo]),
        ("output_citation_tokens", extras[Extra::Citations]),
        ("web_searches", extras[Extra::WebSearches]),
        ("storage_searches", extras[Extra::FileSearches]),
    ];
    let [input, cached_input, cache_write, cache_write_1h, output, reasoning] =
        [input, cached, written + written_1h, written_1h, output, reasoning].map(|count| Some(count.into()));
    let ours = Usage { input, cached_input, cache_write, cache_write_1h, output, reasoning, extras };
    (ours, theirs.into_iter().map(|(unit, count)| (unit, f64::from(count))).collect())
}

#[test]
fn every_model_costs_what_the_crate_says_or_is_marked_partial() {
    let calculator = Calculator::bundled();
    let mut config = Config::default();
    for provider in calculator.providers() {
        let backend = Backend::new(provider.id().into(), Default::default());
        config.backends.push(Backend { provider: Some(provider.id().into()), ..backend }.into());
    }
    let pricer = Pricer::new(&config);
    let mut rng = Rng::with_seed(14);
    let [mut models, mut whole, mut partial, mut unpriced] = [0; 4];
    for provider in calculator.providers() {
        for model in provider.models() {
            models += 1;
            // Any hour of the two years before and the months after the catalog's date, so that prices change.
            let at = NOW.parse::<Timestamp>().unwrap() + jiff::SignedDuration::from_mins(rng.i64(-1_000_000..200_000));
            let at = if rng.bool() { at } else { NOW.parse().unwrap() };
            for round in 0..USAGES_PER_MODEL {
                let has_extras = round >= USAGES_PER_MODEL / 2;
                let has_tiers = matches!(provider.id(), "openai" | "google");
                let tier = [None, Some("flex"), Some("priority")][if has_tiers { round % 3 } else { 0 }];
                let (usage, their_usage) = varied_usage(&mut rng, has_extras);
                let mut request = PriceRequest::new(model.id(), &their_usage).with_provider_id(provider.id());
                request.timestamp = SystemTime::try_from(at).unwrap().into();
                request.price_context.extend(tier.map(|tier| ("service_tier", tier)));
                let theirs = calculator.calculate(&request);

                let service_tier = tier.map(str::to_owned);
                let mut used = Attempt { usage, service_tier, ..attempt(provider.id(), model.id(), 0, 0) };
                used.cost = pricer.cost(&used, at);
                let case = format!("{} {} {tier:?} at {at}: {usage:?}", provider.id(), model.id());
                let Some(ours) = used.cost.usd else {
                    let lacks_a_rate =
                        theirs.as_ref().map_or(true, |it| it.input_price == 0.0 || it.output_price == 0.0);
                    assert!(used.cost_is_partial() && (lacks_a_rate || tier.is_some()), "{case}");
                    unpriced += 1;
                    continue;
                };
                // A few ids are not among their own model's names, and we find those under another spelling.
                let Ok(theirs) = theirs else {
                    assert_eq!(theirs.unwrap_err().kind(), genai_prices::ErrorKind::ModelNotFound, "{case}");
                    continue;
                };
                // Even a partial cost is the same, since the crate charges nothing for what it has no price for.
                assert!((ours.to_f64() - theirs.total_price).abs() < 1e-9, "{ours}, not {theirs:?}, for {case}");
                assert!(has_extras || !used.cost_is_partial(), "{case}");
                *(if used.cost_is_partial() { &mut partial } else { &mut whole }) += 1;
            }
        }
    }
    println!("{models} models: {whole} costs were whole, {partial} partial and {unpriced} unpriced");
    assert!(models > 2000 && whole > models * 2 && partial > 0);
}

#[test]
fn the_bundled_date_is_that_of_the_locked_crate() {
    let is_unchanged = include_str!("../../../Cargo.lock").contains("name = \"genai-prices\"\nversion = \"0.2.1\"");
    assert!(is_unchanged, "the catalog has changed: set `BUNDLED_DATE`, and then the version in this test");
    assert_eq!(Config::default().catalog.to_string(), "the built-in catalog of 2026-10-26");
}
