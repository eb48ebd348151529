//! What falls in a window, and in which group.

use super::*;
use crate::report::{TaskCounts, grouping::MAX_GROUPS};

fn requests_and_tasks(group: &Group) -> String {
    format!("{} {}", group.requests, group.tasks.settled())
}

#[test]
fn without_by_there_is_one_group_even_of_nothing() {
    let group = Books::default().group("");
    assert_eq!((group.key.len(), group.requests, group.error_rate), (0, 0, None));
    assert_eq!((group.ttft_ms.p50, group.output_tokens_per_s, group.cost_usd), (None, None, None));
    assert!(Books::default().aggregated("by=model").groups.is_empty());
}

#[test]
fn requests_fall_in_a_window_by_arrival_and_tasks_whole_by_their_end() {
    let books = Books::of([served(DAY - 5000).in_task("t"), served(DAY - 100).in_task("t")]);
    let (first, second) = (books.group("until=2026-03-02"), books.group("since=2026-03-02"));
    assert_eq!((first.requests, first.cost_usd, first.task_cost_usd), (2, Some(usd("2")), None));
    assert_eq!((second.requests, second.cost_usd, second.task_cost_usd), (0, None, Some(usd("2"))));
    assert_eq!((first.tasks, second.tasks.success), (TaskCounts::default(), 1));
    assert_eq!(books.each("by=day", requests_and_tasks), ["2026-03-01: 2 0", "2026-03-02: 0 1"]);
}

#[test]
fn rates_divide_by_the_time_from_a_groups_first_arrival_to_its_last_ending() {
    let books = Books::of([stream(0, &[1000, 4000]), stream(1000, &[1, 2]), stream(HOUR, &[500]).of_model("z")]);
    assert_eq!(books.each("by=model", |group| group.output_tokens_per_s.unwrap()), ["m: 1", "z: 2"]);
    assert_eq!(books.each("by=model", |group| group.successes_per_hour.unwrap().round()), ["m: 1800", "z: 7200"]);
}

#[test]
fn a_task_whose_requests_differ_is_mixed_and_a_missing_value_is_none() {
    let books = Books::of([
        served(0).in_task("both").labelled("run", "1"),
        served(1).in_task("both").of_model("z"),
        served(2).in_task("one").labelled("run", "1"),
        served(3).changed(|record| record.model = None),
    ]);
    assert_eq!(books.each("by=model", requests_and_tasks), ["m: 2 1", "z: 1 0", "(mixed): 0 1", "(none): 1 1"]);
    assert_eq!(books.each("by=label.run", requests_and_tasks), ["1: 2 1", "(mixed): 0 1", "(none): 2 1"]);
    assert_eq!(books.group("where=model=(mixed)").task_cost_usd, Some(usd("2")));
    assert_eq!(books.each("by=tenant,api", requests_and_tasks), ["(none) / chat: 4 3"]);
}

#[test]
fn a_try_that_got_no_answer_does_not_make_the_served_model_mixed() {
    let failed = stream(0, &[]).ending(Outcome::UpstreamError, 5).with_attempt(|attempt| attempt.served_model = None);
    let books = Books::of([failed.in_task("t"), served(10).in_task("t")]);
    assert_eq!(books.each("by=served_model", requests_and_tasks), ["m: 1 1", "(none): 1 0"]);
}

