//! Sides that share or repeat their prompts.

use super::*;
use crate::record::Digest;

/// A request, and whether its task passes.
pub(super) type Run = (Record, bool);

impl Books {
    /// Adds a task to `side` for each of `prompts`, `repeats` times. Its id is `side-prompt-repeat`.
    pub(super) fn running(
        mut self,
        side: &str,
        prompts: impl IntoIterator<Item = u64>,
        repeats: u64,
        mut run: impl FnMut(u64) -> Run,
    ) -> Self {
        for prompt in prompts {
            for repeat in 0..repeats {
                let id = format!("{side}-{prompt}-{repeat}");
                let (record, is_passed) = run(prompt);
                self.records.push(record.asking(prompt).in_task(&id).labelled("run", side));
                self.reported.push((id, if is_passed { Verdict::Success } else { Verdict::Failure }));
            }
        }
        self
    }
}

impl Record {
    fn asking(self, prompt: u64) -> Self {
        let hash = xxhash_rust::xxh3::xxh3_128(&prompt.to_le_bytes());
        Self { prompt_hash: Some(Digest(hash.to_le_bytes())), ..self }
    }
}

fn both(prompts: u64, repeats: u64, a: impl FnMut(u64) -> Run, b: impl FnMut(u64) -> Run) -> Books {
    Books::default().running("a", 0..prompts, repeats, a).running("b", 0..prompts, repeats, b)
}

fn passing(count: u64) -> impl Fn(u64) -> Run {
    move |prompt| (served(0), prompt < count)
}

fn starting_after(millis: u64) -> Run {
    (stream(0, &[millis, millis + 10]), true)
}

#[track_caller]
fn assert_difference(comparison: &Comparison, name: &str, expected: [f64; 2], tolerance: f64) {
    let difference = comparison.measure(name).difference;
    let found = [difference.low, difference.high].map(|bound| bound.unwrap().to_f64());
    let is_near = |end: usize| (found[end] - expected[end]).abs() <= tolerance * (expected[1] - expected[0]);
    assert!(is_near(0) && is_near(1), "{name}: {found:?}, not {expected:?}");
}

#[test]
fn repeats_of_twelve_prompts_are_twelve_samples() {
    let comparison = compared(&both(12, 20, passing(7), passing(9)));
    assert_eq!(comparison.paired, Some(Paired { prompts: 12, a_only: 0, b_only: 2 }));
    assert_eq!(kinds(&comparison.conclusions), ["no_clear_difference"]);
    assert_eq!((comparison.resampled, kinds(&comparison.warnings)), (Resampling::PairedPrompts, vec![]));
    // Wilson's interval for 7 of 12 is 0.26 to 0.85, and for 140 of 240 it is 0.50 to 0.66.
    assert!(comparison.measure("pass_rate").a.low.unwrap().to_f64() < 0.26);
}

#[test]
fn a_pass_rate_differs_where_mcnemars_exact_test_says_so() {
    // The last figure is scipy.stats.binomtest(gained, gained + lost).pvalue.
    for (gained, lost, p) in [
        (2, 0, 0.5),
        (7, 0, 0.0156),
        (8, 0, 0.0078),
        (12, 0, 0.0005),
        (9, 1, 0.0215),
        (11, 1, 0.0063),
        (13, 3, 0.0213),
        (15, 3, 0.0075),
        (30, 15, 0.0357),
        (36, 15, 0.0046),
    ] {
        let comparison =
            compared(&both(100, 1, passing(50), |prompt| (served(0), (lost..50 + gained).contains(&prompt))));
        let expected = if p < 0.01 { Finding::BBetter } else { Finding::NoClearDifference };
        assert_eq!(comparison.measure("pass_rate").finding, expected, "{gained} gained and {lost} lost");
        assert_eq!(comparison.paired, Some(Paired { prompts: 100, a_only: lost, b_only: gained }));
    }
}

