//! A simulated engine behind an OpenAI-style server on loopback.

use std::{
    collections::HashMap,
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
    dice::Dice,
    engine::{Engine, Job, Step},
    fleet::Profile,
};

pub const BYTES_PER_TOKEN: usize = 5;
const MAX_OUTPUT_TOKENS: u32 = 2000;

struct Backend {
    profile: &'static Profile,
    started: Instant,
    has_work: Notify,
    work: Mutex<Work>,
}

struct Work {
    engine: Engine,
    /// Each job hears of its tokens here. No job has more than `MAX_OUTPUT_TOKENS` and its reasoning.
    listeners: HashMap<u64, mpsc::UnboundedSender<()>>,
    jobs: u64,
    /// The prefix cache holds the latest system prompt.
    cached_prefix: String,
    turn_away: Dice,
    cut: Dice,
    wrong_answer: Dice,
}

#[derive(Deserialize)]
struct ChatRequest {
    messages: Vec<Message>,
    max_tokens: Option<u32>,
    #[serde(default)]
    stream: bool,
    stream_options: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: String,
}

/// A request that the engine has taken.
struct Generation {
    answer: Answer,
    tokens: mpsc::UnboundedReceiver<()>,
    is_cut: bool,
}

/// Serves for as long as the runtime lives.
pub async fn start(profile: &'static Profile) -> io::Result<SocketAddr> {
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = socket.local_addr()?;
    let work = Work {
        engine: Engine::new(profile.engine),
        listeners: HashMap::new(),
        jobs: 0,
        cached_prefix: String::new(),
        turn_away: Dice::default(),
        cut: Dice::default(),
        wrong_answer: Dice::default(),
    };
    let backend = Arc::new(Backend { profile, started: Instant::now(), has_work: Notify::new(), work: work.into() });
    let models = json!({"object": "list", "data": [{"id": profile.model, "object": "model", "owned_by": "demo"}]});
    let routes = Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/v1/models", get(Json(models)))
        .route("/metrics", get(metrics))
        .with_state(backend.clone());
    let socket = socket.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(socket, routes).into_future());
    tokio::spawn(backend.run_engine());
    Ok(address)
}

async fn metrics(State(backend): State<Arc<Backend>>) -> String {
    backend.work.lock().engine.metrics_page(backend.profile.model)
}

async fn chat(State(backend): State<Arc<Backend>>, Json(request): Json<ChatRequest>) -> Response {
    let Some(mut generation) = backend.take(&request) else {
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
    fn take(&self, request: &ChatRequest) -> Option<Generation> {
        let Profile { model, reasoning_tokens, faults, .. } = *self.profile;
        let mut work = self.work.lock();
        if work.turn_away.comes_up(faults.turned_away) {
            return None;
        }
        work.jobs += 1;
        let job = Job {
            id: work.jobs,
            prompt_tokens: request.messages.iter().map(Message::tokens).sum(),
            cached_tokens: work.look_up_prefix(&request.messages),
            output_tokens: reasoning_tokens + request.max_tokens.unwrap_or(60).clamp(1, MAX_OUTPUT_TOKENS),
        };
        let (listener, tokens) = mpsc::unbounded_channel();
        work.listeners.insert(job.id, listener);
        work.engine.submit(job, self.started.elapsed());
        self.has_work.notify_one();
        let is_right = !work.wrong_answer.comes_up(faults.wrong_answer);
        let is_cut = work.cut.comes_up(faults.cut);
        Some(Generation { answer: Answer { job, model, reasoning_tokens, is_right }, tokens, is_cut })
    }

    /// Each step begins when the one before was due to end, so a busy host does not make the engine slower.
    async fn run_engine(self: Arc<Self>) {
        loop {
            self.has_work.notified().await;
            let mut now = self.started.elapsed();
            while let Some(step) = self.step(now) {
                time::sleep_until(self.started + step.ends).await;
                self.work.lock().deliver(&step.tokens);
                now = step.ends;
            }
        }
    }

    fn step(&self, now: Duration) -> Option<Step> {
        self.work.lock().engine.step(now)
    }
}

impl Work {
    /// Returns the tokens that are cached.
    fn look_up_prefix(&mut self, messages: &[Message]) -> u32 {
        let Some(system) = messages.first().filter(|message| message.role == "system") else { return 0 };
        if system.content == self.cached_prefix {
            return system.tokens();
        }
        self.cached_prefix.clone_from(&system.content);
        0
    }

    fn deliver(&mut self, tokens: &[u64]) {
        for (id, _) in self.listeners.extract_if(|_, listener| listener.is_closed()) {
            self.engine.cancel(id);
        }
        for listener in tokens.iter().filter_map(|id| self.listeners.get(id)) {
            let _ = listener.send(());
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
        let Self { answer, mut tokens, is_cut } = self;
        let (length, opening) = (answer.job.output_tokens, answer.opening());
        let steps = stream::poll_fn(move |context| tokens.poll_recv(context));
        let events = stream::iter(0..length).zip(steps).map(move |(index, ())| {
            if is_cut && index == length * 2 / 3 {
                return Err(io::Error::other("a simulated fault"));
            }
            let ending = if index + 1 == length { answer.ending(with_usage) } else { String::new() };
            Ok(answer.token(index) + &ending)
        });
        Body::from_stream(stream::iter([Ok(opening)]).chain(events))
    }
}