#[test]
fn by_backend_a_fallback_is_not_blamed_for_the_backend_before_it() {
    let refused = stream(9000, &[]).ending(Outcome::Refused, 1).changed(|record| record.attempts.clear());
    let books = Books::of([stream(0, &[5100, 5200]).after_failure_of("down", 5000), refused]);
    let [fallback, down, mixed, none] = books.aggregated("by=backend").groups.try_into().unwrap();
    assert_eq!([&fallback, &down, &mixed, &none].map(Group::name), ["a", "down", "(mixed)", "(none)"]);
    assert_eq!((fallback.ttft_ms.p50, fallback.first_answer_ms.p50), (Some(ms(100)), Some(ms(100))));
    assert_eq!((fallback.total_ms.p50, fallback.error_rate, fallback.itl_ms.count), (Some(ms(200)), Some(0.0), 1));
    assert_eq!((fallback.cost_usd, fallback.wasted_cost_usd), (Some(usd("1")), Some(Usd::ZERO)));
    assert_eq!((down.no_first_token_ms.p50, down.error_rate, down.itl_ms.count), (Some(ms(5000)), Some(1.0), 0));
    assert_eq!((down.cost_usd, down.wasted_cost_usd), (Some(usd("2")), Some(usd("2"))));
    assert_eq!((mixed.tasks.success, none.requests, none.errors), (1, 1, 1));

    assert_eq!(Group { key: down.key.clone(), ..books.group("where=backend=down") }, down);
    let whole = books.group("where=served_model=m");
    assert_eq!((whole.requests, whole.ttft_ms.p50, whole.cost_usd), (1, Some(ms(5100)), Some(usd("3"))));
}

#[test]
fn numbers_are_grouped_in_bands_in_order_of_size() {
    let sized = |input, cached, concurrency| {
        served(0).with_attempt(|attempt| {
            (attempt.usage.input, attempt.usage.cached_input, attempt.concurrency) = (input, cached, concurrency);
        })
    };
    let books = Books::of([sized(Some(16_000), Some(15_900), 17), sized(Some(3999), None, 4), sized(None, None, 5)]);
    let names = |by: &str| books.aggregated(by).groups.iter().map(Group::name).collect::<Vec<_>>();
    assert_eq!(names("by=prompt_size"), ["1k-4k", "16k-64k", "(none)"]);
    assert_eq!(names("by=uncached_prompt_size"), ["0-250", "1k-4k", "(none)"]);
    assert_eq!(names("by=concurrency"), ["3-4", "5-8", "17-32"]);
}

#[test]
fn conditions_on_one_dimension_are_alternatives_and_on_two_must_both_hold() {
    let books = Books::of([
        served(0).labelled("team", "x"),
        served(31 * DAY).of_model("y").labelled("team", "x"),
        served(1).of_model("z"),
    ]);
    let cases = [
        ("where=model=m&where=model=z", 2),
        ("where=model=m&where=model=z&where=label.team=x", 1),
        ("where=label.team=(none)", 1),
        ("where=month=2026-04", 1),
        ("where=day=2026-03-01&where=task_source=own", 2),
        ("where=model=absent", 0),
    ];
    for (parameters, count) in cases {
        let (group, filter) = (books.group(parameters), query(parameters).filter);
        let requests = books.records.iter().filter(|record| filter.matches_request(record)).count();
        let tasks = books.tasks().iter().filter(|task| filter.matches_task(task)).count();
        assert_eq!([group.requests, group.tasks.success, requests as u64, tasks as u64], [count; 4], "{parameters}");
    }
}

#[test]
fn whole_numbers_sort_by_size_and_before_other_values() {
    let labelled = ["b", "16", "2", "1a"].map(|users| served(0).labelled("users", users));
    let counted = Books::of(labelled.into_iter().chain([served(1)])).aggregated("by=label.users");
    assert_eq!(counted.groups.iter().map(Group::name).collect::<Vec<_>>(), ["2", "16", "1a", "b", "(none)"]);
}

#[test]
fn groups_past_the_limit_are_counted_together() {
    let books = Books::of((0..MAX_GROUPS as u64 + 5).map(|index| served(index).labelled("user", &index.to_string())));
    let counted = books.aggregated("by=label.user");
    assert_eq!((counted.groups.len(), counted.total.requests), (MAX_GROUPS + 1, MAX_GROUPS as u64 + 5));
    assert_eq!(counted.groups.last().map(|other| (other.name(), other.requests)), Some(("(other)".into(), 5)));
}