#[test]
fn paired_intervals_agree_with_scipys() {
    let run = |ttft, cost: u64, is_passed| (starting_after(ttft).0.costing(&cost.to_string()), is_passed);
    let a = |i| run(100 + i * 37 % 100 * 5, 1 + i * 7 % 10, i % 10 < 6);
    let b = |i| run(90 + i * 37 % 100 * 5 + i * 13 % 61, 1 + i * 7 % 10 + i % 3, i % 10 < 7 && i % 50 != 0);
    let comparison = compared(&both(100, 1, a, b));
    // These are from scipy 1.17.1: bootstrap(data, statistic, paired=True, method="percentile", confidence_level=0.99,
    // n_resamples=50000, rng=1). The medians are numpy.percentile(x, 50, method="inverted_cdf").
    assert_difference(&comparison, "ttft_ms.p50", [-3.0, 42.0], 0.06);
    assert_difference(&comparison, "cost_per_successful_task_usd", [-1.1916, 1.6552], 0.06);
    // This is ttest_rel(b, a).confidence_interval(0.99).
    assert_difference(&comparison, "pass_rate", [-0.0090, 0.1690], 0.06);

    // So is this, for 12 prompts that all pass, where a plain bootstrap is a fifth too narrow.
    let few = compared(&both(12, 3, |i| (a(i).0, true), |i| (b(i).0, true)));
    assert_difference(&few, "cost_per_successful_task_usd", [0.2354, 1.7646], 0.06);
}

#[test]
fn few_units_widen_an_interval_as_students_distribution_does() {
    // These are scipy.stats.t.ppf(0.995, n - 1) / scipy.stats.norm.ppf(0.995) * sqrt(n / (n - 1)).
    for (units, factor) in [(5, 1.9984), (12, 1.2594), (100, 1.0248)] {
        assert!((intervals::small_sample_factor(units) / factor - 1.0).abs() < 0.003, "{units}");
    }
}

#[test]
fn a_small_delay_on_every_prompt_shows_although_prompts_differ_far_more() {
    let delayed = |delay: u64| move |prompt: u64| starting_after(100 + prompt % 30 * 30 + delay);
    let paired = compared(&both(30, 1, delayed(0), delayed(40)));
    assert_eq!(paired.measure("ttft_ms.p50").finding, Finding::ABetter);
    assert!(
        paired.regressions().any(|measure| measure.describe().starts_with("ttft_ms.p50: A has 520 and B has 560 (+40"))
    );

    let apart = compared(&Books::default().running("a", 0..30, 1, delayed(0)).running("b", 30..60, 1, delayed(40)));
    assert_eq!((apart.paired, apart.resampled), (None, Resampling::Requests));
    assert_eq!(kinds(&apart.conclusions), ["no_clear_difference"]);
    assert_eq!(kinds(&apart.warnings), ["different_prompts"]);
}

#[test]
fn prompts_stay_paired_where_they_share_units() {
    let comparison = compared(&both(1000, 1, passing(500), passing(515)));
    assert_eq!(comparison.measure("pass_rate").finding, Finding::BBetter);
    assert_eq!(comparison.paired, Some(Paired { prompts: 1000, a_only: 0, b_only: 15 }));
    assert_eq!(comparison.measure(measures::COST).a.value, Some(Amount::Money(usd("2"))));
}

#[test]
fn repeats_are_one_sample_also_where_the_sides_ran_different_prompts() {
    let comparison =
        compared(&Books::default().running("a", 0..12, 20, passing(6)).running("b", 12..24, 20, passing(21)));
    assert_eq!((comparison.paired, comparison.resampled), (None, Resampling::Prompts));
    assert_eq!(kinds(&comparison.conclusions), ["no_clear_difference"]);
}

#[test]
fn errors_that_strike_every_prompt_alike_are_found_among_twelve() {
    let mut sent = 0;
    let flaky = |_| {
        sent += 1;
        if sent % 5 == 0 { (stream(0, &[]).ending(Outcome::UpstreamError, 5), false) } else { (served(0), true) }
    };
    let comparison = compared(&both(12, 20, passing(12), flaky));
    assert_eq!(comparison.measure("error_rate").finding, Finding::ABetter);
    assert_eq!(comparison.paired, Some(Paired { prompts: 12, a_only: 0, b_only: 0 }));
}

#[test]
fn a_side_gains_nothing_by_repeating_or_choosing_its_easy_prompts() {
    let run = |prompt| (starting_after(if prompt < 20 { 100 } else { 900 }).0, prompt < 20);
    let a = || Books::default().running("a", 0..50, 1, run);
    for (books, warnings) in [
        (a().running("b", 0..20, 9, run).running("b", 20..50, 1, run), vec![]),
        (a().running("b", 0..40, 1, run), vec!["unshared_prompts"]),
    ] {
        let comparison = compared(&books);
        assert_eq!(kinds(&comparison.warnings), warnings);
        for measure in &comparison.measures {
            let [a, b] = [measure.a, measure.b].map(|side| side.value.unwrap().to_f64());
            // A percentile of many samples is within 1%.
            assert!((a - b).abs() <= a / 100.0, "{measure:?}");
        }
    }
    assert_eq!(compared(&a().running("b", 0..39, 1, run)).paired, None);
}

