//! Requests to other APIs, and unknown finish reasons.

use super::*;
use crate::{
    record::Api,
    report::{TaskCounts, notes},
};

/// A served request to a route that is not parsed, such as images. It costs $1.
fn other(arrived: u64) -> Record {
    Record { api: Api::Other, streamed: false, answered: true, ..stream(arrived, &[]).ending(Outcome::Ok, 200) }
}

fn with_unknown_reason(reason: &str) -> Record {
    served(0).ending(Outcome::Unmeasured, 200).with_attempt(|attempt| {
        attempt.finish_reason = Some(reason.into());
        attempt.has_unknown_finish_reason = true;
    })
}

fn note(books: &Books, parameters: &str, kind: &str) -> Option<String> {
    let notes = notes::on_aggregates(&query(parameters), &books.aggregated(parameters));
    notes.into_iter().find(|note| note.kind == kind).map(|note| note.message)
}

#[test]
fn a_note_gives_the_share_and_the_cost_of_other_apis() {
    let others = [other(0).costing("0.25"), other(0).costing("0.5"), other(0).of_model("z").unpriced()];
    let books = Books::of(others.into_iter().chain((0..5).map(served)));
    assert_eq!(
        note(&books, "", "other_api").unwrap(),
        "Other APIs: 3 of 8 requests (37.5%) went to routes such as images or audio, whose responses are not parsed \
         (api=other). They account for $0.75 of the known cost."
    );
    assert_eq!(
        note(&books, "where=model=z", "other_api").unwrap(),
        "Other APIs: 1 of 1 request (100%) went to routes such as images or audio, whose responses are not parsed \
         (api=other). They account for none of the known cost."
    );
    assert_eq!(note(&books, "where=api=chat", "other_api"), None);
}

#[test]
fn by_backend_the_note_on_other_apis_counts_attempts() {
    let books = Books::of([other(0).after_failure_of("down", 50), served(0), served(0)]);
    for (parameters, count) in [("", "1 of 3 requests (33.3%)"), ("by=backend", "2 of 4 attempts (50.0%)")] {
        let message = note(&books, parameters, "other_api").unwrap();
        assert!(message.starts_with(&format!("Other APIs: {count} ")), "{message}");
        assert!(message.ends_with(" $3.00 of the known cost."), "{message}");
    }
}

#[test]
fn an_other_request_that_is_its_own_task_does_not_dilute_cost_per_success() {
    let with =
        |others: Vec<Record>| Books::of([served(0).costing("6"), served(0).costing("4")].into_iter().chain(others));
    assert_eq!(with(vec![]).group("").cost_per_successful_task_usd, Some(usd("5")));

    let free = with((0..8).map(|arrived| other(arrived).costing("0")).collect()).group("");
    assert_eq!(free.tasks, TaskCounts { success: 2, unknown: 8, ..TaskCounts::default() });
    assert_eq!((free.cost_per_successful_task_usd, free.pass_rate, free.errors), (Some(usd("5")), Some(1.0), 0));

    // Its cost still counts, as that of any settled task does.
    assert_eq!(with(vec![other(0)]).group("").cost_per_successful_task_usd, Some(usd("5.5")));
}

#[test]
fn an_other_request_in_a_named_task_can_succeed() {
    let group = Books::of([served(0).costing("5"), other(0).in_task("draw")]).group("");
    assert_eq!((group.tasks.success, group.cost_per_successful_task_usd), (2, Some(usd("3"))));
}

#[test]
fn a_note_names_and_counts_unknown_finish_reasons() {
    let known = served(0).of_model("known").with_attempt(|attempt| attempt.finish_reason = Some("stop".into()));
    let books = Books::of(["recitation", "eos", "recitation"].map(with_unknown_reason).into_iter().chain([known]));
    for parameters in ["", "by=backend"] {
        assert_eq!(
            note(&books, parameters, "unknown_finish_reasons").unwrap(),
            "Some responses count as `unmeasured` because their finish reason is unknown: `eos` (1), `recitation` (2). \
             Set `finish_reasons` on the backend to say what each means."
        );
    }
    assert_eq!(note(&books, "where=model=known", "unknown_finish_reasons"), None);
}

#[test]
fn the_note_lists_the_first_ten_finish_reasons_and_sums_up_the_rest() {
    let books = Books::of("a b c d e f g h i j k l k a".split(' ').map(with_unknown_reason));
    let message = note(&books, "", "unknown_finish_reasons").unwrap();
    let listed =
        ": `a` (2), `b` (1), `c` (1), `d` (1), `e` (1), `f` (1), `g` (1), `h` (1), `i` (1), `j` (1), others (3). ";
    assert!(message.contains(listed), "{message}");
}
