//! What a scripted backend answers, and when. Times are milliseconds after it has read the request.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};

use super::http::set_header;

#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) head_at: u64,
    pub(super) head_gate: Option<Gate>,
    pub(super) steps: Vec<Step>,
    /// The body has a `content-length`; otherwise each write is a chunk.
    pub(super) is_sized: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Write(Vec<u8>),
    /// Sent only if the request has `include_usage`.
    Usage(Vec<u8>),
    Until(u64),
    Await(Gate),
    Reset,
}

/// Holds a reply until the test opens it, so that a test can assert an order without guessing times.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn open(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// A chat chunk with one choice.
pub fn chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    envelope(json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]))
}

fn envelope(choices: Value) -> Value {
    json!({"id": "c-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices})
}

fn usage(input: u64, output: u64) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output})
}

impl Reply {
    /// No headers, and a chunked body that is empty so far.
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), head_at: 0, head_gate: None, steps: Vec::new(), is_sized: false }
    }

    /// A stream with no events yet.
    pub fn stream() -> Self {
        Self::status(200).header("content-type", "text/event-stream")
    }

    /// A whole chat stream: the role at once, each token at its time, and `finish` with 10 input tokens.
    pub fn chat(tokens: &[(u64, &str)]) -> Self {
        let reply = tokens.iter().fold(Self::stream().role(), |reply, (at, text)| reply.at(*at).token(text));
        reply.finish("stop", 10, tokens.len() as u64)
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::labelled_json(status, body.to_string())
    }

    /// Any bytes, sent with a `content-length` and the content type of JSON.
    pub fn labelled_json(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { is_sized: true, ..Self::status(status) }.header("content-type", "application/json").write(body)
    }

    /// A chat answer that is not streamed.
    pub fn completion(input: u64, output: u64) -> Self {
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": "Low"}, "finish_reason": "stop"});
        let usage = usage(input, output);
        Self::json(
            200,
            json!({"id": "c-1", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage}),
        )
    }

    pub fn error(status: u16) -> Self {
        Self::json(status, json!({"error": {"message": "scripted error", "type": "scripted"}}))
    }

    /// Not even a head, until the other side leaves.
    pub fn silence() -> Self {
        Self::stream().head_after(&Gate::default())
    }

    /// Closes the connection without a byte.
    pub fn hang_up() -> Self {
        Self::status(0).reset()
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        set_header(&mut self.headers, name, value);
        self
    }

    pub fn head_at(self, millis: u64) -> Self {
        Self { head_at: millis, ..self }
    }

    pub fn head_after(self, gate: &Gate) -> Self {
        Self { head_gate: Some(gate.clone()), ..self }
    }

    /// What follows, or the end of the body, waits until then.
    pub fn at(self, millis: u64) -> Self {
        self.then(Step::Until(millis))
    }

    /// What follows, or the end of the body, waits for the gate.
    pub fn after(self, gate: &Gate) -> Self {
        self.then(Step::Await(gate.clone()))
    }

    pub fn write(self, bytes: impl Into<Vec<u8>>) -> Self {
        self.then(Step::Write(bytes.into()))
    }

    pub fn event(self, data: impl std::fmt::Display) -> Self {
        self.write(format!("data: {data}\n\n"))
    }

    pub fn role(self) -> Self {
        self.event(chunk(json!({"role": "assistant", "content": ""}), None))
    }

    pub fn token(self, text: &str) -> Self {
        self.event(chunk(json!({"content": text}), None))
    }

    /// The finish reason, the usage if it was asked for, and `[DONE]`.
    pub fn finish(self, reason: &str, input: u64, output: u64) -> Self {
        let mut event = envelope(json!([]));
        event["usage"] = usage(input, output);
        self.event(chunk(json!({}), Some(reason)))
            .then(Step::Usage(format!("data: {event}\n\n").into()))
            .event("[DONE]")
    }

    pub fn echoing_model(self, request: &super::Received) -> Self {
        self.served_by(request.json()["model"].as_str().unwrap())
    }

    /// Names the model in what was written so far, which otherwise says that `m` served.
    pub fn served_by(mut self, model: &str) -> Self {
        let named = format!(r#""model":{}"#, json!(model));
        for step in &mut self.steps {
            if let Step::Write(bytes) | Step::Usage(bytes) = step {
                *bytes = String::from_utf8_lossy(bytes).replace(r#""model":"m""#, &named).into();
            }
        }
        self
    }

    /// Closes the connection without ending the body.
    pub fn reset(self) -> Self {
        self.then(Step::Reset)
    }

    /// Sends no more, until the other side leaves.
    pub fn hang(self) -> Self {
        self.after(&Gate::default())
    }

    /// What a client must get that did not ask for usage.
    pub fn body(&self) -> Vec<u8> {
        let writes =
            self.steps.iter().filter_map(|step| if let Step::Write(bytes) = step { Some(&bytes[..]) } else { None });
        writes.collect::<Vec<_>>().concat()
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}
