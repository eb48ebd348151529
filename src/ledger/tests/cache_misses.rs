//! Finding each request's predecessor, and the cause and price of its miss.

use super::*;
use crate::record::{Api, AppliedPrice, CacheMissCause, PromptShape, Rates, Usage};

/// Gives a request 1,000 tokens for each of its messages, at $3 a million, or $0.30 if cached.
pub fn prompted(record: Record, messages: &[u32], cached: u64) -> Record {
    let mut record = Record { fingerprint: None, ..record };
    let attempt = &mut record.attempts[0];
    attempt.usage = Usage { input: Some(1000 * messages.len() as u64), cached_input: Some(cached), ..Usage::default() };
    let rates = Rates { input: usd("3"), cached_input: usd("0.3"), cache_write: usd("3.75"), ..Rates::default() };
    attempt.cost.price = Some(AppliedPrice::Tokens(rates));
    let prompt =
        PromptShape { messages: messages.into(), message_count: messages.len() as u32, ..PromptShape::default() };
    record.outline.get_or_insert_default().prompt = Some(prompt);
    record
}

fn ask(millis: u64, messages: &[u32], cached: u64) -> Record {
    prompted(Record { session_id: Some("s".into()), ..request(millis).for_task("job") }, messages, cached)
}

fn shape(record: &mut Record) -> &mut PromptShape {
    record.outline.as_mut().unwrap().prompt.as_mut().unwrap()
}

/// Stores each request in a transaction of its own, and returns the cause and the tokens of each one's miss.
fn misses(records: &[Record]) -> Vec<Option<(CacheMissCause, u64)>> {
    let site = Site::new();
    let mut server = site.replica();
    for record in records {
        server.store(Elapsed::between(at(0), record.ended_at()).micros() / 1000 + 1, &[record]);
    }
    records.iter().map(|record| server.stored(record).cache_miss.map(|miss| (miss.cause, miss.tokens))).collect()
}

#[test]
fn the_first_cause_that_applies_is_named() {
    let changes: [(CacheMissCause, fn(&mut Record)); 8] = [
        (CacheMissCause::Unknown, |_| {}),
        (CacheMissCause::Expired, |record| record.arrived_at = at(301_000)),
        (CacheMissCause::HistoryChanged, |record| shape(record).messages[1] = 99),
        (CacheMissCause::SystemChanged, |record| shape(record).system = 1),
        (CacheMissCause::ToolsChanged, |record| shape(record).tools = 1),
        (CacheMissCause::OtherBackend, |record| record.attempts[0].instance = Some("other".into())),
        (CacheMissCause::ModelChanged, |record| record.attempts[0].model = Some("other".into())),
        (CacheMissCause::NotRequested, |record| record.api = Api::Messages),
    ];
    let mut next = ask(1000, &[1, 2, 3, 4, 5], 0);
    for (cause, change) in changes {
        change(&mut next);
        assert_eq!(misses(&[ask(0, &[1, 2, 3], 0), next.clone()]), [None, Some((cause, 3000))]);
    }
}

#[test]
fn these_have_no_miss() {
    let first = ask(0, &[1, 2, 3], 0);
    let next = || ask(1000, &[1, 2, 3, 4], 0);
    for (what, next) in [
        ("a hit, short by a block", ask(1000, &[1, 2, 3, 4], 2944)),
        ("a compaction", ask(1000, &[9, 3], 0)),
        ("a subagent with the same context", ask(1000, &[1, 2, 9], 0)),
        ("a request that overlaps", ask(50, &[1, 2, 3, 4], 0)),
        ("a subagent that says so", Record { subagent_id: Some("a1".into()), ..next() }),
        ("another session", Record { session_id: Some("t".into()), ..next() }),
        ("another tenant", Record { tenant: Some("other".into()), ..next() }),
    ] {
        assert_eq!(misses(&[first.clone(), next]), [None, None], "{what}");
    }
}

#[test]
fn interleaved_agents_each_follow_their_own_requests() {
    let records = [
        ask(0, &[1, 2, 10], 0),
        ask(200, &[1, 2, 20], 2000),
        ask(400, &[1, 2, 20, 21, 22], 3000),
        ask(600, &[1, 2, 10, 11, 12], 3000),
        ask(800, &[1, 2, 20, 21, 22, 23], 2000),
    ];
    assert_eq!(misses(&records), [None, None, None, None, Some((CacheMissCause::Unknown, 3000))]);
}

#[test]
fn a_stored_response_is_the_predecessor_of_the_request_that_names_it() {
    let [mut first, mut next] = [ask(0, &[1, 2], 0), ask(1000, &[7, 8, 9], 0)];
    shape(&mut first).stored_as = Some(5);
    shape(&mut next).continues = Some(5);
    assert_eq!(misses(&[first, next]), [None, Some((CacheMissCause::Unknown, 2000))]);
}

#[test]
fn a_miss_in_a_conversation_is_priced_above_the_cached_rate_and_is_no_waste() {
    let site = Site::new();
    let mut server = site.replica();
    let first = prompted(conversations::step(0, None, Some(1)), &[1, 2, 3], 0);
    let mut next = prompted(conversations::step(500, Some(1), None), &[1, 9, 3, 4], 1000);
    next.attempts[0].usage.cache_write = Some(1500);
    shape(&mut next).leading_messages = 1;
    let events = server.store(1000, &[&first, &next]);

    let stored = server.stored(&next);
    let miss = stored.cache_miss.unwrap();
    assert_eq!((miss.tokens, miss.predecessor, miss.changed_message), (2000, first.id, Some(3)));
    // 1,500 tokens were written at $3.45 a million over the cached rate, and 500 read at $2.70 over it.
    assert_eq!(stored.cache_miss_cost(), Some(usd("0.006525")));
    assert!(events.joined().contains(&&stored));
    let task = server.task(&first.task_id);
    assert_eq!((task.cache_miss_cost(), task.wasted_cost()), (Some(usd("0.006525")), Some(Usd::ZERO)));
    let kept = server.ledger.sql.int("SELECT COUNT(*) FROM cached_prompts", &[]).unwrap();
    assert_eq!(kept, Some(0), "nothing can follow a finished conversation");
}
