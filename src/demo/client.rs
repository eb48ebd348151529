//! A client of the proxy that behaves as an official SDK does.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, header::CONTENT_TYPE, request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::time::{self, Instant};

use super::{answer::RIGHT_ENDING, backend::BYTES_PER_TOKEN};
use crate::{
    http_client::{HttpClient, Options},
    record::Verdict,
};

const MAX_RETRIES: u32 = 2;
const BACKOFF: Duration = Duration::from_millis(250);

/// Sends calls and verdicts to the proxy. Its clones share their connections and their count of requests.
#[derive(Clone)]
pub struct Client {
    http: HttpClient,
    proxy: SocketAddr,
    requests: Arc<AtomicU64>,
}

/// One chat completion that a simulated user asks for.
#[derive(Clone)]
pub struct CallSpec {
    pub model: &'static str,
    pub task_id: Option<String>,
    pub task_type: &'static str,
    pub team: &'static str,
    /// The length of the system prompt, which is the same for every call of a task type so that it can be cached.
    pub system_tokens: usize,
    pub prompt_tokens: usize,
    pub output_tokens: u32,
    pub stream: bool,
    /// The user gives up on the call, with all its retries, after this long.
    pub timeout: Duration,
    /// True if the client reports its own measurement of the time to first token to the proxy.
    pub reports_timing: bool,
}

/// How a call ended for the user. `Right` and `Wrong` judge the content of a complete answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Right,
    Wrong,
    Failed,
    Abandoned,
}

impl Client {
    pub fn new(proxy: SocketAddr) -> Self {
        Self { http: HttpClient::new(Options::default()), proxy, requests: Arc::default() }
    }

    /// Returns the number of chat requests so far, including retries.
    pub fn requests_sent(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    pub async fn call(&self, call: &CallSpec) -> Reply {
        time::timeout(call.timeout, self.call_with_retries(call)).await.unwrap_or(Reply::Abandoned)
    }

    /// Sends a chat request that names no task. Returns the response's body, unless it failed or was cut off.
    pub async fn ask_anonymously(&self, body: &Value) -> Option<String> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        let request = self.post("/v1/chat/completions").header("x-task-labels", "simulated=true,team=research");
        let bytes = self.send(request, body).await.ok()?.into_body().collect().await.ok()?.to_bytes();
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub async fn report_verdict(&self, task_id: &str, verdict: Verdict, reason: &str) {
        self.send_feedback(&format!("tasks/{task_id}/verdict"), json!({"verdict": verdict, "reason": reason})).await;
    }

    async fn call_with_retries(&self, call: &CallSpec) -> Reply {
        let messages = json!([
            {"role": "system", "content": filler(call.task_type, call.system_tokens)},
            {"role": "user", "content": filler(&self.requests_sent().to_string(), call.prompt_tokens)},
        ]);
        let body =
            json!({"model": call.model, "messages": messages, "max_tokens": call.output_tokens, "stream": call.stream});
        for retry in 0..=MAX_RETRIES {
            time::sleep(BACKOFF * retry).await;
            let mut request = self
                .post("/v1/chat/completions")
                .header("x-stainless-retry-count", retry)
                .header("x-task-type", call.task_type)
                .header("x-task-labels", format!("simulated=true,team={}", call.team));
            if let Some(task_id) = &call.task_id {
                request = request.header("x-task-id", task_id);
            }
            self.requests.fetch_add(1, Ordering::Relaxed);
            let sent = Instant::now();
            if let Ok(response) = self.send(request, &body).await {
                return self.read_reply(call, response, sent).await;
            }
        }
        Reply::Failed
    }

    async fn read_reply(&self, call: &CallSpec, response: Response<Incoming>, sent: Instant) -> Reply {
        let (head, mut body) = response.into_parts();
        let mut text = String::new();
        let mut first_token = None;
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else { return Reply::Failed };
            text.push_str(&String::from_utf8_lossy(&frame.into_data().unwrap_or_default()));
            // Every simulated token begins with a space, and the role's empty content does not.
            if first_token.is_none() && text.contains(r#"content":" "#) {
                first_token = Some(sent.elapsed());
            }
        }
        let id = head.headers.get("x-streamgauge-request-id").and_then(|id| id.to_str().ok());
        if call.reports_timing
            && let Some(id) = id
            && let Some(wait) = first_token
        {
            self.send_feedback(&format!("requests/{id}/timings"), json!({"first_token_ms": wait.as_secs_f64() * 1e3}))
                .await;
        }
        if text.contains(RIGHT_ENDING) { Reply::Right } else { Reply::Wrong }
    }

    async fn send_feedback(&self, route: &str, body: Value) {
        if let Err(error) = self.send(self.post(&format!("/streamgauge/v1/{route}")), &body).await {
            tracing::warn!("the proxy did not take {route}: {error:#}");
        }
    }

    fn post(&self, path: &str) -> request::Builder {
        Request::post(format!("http://{}{path}", self.proxy)).header(CONTENT_TYPE, "application/json")
    }

    async fn send(&self, request: request::Builder, body: &Value) -> anyhow::Result<Response<Incoming>> {
        let response = self.http.send(request.body(Bytes::from(body.to_string()))?).await?;
        anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(response)
    }
}

/// Makes a text of about `tokens` tokens that begins with `opening`.
pub fn filler(opening: &str, tokens: usize) -> String {
    let words = " some more made text to fill this one long page up";
    opening.to_owned() + &words.repeat(tokens * BYTES_PER_TOKEN / words.len())
}
