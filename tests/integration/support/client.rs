//! An HTTP/1.1 client with its own stopwatch, which reads and leaves exactly when a test says.

use std::{
    io::{self, BufReader, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use super::{
    PATIENCE,
    http::{self, Framing, Headers},
};

#[derive(Clone, Debug)]
pub struct Request {
    method: String,
    path: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(method: &str, path: &str) -> Self {
        Self { method: method.to_owned(), path: path.to_owned(), headers: Vec::new(), body: Vec::new() }
    }

    pub fn get(path: &str) -> Self {
        Self::new("GET", path)
    }

    pub fn post(path: &str, body: Value) -> Self {
        Self::new("POST", path).header("content-type", "application/json").body(body.to_string())
    }

    /// A streamed chat request without `stream_options`.
    pub fn chat(model: &str) -> Self {
        let messages = json!([{"role": "user", "content": "When is low tide?"}]);
        Self::post("/v1/chat/completions", json!({"model": model, "stream": true, "messages": messages}))
    }

    pub fn verdict(task: &str, verdict: &str) -> Self {
        Self::post(&format!("/streamgauge/v1/tasks/{task}/verdict"), json!({"verdict": verdict}))
    }

    /// Replaces a header of the same name, `host` and `content-length` too.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        http::set_header(&mut self.headers, name, value);
        self
    }

    pub fn bearer(self, key: &str) -> Self {
        self.header("authorization", format!("Bearer {key}"))
    }

    /// Sets a key of the JSON body, as in `.with("stream", false)`.
    pub fn with(self, key: &str, value: impl Into<Value>) -> Self {
        let mut body: Value = serde_json::from_slice(&self.body).unwrap();
        body[key] = value.into();
        self.body(body.to_string())
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let request = self.header("content-length", body.len());
        Self { body, ..request }
    }

    /// As it goes on the wire.
    pub fn bytes(&self, address: SocketAddr) -> Vec<u8> {
        let mut headers = self.headers.clone();
        if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
            headers.insert(0, ("host".to_owned(), address.to_string()));
        }
        [&http::write_head(&format!("{} {} HTTP/1.1", self.method, self.path), &headers)[..], &self.body].concat()
    }

    /// Sends it on a new connection, and reads nothing yet.
    #[track_caller]
    pub fn open(&self, address: SocketAddr) -> Exchange {
        let mut exchange = Exchange::connect(address);
        exchange.send(self);
        exchange
    }

    /// Sends it on a new connection, and reads the answer to its end.
    #[track_caller]
    pub fn send(&self, address: SocketAddr) -> Answer {
        self.open(address).finish()
    }
}

/// A response as the client saw it.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// 0 where no head came.
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// For each read: the time since the request was sent, and the length of the body so far.
    pub arrivals: Vec<(Duration, usize)>,
    pub ended_cleanly: bool,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("status {}, not JSON: {}", self.status, self.text()))
    }

    #[track_caller]
    pub fn request_id(&self) -> &str {
        self.header("x-streamgauge-request-id").unwrap_or_else(|| panic!("status {} without a request id", self.status))
    }

    #[track_caller]
    pub fn task_id(&self) -> &str {
        self.header("x-task-id").unwrap_or_else(|| panic!("status {} without a task id", self.status))
    }

    /// When the client had first read all of `text`, in milliseconds after it sent the request.
    #[track_caller]
    pub fn ms_until(&self, text: &str) -> f64 {
        let end = memchr::memmem::find(&self.body, text.as_bytes()).expect("the text came") + text.len();
        self.arrivals.iter().find(|(_, length)| *length >= end).unwrap().0.as_secs_f64() * 1e3
    }
}

/// A connection whose kernel takes in only a few kilobytes that have not been read.
pub fn small_buffered(address: SocketAddr) -> TcpStream {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.connect(&address.into()).unwrap();
    socket.into()
}

/// One connection. Dropping it is the client's leaving.
pub struct Exchange {
    /// What has been read so far.
    pub answer: Answer,
    pub sent_at: Instant,
    address: SocketAddr,
    reader: BufReader<TcpStream>,
    framing: Option<Framing>,
    has_body: bool,
    is_over: bool,
}

impl Exchange {
    /// Sends nothing yet.
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap(), address)
    }

    /// The proxy soon has to wait for such a client.
    pub fn connect_with_small_buffer(address: SocketAddr) -> Self {
        Self::over(small_buffered(address), address)
    }

    fn over(socket: TcpStream, address: SocketAddr) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let (answer, reader) = (Answer::default(), BufReader::with_capacity(1 << 16, socket));
        Self { answer, sent_at: Instant::now(), address, reader, framing: None, has_body: true, is_over: false }
    }

    pub fn socket(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    /// Begins an exchange, which may be a further one on this connection.
    pub fn send(&mut self, request: &Request) {
        let bytes = request.bytes(self.address);
        (self.answer, self.framing, self.is_over) = (Answer::default(), None, false);
        (self.sent_at, self.has_body) = (Instant::now(), request.method != "HEAD");
        self.write(&bytes);
    }

    /// A failure is ignored: a refusal may come, and the connection close, before a request is out.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.socket().write_all(bytes);
    }

    /// Reads until the head has come, or the connection has closed.
    #[track_caller]
    pub fn read_head(&mut self) -> &Answer {
        while self.framing.is_none() && self.read() {}
        &self.answer
    }

    /// Reads until the body holds `text`, which it must.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> &Answer {
        while memchr::memmem::rfind(&self.answer.body, text.as_bytes()).is_none() {
            assert!(self.read(), "the answer ended without {text:?}: {} {}", self.answer.status, self.answer.text());
        }
        &self.answer
    }

    /// Reads until the answer ends or breaks, and keeps the connection.
    #[track_caller]
    pub fn read_to_end(&mut self) -> &Answer {
        while self.read() {}
        &self.answer
    }

    /// Reads until the answer ends or breaks, and closes the connection.
    #[track_caller]
    pub fn finish(mut self) -> Answer {
        self.read_to_end();
        self.answer
    }

    /// Closes the connection now.
    pub fn leave(self) -> Answer {
        self.answer
    }

    /// False once nothing more can come.
    #[track_caller]
    fn read(&mut self) -> bool {
        if !self.is_over {
            let result = self.try_read();
            let is_late = result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            assert!(
                !is_late,
                "nothing came for {PATIENCE:?} after status {} {}",
                self.answer.status,
                self.answer.text()
            );
            (self.answer.ended_cleanly, self.is_over) = (matches!(result, Ok(false)), !matches!(result, Ok(true)));
            self.answer.arrivals.push((self.sent_at.elapsed(), self.answer.body.len()));
        }
        !self.is_over
    }

    fn try_read(&mut self) -> io::Result<bool> {
        if let Some(framing) = &mut self.framing {
            return framing.read(&mut self.reader, &mut self.answer.body);
        }
        let (first, headers) = http::read_head(&mut self.reader)?;
        self.answer.status = first[1].parse().unwrap();
        self.framing = match self.answer.status {
            100 => None,
            status if matches!(status, 204 | 304) || !self.has_body => Some(Framing::Length(0)),
            _ => Some(Framing::of(&headers).unwrap_or(Framing::UntilClose)),
        };
        self.answer.headers = headers;
        Ok(true)
    }
}
