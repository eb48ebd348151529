//! Throughput at a latency bound.

use super::*;

/// Waves of `width` streams at once, each of 10 tokens in a second, the first after `ttft`.
fn waves(start: u64, count: u64, width: u32, ttft: u64) -> impl Iterator<Item = Record> {
    let tokens: Vec<_> = (0..9).map(|index| ttft + index).chain([1000]).collect();
    (0..count * u64::from(width)).map(move |index| {
        stream(start + index / u64::from(width) * 1000, &tokens).with_attempt(|attempt| attempt.concurrency = width)
    })
}

#[test]
fn the_best_level_is_the_fastest_at_which_the_slo_held() {
    let traffic = waves(0, 10, 1, 100).chain(waves(HOUR, 10, 4, 200)).chain(waves(2 * HOUR, 10, 16, 900));
    let books = Books::of(traffic).configured("[slo]\nttft = '500ms'\npercentile = 90");
    let [curve] = books.aggregated("").load.try_into().unwrap();
    let levels =
        curve.levels.iter().map(|level| (level.concurrency, level.output_tokens_per_s.round(), level.slo_held));
    assert_eq!(
        Vec::from_iter(levels),
        [("1", 10.0, Some(true)), ("3-4", 40.0, Some(true)), ("9-16", 160.0, Some(false))]
    );
    let best = curve.best_within_slo.unwrap();
    assert_eq!((best.concurrency, best.ttft_ms.p50, best.few_samples), ("3-4", Some(ms(200)), false));
}

#[test]
fn throughput_is_what_the_instance_put_out_and_not_what_the_count_at_dispatch_suggests() {
    let late = stream(999, &[100, 1000]).with_attempt(|attempt| attempt.concurrency = 17);
    let elsewhere =
        waves(999, 1, 1, 100).map(|record| record.with_attempt(|attempt| attempt.instance = Some("other".into())));
    let books = Books::of(waves(0, 1, 16, 100).chain(elsewhere).chain([late.of_model("late")]));
    let [curve] = books.aggregated("where=model=late").load.try_into().unwrap();
    let [level] = curve.levels.try_into().unwrap();
    assert_eq!((level.concurrency, (level.output_tokens_per_s * 100.0).round()), ("17-32", 216.0));
    assert_eq!(curve.best_within_slo, None);
}

#[test]
fn a_lucky_few_do_not_beat_a_level_with_enough_samples() {
    let slo = "[slo]\nttft = '500ms'\npercentile = 99";
    let best = |books: Books| books.configured(slo).aggregated("").load.remove(0).best_within_slo.unwrap();
    assert!(best(Books::of(waves(0, 1, 8, 100))).few_samples);
    assert_eq!(best(Books::of(waves(0, 1, 8, 100).chain(waves(HOUR, 50, 2, 100)))).concurrency, "2");
}

#[test]
fn the_wait_in_the_queue_counts_against_the_slo_but_another_backends_failure_does_not() {
    let late = || stream(0, &[1100, 1200]);
    let queued = late().with_attempt(|attempt| attempt.started = ms(1000));
    for (record, held) in [(queued, false), (late().after_failure_of("down", 1000), true)] {
        let books = Books::of([record]).configured("[slo]\nttft = '500ms'");
        for parameters in ["", "by=backend"] {
            let curve = books.aggregated(parameters).load.remove(0);
            assert_eq!((curve.levels[0].ttft_ms.p50, curve.levels[0].slo_held), (Some(ms(100)), Some(held)));
            assert_eq!(curve.best_within_slo.is_some(), held);
        }
    }
}

#[test]
fn the_first_of_a_burst_does_not_claim_the_throughput_of_those_that_missed() {
    let first = waves(0, 20, 1, 100);
    let books = Books::of(first.chain(waves(0, 20, 7, 900))).configured("[slo]\nttft = '500ms'");
    let curve = books.aggregated("").load.remove(0);
    assert_eq!((curve.levels[0].slo_attainment, curve.levels[0].slo_held), (Some(1.0), Some(false)));
    assert_eq!(curve.best_within_slo, None);
}
