use super::*;
use crate::{
    ledger::{Cursor, Page, Timing, codec},
    record::{Api, AppliedPrice, ArrivalClock, EngineTimings, Rates, Sampling, Stall, Trace, Usage},
};

/// Every field that a record of format 1 can have differs from its default.
pub fn full_record() -> Record {
    let id = RequestId::from_bytes([9; 16]);
    let ms = |millis| Some(Elapsed::from_millis(millis));
    let text = |text: &str| Some(text.to_owned());
    let [input, cached_input, cache_write, cache_write_1h, output] = ["2", "0.5", "2.5", "4", "8"].map(usd);
    let price = Some(AppliedPrice::Tokens(Rates { input, cached_input, cache_write, cache_write_1h, output }));
    let [input, cached_input, cache_write, cache_write_1h, output, reasoning] = [900, 500, 70, 30, 20, 0].map(Some);
    let attempt = Attempt {
        backend: "hosted".into(),
        instance: text("[::1]:8000"),
        model: text("small-1"),
        served_model: text("small-1-2026"),
        service_tier: text("flex"),
        backend_request_id: text("req_1"),
        response_id: text("msg_1"),
        finish_reason: text("max_tokens"),
        concurrency: 3,
        started: Elapsed::from_micros(1500),
        first_token: ms(139),
        ended: Elapsed::from_millis(231),
        status: Some(200),
        outcome: Outcome::Length,
        engine: EngineTimings { queue: ms(4), prefill: ms(120), decode: ms(90) },
        usage: Usage { input, cached_input, cache_write, cache_write_1h, output, reasoning, ..Usage::default() },
        usage_source: UsageSource::Reported,
        backend_cost: Some(usd("0.002")),
        cost: Cost { usd: Some(usd("0.00129")), source: CostSource::Catalog, price, ..Cost::default() },
        ..Attempt::default()
    };
    let [at_ms, gap, proxy, client] = [230, 60, 1, 2].map(Elapsed::from_millis);
    let temperature = Some(0.0);
    let top_p = Some(0.95);
    let reasoning_effort = text("low");
    Record {
        id,
        call_id: id,
        task_id: "übung/1".into(),
        task_source: TaskSource::Session,
        tenant: text("acme"),
        task_type: text("review"),
        labels: [("run".into(), "a".into()), ("empty".into(), String::new())].into(),
        session_id: text("s-1"),
        client: text("claude-code"),
        client_version: text("2.1.358"),
        subagent: text("Explore"),
        subagent_id: text("a1"),
        api: Api::Messages,
        model: text("chat"),
        route: text("chat*"),
        streamed: true,
        sampling: Sampling { max_tokens: Some(20), temperature, top_p, choices: Some(1), reasoning_effort },
        status: Some(200),
        outcome: Outcome::Length,
        answered: true,
        reasoning_hidden: false,
        partial: true,
        arrived_at: Elapsed::from_micros(7).after(at(1000)),
        arrival_clock: ArrivalClock::Kernel,
        dispatch: ms(1),
        first_byte: ms(20),
        first_token: ms(140),
        first_answer: ms(170),
        last_token: ms(230),
        total: Elapsed::from_millis(232),
        token_events: 4,
        gaps: [30, 0, 60].map(Elapsed::from_millis).into(),
        max_gap: ms(60),
        stalls: vec![Stall { at: at_ms, gap, proxy, client }],
        tpot: ms(45),
        proxy_delay: ms(0),
        client_blocked: Elapsed::from_millis(2),
        client_rtt: ms(12),
        client_first_token: ms(180),
        declared_retry: Some(0),
        fingerprint: Some(Digest([1; 16])),
        prompt_hash: Some(Digest([2; 16])),
        client_retry: 0,
        caller_wait: ms(140),
        awaits_tool_result: false,
        continues_stored: false,
        outline: None,
        cache_miss: None,
        error: None,
        undelivered_token_events: 0,
        trace: Some(Trace {
            trace_id: u128::MAX,
            span_id: 5,
            parent_span_id: Some(6),
            sampled: true,
            state: text("a=b"),
            path: text("/v1/messages"),
            is_https: true,
        }),
        attempts: vec![Attempt { backend: "gpu".into(), outcome: Outcome::Unreachable, ..Attempt::default() }, attempt],
    }
}

#[test]
fn a_record_comes_back_as_it_was_stored() {
    let site = Site::new();
    let mut server = site.replica();
    let record = full_record();
    server.store(2000, &[&record]);
    assert_eq!(server.stored(&record), record);
    assert_eq!(server.ledger.all_tasks()[0].links, [(u128::MAX, 5)]);
}

