//! Cost per successful task, waste and idle cost.

use super::*;
use crate::{report::TaskCounts, task::Waste};

#[test]
fn a_success_bears_the_cost_of_all_settled_tasks_but_not_of_open_ones() {
    let records = [
        served(0).in_task("won"),
        served(0).in_task("lost").costing("2"),
        served(0).in_task("left").costing("4").ending(Outcome::Cancelled, 200),
        served(0).in_task("unclear").costing("8").ending(Outcome::Unmeasured, 200),
        served(0).in_task("answered").costing("16"),
        served(0).in_task("open").costing("32"),
    ];
    let books = Books { open: vec!["open"], ..Books::of(records) };
    let group = books.reporting("won", Verdict::Success).reporting("lost", Verdict::Failure).group("");
    assert_eq!(group.tasks, TaskCounts { success: 2, failure: 1, abandoned: 1, unknown: 1, open: 1, reported: 2 });
    assert_eq!((group.cost_usd, group.task_cost_usd), (Some(usd("63")), Some(usd("31"))));
    assert_eq!(group.cost_per_successful_task_usd, Some(usd("15.5")));
    assert_eq!(group.cost_per_reported_success_usd, Some(usd("3")));
    assert_eq!((group.pass_rate, group.reported_verdict_share), (Some(0.5), Some(0.4)));
}

#[test]
fn an_extra_cost_counts_in_cost_per_success_and_not_in_spend_or_waste() {
    let records = [served(0).in_task("won"), served(0).in_task("lost"), served(0)];
    let books = Books { extra_costs: vec![("won", usd("4")), ("lost", usd("2"))], ..Books::of(records) };
    let group = books.reporting("won", Verdict::Success).reporting("lost", Verdict::Failure).group("");
    assert_eq!([group.cost_usd, group.task_cost_usd, group.wasted_cost_usd], ["3", "3", "1"].map(usd).map(Some));
    assert_eq!(group.extra_cost_usd, usd("6"));
    assert_eq!(group.cost_per_successful_task_usd, Some(usd("4.5")));
    assert_eq!(group.cost_per_reported_success_usd, Some(usd("8")));
}

#[test]
fn without_a_success_or_a_price_there_is_no_ratio() {
    let failed = Books::of([served(0).ending(Outcome::Truncated, 200)]).group("");
    assert_eq!((failed.task_cost_usd, failed.cost_per_successful_task_usd), (Some(usd("1")), None));

    let free_error = stream(0, &[]).ending(Outcome::Rejected, 5).costing("0");
    let unpriced = Books::of([served(0).unpriced(), free_error]).group("");
    assert_eq!(
        (unpriced.cost_usd, unpriced.wasted_cost_usd, unpriced.cost_per_successful_task_usd),
        (None, None, None)
    );
    assert_eq!((unpriced.unpriced_requests, unpriced.cost_is_partial), (1, true));

    let free = Books::of([served(0).costing("0")]).group("");
    assert_eq!((free.cost_per_successful_task_usd, free.cost_per_reported_success_usd), (Some(Usd::ZERO), None));
}

#[test]
fn with_some_attempts_unpriced_the_cost_is_a_lower_bound() {
    let books = Books::of([served(0).unpriced().in_task("t"), served(DAY).in_task("t")]);
    for (window, unpriced) in [("", 1), ("since=2026-03-02", 0)] {
        let group = books.group(window);
        assert_eq!((group.cost_per_successful_task_usd, group.cost_is_partial), (Some(usd("1")), true));
        assert_eq!(group.unpriced_requests, unpriced);
    }
    let pending = served(0).hourly("0").with_attempt(|attempt| (attempt.cost.usd, attempt.cost.pending) = (None, true));
    let group = Books::of([pending, served(0)]).group("");
    assert_eq!((group.cost_is_partial, group.cost_is_final, group.cost_is_lower_bound()), (false, false, true));
}

#[test]
fn an_attempt_is_waste_for_the_first_cause_that_applies() {
    let tried_again = served(0).in_task("bad").costing("4").ending(Outcome::Cancelled, 200);
    let superseded = vec![tried_again.id];
    let records = [
        served(0).after_failure_of("down", 50),
        tried_again,
        served(1).in_task("bad").costing("8").ending(Outcome::Cancelled, 200),
        served(2).in_task("bad").costing("16").ending(Outcome::Truncated, 200),
        served(3).in_task("bad").costing("32"),
        served(DAY).in_task("bad").costing("64"),
    ];
    let group = Books { superseded, ..Books::of(records) }.reporting("bad", Verdict::Failure).group("until=2026-03-02");
    let waste = Waste { retried: usd("6"), cancelled: usd("8"), failed_request: usd("16"), failed_task: usd("32") };
    assert_eq!(
        (group.waste_usd, group.wasted_cost_usd, group.cost_usd),
        (Some(waste), Some(usd("62")), Some(usd("63")))
    );
}

#[test]
fn one_tenants_failure_is_not_anothers_waste() {
    let of_tenant = |name: &str| served(0).in_task("t").changed(|record| record.tenant = Some(name.into()));
    let books = Books::of([of_tenant("x"), of_tenant("y"), of_tenant("y").ending(Outcome::Timeout, 900)]);
    assert_eq!(books.each("by=tenant", |group| group.wasted_cost_usd.unwrap()), ["x: 0", "y: 2"]);
}

#[test]
fn the_estimated_share_is_of_cost_that_rests_on_estimated_counts() {
    let estimated = |record: Record| record.with_attempt(|attempt| attempt.usage_source = UsageSource::Estimated);
    let books = Books::of([estimated(served(0)), estimated(served(0).hourly("1")), served(0).costing("2")]);
    assert_eq!(books.group("").estimated_cost_share, Some(0.25));
}