#[test]
fn solving_a_slow_prompt_does_not_make_a_side_slower() {
    let solving = |count| move |prompt| (starting_after(100 + prompt * 100).0, prompt < count);
    let comparison = compared(&both(40, 1, solving(15), solving(40)));
    assert_eq!(comparison.measure("task_duration_ms.p50").difference.value, Some(Amount::Number(0.0)));
    assert_eq!(comparison.regressions().count(), 0);
}

#[test]
fn failures_whose_prompt_was_never_read_still_count() {
    let mut books = both(20, 1, passing(20), passing(20));
    let refused = || Record { attempts: vec![], ..stream(0, &[]).ending(Outcome::Overloaded, 1) }.labelled("run", "b");
    books.records.extend((0..20).map(|_| refused()));
    assert_eq!(compared(&books).measure("error_rate").b.value, Some(Amount::Number(0.5)));
}

#[test]
fn a_tasks_prompt_is_that_of_its_first_request() {
    let mut books = both(10, 1, passing(10), passing(9));
    for (side, first) in [("a", 100_u64), ("b", 200)] {
        let later = |prompt: u64| {
            served(500).asking(first + prompt).in_task(&format!("{side}-{prompt}-0")).labelled("run", side)
        };
        books.records.extend((0..10).map(later));
    }
    assert_eq!(compared(&books).paired, Some(Paired { prompts: 10, a_only: 1, b_only: 0 }));
}

#[test]
fn a_prompt_flips_by_most_of_its_repeats_and_losses_are_listed_first() {
    let passing_times = |times: [u64; 4]| {
        let mut sent = 0;
        move |prompt: u64| {
            sent += 1;
            (served(0), (sent - 1) % 4 < times[prompt as usize])
        }
    };
    let comparison = compared(&both(4, 4, passing_times([0, 3, 4, 2]), passing_times([4, 2, 3, 0])));
    let flips = comparison.flipped.iter().map(|flip| (flip.passed_by, flip.a.passed, flip.b.passed, flip.b.repeats));
    assert_eq!(Vec::from_iter(flips), [("a", 3, 2, 4), ("b", 0, 4, 4)]);
}

#[test]
fn a_handful_of_prompts_gives_times_for_those_alone_and_no_pass_rate() {
    let comparison = compared(&both(3, 20, passing(1), |prompt| (starting_after(500).0, prompt < 2)));
    assert_eq!((kinds(&comparison.warnings), comparison.resampled), (vec!["few_prompts"], Resampling::Requests));
    assert_eq!(comparison.measure("ttft_ms.p50").finding, Finding::ABetter);
    for name in ["pass_rate", measures::COST] {
        assert_eq!(comparison.measure(name).finding, Finding::TooFewSamples, "{name}");
    }
}

#[test]
fn hourly_backends_that_were_tested_in_turns_are_judged_without_idle_time() {
    let on = |backend: &'static str, cost| {
        move |_| (served(0).hourly(cost).with_attempt(|attempt| attempt.backend = backend.into()), true)
    };
    let books = both(10, 1, on("a", "3"), on("b", "1")).idling("a", 0, "10").idling("b", 0, "150");
    let comparison = compared(&Books { extra_costs: vec![("a-0-0", usd("10"))], ..books });
    let costs = |name| [comparison.measure(name).a.value, comparison.measure(name).b.value];
    assert_eq!(costs(measures::COST), ["5", "16"].map(|cost| Some(Amount::Money(usd(cost)))));
    assert_eq!(costs(measures::COST_WITHOUT_IDLE), ["4", "1"].map(|cost| Some(Amount::Money(usd(cost)))));
    assert_eq!([comparison.a.idle_share, comparison.b.idle_share], [Some(0.2), Some(0.9375)]);
    assert_eq!(kinds(&comparison.conclusions), ["b_better", "idle_cost"]);
    assert!(comparison.conclusions[1].message.ends_with("With it, A is cheaper."));
    assert_eq!(comparison.regressions().count(), 0);
    assert!(render(&comparison, Format::Table).unwrap().lines().all(|line| line.chars().count() <= 100));
}

#[test]
fn an_extra_cost_counts_as_it_does_in_a_report() {
    let books = Books { extra_costs: vec![("b-0-0", usd("30"))], ..both(10, 1, passing(10), passing(10)) };
    let comparison = compared(&books);
    let cost = comparison.measure(measures::COST).b;
    assert_eq!(cost.value, books.group("where=label.run=b").cost_per_successful_task_usd.map(Amount::Money));
    assert!(cost.high.unwrap().to_f64() > 4.0, "{cost:?}");
    assert!(!render(&comparison, Format::Table).unwrap().contains("idle"));
}