#[test]
fn a_series_runs_from_the_first_request_and_keeps_its_quiet_steps() {
    let failed = stream(25 * 60_000, &[]).ending(Outcome::Timeout, 10);
    let books = Books::of([served(20 * 60_000 + 5).hourly("1"), failed]).idling("a", 30 * 60_000, "3");
    let series = books.aggregated("until=2026-03-01T01:00:00Z").series;
    assert_eq!((series.step, series.points.len(), series.points[0].at), (ms(30_000), 80, at(20 * 60_000)));
    let [first, quiet, failure, idle] = [0, 1, 10, 20].map(|index| &series.points[index]);
    assert_eq!((first.requests, first.ttft_ms.p50, quiet.requests, quiet.cost_usd), (1, Some(ms(100)), 0, None));
    assert_eq!((failure.errors, failure.wasted_cost_usd, idle.idle_cost_usd), (1, Some(usd("1")), usd("1.5")));
}

#[test]
fn mixed_tasks_are_counted_wherever_their_requests_are_shown() {
    let call = |task, model| served(0).in_task(task).of_model(model).labelled("step", model);
    let pairs = ["lost", "won", "open"].into_iter().flat_map(|task| ["m", "m", "z"].map(|model| call(task, model)));
    let books = Books { open: vec!["open"], ..Books::of(pairs.chain([call("alone", "y")])) };
    let books = books.reporting("lost", Verdict::Failure);
    for parameters in ["by=model", "where=model=m", "where=label.step=z", "by=api&where=model=z"] {
        let note = books.aggregated(parameters).mixed.note(false).unwrap();
        assert!(note.kind == "mixed_tasks" && note.message.starts_with("2 tasks (1 failed) "), "{parameters}");
    }
    for parameters in ["", "by=api", "where=model=y"] {
        assert_eq!(books.aggregated(parameters).mixed.note(false), None, "{parameters}");
    }
}

#[test]
fn an_attempt_is_grouped_by_its_own_outcome() {
    let books = Books::of([served(0).after_failure_of("down", 50), served(0).ending(Outcome::Cancelled, 150)]);
    assert_eq!(books.each("by=outcome", |group| group.requests), ["cancelled: 1", "ok: 1"]);
    assert_eq!(books.each("by=backend&where=outcome=timeout", |group| group.requests), ["down: 1"]);
}

#[test]
fn hours_and_days_follow_the_zone_through_a_change_of_the_clocks() {
    // New York's clocks go forward at 07:00 UTC on 8 March.
    let books = Books::of([4, 5, 6, 7, 27, 28].map(|hour| served(7 * DAY + hour * HOUR)));
    let days = books.each("by=day&tz=America/New_York", |group| group.requests);
    assert_eq!(days, ["2026-03-07: 1", "2026-03-08: 4", "2026-03-09: 1"]);
    let hours = books.each("by=hour&tz=America/New_York&where=day=2026-03-08", |group| group.requests);
    assert_eq!(hours, ["2026-03-08T00: 1", "2026-03-08T01: 1", "2026-03-08T03: 1", "2026-03-08T23: 1"]);
}

#[test]
fn an_exclusion_keeps_what_the_same_condition_would_leave_out() {
    let books = Books::of([
        served(0).in_task("both"),
        served(1).in_task("both").of_model("z"),
        served(2).in_task("one"),
        served(3).in_task("other").of_model("z"),
    ]);
    assert_eq!(books.each("by=task_id&where=model = m", requests_and_tasks), ["both: 1 0", "one: 1 1"]);
    assert_eq!(books.each("by=task_id&where=model != m", requests_and_tasks), ["both: 1 1", "other: 1 1"]);
    assert_eq!(books.each("by=model&where=task_id!=both&where=task_id!=one", requests_and_tasks), ["z: 1 1"]);
}

#[test]
fn a_series_has_all_the_idle_cost_even_from_before_the_first_request() {
    let idle = |books: Books| books.idling("a", 0, "7.52").idling("a", 50 * 60_000, "4.37");
    for books in [idle(Books::of([served(45 * 60_000).hourly("1")])), idle(Books::default())] {
        let aggregates = books.aggregated("until=2026-03-01T01:00:00Z");
        let drawn: Usd = aggregates.series.points.iter().map(|point| point.idle_cost_usd).sum();
        assert_eq!([drawn, aggregates.total.idle_cost_usd], [usd("11.89"); 2]);
    }
}
