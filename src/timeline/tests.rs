use super::*;
use crate::record::{Attempt, Outcome, Usage};

const ANSWER: Token = Token { choice: 0, is_answer: true, same_event: false, end: 0 };
const REASONING: Token = Token { is_answer: false, ..ANSWER };

const fn ms(millis: u64) -> Elapsed {
    Elapsed::from_millis(millis)
}

fn measure(events: &[(Token, u64)], usage: (UsageSource, u64, Option<u64>), output: Output) -> Record {
    let mut timeline = Timeline::default();
    for (token, at) in events {
        timeline.deliver(*token, Delivery { at: ms(*at), ..Delivery::default() });
    }
    let counts = Usage { output: Some(usage.1), reasoning: usage.2, ..Usage::default() };
    let attempt = Attempt { usage: counts, usage_source: usage.0, ..Attempt::default() };
    let mut record = Record { attempts: vec![attempt], ..Record::default() };
    timeline.write_to(&mut record, output);
    record
}

const THREE: [(Token, u64); 3] = [(ANSWER, 140), (ANSWER, 170), (ANSWER, 230)];

#[test]
fn three_tokens_give_their_first_time_gaps_and_mean() {
    let record = measure(&THREE, (UsageSource::Reported, 3, None), Output::default());
    assert_eq!((record.first_token, record.last_token), (Some(ms(140)), Some(ms(230))));
    assert_eq!(record.gaps, [ms(30), ms(60)]);
    assert_eq!((record.tpot, record.max_gap), (Some(ms(45)), Some(ms(60))));
}

#[test]
fn tpot_is_unknown_unless_the_count_belongs_to_what_was_timed() {
    let reported = (UsageSource::Reported, 3, None);
    assert_eq!(measure(&THREE, (UsageSource::Estimated, 3, None), Output::default()).tpot, None);
    assert_eq!(measure(&THREE[..1], reported, Output::default()).tpot, None);
    assert_eq!(measure(&THREE, (UsageSource::Reported, 1, None), Output::default()).tpot, None);
    assert_eq!(measure(&THREE, reported, Output { several_choices: true, ..Output::default() }).tpot, None);
    assert_eq!(measure(&THREE, reported, Output { undelivered: true, ..Output::default() }).tpot, None);
}

#[test]
fn summarised_reasoning_is_left_out_of_tpot() {
    let events = [(REASONING, 100), (ANSWER, 900), (ANSWER, 920), (ANSWER, 940)];
    let hidden = Output { reasoning_hidden: true, ..Output::default() };
    let record = measure(&events, (UsageSource::Reported, 503, Some(500)), hidden);
    assert_eq!((record.first_token, record.first_answer, record.tpot), (Some(ms(100)), Some(ms(900)), Some(ms(20))));
    assert_eq!(measure(&events[..2], (UsageSource::Reported, 503, Some(500)), hidden).tpot, None);
}

#[test]
fn gaps_are_within_a_choice() {
    let second = Token { choice: 1, ..ANSWER };
    let events = [(ANSWER, 10), (second, 30), (ANSWER, 100), (Token { same_event: true, ..second }, 100)];
    let record = measure(&events, (UsageSource::Reported, 4, None), Output::default());
    assert_eq!((record.token_events, record.gaps, record.tpot), (3, vec![ms(90), ms(70)], None));
}

#[test]
fn a_stall_is_split_among_its_causes_and_the_longest_are_kept() {
    let mut timeline = Timeline::default();
    timeline.deliver(ANSWER, Delivery { at: ms(0), held: ms(0), blocked: ms(50) });
    timeline.deliver(ANSWER, Delivery { at: ms(1000), held: ms(100), blocked: ms(650) });
    for step in 1..100 {
        timeline.deliver(ANSWER, Delivery { at: ms(1000 + 300 * step), held: ms(0), blocked: ms(650) });
    }
    assert_eq!(timeline.stalls.len(), Stall::MAX_KEPT);
    assert_eq!(timeline.stalls[0], Stall { at: ms(1000), gap: ms(1000), proxy: ms(100), client: ms(600) });
    assert_eq!(timeline.stalls[0].backend(), ms(300));
}

#[test]
fn the_silence_that_ends_a_stream_is_a_stall_but_no_gap() {
    let ended = |outcome, total, client_blocked, lapse_until| {
        let mut timeline = Timeline::default();
        timeline.deliver(ANSWER, Delivery { at: ms(100), ..Delivery::default() });
        timeline.deliver(Token { choice: 1, ..ANSWER }, Delivery { at: ms(200), held: ms(0), blocked: ms(50) });
        let mut record = Record { outcome, total: ms(total), client_blocked: ms(client_blocked), ..Record::default() };
        timeline.note_last_silence(&record, ms(0)..ms(lapse_until));
        timeline.write_to(&mut record, Output::default());
        let is_counted = total >= 450 || outcome != Outcome::Ok;
        assert_eq!(record.longest_silence(), is_counted.then_some(ms(total - 200)));
        assert_eq!((record.gaps, record.max_gap), (vec![], None));
        record.stalls
    };
    let frozen = Stall { at: ms(5200), gap: ms(5000), proxy: ms(0), client: ms(0) };
    assert_eq!(ended(Outcome::Timeout, 5200, 50, 0), [frozen]);
    assert_eq!(ended(Outcome::Cancelled, 5200, 4050, 0), [Stall { client: ms(4000), ..frozen }]);
    assert_eq!(ended(Outcome::Cancelled, 5200, 50, 3200), [Stall { proxy: ms(3000), ..frozen }]);
    assert_eq!(ended(Outcome::Ok, 5200, 50, 0), [frozen]);
    assert_eq!([ended(Outcome::Ok, 440, 50, 0), ended(Outcome::Truncated, 440, 50, 0)], [[]; 2]);
}
