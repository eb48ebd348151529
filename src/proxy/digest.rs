//! What is kept of a request's content once its body is let go: two keyed hashes and an estimate of its tokens.

use std::{io, sync::mpsc, thread};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{headers::KEY_HEADERS, identity::TASK_ID};
use crate::{
    record::{Api, Digest, Record, TaskSource},
    wire::prompt,
};

/// A larger body would keep a worker from its streams for too long.
const MAX_INLINE: usize = 8 << 10;

pub struct Digested {
    pub fingerprint: Digest,
    pub prompt_hash: Option<Digest>,
    size: Size,
}

enum Size {
    Estimated(u64),
    /// A small body is kept instead, as most answers bring their own count.
    Unknown(Api, Box<[u8]>),
}

impl Digested {
    pub fn estimated_tokens(&self) -> u64 {
        match &self.size {
            Size::Estimated(tokens) => *tokens,
            Size::Unknown(api, body) => prompt::estimate(*api, body),
        }
    }
}

pub struct Content {
    api: Api,
    key: [u8; 32],
    /// All but the body that a client's retry has in common with the try before it.
    context: Vec<u8>,
    body: Bytes,
}

impl Content {
    pub fn new(api: Api, key: [u8; 32], record: &Record, head: &http::request::Parts, body: Bytes) -> Self {
        let mut context = Vec::with_capacity(256);
        let path = head.uri.path_and_query().map_or("", |path| path.as_str());
        let header = |name: &http::HeaderName| head.headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let headers = KEY_HEADERS.iter().map(header).chain([header(&TASK_ID)]);
        // Tasks that send the same body must not be taken for each other's tries, wherever their ids come from.
        let task = if record.task_source == TaskSource::Own { "" } else { &record.task_id };
        for field in [record.tenant.as_deref().unwrap_or(""), task, path].map(str::as_bytes).into_iter().chain(headers)
        {
            context.extend_from_slice(field);
            context.push(b'\n');
        }
        Self { api, key, context, body }
    }

    fn digest(self) -> Digested {
        let (prompt_hash, fingerprint) = prompt::hashes(self.api, &self.body, &self.key, &self.context);
        let size = match self.body.len() {
            ..=MAX_INLINE => Size::Unknown(self.api, self.body[..].into()),
            _ => Size::Estimated(prompt::estimate(self.api, &self.body)),
        };
        Digested { fingerprint, prompt_hash, size }
    }
}

/// A thread for large bodies. Its queue is bounded by the requests in flight, each of which waits for its result.
pub struct Digester(mpsc::Sender<(Box<Content>, oneshot::Sender<Digested>)>);

impl Digester {
    pub fn start() -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<(Box<Content>, oneshot::Sender<Digested>)>();
        thread::Builder::new().name("digest".into()).spawn(move || {
            for (content, result) in jobs {
                let _ = result.send(content.digest());
            }
        })?;
        Ok(Self(sender))
    }
}

#[derive(Default)]
pub enum Digesting {
    #[default]
    Nothing,
    Waiting(Box<Content>),
    Away(oneshot::Receiver<Digested>),
    Done(Digested),
}

impl Digesting {
    /// Does the work now if it is slight.
    pub fn start_if_small(&mut self, digester: &Digester) {
        if matches!(self, Self::Waiting(content) if content.body.len() <= MAX_INLINE) {
            self.start(digester);
        }
    }

    pub fn start(&mut self, digester: &Digester) {
        *self = match std::mem::take(self) {
            Self::Waiting(content) if content.body.len() <= MAX_INLINE => Self::Done(content.digest()),
            Self::Waiting(content) => {
                let (sender, receiver) = oneshot::channel();
                let _ = digester.0.send((content, sender));
                Self::Away(receiver)
            }
            started => started,
        };
    }

    pub async fn finish(&mut self, digester: &Digester) -> Option<Digested> {
        self.start(digester);
        match std::mem::take(self) {
            Self::Done(digested) => Some(digested),
            Self::Away(receiver) => receiver.await.ok(),
            Self::Nothing | Self::Waiting(_) => None,
        }
    }
}
