//! Lists and the search, over a real ledger.

use super::{ledger::Writer, *};
use crate::{
    record::Trace,
    report::{ListPage, Listed, Ranking, SortKey, Subset, search},
};

fn stored(records: impl IntoIterator<Item = Record>) -> Writer {
    let mut writer = Writer::new(None);
    writer.store(at(20 * DAY), records.into_iter().collect());
    writer
}

impl Writer {
    /// Reads the list to its end in pages of two, and returns the task id of each row.
    fn listed(&mut self, ranking: Ranking, parameters: &str) -> String {
        let query = query(parameters);
        let mut page = ListPage { ranking, after: None, rows: 2 };
        let mut ids = Vec::new();
        loop {
            page.after = if ranking.subset.has_tasks() {
                let Listed { rows, next } = page.tasks(&mut self.ledger, &Config::default(), &query).unwrap();
                ids.extend(rows.into_iter().map(|task| task.key.id));
                next
            } else {
                let Listed { rows, next } = page.requests(&mut self.ledger, &Config::default(), &query).unwrap();
                ids.extend(rows.into_iter().map(|record| record.task_id));
                next
            };
            let Some(after) = page.after else { return ids.join(" ") };
            assert_eq!(after.to_string().parse(), Ok(after));
        }
    }

    fn found(&mut self, id: &str) -> String {
        let found = search(&mut self.ledger, id).unwrap();
        let tasks =
            found.tasks.iter().map(|task| format!("task of {}", task.key.tenant.as_deref().unwrap_or("nobody")));
        tasks.chain(found.requests.into_iter().map(|record| record.task_id)).collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn every_ranking_pages_to_its_end_with_the_unknown_last() {
    let mut writer = stored([
        stream(0, &[10, 900]).in_task("long"),
        stream(0, &[800]).in_task("late").costing("5"),
        stream(0, &[]).in_task("hung").ending(Outcome::Timeout, 850).unpriced(),
        stream(HOUR, &[20, 30]).in_task("stuck").ending(Outcome::Truncated, 2000).costing("0.5"),
        stream(9 * DAY, &[30, 90]).in_task("last").costing("2"),
    ]);
    let cases = [
        (Subset::Requests, SortKey::Duration, "stuck long hung late last"),
        (Subset::Requests, SortKey::Start, "hung late last stuck long"),
        (Subset::Requests, SortKey::Cost, "late last long stuck hung"),
        (Subset::FailedRequests, SortKey::Time, "stuck hung"),
        (Subset::Tasks, SortKey::Time, "last stuck long hung late"),
        (Subset::Tasks, SortKey::Cost, "late last long stuck hung"),
        (Subset::FailedTasks, SortKey::Duration, "stuck hung"),
    ];
    for (subset, key, expected) in cases {
        assert_eq!(writer.listed(Ranking::descending(subset, key), ""), expected, "{subset:?} by {key:?}");
    }
    assert!(writer.listed(Ranking::descending(Subset::Requests, SortKey::Silence), "").starts_with("stuck long last"));
    assert!(writer.listed(Ranking::descending(Subset::Requests, SortKey::Time), "").starts_with("last stuck"));
    let cheapest = Ranking { subset: Subset::Requests, key: SortKey::Cost, is_ascending: true };
    assert_eq!(writer.listed(cheapest, ""), "stuck long last late hung");
}

#[test]
fn a_task_is_listed_if_any_one_of_its_requests_matches() {
    let mut writer = stored([
        served(0).in_task("both").labelled("run", "1").costing("90"),
        served(2 * DAY).in_task("both").of_model("z"),
        served(2 * DAY + 1).in_task("only-m"),
        served(2 * DAY + 2).in_task("only-z").of_model("z"),
    ]);
    let costliest = Ranking::descending(Subset::Tasks, SortKey::Cost);
    assert_eq!(writer.listed(costliest, "where=model=m"), "both only-m");
    assert_eq!(writer.listed(costliest, "where=model=m&since=2026-03-02"), "both only-m");
    assert_eq!(writer.listed(Ranking::descending(Subset::Tasks, SortKey::Time), "where=model=m"), "only-m both");
    assert_eq!(writer.listed(costliest, "where=model=(mixed)"), "both");
    assert_eq!(writer.listed(costliest, "where=model=z&where=label.run=1"), "");
}

#[test]
fn under_a_backend_filter_every_list_has_each_request_that_tried_it_once() {
    let twice =
        stream(1, &[300]).after_failure_of("down", 200).changed(|record| record.attempts[1].backend = "down".into());
    let mut writer = stored([
        stream(0, &[5100]).after_failure_of("down", 5000).in_task("saved"),
        twice.in_task("twice"),
        served(2).in_task("elsewhere"),
    ]);
    for subset in [Subset::Requests, Subset::FailedRequests, Subset::Tasks] {
        for key in [SortKey::Time, SortKey::Duration, SortKey::Cost] {
            let listed = writer.listed(Ranking::descending(subset, key), "where=backend=down");
            assert!(["saved twice", "twice saved"].contains(&listed.as_str()), "{subset:?} by {key:?}: {listed}");
        }
    }
}

#[test]
fn a_search_takes_every_kind_of_id_and_finds_the_tenant() {
    let trace = Trace { trace_id: 0x4bf92f3577b34da6a3ce929d0e0e4736, ..Trace::default() };
    let traced = |record: Record| Record { trace: Some(trace.clone()), ..record };
    let of_tenant = |tenant: &str, record| Record { tenant: Some(tenant.into()), ..record };
    let retried = stream(3, &[900]).after_failure_of("down", 800).changed(|record| {
        record.attempts[0].backend_request_id = Some("req_011CS".into());
        record.attempts[1].response_id = Some("chatcmpl-9x".into());
    });
    let own = served(4);
    let own_id = own.id.to_string();
    let mut writer = stored([
        of_tenant("acme", traced(served(0).in_task("ticket 7"))),
        of_tenant("zeta", served(1).in_task("ticket 7")),
        traced(served(HOUR / 2).in_task("later")),
        retried.in_task("retried"),
        own,
    ]);
    assert_eq!(writer.found(" ticket 7\n"), "task of acme, task of zeta");
    for id in ["4BF92F3577B34DA6A3CE929D0E0E4736", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"] {
        assert_eq!(writer.found(id), "later, ticket 7");
    }
    assert_eq!([writer.found("req_011CS"), writer.found("chatcmpl-9x")], ["retried"; 2]);
    for id in [&own_id, &own_id[28..], &format!("…{}", &own_id[28..])] {
        assert_eq!(writer.found(id), own_id);
    }
    assert_eq!([writer.found("req_011"), writer.found("")], [""; 2]);
}
