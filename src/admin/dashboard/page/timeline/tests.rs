use super::*;
use crate::{
    admin::dashboard::{page::gaps::gaps, tests::words},
    record::Outcome,
    timeline::{Delivery, Output, Timeline},
    wire::Token,
};

const fn ms(millis: u64) -> Elapsed {
    Elapsed::from_millis(millis)
}

fn attempt(backend: &str, during: Range<u64>, backoff: Option<u64>) -> Attempt {
    let Range { start, end } = during;
    Attempt {
        backend: backend.into(),
        started: ms(start),
        ended: ms(end),
        backoff: backoff.map(ms),
        ..Attempt::default()
    }
}

fn stream(token_times: impl IntoIterator<Item = u64>, total: u64) -> Record {
    let mut timeline = Timeline::default();
    for at in token_times {
        let token = Token { choice: 0, is_answer: true, same_event: false, end: 0 };
        timeline.deliver(token, Delivery { at: ms(at), ..Delivery::default() });
    }
    let attempts = vec![Attempt { first_token: timeline.first_token(), ..attempt("a", 0..total, None) }];
    let mut record = Record { streamed: true, dispatch: Some(ms(0)), total: ms(total), attempts, ..Record::default() };
    timeline.note_last_silence(&record, ms(0)..ms(0));
    timeline.write_to(&mut record, Output::default());
    record
}

/// The colours that the request's lane and its attempt's show at a moment.
fn colors_at(record: &Record, at: u64) -> Vec<Color> {
    let mut lanes = attempt_lanes(record, ms(0), 1);
    lanes.insert(0, request_lane(record, ms(0), 0, html! {}));
    let on_top = |lane: &Lane| lane.spans.iter().rfind(|span| (span.from..span.to).contains(&ms(at))).unwrap().color;
    lanes.iter().map(on_top).collect()
}

#[test]
fn the_waits_between_attempts_are_named() {
    let attempts = vec![
        attempt("a", 0..100, Some(400)),
        attempt("a", 501..600, Some(0)),
        attempt("b", 3600..3700, None),
        attempt("b", 3900..4000, Some(50)),
    ];
    let record = Record { attempts, outcome: Outcome::Cancelled, total: ms(5000), ..Record::default() };
    let lanes = attempt_lanes(&record, ms(0), 1);
    let waits = lanes.iter().flat_map(|lane| &lane.spans).filter(|span| span.color == QUEUED.0);
    assert_eq!(
        Vec::from_iter(waits.map(|span| span.tooltip.as_str())),
        [
            "Back-off: 400 ms",
            "Queue for the next backend: 3.00 s",
            "Back-off or queue: 200 ms",
            "Back-off: 50.0 ms",
            "Queue for a retry: 950 ms",
        ]
    );
}

#[test]
fn the_silence_at_the_end_is_a_stall_even_if_the_record_kept_none() {
    let mut record = stream([100, 120], 5000);
    assert_eq!([colors_at(&record, 110), colors_at(&record, 3000)], [[STREAMING.0; 2], [STALLED.0; 2]]);
    record.stalls.clear();
    assert_eq!(colors_at(&record, 3000), [STALLED.0; 2]);
}

#[test]
fn stalls_past_those_that_are_kept_are_not_drawn_as_healthy() {
    let mut record = stream((0..=40).map(|step| step * 300), 12_000);
    let middles = || (0..40).map(|step| step * 300 + 150);
    assert!(middles().all(|at| colors_at(&record, at) == [STALLED.0; 2]));
    let card = gaps(&record);
    assert!(!card.0.contains("blue") && words(&card).contains("the 32 longest of 40 stalls"), "{}", card.0);

    record.gaps.clear();
    assert!(middles().all(|at| !colors_at(&record, at).contains(&STREAMING.0)));
}
