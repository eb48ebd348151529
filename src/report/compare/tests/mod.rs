mod prompts;
mod simulation;

use super::*;
use crate::{
    record::{Outcome, Record, UsageSource, Verdict},
    report::{
        Format, render,
        tests::{Books, DAY, ms, query, served, stream, usd},
    },
};

fn compared(books: &Books) -> Comparison {
    compared_by(books, "label.run", "")
}

/// Values `a` and `b`, with the window and filter of `parameters`.
fn compared_by(books: &Books, by: &str, parameters: &str) -> Comparison {
    let Query { window, filter, .. } = query(parameters);
    let spec = ComparisonSpec { window, filter, by: by.parse().unwrap(), values: ["a".into(), "b".into()] };
    let (names, tasks, requests) = books.summaries(&spec.query());
    let sample = |units: Option<&[TagMap<usize>; 2]>| {
        let mut sampler = Sampler::new(&books.config, &spec, !books.idle.is_empty(), units);
        tasks.iter().for_each(|task| sampler.add_task(&names, task));
        if let Some(arrivals) = sampler.warmup_scan_range() {
            let (names, _, all) = books.summaries(&query(""));
            let searched = all.iter().filter(|(request, _)| arrivals.contains(&request.arrived_at));
            searched.for_each(|(request, _)| sampler.scan_for_warmup(&names, request));
        }
        sampler.add_deferred_tasks();
        requests.iter().for_each(|(request, gaps)| sampler.add_request(&names, request, gaps));
        sampler.finish(&books.idle)
    };
    Comparison::new(&spec, sample(None), |units| Ok(sample(Some(units)))).unwrap()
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

    fn not_comparable(&self) -> Vec<&str> {
        let withheld =
            self.measures.iter().filter(|measure| measure.is_decisive && measure.finding == Finding::NotComparable);
        withheld.inspect(|measure| assert_eq!(measure.difference.value, None)).map(|measure| measure.name).collect()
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
    assert_eq!(comparison.measure("longest_silence_ms.p50").finding, Finding::ABetter);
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
    assert_eq!(rounded(shares::wilson(0.0, 10.0)), [0.0, 399.0]);
    assert_eq!(rounded(shares::wilson(0.5, 100.0)), [375.0, 625.0]);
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
    assert_eq!((a.warmup_tasks, b.warmup_tasks), (2, 0));
    assert_eq!((b.warmup_requests, b.group.requests, a.group.ttft_ms.p99), (0, 6, b.group.ttft_ms.p99));
    assert_eq!(kinds(&conclusions), ["no_clear_difference"]);
}

#[test]
fn each_kind_of_different_work_is_warned_of() {
    type Change = fn(&mut Record);
    let cases: [(&str, Change); 8] = [
        ("prompt_size", |record| record.attempts[0].usage.input = Some(12)),
        ("output_limit", |record| record.sampling.max_tokens = Some(64)),
        ("output_size", |record| (record.attempts[0].usage.output, record.token_events) = (Some(9), 9)),
        ("sampling", |record| record.sampling.temperature = Some(0.7)),
        ("served_model", |record| record.attempts[0].served_model = Some("m-int4".into())),
        ("streaming", |record| record.streamed = false),
        ("concurrency", |record| record.attempts[0].concurrency = 8),
        ("tokens_per_event", |record| record.token_events = 1),
    ];
    for (kind, change) in cases {
        assert_eq!(kinds(&compared(&runs(1, served, |index| served(index).changed(change))).warnings), [kind]);
    }
}

#[test]
fn a_task_with_one_warm_up_request_is_left_out_and_its_time_is_idle() {
    let call = |at, task: &str| served(at).in_task(task).labelled("run", "a").hourly("1");
    let books = Books::of([
        call(0, "warm").labelled("warmup", "true").hourly("3"),
        call(DAY, "warm"),
        call(DAY, "real").labelled("warmup", "false"),
        call(DAY + 1, "real"),
        served(DAY).labelled("run", "b"),
    ]);
    let books = books.idling("a", DAY, "12");
    for (window, warmup_requests, cost) in [("", 1, "18"), ("since=2026-03-02", 0, "15")] {
        let Comparison { a, notes, .. } = compared_by(&books, "label.run", window);
        assert_eq!((a.warmup_requests, a.warmup_tasks, a.mixed_tasks), (warmup_requests, 1, 0));
        assert_eq!((a.group.requests, a.group.tasks.success, notes.len()), (3, 1, 1));
        assert_eq!(a.group.cost_per_successful_task_usd, Some(usd(cost)));
    }
}

#[test]
fn a_side_does_not_win_because_its_failed_tasks_called_another_model() {
    let mut books = Books::default();
    for index in 0..40 {
        let [small, large] = ["small", "large"].map(|name| format!("{name}{index}"));
        let calls = [served(0).of_model("a").in_task(&small), served(0).of_model("b").in_task(&large)];
        books.records.extend(calls);
        if index >= 12 {
            books.records.extend(["a", "rescuer"].map(|model| served(1).of_model(model).in_task(&small)));
            books.reported.push((small, Verdict::Failure));
        }
        books.reported.extend((index >= 20).then_some((large, Verdict::Failure)));
    }
    let comparison = compared_by(&books, "model", "");
    assert_eq!((comparison.a.mixed_tasks, comparison.b.mixed_tasks), (28, 0));
    assert_eq!(comparison.not_comparable(), ["pass_rate", "task_duration_ms.p50", "cost_per_successful_task_usd"]);
    assert_eq!(kinds(&comparison.conclusions), ["no_clear_difference"]);
    assert_eq!(kinds(&comparison.notes), ["mixed_tasks", "inferred_verdicts"]);
    assert!(comparison.notes[0].message.starts_with("28 tasks (28 failed) of A had"));
}

#[test]
fn failures_without_a_served_model_leave_no_finding_on_failing() {
    let answered = |model: &str| served(0).with_attempt(|attempt| attempt.served_model = Some(model.into()));
    let failed =
        |cost| stream(0, &[]).ending(Outcome::UpstreamError, 5).costing(cost).with_attempt(|it| it.served_model = None);
    let mut books = Books::of(["a", "b"].repeat(10).into_iter().map(|model| answered(model).labelled("run", model)))
        .configured("[slo]\nttft = '1s'");
    books.records.extend([failed("0").labelled("warmup", "true"), failed("0").of_model("other")]);
    let compare = |books: &Books| compared_by(books, "served_model", "where=model=m");
    assert!(compare(&books).not_comparable().is_empty() && compare(&books).warnings.is_empty());

    books.records.extend([failed("0"), failed("0").labelled("run", "b")]);
    let comparison = compare(&books);
    assert_eq!((comparison.unattributed_requests, kinds(&comparison.warnings)), (2, vec!["unattributed_requests"]));
    assert_eq!(comparison.not_comparable(), ["error_rate", "no_first_token_share", "slo_attainment", "pass_rate"]);
    assert_eq!(compared_by(&books, "label.run", "where=served_model=a&where=served_model=b").unattributed_requests, 1);
    assert_eq!(compared(&books).unattributed_requests, 0);

    books.records.push(failed("1"));
    assert_eq!(compare(&books).measure("cost_per_successful_task_usd").finding, Finding::NotComparable);
}

#[test]
fn failing_fast_is_not_being_fast() {
    let flaky = |index| if index % 5 == 0 { served(0) } else { stream(0, &[]).ending(Outcome::UpstreamError, 2) };
    let comparison = compared(&runs(30, served, flaky));
    for name in ["total_ms.p50", "task_duration_ms.p50"] {
        let measure = comparison.measure(name);
        assert_eq!((measure.b.value, measure.finding), (Some(Amount::Number(200.0)), Finding::NoClearDifference));
    }
    assert_eq!(kinds(&comparison.conclusions), ["a_better"]);
}

#[test]
fn a_ratio_needs_ten_on_each_side() {
    for (count, finding) in [(9, Finding::TooFewSamples), (10, Finding::ABetter)] {
        let comparison = compared(&runs(count, served, |_| stream(0, &[100, 900]).costing("5")));
        for name in ["request_tokens_per_s", "cost_per_successful_task_usd"] {
            assert_eq!(comparison.measure(name).finding, finding, "{name}");
        }
    }
}

#[test]
fn tasks_are_not_compared_while_the_failures_may_still_be_open() {
    let task = |index: u64| if index == 0 { "failing".to_owned() } else { format!("task-{index}") };
    let with_one_open = |count| {
        let books = runs(count, |index| served(index).costing("3"), |index| served(index).in_task(&task(index)));
        compared(&Books { open: vec!["failing"], ..books })
    };
    let (few, many) = (with_one_open(20), with_one_open(60));
    assert_eq!(few.not_comparable(), ["pass_rate", "task_duration_ms.p50", "cost_per_successful_task_usd"]);
    assert_eq!(
        (kinds(&few.notes), kinds(&many.notes), many.not_comparable()),
        (vec!["open_tasks", "inferred_verdicts"], vec!["inferred_verdicts"], vec![])
    );
}

#[test]
fn a_cached_count_that_was_not_reported_is_not_none_cached() {
    let cached = |count| move |index| served(index).with_attempt(|attempt| attempt.usage.cached_input = count);
    let unknown = compared(&runs(1, cached(None), cached(Some(5))));
    assert_eq!((unknown.a.group.cached_input_tokens, kinds(&unknown.warnings)), (None, vec![]));
    assert_eq!(kinds(&compared(&runs(1, cached(Some(0)), cached(Some(5)))).warnings), ["cached_share"]);
}

#[test]
fn a_stream_that_freezes_for_good_is_not_smoother_than_one_that_pauses() {
    let pauses = |index| stream(index, &[10, 20, 620, 630]);
    let freezes = |index| stream(index, &[10, 20, 30]).ending(Outcome::Cancelled, 3530);
    let comparison = compared(&runs(10, pauses, freezes));
    assert_eq!(comparison.measure("longest_silence_ms.p50").finding, Finding::ABetter);
    let Group { max_gap_ms, longest_silence_ms, .. } = comparison.b.group;
    assert_eq!([max_gap_ms.p50, longest_silence_ms.p50].map(|time| time.unwrap().micros()), [10_000, 3_500_000]);
}

#[test]
fn reported_verdicts_are_not_compared_with_inferred_ones_nor_counts_with_estimates() {
    let judged = runs(1, |index| served(index).in_task("t"), served).reporting("t", Verdict::Success);
    let comparison = compared(&judged);
    assert_eq!(
        (kinds(&comparison.notes), comparison.not_comparable().len()),
        (vec!["verdict_sources", "inferred_verdicts"], 3)
    );
    let guessed = |index| served(index).with_attempt(|attempt| attempt.usage_source = UsageSource::Estimated);
    let comparison = compared(&runs(1, served, guessed));
    assert_eq!(kinds(&comparison.notes), ["estimated_cost", "estimated_output", "inferred_verdicts"]);
    assert_eq!(comparison.not_comparable(), ["request_tokens_per_s", "cost_per_successful_task_usd"]);

    let hourly = |index| guessed(index).hourly("1").with_attempt(|attempt| attempt.usage.output = Some(9));
    let comparison = compared(&runs(1, served, hourly));
    assert_eq!(
        (kinds(&comparison.notes), kinds(&comparison.warnings)),
        (vec!["estimated_output", "inferred_verdicts"], vec![])
    );
    assert_eq!(comparison.not_comparable(), ["request_tokens_per_s"]);
}

#[test]
fn a_slow_warm_up_does_not_make_an_hourly_backend_cheaper() {
    let on =
        |backend: &str, cost| served(0).of_model(backend).with_attempt(|it| it.backend = backend.into()).hourly(cost);
    let warm_ups = [on("a", "30"), on("b", "1")].map(|record| record.labelled("warmup", "true"));
    let books = Books::of((0..10).flat_map(|_| [on("a", "1"), on("b", "1")]).chain(warm_ups));
    let Comparison { a, b, .. } = compared_by(&books.idling("a", 0, "60").idling("b", 0, "89"), "model", "");
    assert_eq!([a, b].map(|side| side.group.cost_per_successful_task_usd), [Some(usd("10")); 2]);
}

#[test]
fn naming_a_backend_hides_neither_a_full_queue_nor_the_wait_in_it() {
    let turned_away = |outcome| Record { attempts: vec![], ..stream(0, &[]).ending(outcome, 1) }.labelled("run", "a");
    let mut books = runs(5, |index| served(index).with_attempt(|attempt| attempt.started = ms(90)), served);
    books.records.push(turned_away(Outcome::Refused));
    assert_eq!(kinds(&compared_by(&books, "label.run", "where=backend=a").warnings), ["wait_before_dispatch"]);
    assert!(compared(&books).warnings.is_empty());
    books.records.push(turned_away(Outcome::Overloaded));
    for filter in ["where=backend=a", "where=concurrency=1"] {
        let comparison = compared_by(&books, "label.run", filter);
        assert!(comparison.unattributed_requests == 1 && comparison.not_comparable().contains(&"error_rate"));
    }
}
