use super::*;
use crate::record::{Attempt, Cost, CostSource, Digest, Usage, UsageSource};

#[test]
fn a_free_error_does_not_price_an_unpriced_answer() {
    let request = |usage_source, cost| Record {
        attempts: vec![Attempt { usage_source, cost, ..Attempt::default() }],
        ..Record::default()
    };
    let mut task = Task::default();
    task.add(&request(
        UsageSource::None,
        Cost { usd: Some(Usd::ZERO), source: CostSource::Configured, ..Cost::default() },
    ));
    assert_eq!(task.cost(), Some(Usd::ZERO));
    task.add(&request(UsageSource::Reported, Cost::default()));
    assert_eq!((task.cost(), task.wasted_cost()), (None, None));
}

#[test]
fn a_reason_lasts_as_long_as_its_verdict() {
    let mut task = Task::default();
    let mut reason_after = |verdict, reason: Option<&str>| {
        task.report(verdict, reason.map(Into::into), None, Timestamp::UNIX_EPOCH);
        task.reason.clone()
    };
    reason_after(Verdict::Failure, Some("wrong total"));
    assert_eq!(reason_after(Verdict::Failure, None).as_deref(), Some("wrong total"));
    assert_eq!(reason_after(Verdict::Success, None), None);
}

#[test]
fn an_extra_cost_holds_until_another_is_reported_and_is_counted_once() {
    let usd = |text: &str| text.parse::<Usd>().unwrap();
    let mut task = Task { settled: true, ..Task::default() };
    let mut change_after = |verdict, extra_cost: Option<&str>| {
        task.report(verdict, None, extra_cost.map(usd), Timestamp::UNIX_EPOCH);
        task.take_counter_delta().unwrap_or_default().extra_cost
    };
    assert_eq!(change_after(Verdict::Failure, Some("4.5")), usd("4.5"));
    assert_eq!(change_after(Verdict::Failure, Some("4.5")), Usd::ZERO);
    assert_eq!(change_after(Verdict::Success, None), Usd::ZERO);
    assert_eq!(change_after(Verdict::Success, Some("1")), usd("-3.5"));
    assert_eq!((task.extra_cost, task.cost()), (Some(usd("1")), None));
}

fn call(from_millis: u64, to_millis: u64) -> Record {
    let id = RequestId::generate();
    let arrived_at = Elapsed::from_millis(from_millis).after(Timestamp::UNIX_EPOCH);
    let total = Elapsed::from_millis(to_millis - from_millis);
    Record { id, call_id: id, task_source: TaskSource::Header, arrived_at, total, ..Record::default() }
}

#[test]
fn the_time_split_equals_a_count_of_milliseconds_in_any_order() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut starts = (0..rng.usize(1..30)).map(|_| rng.u64(..400)).collect::<Vec<_>>();
        rng.shuffle(&mut starts);
        let spans: Vec<_> = starts.into_iter().map(|from| from..from + rng.u64(..25)).collect();
        let mut task = Task::default();
        let mut waits = Vec::new();
        for (index, span) in spans.iter().enumerate() {
            let record = call(span.start, span.end);
            task.add(&record);
            let earlier = &spans[rng.usize(..=index)];
            if rng.u8(..4) == 0 {
                task.note_retry(&call(earlier.start, earlier.end), &record);
                waits.push(earlier.end..span.start);
            }
        }
        let mut counts = [0; 3];
        for millis in task.started_at.as_millisecond() as u64..task.ended_at.as_millisecond() as u64 {
            let kind = [&spans, &waits].iter().position(|ranges| ranges.iter().any(|range| range.contains(&millis)));
            counts[kind.unwrap_or(2)] += 1;
        }
        let [model, retry_wait, between_calls] = counts.map(Elapsed::from_millis);
        assert_eq!(task.time_split(), Some(TimeSplit { model, retry_wait, between_calls }), "seed {seed}");
    }
}

#[test]
fn merged_pauses_keep_their_total_until_a_request_covers_them() {
    let mut task = Task::default();
    for step in 0..1000 {
        task.add(&call(step * 10, step * 10 + 3));
    }
    assert_eq!(task.time_split().unwrap().between_calls, Elapsed::from_millis(999 * 7));
    task.add(&call(0, 9990));
    assert_eq!(task.time_split().unwrap().model, task.duration());
}

#[test]
fn a_call_repeats_only_a_prompt_that_had_been_answered() {
    let ask = |from, prompt| Record { prompt_hash: Some(Digest([prompt; 16])), ..call(from, from + 10) };
    let repeated = |records: &[Record]| {
        let mut task = Task::default();
        records.iter().for_each(|record| task.add(record));
        task.repeated_calls().unwrap()
    };
    assert_eq!(repeated(&[ask(0, 1), ask(20, 2), ask(40, 1), ask(60, 2), ask(80, 1)]), 3);
    assert_eq!(repeated(&[ask(40, 1), ask(0, 1)]), 1, "in either order");
    assert_eq!(repeated(&[ask(0, 1), ask(5, 1)]), 0, "samples at the same time");
    assert_eq!(repeated(&[Record { outcome: Outcome::Timeout, ..ask(0, 1) }, ask(20, 1)]), 0, "after a failure");
    assert_eq!(repeated(&[0, 20].map(|from| Record { continues_stored: true, ..ask(from, 1) })), 0);

    let mut task = Task::default();
    let tries = [ask(0, 1), ask(20, 1)];
    tries.iter().for_each(|record| task.add(record));
    task.note_retry(&tries[0], &tries[1]);
    assert_eq!(task.repeated_calls(), Some(0), "a client's retry");
}

#[test]
fn a_task_from_before_its_steps_were_tracked_says_that_they_are_unknown() {
    let with_input = |from, input| {
        let attempt = Attempt { usage: Usage { input: Some(input), ..Usage::default() }, ..Attempt::default() };
        Record { attempts: vec![attempt], ..call(from, from + 10) }
    };
    let mut task = Task::default();
    for record in [with_input(20, 900), with_input(0, 100), with_input(40, 300)] {
        task.add(&record);
    }
    assert_eq!(task.prompt_growth(), Some((100, 900)));
    task.is_tracked = false;
    assert_eq!(
        (task.time_split(), task.repeated_calls(), task.prompt_growth(), task.cache_miss_cost()),
        (None, None, None, None)
    );
}
