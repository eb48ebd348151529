use super::*;
use crate::{
    record::{Outcome, Record, Verdict},
    report::{
        Format, render,
        tests::{Books, query, served, stream, usd},
    },
};

fn compared(books: &Books) -> Comparison {
    let (window, by) = (query("").window, "label.run".parse().unwrap());
    let question = Question { window, filter: Filter::default(), by, values: ["a".into(), "b".into()] };
    let (names, tasks, requests) = books.summaries(&question.query());
    let mut sampling = Sampling::new(&books.config, &question, !books.idle.is_empty());
    tasks.iter().for_each(|task| sampling.task(&names, task));
    requests.iter().for_each(|(request, gaps)| sampling.request(&names, request, gaps));
    Comparison::new(&question, sampling.finish(&books.idle), Vec::new())
}

/// `count` requests on each side.
fn runs(count: u64, mut a: impl FnMut(u64) -> Record, mut b: impl FnMut(u64) -> Record) -> Books {
    Books::of((0..count).flat_map(|index| [a(index).labelled("run", "a"), b(index).labelled("run", "b")]))
}

/// 500 tokens, each up to 2 ms off its time.
fn paced(seed: u64, time_of: impl Fn(u64) -> u64) -> Record {
    let mut random = fastrand::Rng::with_seed(seed);
    stream(seed * 10_000, &(0..500).map(|token| time_of(token) + random.u64(0..3)).collect::<Vec<_>>())
}

impl Comparison {
    fn measure(&self, name: &str) -> &Measure {
        self.measures.iter().find(|measure| measure.name == name).unwrap()
    }
}

fn kinds(notes: &[Note]) -> Vec<&str> {
    notes.iter().map(|note| note.kind).collect()
}

#[test]
fn a_fast_starter_and_a_late_burster_are_told_apart_at_equal_throughput() {
    let comparison =
        compared(&runs(10, |seed| paced(seed, |token| 300 + 15 * token), |seed| paced(seed, |token| 3000 + 9 * token)));
    assert_eq!(comparison.measure("ttft_ms.p50").finding, Finding::ABetter);
    assert_eq!(comparison.measure("itl_ms.p50").finding, Finding::BBetter);
    assert_eq!(comparison.measure("ttft_ms.p95").finding, Finding::TooFewSamples);
    assert_eq!(kinds(&comparison.conclusions), ["a_better", "b_better", "equal_throughput"]);
    assert!(comparison.warnings.is_empty());
    assert!(render(&comparison, Format::Table).unwrap().lines().all(|line| line.chars().count() <= 100));
}

#[test]
fn one_stall_is_told_from_a_smooth_stream_of_the_same_length() {
    let stalling = |seed| paced(seed, |token| 300 + 14 * token + if token < 250 { 0 } else { 499 });
    let comparison = compared(&runs(10, |seed| paced(seed, |token| 300 + 15 * token), stalling));
    assert_eq!(comparison.measure("max_gap_ms.p50").finding, Finding::ABetter);
    for same in ["ttft_ms.p50", "tpot_ms.p50", "total_ms.p50", "request_tokens_per_s"] {
        assert_eq!(comparison.measure(same).finding, Finding::NoClearDifference, "{same}");
    }
    assert!(kinds(&comparison.conclusions).contains(&"equal_throughput"));
}

#[test]
fn like_setups_seldom_differ_although_each_streams_gaps_go_together() {
    let noisy = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (first, pace) = (random.u64(200..400), random.u64(10..30));
        stream(0, &(0..40).map(|token| first + pace * token).collect::<Vec<_>>())
    };
    let trials = (0..12)
        .map(|trial| compared(&runs(12, |index| noisy(trial * 100 + index), |index| noisy(trial * 100 + 50 + index))));
    assert!(trials.filter(|trial| kinds(&trial.conclusions) == ["no_clear_difference"]).count() >= 11);
}