#[test]
fn idle_cost_follows_each_groups_share_of_that_backend() {
    let hosted = served(0).of_model("z").costing("50").with_attempt(|attempt| attempt.backend = "hosted".into());
    let books = Books::of([served(0).hourly("3"), served(0).of_model("y").hourly("1"), hosted]).idling("a", 0, "8");
    assert_eq!(books.each("by=model", |group| group.idle_cost_usd), ["m: 6", "y: 2", "z: 0"]);
    assert_eq!(books.each("by=model", |group| group.cost_per_successful_task_usd.unwrap()), ["m: 9", "y: 3", "z: 50"]);
    let filtered = books.group("where=model=y");
    assert_eq!(
        (filtered.idle_cost_usd, filtered.cost_usd, filtered.wasted_cost_usd),
        (usd("2"), Some(usd("1")), Some(Usd::ZERO))
    );
}

#[test]
fn shares_of_idle_cost_add_up_exactly() {
    let books =
        Books::of(["x", "y", "z"].map(|model| served(0).of_model(model).hourly("70000000"))).idling("a", 0, "1");
    assert_eq!(books.aggregated("by=model").groups.iter().map(|group| group.idle_cost_usd).sum::<Usd>(), usd("1"));
}

#[test]
fn with_no_traffic_at_all_idle_cost_goes_to_none() {
    let books = Books::of([served(0).hourly("1")]).idling("spare", 0, "5");
    assert_eq!(books.each("by=model", |group| group.idle_cost_usd), ["m: 0", "(none): 5"]);
    assert_eq!(books.each("by=backend", |group| group.idle_cost_usd), ["a: 0", "spare: 5"]);
    assert_eq!(books.group("").cost_per_successful_task_usd, Some(usd("6")));
    assert_eq!(books.group("where=model=m").idle_cost_usd, Usd::ZERO);
}

#[test]
fn each_day_and_month_keeps_its_own_idle_cost() {
    let books =
        Books::of([served(0).hourly("1")]).idling("a", HOUR, "2").idling("a", DAY, "3").idling("a", 40 * DAY, "4");
    let idle = |parameters| books.each(parameters, |group| group.idle_cost_usd);
    assert_eq!(idle("by=day,model"), ["2026-03-01 / m: 2", "2026-03-02 / (none): 3", "2026-04-10 / (none): 4"]);
    assert_eq!(idle("by=month"), ["2026-03: 5", "2026-04: 4"]);
    assert_eq!(idle("where=day=2026-03-02"), [": 3"]);
}

#[test]
fn reported_tasks_bear_their_share_of_idle_cost() {
    let records =
        [served(0).in_task("judged").hourly("1"), served(0).hourly("3"), served(0).in_task("open").hourly("4")];
    let books =
        Books { open: vec!["open"], ..Books::of(records) }.reporting("judged", Verdict::Success).idling("a", 0, "8");
    let group = books.group("");
    assert_eq!(group.cost_per_successful_task_usd, Some(usd("6")));
    assert_eq!(group.cost_per_reported_success_usd, Some(usd("3")));
}

/// Each group's idle cost, and the two ratios.
fn idle_and_ratios(group: &Group) -> String {
    let ratios = [group.cost_per_successful_task_usd, group.cost_per_reported_success_usd];
    let [all, reported] = ratios.map(|cost| cost.map_or("-".into(), |cost| cost.to_string()));
    format!("{} {all} {reported}", group.idle_cost_usd)
}

#[test]
fn in_cost_per_success_idle_cost_follows_the_task() {
    let call = |task, model| served(0).in_task(task).of_model(model).hourly("1");
    let books = Books::of([call("alone", "m"), call("both", "m"), call("both", "m"), call("both", "z")]);
    let books = books.reporting("alone", Verdict::Success).reporting("both", Verdict::Success).idling("a", 0, "8");
    assert_eq!(books.each("by=model", idle_and_ratios), ["m: 6 3 3", "z: 2 - -", "(mixed): 0 9 9"]);
    assert_eq!(books.each("where=model=m", idle_and_ratios), [": 6 3 3"]);
    assert_eq!(books.each("where=model=(mixed)", idle_and_ratios), [": 0 9 9"]);
    assert_eq!(idle_and_ratios(&books.aggregated("by=model").total), "8 6 6");
    assert_eq!(books.each("by=model", |group| group.task_idle_cost_usd), ["m: 2", "z: 0", "(mixed): 6"]);
}

#[test]
fn idle_cost_follows_a_task_past_a_fallback_a_failed_try_and_midnight() {
    let saved = served(0).after_failure_of("down", 50).hourly("1");
    let books = Books::of([saved, served(0).hourly("1")]).idling("a", 0, "8");
    assert_eq!(books.each("by=backend", idle_and_ratios), ["a: 8 5 -", "down: 0 - -", "(mixed): 0 7 -"]);

    let failed = stream(0, &[]).ending(Outcome::Timeout, 5).with_attempt(|attempt| attempt.served_model = None);
    let books = Books::of([failed, served(DAY)].map(|call| call.in_task("t").hourly("1"))).idling("a", 0, "8");
    assert_eq!(books.each("by=served_model", idle_and_ratios), ["m: 4 10 -", "(none): 4 - -"]);
    assert_eq!(books.each("by=day", idle_and_ratios), ["2026-03-01: 8 - -", "2026-03-02: 0 10 -"]);
}
