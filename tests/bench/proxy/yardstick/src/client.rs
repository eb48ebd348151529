//! Keep-alive clients, each asking again as soon as its answer ends.

use std::{
    io::{self, Write},
    os::fd::AsRawFd,
};

use memchr::{memchr_iter, memmem::find};
use mio::{Interest, Registry, Token, net::TcpStream};

use crate::{
    Load,
    agent::{Conversation, LINE},
    os,
};

const STAMP_DIGITS: usize = 19;

#[derive(Default)]
pub struct Seen {
    pub requests: u64,
    /// Answers that broke off, were not 200, or held the wrong number of tokens.
    pub errors: u64,
    pub token_delays: Vec<u64>,
    pub first_token_waits: Vec<u64>,
    /// With `timings=1`: each whole answer's request id, and the nanoseconds from asking to each of its tokens.
    pub timings: Vec<(String, Vec<u64>)>,
}

#[derive(Default)]
enum Framing {
    #[default]
    Head,
    Length(usize),
    Chunked,
}

#[derive(Default)]
struct Exchange {
    own_request: Option<Vec<u8>>,
    request_sent: usize,
    asked_at: u64,
    framing: Framing,
    is_ok: bool,
    wire: Vec<u8>,
    body: Vec<u8>,
    tokens: u64,
    request_id: String,
    token_waits: Vec<u64>,
}

pub struct Clients {
    pub start: u64,
    pub seen: Seen,
    load: Load,
    request: Vec<u8>,
    /// One for each stream. An agent sends their steps in place of `request`.
    conversations: Vec<Conversation>,
    streams: Vec<Option<(TcpStream, Exchange)>>,
    closed: Vec<usize>,
    buffer: Vec<u8>,
}

impl Clients {
    pub fn new(load: Load, start: u64) -> Self {
        let prompt = LINE.repeat(load.prompt_bytes / LINE.len() + 1);
        let request = post(load, &load.dialect.request(&prompt, load.tokens > 0));
        let buffer = vec![0; 1 << 16];
        Self {
            start,
            seen: Seen::default(),
            load,
            request,
            conversations: vec![],
            streams: vec![],
            closed: vec![],
            buffer,
        }
    }

    /// Opens streams evenly over the ramp, and reopens those that closed.
    pub fn open_due_streams(&mut self, registry: &Registry) {
        let elapsed = os::now().saturating_sub(self.start);
        let due = (elapsed * self.load.streams as u64).div_ceil(self.load.ramp_ns.max(1)) as usize;
        while self.streams.len() < due.min(self.load.streams) {
            self.closed.push(self.streams.len());
            self.streams.push(None);
            self.conversations.push(Conversation::default());
        }
        for index in self.closed.drain(..) {
            let mut socket = TcpStream::connect(([127, 0, 0, 1], self.load.proxy_port).into()).expect("connect");
            socket.set_nodelay(true).expect("set TCP_NODELAY");
            os::set_option(socket.as_raw_fd(), libc::SO_TIMESTAMPNS);
            registry.register(&mut socket, Token(index), Interest::READABLE | Interest::WRITABLE).expect("register");
            self.streams[index] = Some((socket, Exchange::default()));
        }
    }

    pub fn ready(&mut self, index: usize) {
        let Some((socket, exchange)) = &mut self.streams[index] else { return };
        loop {
            if self.load.is_agent && exchange.own_request.is_none() {
                let body = self.conversations[index].next_body(self.load.prompt_bytes, os::now());
                exchange.own_request = Some(post(self.load, &body));
            }
            let request = exchange.own_request.as_ref().unwrap_or(&self.request);
            if exchange.request_sent < request.len() {
                if exchange.request_sent == 0 {
                    exchange.asked_at = os::now();
                }
                exchange.request_sent += socket.write(&request[exchange.request_sent..]).unwrap_or(0);
            }
            let (length, received_at) = match os::read_stamped(socket.as_raw_fd(), &mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Ok((0, _)) | Err(_) => break,
                Ok(read) => read,
            };
            exchange.wire.extend(&self.buffer[..length]);
            let has_ended = exchange.unframe();
            exchange.take_tokens(received_at, &mut self.seen);
            if has_ended {
                let is_whole = exchange.is_ok && exchange.tokens == self.load.tokens.max(1);
                *(if is_whole { &mut self.seen.requests } else { &mut self.seen.errors }) += 1;
                let ended = std::mem::take(exchange);
                if self.load.keeps_timings {
                    self.seen.timings.push((ended.request_id, ended.token_waits));
                }
            }
        }
        self.seen.errors += 1;
        self.streams[index] = None;
        self.closed.push(index);
    }
}

impl Exchange {
    /// Moves payload from `wire` to `body`; true once the answer has ended.
    fn unframe(&mut self) -> bool {
        loop {
            match self.framing {
                Framing::Head => {
                    let Some(end) = find(&self.wire, b"\r\n\r\n") else { return false };
                    let head = String::from_utf8_lossy(&self.wire[..end]).to_ascii_lowercase();
                    self.is_ok = head.starts_with("http/1.1 200");
                    self.request_id = field(&head, "x-streamgauge-request-id:").unwrap_or_default().into();
                    self.framing = content_length(&head).map_or(Framing::Chunked, Framing::Length);
                    self.wire.drain(..end + 4);
                }
                Framing::Length(length) if self.wire.len() < length => return false,
                Framing::Length(_) => {
                    self.body.append(&mut self.wire);
                    return true;
                }
                Framing::Chunked => {
                    let Some(end) = find(&self.wire, b"\r\n") else { return false };
                    let size = String::from_utf8_lossy(&self.wire[..end]);
                    let size = usize::from_str_radix(&size, 16).expect("a chunk size");
                    if self.wire.len() < end + size + 4 {
                        return false;
                    }
                    self.body.extend(&self.wire[end + 2..end + 2 + size]);
                    self.wire.drain(..end + size + 4);
                    if size == 0 {
                        return true;
                    }
                }
            }
        }
    }

    fn take_tokens(&mut self, received_at: u64, seen: &mut Seen) {
        let mut used = self.body.len();
        for at in memchr_iter(b'@', &self.body) {
            let Some(digits) = self.body.get(at + 1..at + 1 + STAMP_DIGITS) else {
                used = at;
                break;
            };
            let Ok(written_at) = String::from_utf8_lossy(digits).parse::<u64>() else { continue };
            seen.token_delays.push(received_at.saturating_sub(written_at));
            if self.tokens == 0 {
                seen.first_token_waits.push(received_at.saturating_sub(self.asked_at));
            }
            self.token_waits.push(received_at.saturating_sub(self.asked_at));
            self.tokens += 1;
        }
        self.body.drain(..used);
    }
}

fn post(load: Load, body: &str) -> Vec<u8> {
    let request = format!(
        "POST {} HTTP/1.1\r\nhost: 127.0.0.1:{}\r\nauthorization: Bearer sk-test\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        load.dialect.path(),
        load.proxy_port,
        body.len(),
    );
    request.into()
}

/// The Content-Length of a lower-cased head.
pub fn content_length(head: &str) -> Option<usize> {
    field(head, "content-length:")?.parse().ok()
}

fn field<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}
