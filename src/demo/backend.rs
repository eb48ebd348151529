//! A simulated backend: an OpenAI-style server on loopback, in front of a `Simulator`.

use std::{
    collections::{HashMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{Notify, mpsc},
    time::{self, Instant},
};

use super::{
    answer::Answer,
    fault_injector::FaultInjector,
    fleet::Profile,
    simulator::{Job, Simulator, Step},
};

pub const BYTES_PER_TOKEN: usize = 5;
const MAX_OUTPUT_TOKENS: u32 = 2000;
/// A model that is given tools answers once it has this many results.
const TOOL_STEPS: usize = 4;
const CACHED_PREFIXES: usize = 256;

/// Owns one simulator. Handlers `submit` jobs to it, and the `run_simulator` task steps it in real time and signals
/// each token to the job's handler.
struct Backend {
    profile: &'static Profile,
    started: Instant,
    has_work: Notify,
    state: Mutex<BackendState>,
}

struct BackendState {
    simulator: Simulator,
    /// Each job gets one message here for each token. The channel can be unbounded, because a job has at most
    /// `MAX_OUTPUT_TOKENS` plus its reasoning.
    token_senders: HashMap<u64, mpsc::UnboundedSender<()>>,
    jobs: u64,
    /// The hashes of the latest prompts' prefixes. Each prefix is a number of whole messages.
    cached_prefixes: VecDeque<u64>,
    reject: FaultInjector,
    truncate: FaultInjector,
    wrong_answer: FaultInjector,
}

#[derive(Deserialize)]
struct ChatRequest {
    messages: Vec<Message>,
    max_tokens: Option<u32>,
    #[serde(default)]
    stream: bool,
    stream_options: Option<serde_json::Value>,
    tools: Option<serde_json::Value>,
}

#[derive(Deserialize, Hash)]
struct Message {
    role: String,
    content: String,
}

/// A request that the simulator has accepted.
struct Generation {
    answer: Answer,
    tokens: mpsc::UnboundedReceiver<()>,
    is_truncated: bool,
}

/// Starts a backend on a free port. It serves until the runtime is dropped.
pub async fn start(profile: &'static Profile) -> io::Result<SocketAddr> {
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = socket.local_addr()?;
    let state = BackendState {
        simulator: Simulator::new(profile.simulator),
        token_senders: HashMap::new(),
        jobs: 0,
        cached_prefixes: VecDeque::new(),
        reject: FaultInjector::default(),
        truncate: FaultInjector::default(),
        wrong_answer: FaultInjector::default(),
    };
    let backend = Arc::new(Backend { profile, started: Instant::now(), has_work: Notify::new(), state: state.into() });
    let models = json!({"object": "list", "data": [{"id": profile.model, "object": "model", "owned_by": "demo"}]});
    let routes = Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/v1/models", get(Json(models)))
        .route("/metrics", get(metrics))
        .with_state(backend.clone());
    let socket = socket.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(socket, routes).into_future());
    tokio::spawn(backend.run_simulator());
    Ok(address)
}

async fn metrics(State(backend): State<Arc<Backend>>) -> String {
    backend.state.lock().simulator.metrics_page(backend.profile.model)
}

async fn chat(State(backend): State<Arc<Backend>>, Json(request): Json<ChatRequest>) -> Response {
    let Some(mut generation) = backend.submit(&request) else {
        let error = json!({"error": {"type": "server_error", "message": "The simulated backend is overloaded."}});
        return (StatusCode::SERVICE_UNAVAILABLE, Json(error)).into_response();
    };
    if request.stream {
        let with_usage = request.stream_options.is_some_and(|options| options["include_usage"] == true);
        return ([(CONTENT_TYPE, "text/event-stream")], generation.into_stream(with_usage)).into_response();
    }
    for _ in 0..generation.answer.job.output_tokens {
        generation.tokens.recv().await;
    }
    ([(CONTENT_TYPE, "application/json")], generation.answer.whole()).into_response()
}

impl Backend {
    /// Returns `None` if the request is rejected as an injected fault.
    fn submit(&self, request: &ChatRequest) -> Option<Generation> {
        let Profile { model, reasoning_tokens, faults, .. } = *self.profile;
        let mut state = self.state.lock();
        if state.reject.fires(faults.rejected) {
            return None;
        }
        state.jobs += 1;
        let job = Job {
            id: state.jobs,
            prompt_tokens: request.messages.iter().map(Message::tokens).sum(),
            cached_tokens: state.look_up_prefix(&request.messages),
            output_tokens: reasoning_tokens + request.max_tokens.unwrap_or(60).clamp(1, MAX_OUTPUT_TOKENS),
        };
        let (sender, tokens) = mpsc::unbounded_channel();
        state.token_senders.insert(job.id, sender);
        state.simulator.submit(job, self.started.elapsed());
        self.has_work.notify_one();
        let is_right = !state.wrong_answer.fires(faults.wrong_answer);
        let is_truncated = state.truncate.fires(faults.truncated);
        let results = request.messages.iter().filter(|message| message.role == "tool").count();
        let calls_tool = request.tools.is_some() && results < TOOL_STEPS;
        Some(Generation { answer: Answer { job, model, reasoning_tokens, is_right, calls_tool }, tokens, is_truncated })
    }

    /// Each step begins when the previous one was due to end, so that a busy host does not slow the simulator down.
    async fn run_simulator(self: Arc<Self>) {
        loop {
            self.has_work.notified().await;
            let mut now = self.started.elapsed();
            while let Some(step) = self.step(now) {
                time::sleep_until(self.started + step.ends).await;
                self.state.lock().deliver(&step.tokens);
                now = step.ends;
            }
        }
    }

    fn step(&self, now: Duration) -> Option<Step> {
        self.state.lock().simulator.step(now)
    }
}

impl BackendState {
    /// Returns the number of cached tokens.
    fn look_up_prefix(&mut self, messages: &[Message]) -> u32 {
        let mut prefix = DefaultHasher::new();
        let mut cached_tokens = 0;
        for message in messages {
            message.hash(&mut prefix);
            if let Some(index) = self.cached_prefixes.iter().position(|&cached| cached == prefix.finish()) {
                self.cached_prefixes.remove(index);
                cached_tokens += message.tokens();
            }
            self.cached_prefixes.push_front(prefix.finish());
        }
        self.cached_prefixes.truncate(CACHED_PREFIXES);
        cached_tokens
    }

    fn deliver(&mut self, tokens: &[u64]) {
        for (id, _) in self.token_senders.extract_if(|_, sender| sender.is_closed()) {
            self.simulator.cancel(id);
        }
        for sender in tokens.iter().filter_map(|id| self.token_senders.get(id)) {
            let _ = sender.send(());
        }
    }
}

impl Message {
    fn tokens(&self) -> u32 {
        self.content.len().div_ceil(BYTES_PER_TOKEN) as u32
    }
}

impl Generation {
    fn into_stream(self, with_usage: bool) -> Body {
        let Self { answer, mut tokens, is_truncated } = self;
        let length = answer.job.output_tokens;
        let opening = answer.opening();
        let steps = stream::poll_fn(move |context| tokens.poll_recv(context));
        let events = stream::iter(0..length).zip(steps).map(move |(index, ())| {
            if is_truncated && index == length * 2 / 3 {
                return Err(io::Error::other("a simulated fault"));
            }
            let ending = if index + 1 == length { answer.ending(with_usage) } else { String::new() };
            Ok(answer.token(index) + &ending)
        });
        Body::from_stream(stream::iter([Ok(opening)]).chain(events))
    }
}
