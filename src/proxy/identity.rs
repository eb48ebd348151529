//! Which task a request belongs to, from its headers. Odd values are mended or passed over, never refused.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
use percent_encoding::percent_decode;

use crate::{
    config::{IdSource, Tasks},
    record::{Labels, Record, TaskSource, TraceParent, text},
};

pub const TASK_ID: HeaderName = HeaderName::from_static("x-task-id");
pub const TASK_TYPE: HeaderName = HeaderName::from_static("x-task-type");
pub const TASK_LABELS: HeaderName = HeaderName::from_static("x-task-labels");
pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
const RETRY_COUNT: HeaderName = HeaderName::from_static("x-stainless-retry-count");

const MAX_LABELS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
const MAX_LABEL_VALUE_BYTES: usize = 128;

/// Fills in the task, its type and labels, the session and the declared retry count. `id` and `api` must be set.
pub fn identify(record: &mut Record, headers: &HeaderMap, tasks: &Tasks) {
    let first_id = |sources: &[IdSource]| sources.iter().find_map(|source| text::task_id(&look_up(source, headers)?));
    let declared = |header: HeaderName, baggage_key: &str, max_bytes: usize| {
        let in_header = headers.get(header).and_then(|value| text::name(value.as_bytes(), max_bytes));
        in_header.or_else(|| text::name(&baggage(headers, baggage_key)?, max_bytes))
    };
    let trace_id = || trace_parent(headers).filter(|_| tasks.use_trace_id).map(|at| format!("{:032x}", at.trace_id));

    record.session_id = first_id(&tasks.session_ids);
    (record.task_source, record.task_id) = declared(TASK_ID, "task.id", text::MAX_ID_BYTES)
        .map(|id| (TaskSource::Header, id))
        .or_else(|| Some((TaskSource::Turn, first_id(&tasks.turn_ids)?)))
        .or_else(|| Some((TaskSource::Session, record.session_id.clone()?)))
        .or_else(|| Some((TaskSource::Trace, trace_id()?)))
        .unwrap_or_else(|| (TaskSource::Own, record.id.to_string()));
    record.task_type = declared(TASK_TYPE, "task.type", MAX_NAME_BYTES)
        .or_else(|| (record.task_source == TaskSource::Own).then(|| record.api.as_str().into()));
    record.labels = labels(headers);
    record.declared_retry = headers.get(RETRY_COUNT).and_then(|count| count.to_str().ok()?.trim().parse().ok());
}

pub fn trace_parent(headers: &HeaderMap) -> Option<TraceParent> {
    let mut values = headers.get_all(TRACEPARENT).iter();
    TraceParent::parse(values.next().filter(|_| values.next().is_none())?.to_str().ok()?)
}

fn look_up<'a>(source: &IdSource, headers: &'a HeaderMap) -> Option<Cow<'a, [u8]>> {
    match source {
        IdSource::Header(name) => Some(headers.get(name)?.as_bytes().into()),
        IdSource::Baggage(key) => baggage(headers, key),
        IdSource::JsonField(name, field) => {
            let object: serde_json::Value = serde_json::from_slice(headers.get(name)?.as_bytes()).ok()?;
            match object.get(field)? {
                serde_json::Value::String(id) => Some(id.clone().into_bytes().into()),
                serde_json::Value::Number(id) => Some(id.to_string().into_bytes().into()),
                _ => None,
            }
        }
    }
}

fn baggage<'a>(headers: &'a HeaderMap, key: &str) -> Option<Cow<'a, [u8]>> {
    let (_, value) = pairs(headers, BAGGAGE).find(|(name, _)| *name == key.as_bytes())?;
    Some(percent_decode(value.split(|byte| *byte == b';').next()?).into())
}

fn labels(headers: &HeaderMap) -> Labels {
    let label = |(name, value): (&[u8], &[u8])| {
        Some((text::name(name, MAX_NAME_BYTES)?, text::name(value, MAX_LABEL_VALUE_BYTES)?))
    };
    pairs(headers, TASK_LABELS).filter_map(label).take(MAX_LABELS).collect()
}

/// The members of lists such as `a=1, b=2`.
fn pairs(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = (&[u8], &[u8])> {
    headers.get_all(name).into_iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).filter_map(
        |member| {
            let equals = memchr::memchr(b'=', member)?;
            Some((member[..equals].trim_ascii(), &member[equals + 1..]))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identified(fields: &[(&str, &str)], tasks: &Tasks) -> Record {
        let headers = fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let mut record = Record::default();
        identify(&mut record, &headers, tasks);
        record
    }

    #[test]
    fn the_first_source_that_has_an_id_names_the_task() {
        let trace = "0af7651916cd43dd8448eb211c80319c";
        let traceparent = format!("00-{trace}-b7ad6b7169203331-01");
        let ranked = [
            (("x-task-id", "a"), TaskSource::Header, "a"),
            (("baggage", "x=1, task.id = b%20c;property"), TaskSource::Header, "b c"),
            (("x-claude-code-prompt-id", "d"), TaskSource::Turn, "d"),
            (("x-codex-turn-metadata", r#"{"turn_id":"e"}"#), TaskSource::Turn, "e"),
            (("session_id", "f"), TaskSource::Session, "f"),
            (("baggage", "session.id=g"), TaskSource::Session, "g"),
            (("traceparent", &traceparent), TaskSource::Trace, trace),
        ];
        let tasks = Tasks { use_trace_id: true, ..Tasks::default() };
        for (rank, (_, source, id)) in ranked.iter().enumerate() {
            let record = identified(&ranked[rank..].iter().map(|row| row.0).collect::<Vec<_>>(), &tasks);
            assert_eq!((record.task_source, record.task_id.as_str(), record.task_type), (*source, *id, None));
        }
        assert_eq!(identified(&[("traceparent", &traceparent)], &Tasks::default()).task_source, TaskSource::Own);
    }

    #[test]
    fn odd_headers_leave_a_task_of_its_own() {
        let fields = [("x-task-id", " "), ("x-codex-turn-metadata", "{"), ("x-stainless-retry-count", "-1")];
        let record = identified(&fields, &Tasks::default());
        assert_eq!((record.task_source, record.task_id), (TaskSource::Own, record.id.to_string()));
        assert_eq!((record.task_type.as_deref(), record.declared_retry), (Some("chat"), None));
    }

    #[test]
    fn labels_are_trimmed_and_capped() {
        let record = identified(&[("x-task-labels", "run = a,,junk, =x, q=1=2")], &Tasks::default());
        assert_eq!(record.labels, Labels::from([("run".into(), "a".into()), ("q".into(), "1=2".into())]));
        let many: String = (0..99).map(|number| format!("k{number}=v,")).collect();
        assert_eq!(identified(&[("x-task-labels", &many)], &Tasks::default()).labels.len(), MAX_LABELS);
    }
}
