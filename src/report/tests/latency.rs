//! Distributions, and the figures that stand beside them.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    record::{CodedEnum, EngineTimings},
    report::{Distribution, Histogram},
};

fn exact(mut samples: Vec<Elapsed>, percentile: u8) -> Option<Elapsed> {
    samples.sort();
    samples.get((samples.len() * usize::from(percentile)).div_ceil(100).checked_sub(1)?).copied()
}

fn any_time() -> impl Strategy<Value = Elapsed> {
    (0..36_u32, any::<u64>()).prop_map(|(bits, random)| Elapsed::from_micros(random % (1 << bits)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn percentiles_are_within_one_percent_of_the_exact_ones(
        streams in prop::collection::vec((0..3_u8, any_time(), prop::collection::vec(any_time(), 0..40)), 1..400),
    ) {
        let books = Books::of(streams.into_iter().map(|(model, first, gaps)| Record {
            first_token: Some(first),
            max_gap: gaps.iter().max().copied(),
            gaps,
            ..served(0).of_model(&model.to_string())
        }));
        let counted = books.aggregated("by=model");
        for group in counted.groups.iter().chain([&counted.total]) {
            let records = || books.records.iter().filter(|record| group.key.is_empty() || record.model == Some(group.name()));
            let populations: [(&Distribution, Vec<Elapsed>); 3] = [
                (&group.ttft_ms, records().filter_map(|record| record.first_token).collect()),
                (&group.max_gap_ms, records().filter_map(|record| record.max_gap).collect()),
                (&group.itl_ms, records().flat_map(|record| record.gaps.clone()).collect()),
            ];
            for (distribution, samples) in populations {
                prop_assert_eq!(distribution.count, samples.len() as u64);
                for (percentile, reported) in [(50, distribution.p50), (95, distribution.p95), (99, distribution.p99)] {
                    let [reported, exact] = [reported, exact(samples.clone(), percentile)].map(|time| time.map_or(0, Elapsed::micros));
                    prop_assert!(reported.abs_diff(exact) * 100 <= exact, "p{percentile}: {reported} for {exact}");
                }
            }
        }
    }

    #[test]
    fn bins_hold_every_sample(samples in prop::collection::vec(any_time(), 1..300)) {
        let mut histogram = Histogram::default();
        samples.iter().for_each(|time| histogram.add(time.micros()));
        let bins = histogram.bins(40);
        prop_assert!(bins.len() <= 40 && bins.windows(2).all(|pair| pair[0].to == pair[1].from));
        prop_assert_eq!(bins.iter().map(|bin| bin.count).sum::<u64>(), samples.len() as u64);
    }
}

#[test]
fn few_samples_give_exact_nearest_ranks_and_say_that_they_are_few() {
    let ttft = |count: u64| Books::of((1..=count).map(|first| stream(0, &[first]))).group("");
    let twenty = ttft(20);
    assert_eq!([twenty.ttft_ms.p50, twenty.ttft_ms.p95, twenty.ttft_ms.p99], [10, 19, 20].map(|time| Some(ms(time))));
    let thin = |group: Group| group.few_samples.into_iter().filter(|name| name.starts_with("ttft")).collect::<Vec<_>>();
    assert_eq!(thin(ttft(19)), ["ttft_ms.p95", "ttft_ms.p99"]);
    assert_eq!(thin(ttft(99)), ["ttft_ms.p99"]);
    assert!(thin(ttft(100)).is_empty());
}

#[test]
fn itl_has_a_sample_for_each_gap_and_tpot_one_for_each_request() {
    let steady: Vec<_> = (0..100).map(|index| index * 10).collect();
    let group = Books::of([stream(0, &steady), stream(0, &[0, 500]), stream(0, &[0, 500])]).group("");
    assert_eq!((group.itl_ms.count, group.itl_ms.p50.unwrap().millis().round()), (101, 10.0));
    assert_eq!((group.tpot_ms.count, group.tpot_ms.p50), (3, Some(ms(500))));
}

#[test]
fn a_hung_backend_does_not_look_healthy() {
    let whole = stream(0, &[]).ending(Outcome::Ok, 700).changed(|record| record.streamed = false);
    let hung = [Outcome::Cancelled, Outcome::Timeout].map(|outcome| stream(0, &[]).ending(outcome, 30_000));
    let group = Books::of(hung.into_iter().chain([served(0), whole])).group("");
    assert_eq!((group.ttft_ms.count, group.no_first_token_ms.count, group.total_ms.count), (1, 2, 4));
    assert_eq!(group.no_first_token_ms.p50, Some(ms(30_000)));
}

#[test]
fn errors_are_what_is_not_served_cancelled_or_unmeasured() {
    let only_reasoning = served(0).ending(Outcome::Length, 200).changed(|record| record.answered = false);
    let group =
        Books::of(Outcome::ALL.iter().map(|&outcome| served(0).ending(outcome, 200)).chain([only_reasoning])).group("");
    assert_eq!((group.requests, group.error_rate), (19, Some(15.0 / 19.0)));
    assert!(group.outcomes.iter().all(|&(outcome, count)| count == 1 + u64::from(outcome == Outcome::Length)));
}

#[test]
fn tokens_per_event_leaves_out_hidden_reasoning_and_estimates() {
    let bursts = |output, reasoning| {
        stream(0, &[100, 200, 300])
            .with_attempt(|attempt| (attempt.usage.output, attempt.usage.reasoning) = (Some(output), reasoning))
    };
    let estimated = bursts(90, None).with_attempt(|attempt| attempt.usage_source = UsageSource::Estimated);
    let hidden = Record { reasoning_hidden: true, ..bursts(506, Some(500)) };
    let summarised = hidden.clone().changed(|record| record.first_answer = Some(ms(200)));
    let streamed =
        bursts(6, Some(2)).changed(|record| (record.first_answer, record.tpot) = (Some(ms(200)), Some(ms(40))));
    for record in [bursts(6, None), hidden, streamed] {
        assert_eq!(Books::of([record, estimated.clone(), summarised.clone()]).group("").tokens_per_event, Some(2.0));
    }
}

#[test]
fn streams_below_ten_tokens_a_second_are_too_slow_to_read_even_if_cancelled() {
    let cancelled = stream(0, &[0, 300]).ending(Outcome::Cancelled, 400).changed(|record| record.tpot = None);
    let cancelled = cancelled.with_attempt(|attempt| attempt.usage_source = UsageSource::Estimated);
    let books =
        Books::of([stream(0, &[0, 100]), stream(0, &[0, 50]), stream(0, &[0, 101]), cancelled, stream(0, &[9])]);
    assert_eq!(books.group("").below_reading_speed_share, Some(0.5));
}

#[test]
fn hidden_reasoning_of_unknown_length_does_not_make_a_stream_fast() {
    let thinking = stream(0, &[0, 900]).with_attempt(|attempt| attempt.usage.output = Some(1002));
    let group = Books::of([Record { tpot: None, ..thinking }]).group("");
    assert_eq!((group.tokens_per_event, group.below_reading_speed_share), (None, None));
}

#[test]
fn one_slow_call_in_a_hundred_reaches_many_long_tasks() {
    let call =
        |index: u64| stream(index, &[if index % 100 == 7 { 5000 } else { 100 }]).in_task(&(index / 50).to_string());
    let group = Books::of((0..1000).map(call)).group("");
    assert_eq!((group.tasks.success, group.tasks_with_slow_request_share), (20, Some(0.5)));
}

#[test]
fn no_task_is_measured_against_a_p99_of_too_few_requests() {
    let calls = |count| (0..count).map(|index| stream(index, &[if index == 0 { 5000 } else { 100 }]));
    assert_eq!(Books::of(calls(99)).group("").tasks_with_slow_request_share, None);
    let books = Books::of(calls(100).chain([served(0).of_model("z")]));
    let shares = books.each("by=model", |group| format!("{:?}", group.tasks_with_slow_request_share));
    assert_eq!(shares, ["m: Some(0.01)", "z: None"]);
    assert_eq!(books.group("by=backend").tasks_with_slow_request_share, None);
}

#[test]
fn an_engines_timings_split_the_wait_for_the_first_token() {
    let engine = EngineTimings { queue: Some(ms(300)), prefill: Some(ms(150)), decode: None };
    let record = stream(0, &[500]).with_attempt(|attempt| (attempt.started, attempt.engine) = (ms(20), engine));
    let group = Books::of([record]).group("");
    let parts = [group.dispatch_ms, group.engine_queue_ms, group.engine_prefill_ms, group.outside_engine_ms];
    assert_eq!(parts.map(|part| part.p50), [20, 300, 150, 30].map(|time| Some(ms(time))));
    assert_eq!(group.engine_decode_ms.p50, None);
}

#[test]
fn a_great_many_equal_gaps_are_all_counted() {
    let long = stream(0, &(0..=70_000).map(|token| token * 3).collect::<Vec<_>>());
    let group = Books::of([long.clone(), stream(0, &[0, 0, 900]), long]).group("");
    assert_eq!((group.itl_ms.count, group.itl_ms.p99.unwrap().millis().round()), (140_002, 3.0));
}
