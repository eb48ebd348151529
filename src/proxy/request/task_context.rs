//! Which task a request belongs to, from its headers. Odd values are mended or passed over, never refused.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
use percent_encoding::percent_decode;

use crate::{
    config::{IdSource, Tasks},
    proxy::headers::{TASK_ID, TASK_LABELS, TASK_TYPE, TRACEPARENT},
    record::{
        Api, Labels, RequestId, TaskSource, TraceParent,
        text::{self, MAX_LABEL_VALUE_BYTES, MAX_LABELS, MAX_NAME_BYTES},
    },
};

const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
const RETRY_COUNT: HeaderName = HeaderName::from_static("x-stainless-retry-count");
const AWS_SDK_REQUEST: HeaderName = HeaderName::from_static("amz-sdk-request");

/// What a request's headers say about the work that it is part of. The fields mean what those of a `Record` do.
#[derive(Debug)]
pub struct TaskContext {
    pub task_source: TaskSource,
    pub task_id: String,
    pub task_type: Option<String>,
    pub session_id: Option<String>,
    pub labels: Labels,
    pub declared_retry: Option<u32>,
}

impl TaskContext {
    pub fn read(headers: &HeaderMap, tasks: &Tasks, id: RequestId, api: Api) -> Self {
        let session_id = first_id(&tasks.session_ids, headers);
        let (task_source, task_id) =
            named_task(headers, tasks, session_id.as_deref()).unwrap_or_else(|| (TaskSource::Own, id.to_string()));
        let mut task_type = declared(headers, TASK_TYPE, "task.type", MAX_NAME_BYTES);
        if task_type.is_none() && task_source == TaskSource::Own {
            task_type = Some(api.as_str().into());
        }
        let declared_retry = declared_retry(headers);
        Self { task_source, task_id, task_type, session_id, labels: labels(headers), declared_retry }
    }
}

/// How many tries the client says that it has made before this one. AWS's SDKs write `attempt=2; max=5` on the second.
fn declared_retry(headers: &HeaderMap) -> Option<u32> {
    if let Some(count) = headers.get(RETRY_COUNT) {
        return count.to_str().ok()?.trim().parse().ok();
    }
    let mut fields = headers.get(AWS_SDK_REQUEST)?.to_str().ok()?.split(';');
    let attempt: u32 = fields.find_map(|field| field.trim().strip_prefix("attempt="))?.parse().ok()?;
    attempt.checked_sub(1)
}

/// The first source that has an id names the task.
fn named_task(headers: &HeaderMap, tasks: &Tasks, session_id: Option<&str>) -> Option<(TaskSource, String)> {
    if let Some(id) = declared(headers, TASK_ID, "task.id", text::MAX_ID_BYTES) {
        return Some((TaskSource::Header, id));
    }
    if let Some(id) = first_id(&tasks.turn_ids, headers) {
        return Some((TaskSource::Turn, id));
    }
    if let Some(id) = session_id {
        return Some((TaskSource::Session, id.into()));
    }
    if !tasks.use_trace_id {
        return None;
    }
    Some((TaskSource::Trace, format!("{:032x}", trace_parent(headers)?.trace_id)))
}

/// A value that the client gives in a header of ours, or else in its baggage.
fn declared(headers: &HeaderMap, header: HeaderName, baggage_key: &str, max_bytes: usize) -> Option<String> {
    let in_header = headers.get(header).and_then(|value| text::name(value.as_bytes(), max_bytes));
    in_header.or_else(|| text::name(&baggage(headers, baggage_key)?, max_bytes))
}

fn first_id(sources: &[IdSource], headers: &HeaderMap) -> Option<String> {
    sources.iter().find_map(|source| text::task_id(&look_up(source, headers)?))
}

/// A request with two `traceparent` headers has none, as the W3C recommendation says.
pub fn trace_parent(headers: &HeaderMap) -> Option<TraceParent> {
    let mut values = headers.get_all(TRACEPARENT).iter();
    let first = values.next()?;
    if values.next().is_some() {
        return None;
    }
    TraceParent::parse(first.to_str().ok()?)
}

pub fn look_up<'a>(source: &IdSource, headers: &'a HeaderMap) -> Option<Cow<'a, [u8]>> {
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

    fn identified(fields: &[(&str, &str)], tasks: &Tasks) -> TaskContext {
        let headers = fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        TaskContext::read(&headers, tasks, RequestId::default(), Api::Chat)
    }

    #[test]
    fn the_first_source_that_has_an_id_names_the_task() {
        let trace = "0af7651916cd43dd8448eb211c80319c";
        let traceparent = format!("00-{trace}-b7ad6b7169203331-01");
        let ranked = [
            (("x-task-id", "a"), TaskSource::Header, "a"),
            (("baggage", "x=1, task.id = b%20c;property"), TaskSource::Header, "b c"),
            (("x-claude-code-prompt-id", "d"), TaskSource::Turn, "d"),
            (("x-codex-turn-metadata", r#"{"turn_id":"x","root_turn_id":"r"}"#), TaskSource::Turn, "r"),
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
        assert_eq!((record.task_source, record.task_id), (TaskSource::Own, RequestId::default().to_string()));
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