#[test]
fn the_fields_and_the_index_of_format_2_come_back() {
    let site = Site::new();
    let mut server = site.replica();
    let mut record = Record { api: Api::Responses, ..full_record() };
    record.attempts[1].has_unknown_finish_reason = true;
    record.attempts[1].has_unknown_usage = true;
    let twin = Record { id: RequestId::generate(), ..record.clone() };
    server.store(2000, &[&record, &twin]);
    assert_eq!(server.stored(&record), record);

    let holders = server.ledger.holders_of(["msg_1", "other", "msg_1"].into_iter()).unwrap();
    let endpoint = crate::record::Endpoint { backend: "hosted".into(), instance: Some("[::1]:8000".into()) };
    assert_eq!(holders, [("msg_1".to_owned(), crate::ports::Holder { endpoint, model: Some("chat".into()) })].into());
}

#[test]
fn every_field_of_a_record_in_format_1_is_read_as_it_was_written() {
    let spooled = include_bytes!("../../../tests/fixtures/ledgers/format-1.entry");
    let record = Record { client: None, client_version: None, subagent: None, subagent_id: None, ..full_record() };
    let record = Record { trace: record.trace.map(|trace| Trace { path: None, is_https: false, ..trace }), ..record };
    let batch = Batch { run: 1, number: 2, cut_at: at(2000), records: vec![record], ..Batch::default() };
    let mut read = Vec::new();
    Batch::read_spool_entry(&mut read, spooled).unwrap();
    assert_eq!(read, [batch]);
}

#[test]
fn a_body_that_is_cut_short_or_has_unknown_fields_is_an_error() {
    let body = codec::encode(&full_record());
    assert!((0..body.len()).all(|length| codec::decode::<Record>(&body[..length]).is_err()));
    assert!(codec::decode::<Record>(&codec::encode(&(1_u64 << 60))).is_err());
}

#[test]
fn a_batch_that_is_offered_again_is_not_stored_or_told_again() {
    let site = Site::new();
    let mut server = site.replica();
    let records = || vec![request(0).for_task("t")];
    let batch = |number| Arc::new(Batch { run: 1, number, cut_at: at(200), records: records(), ..Batch::default() });
    let batches = [batch(1), batch(2)];
    assert_eq!(server.ingest(200, &batches[..1], Phase::Running).joined().len(), 1);
    assert_eq!(server.ingest(400, &batches, Phase::CatchingUp).joined().len(), 1);
    assert_eq!(site.replica().ingest(600, &batches, Phase::CatchingUp).joined().len(), 0);
    assert_eq!(server.task("t").requests, 2);
}

#[test]
fn a_nul_in_an_id_is_stored_and_can_be_judged() {
    let site = Site::new();
    let mut server = site.replica();
    let odd = || Record { model: Some("m\0".into()), ..request(0).for_task("a\0b") };
    server.store(200, &[&odd(), &request(0).for_task("a\u{fffd}b")]);
    server.store(400, &[&odd()]);
    assert_eq!(server.judge(500, "a\0b", Verdict::Success).matched, [true]);
    assert_eq!(server.task("a\0b").requests, 3);
}

#[test]
fn pages_give_each_row_of_a_window_once_in_both_directions() {
    let site = Site::new();
    let mut server = site.replica();
    let records: Vec<_> = (0..30).map(|n| request(n / 3 * 100)).collect();
    server.store(2000, &records.iter().collect::<Vec<_>>());
    for newest_first in [false, true] {
        let mut expected: Vec<_> = records[3..27].iter().map(|record| record.task_id.clone()).collect();
        if newest_first {
            expected.reverse();
        }
        let mut walk = |window: Range<Timestamp>, read: fn(&mut Ledger, &Page) -> Vec<(String, Cursor)>| {
            let mut page = Page { window, newest_first, after: None, limit: 4 };
            let mut seen = Vec::new();
            while let rows @ [.., (_, cursor)] = read(&mut server.ledger, &page).as_slice() {
                seen.extend(rows.iter().map(|(id, _)| id.clone()));
                page.after = Some(cursor.to_string().parse().unwrap());
            }
            seen
        };
        let requests = walk(at(100)..at(900), |ledger, page| {
            let entries = ledger.requests(page, Gaps::With).unwrap();
            entries.iter().map(|entry| (entry.record.task_id.clone(), Cursor::from(&entry.record))).collect()
        });
        let tasks = walk(at(200)..at(1000), |ledger, page| {
            ledger.tasks(page).unwrap().iter().map(|task| (task.key.id.clone(), Cursor::from(task))).collect()
        });
        assert_eq!((&requests, &tasks), (&expected, &expected));
    }
}

#[test]
fn a_clients_timing_reaches_its_own_request_early_or_late() {
    let site = Site::new();
    let mut server = site.replica();
    let records = [request(0), request(0), request(0)];
    let timing = |index: usize, tenant: Option<&str>| {
        let request = records[index].id;
        let tenant = tenant.map(str::to_owned);
        Batch { timings: vec![Timing { request, tenant, first_token: Elapsed::from_millis(180) }], ..Batch::default() }
    };
    server.send(50, timing(0, None));
    server.send(60, timing(2, Some("stranger")));
    server.store(200, &records.each_ref());
    server.send(400, timing(1, None));
    let timed = records.each_ref().map(|record| server.stored(record).client_first_token.map(Elapsed::millis));
    assert_eq!(timed, [Some(180.0), Some(180.0), None]);
}