#[test]
fn pooled_requests_give_the_interval_that_theory_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let comparison = compared(&runs(2500, |_| stream(0, &[random.u64(0..2000)]), served));
    let ttft = comparison.measure("ttft_ms.p50").a;
    let width = ttft.high.unwrap().to_f64() - ttft.low.unwrap().to_f64();
    // The median of n uniform samples has a standard error of range / (2 sqrt n): 20 ms, so 103 ms at 99%.
    assert!((70.0..140.0).contains(&width), "{width}");
    assert_eq!(ttft.value.map(Amount::to_f64), comparison.a.group.ttft_ms.p50.map(|time| time.millis()));
}

#[test]
fn shares_have_wilsons_and_newcombes_intervals() {
    let rounded = |ends: [f64; 2]| ends.map(|end| (end * 1000.0).round());
    assert_eq!(rounded(intervals::of_share(0, 10)), [0.0, 399.0]);
    assert_eq!(rounded(intervals::of_share(50, 100)), [375.0, 625.0]);
    let failing = |index| if index % 2 == 0 { stream(index, &[]).ending(Outcome::Timeout, 900) } else { served(index) };
    let finding = |count| compared(&runs(count, served, failing)).measure("error_rate").finding;
    assert_eq!([4, 6, 40].map(finding), [Finding::TooFewSamples, Finding::NoClearDifference, Finding::ABetter]);
}

#[test]
fn a_cheap_flaky_model_is_dearer_for_each_success() {
    let mut books = runs(60, |index| served(0).in_task(&index.to_string()), |_| served(0).costing("1.5"));
    books.reported.extend((0..40).map(|index| (index.to_string(), Verdict::Failure)));
    let comparison = compared(&books);
    let cost = comparison.measure("cost_per_successful_task_usd");
    assert_eq!((cost.finding, cost.difference.value), (Finding::BBetter, Some(Amount::Money(usd("-1.5")))));
    assert_eq!(comparison.measure("pass_rate").finding, Finding::BBetter);

    books.records.push(served(0).labelled("run", "b").unpriced());
    assert_eq!(compared(&books).measure("cost_per_successful_task_usd").finding, Finding::CostIncomplete);
}

#[test]
fn warm_up_requests_are_left_out_and_counted() {
    let mut books = runs(6, served, |index| served(index).labelled("warmup", if index < 3 { "false" } else { "no" }));
    books.records.extend([0, 1].map(|_| stream(0, &[9000]).labelled("run", "a").labelled("warmup", "true")));
    let Comparison { a, b, conclusions, .. } = compared(&books);
    assert_eq!((a.warmup_requests, a.group.requests, a.group.tasks.success), (2, 6, 6));
    assert_eq!((b.warmup_requests, b.group.requests, a.group.ttft_ms.p99), (0, 6, b.group.ttft_ms.p99));
    assert_eq!(kinds(&conclusions), ["no_clear_difference"]);
}

#[test]
fn each_kind_of_different_work_is_warned_of() {
    type Change = fn(&mut Record);
    let cases: [(&str, Change); 9] = [
        ("prompt_size", |record| record.attempts[0].usage.input = Some(12)),
        ("output_limit", |record| record.sampling.max_tokens = Some(64)),
        ("output_size", |record| (record.attempts[0].usage.output, record.token_events) = (Some(9), 9)),
        ("sampling", |record| record.sampling.temperature = Some(0.7)),
        ("served_model", |record| record.attempts[0].served_model = Some("m-int4".into())),
        ("streaming", |record| record.streamed = false),
        ("concurrency", |record| record.attempts[0].concurrency = 8),
        ("cached_share", |record| record.attempts[0].usage.cached_input = Some(5)),
        ("tokens_per_event", |record| record.token_events = 1),
    ];
    for (kind, change) in cases {
        assert_eq!(kinds(&compared(&runs(1, served, |index| served(index).changed(change))).warnings), [kind]);
    }
}
