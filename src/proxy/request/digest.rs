//! What is kept of a request's content once its body is let go: keyed hashes and an estimate of its tokens.

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::{
    background::survive,
    credentials::{KEY_HEADERS, is_credential_parameter, signing_key_id},
    proxy::{headers::TASK_ID, offload::Offload},
    record::{Digest, Record, TaskSource},
    wire::{
        dialect::Dialect,
        outline::PromptOutline,
        prompt::{self, Prompt},
    },
};

/// A larger body would keep a worker from its streams for too long.
const MAX_INLINE: usize = 8 << 10;

pub struct Digested {
    pub fingerprint: Digest,
    pub prompt_hash: Option<Digest>,
    pub outline: Option<Box<PromptOutline>>,
    size: PromptSize,
}

enum PromptSize {
    Estimated(u64),
    /// A small body is kept instead, as most answers bring their own count.
    Unknown(&'static Dialect, Box<[u8]>),
}

impl Digested {
    pub fn estimated_tokens(&self) -> u64 {
        match &self.size {
            PromptSize::Estimated(tokens) => *tokens,
            PromptSize::Unknown(dialect, body) => survive(|| prompt::estimate(&Prompt::of(dialect, body))).unwrap_or(0),
        }
    }
}

/// The input of a digest.
pub struct Content {
    dialect: &'static Dialect,
    key: [u8; 32],
    /// All but the body that a client's retry has in common with the try before it.
    context: Vec<u8>,
    /// The tenant and the credential, which all steps of a conversation have in common.
    caller: Vec<u8>,
    body: Bytes,
}

impl Content {
    pub fn new(
        key: [u8; 32],
        dialect: &'static Dialect,
        record: &Record,
        head: &http::request::Parts,
        body: Bytes,
    ) -> Self {
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        // Tasks that send the same body must not be taken for each other's tries, wherever their ids come from.
        let task = if record.task_source == TaskSource::Own { "" } else { &record.task_id };
        let names = [record.tenant.as_deref().unwrap_or(""), task, path].map(str::as_bytes);
        let header = |name: &http::HeaderName| head.headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let headers = KEY_HEADERS.iter().map(header).map(lasting_part).chain([header(&TASK_ID)]);
        let mut context = Vec::with_capacity(256);
        for field in names.into_iter().chain(headers) {
            context.extend_from_slice(field);
            context.push(b'\n');
        }
        Self { dialect, key, context, caller: caller(record, head), body }
    }

    /// Gives the work of finding the tool calls that lead up to the request, which any thread can do.
    pub fn keys_of_turn(&self) -> impl FnOnce() -> Vec<Vec<Digest>> + Send + use<> {
        let Self { dialect, key, .. } = *self;
        let caller = self.caller.clone();
        let body = self.body.clone();
        move || PromptOutline::keys_of_turn(&Prompt::of(dialect, &body), &key, &caller)
    }

    fn is_small(&self) -> bool {
        self.body.len() <= MAX_INLINE
    }

    fn digest(self) -> Digested {
        let prompt = Prompt::of(self.dialect, &self.body);
        let (prompt_hash, fingerprint) = prompt::hashes(&prompt, &self.key, &self.context);
        let size = if self.is_small() {
            PromptSize::Unknown(self.dialect, self.body[..].into())
        } else {
            PromptSize::Estimated(prompt::estimate(&prompt))
        };
        let outline = PromptOutline::read(&prompt, &self.key, &self.caller).map(Box::new);
        Digested { fingerprint, prompt_hash, outline, size }
    }
}

fn caller(record: &Record, head: &http::request::Parts) -> Vec<u8> {
    let headers = KEY_HEADERS.iter().map(|name| head.headers.get(name).map_or(&[][..], |value| value.as_bytes()));
    let parameters = head.uri.query().unwrap_or_default().split('&').filter(|pair| is_credential_parameter(pair));
    let mut caller = record.tenant.as_deref().unwrap_or_default().as_bytes().to_vec();
    for credential in headers.map(lasting_part).chain(parameters.map(str::as_bytes)) {
        caller.push(b'\n');
        caller.extend_from_slice(credential);
    }
    caller
}

/// A signature changes with every try, while the key that made it stays.
fn lasting_part(credential: &[u8]) -> &[u8] {
    signing_key_id(credential).unwrap_or(credential)
}

/// The digest of one request. A small body is digested while the backend thinks. A large one is digested on another
/// thread after the first token, so that it never adds to the wait for that.
#[derive(Default)]
pub enum DigestJob {
    #[default]
    NoBody,
    Waiting(Box<Content>),
    Running(oneshot::Receiver<Digested>),
    Done(Digested),
    Panicked,
}

impl DigestJob {
    pub fn start_if_small(&mut self, digester: &Offload) {
        if matches!(self, Self::Waiting(content) if content.is_small()) {
            self.start(digester);
        }
    }

    pub fn start(&mut self, digester: &Offload) {
        *self = match std::mem::take(self) {
            Self::Waiting(content) if content.is_small() => {
                survive(|| content.digest()).map_or(Self::Panicked, Self::Done)
            }
            Self::Waiting(content) => Self::Running(digester.run(move || content.digest())),
            started => started,
        };
    }

    /// Leaves the job `NoBody`, `Done` or `Panicked`.
    pub async fn finish(&mut self, digester: &Offload) {
        self.start(digester);
        if let Self::Running(result) = self {
            *self = result.await.map_or(Self::Panicked, Self::Done);
        }
    }
}
