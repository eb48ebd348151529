//! The routes on which clients tell the proxy what it cannot see: verdicts, and their own timings.

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::{Value, json};

use super::refusal::{self, Refusal};
use crate::{
    ports::Intake,
    record::{Elapsed, TaskKey, Verdict, VerdictReport, text},
};

const MAX_BODY: usize = 64 << 10;

pub async fn verdict(
    intake: &dyn Intake,
    tenant: Option<String>,
    id: String,
    body: &[u8],
) -> Result<Response<Bytes>, Refusal> {
    const USAGE: &str = r#"send {"verdict": "success"} or {"verdict": "failure"}, with an optional "reason" as text"#;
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
    let report = VerdictReport { task: TaskKey { tenant, id: id.clone() }, verdict, reason };
    let unavailable = |error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "ledger_unavailable", format!("{error}"));
    let receipt = intake.verdict(report).await.map_err(unavailable)?;
    Ok(reply(json!({"task_id": id, "verdict": verdict, "matched": receipt.matched})))
}

pub fn timings(intake: &dyn Intake, tenant: Option<String>, id: &str, body: &[u8]) -> Result<Response<Bytes>, Refusal> {
    const USAGE: &str = r#"send {"first_token_ms": 180}, with a duration in milliseconds"#;
    let unknown = |_| Refusal::new(StatusCode::NOT_FOUND, "not_found", "that is not an x-streamgauge-request-id");
    let id = id.parse().map_err(unknown)?;
    let first_token = parse(body, USAGE)?["first_token_ms"].as_f64().and_then(Elapsed::from_millis_f64);
    let first_token =
        first_token.ok_or_else(|| Refusal::bad_request(format!("the timing is not understood: {USAGE}")))?;
    intake.client_timing(id, tenant, first_token);
    Ok(reply(json!({"id": id, "client_first_token_ms": first_token})))
}

fn parse(body: &[u8], usage: &str) -> Result<Value, Refusal> {
    if body.len() > MAX_BODY {
        return Err(Refusal::bad_request(format!("the body is over {}: {usage}", refusal::size(MAX_BODY))));
    }
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(body).map_err(|_| Refusal::bad_request(format!("the body is not JSON: {usage}")))
}

fn reply(body: Value) -> Response<Bytes> {
    refusal::json(StatusCode::OK, body.to_string().into())
}
