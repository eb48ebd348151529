//! The files in `tests/wire/cases`, with each write delivered at exactly its time.

use http::Method;

use super::{case::Case, *};
use crate::{
    record::{CostSource, Elapsed, Record},
    timeline::{Delivery, Output, Timeline},
    wire::{
        Reader,
        dialect::{Purpose, Spelling},
        request,
    },
};

pub fn expect(case: &Case) -> Expect {
    let path = case.request.path.split('?').next().unwrap();
    let found = dialect::find(&Method::POST, path, Spelling::Exact).unwrap();
    let body = case.request.body.to_string();
    let dialect =
        found.dialect.for_request(&found.model.map(|model| model.name()).unwrap_or_default(), body.as_bytes());
    let request = request::scan(dialect, body.as_bytes()).unwrap();
    Expect {
        dialect,
        is_prewarm: request.is_prewarm,
        streamed: (request.stream || found.purpose == Purpose::PaidStream) && dialect.has_token_events,
        choices: request.choices(),
        require_finish_reason: true,
        strip_usage: case.lacks_stream_options(),
    }
}

fn play(case: &Case) -> Record {
    let head: Vec<_> = case.response.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let mut reader = Reader::new(expect(case), case.response.status, &headers(&head));
    let (mut timeline, mut forwarded) = (Timeline::default(), Vec::new());
    for write in &case.response.writes {
        let delivery = Delivery { at: Elapsed::from_millis(write.at_ms), ..Delivery::default() };
        reader.feed(write.bytes().into(), &mut |piece, tokens| {
            forwarded.extend_from_slice(&piece);
            tokens.iter().for_each(|&token| timeline.deliver(token, delivery));
        });
    }
    forwarded.extend(reader.release().into_iter().flatten());
    assert_eq!(forwarded, case.response.body(), "{}", case.name);

    let reading = reader.finish(if case.response.is_reset() { End::Broken } else { End::Clean });
    let output = Output {
        reasoning_hidden: reading.reasoning_hidden,
        several_choices: reading.choices > 1,
        ..Output::default()
    };
    let mut record =
        Record { outcome: reading.outcome, answered: reading.answered, partial: reading.partial, ..Record::default() };
    let attempt = record.attempts.push_mut(Attempt::default());
    reading.fill(attempt, ESTIMATED_INPUT, None);
    (attempt.cost.usd, attempt.cost.source) = (attempt.backend_cost, CostSource::Backend);
    record.error = attempt.error.clone();
    timeline.write_to(&mut record, output);
    record
}

/// A record has 40.0 where a case has 40.
fn with_floats(value: &Value) -> Value {
    match value {
        Value::Array(elements) => elements.iter().map(with_floats).collect(),
        other => other.as_f64().map_or_else(|| other.clone(), Value::from),
    }
}

#[test]
fn every_case_gives_exactly_its_record() {
    let mut faults = Vec::new();
    for case in Case::all() {
        let record = serde_json::to_value(play(&case)).unwrap();
        for (field, expected) in &case.expect {
            if record.get(field).map(with_floats) != Some(with_floats(expected)) {
                faults.push(format!("{}: {field} is {}, not {expected}", case.name, record[field]));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
