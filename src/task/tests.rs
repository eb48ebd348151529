use super::*;
use crate::record::{Attempt, Cost, CostSource, UsageSource};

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
        task.report(verdict, reason.map(Into::into), Timestamp::UNIX_EPOCH);
        task.reason.clone()
    };
    reason_after(Verdict::Failure, Some("wrong total"));
    assert_eq!(reason_after(Verdict::Failure, None).as_deref(), Some("wrong total"));
    assert_eq!(reason_after(Verdict::Success, None), None);
}
