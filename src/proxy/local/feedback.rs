//! The routes on which clients tell the proxy what it cannot see: verdicts, and their own timings.

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::{Value, json};

use super::refusal::{self, Refusal};
use crate::{
    ports::Intake,
    record::{Elapsed, TaskKey, Usd, Verdict, VerdictReport, amount, text},
};

const MAX_BODY: usize = 64 << 10;
const VERDICT_FIELDS: [&str; 3] = ["verdict", "reason", "extra_cost_usd"];

pub async fn verdict(
    intake: &dyn Intake,
    tenant: Option<String>,
    id: String,
    body: &[u8],
) -> Result<Response<Bytes>, Refusal> {
    const USAGE: &str = concat!(
        r#"send {"verdict": "success"} or {"verdict": "failure"}, "#,
        r#"with an optional "reason" as text and "extra_cost_usd" in dollars"#
    );
    let fields = parse(body, USAGE)?;
    let word = fields["verdict"].as_str().map(|word| word.trim().to_ascii_lowercase());
    let Some(verdict @ (Verdict::Success | Verdict::Failure)) = word.and_then(|word| word.parse().ok()) else {
        return Err(Refusal::bad_request(format!("the verdict is not understood: {USAGE}")));
    };
    let reason = match &fields["reason"] {
        Value::Null => None,
        Value::String(reason) => text::reason(reason),
        _ => return Err(Refusal::bad_request(format!("the reason is not text: {USAGE}"))),
    };
    let extra_cost = extra_cost(&fields["extra_cost_usd"])?;
    let report = VerdictReport { task: TaskKey { tenant, id: id.clone() }, verdict, reason, extra_cost };
    let unavailable = |error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "ledger_unavailable", format!("{error}"));
    let receipt = intake.verdict(report).await.map_err(unavailable)?;

    let mut answer = json!({"task_id": id, "verdict": verdict, "matched": receipt.matched});
    if let Some(extra_cost) = extra_cost {
        answer["extra_cost_usd"] = json!(extra_cost);
    }
    Ok(reply(answer, &fields, &VERDICT_FIELDS))
}

/// Takes a number, or text such as the decimal strings in which the API gives money.
fn extra_cost(field: &Value) -> Result<Option<Usd>, Refusal> {
    let text = match field {
        Value::Null => return Ok(None),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    amount::parse_extra_cost(&text)
        .map(Some)
        .map_err(|problem| Refusal::bad_request(format!("extra_cost_usd: {problem}")))
}

pub fn timings(intake: &dyn Intake, tenant: Option<String>, id: &str, body: &[u8]) -> Result<Response<Bytes>, Refusal> {
    const USAGE: &str = r#"send {"first_token_ms": 180}, with a duration in milliseconds"#;
    let unknown = |_| Refusal::new(StatusCode::NOT_FOUND, "not_found", "that is not an x-streamgauge-request-id");
    let id = id.parse().map_err(unknown)?;
    let fields = parse(body, USAGE)?;
    let first_token = fields["first_token_ms"].as_f64().and_then(Elapsed::from_millis_f64);
    let first_token =
        first_token.ok_or_else(|| Refusal::bad_request(format!("the timing is not understood: {USAGE}")))?;
    intake.client_timing(id, tenant, first_token);
    Ok(reply(json!({"id": id, "client_first_token_ms": first_token}), &fields, &["first_token_ms"]))
}

fn parse(body: &[u8], usage: &str) -> Result<Value, Refusal> {
    if body.len() > MAX_BODY {
        return Err(Refusal::bad_request(format!("the body is over {}: {usage}", refusal::size(MAX_BODY))));
    }
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|_| Refusal::bad_request(format!("the body is not JSON: {usage}")))
}

/// Sends `answer`, with the names of the `posted` fields that are not `known`, so that none vanishes unnoticed.
fn reply(mut answer: Value, posted: &Value, known: &[&str]) -> Response<Bytes> {
    let names = posted.as_object().into_iter().flat_map(|fields| fields.keys());
    let ignored: Vec<_> = names.filter(|name| !known.contains(&name.as_str())).collect();
    if !ignored.is_empty() {
        answer["ignored_fields"] = json!(ignored);
    }
    refusal::json(StatusCode::OK, answer.to_string().into())
}
