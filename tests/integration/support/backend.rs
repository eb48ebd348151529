//! A backend that plays a script and remembers what it was sent.

use std::{
    collections::HashMap,
    io::{self, BufReader, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::Value;

use super::{
    http::{self, Framing, Headers},
    reply::{Gate, Reply, Step},
    wait_for,
};

/// A request as the backend saw it.
#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: Headers,
    pub body: Vec<u8>,
    /// Counts the backend's connections from 0.
    pub connection: usize,
    pub at: Instant,
    /// When the other side closed the connection before the reply was out.
    pub abandoned_at: Option<Instant>,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// `null` if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// Dropping it closes its port and breaks its connections, as if it were killed.
pub struct Backend {
    pub address: SocketAddr,
    pub url: String,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    script: Box<dyn Fn(&Received) -> Reply + Send + Sync>,
    received: Mutex<Vec<Received>>,
    connections: Mutex<HashMap<usize, Arc<TcpStream>>>,
    is_stopping: AtomicBool,
}

impl Backend {
    /// The script sees requests of every method, such as the proxy's health probes.
    pub fn start(script: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_at(([127, 0, 0, 1], 0).into(), script)
    }

    pub fn always(reply: Reply) -> Self {
        Self::start(move |_| reply.clone())
    }

    /// One reply for each POST, and the last one from then on. Other requests do not move it on.
    pub fn sequence(replies: impl Into<Vec<Reply>>) -> Self {
        let (replies, played) = (replies.into(), AtomicUsize::new(0));
        Self::start(move |request| {
            let turn = played.fetch_add((request.method == "POST").into(), Ordering::SeqCst);
            replies[turn.min(replies.len() - 1)].clone()
        })
    }

    /// For a backend that comes back, or one on another loopback address.
    pub fn start_at(address: SocketAddr, script: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        let listener = wait_for("the backend's port", || TcpListener::bind(address).ok());
        socket2::SockRef::from(&listener).listen(1024).unwrap();
        let address = listener.local_addr().unwrap();
        let (received, connections, is_stopping) = Default::default();
        let shared = Arc::new(Shared { script: Box::new(script), received, connections, is_stopping });
        let acceptor = thread::spawn({
            let shared = shared.clone();
            move || accept(&listener, &shared)
        });
        Self { address, url: format!("http://{address}"), shared, acceptor: Some(acceptor) }
    }

    /// The POSTs so far.
    pub fn received(&self) -> Vec<Received> {
        self.requests().into_iter().filter(|request| request.method == "POST").collect()
    }

    /// The requests of every method so far.
    pub fn requests(&self) -> Vec<Received> {
        self.shared.received.lock().clone()
    }

    /// Waits for that many POSTs.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Received> {
        wait_for(&format!("{count} requests at the backend"), || Some(self.received()).filter(|all| all.len() >= count))
    }

    /// Waits until the POST of that number, from 0, is abandoned, and says when it was.
    #[track_caller]
    pub fn abandoned(&self, index: usize) -> Instant {
        wait_for("the backend's connection to close", || self.received().get(index)?.abandoned_at)
    }

    /// Closes every connection, and goes on listening.
    pub fn close_connections(&self) {
        for connection in self.shared.connections.lock().values() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Ordering::SeqCst);
        if TcpStream::connect(self.address).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
        self.close_connections();
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    for (number, socket) in listener.incoming().flatten().enumerate() {
        if shared.is_stopping.load(Ordering::SeqCst) {
            return;
        }
        let (shared, socket) = (shared.clone(), Arc::new(socket));
        shared.connections.lock().insert(number, socket.clone());
        thread::spawn(move || {
            let _ = serve(&socket, number, &shared);
            shared.connections.lock().remove(&number);
        });
    }
}

fn serve(socket: &TcpStream, connection: usize, shared: &Shared) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(1 << 16, socket);
    loop {
        socket.set_read_timeout(None)?;
        let ((first, headers), mut body) = (http::read_head(&mut reader)?, Vec::new());
        let mut framing = Framing::of(&headers).unwrap_or(Framing::Length(0));
        while framing.read(&mut reader, &mut body)? {}
        let [method, path, ..] = &first[..] else { return Ok(()) };
        let (method, path) = (method.clone(), path.clone());
        let request = Received { method, path, headers, body, connection, at: Instant::now(), abandoned_at: None };
        let index = {
            let mut received = shared.received.lock();
            received.push(request.clone());
            received.len() - 1
        };
        let played = play(socket, &request, &(shared.script)(&request));
        if !played.inspect_err(|_| shared.received.lock()[index].abandoned_at = Some(Instant::now()))? {
            return Ok(());
        }
    }
}

/// False where the script closes the connection; an error where the other side did.
fn play(mut socket: &TcpStream, request: &Received, reply: &Reply) -> io::Result<bool> {
    let until = |millis| request.at + Duration::from_millis(millis);
    watch(socket, until(reply.head_at))?;
    if let Some(gate) = &reply.head_gate {
        await_gate(socket, gate)?;
    }
    let mut headers = reply.headers.clone();
    match reply.is_sized {
        true => http::set_header(&mut headers, "content-length", reply.body().len()),
        false => http::set_header(&mut headers, "transfer-encoding", "chunked"),
    }
    if reply.status != 0 {
        socket.write_all(&http::write_head(&format!("HTTP/1.1 {} Scripted", reply.status), &headers))?;
    }
    for step in &reply.steps {
        match step {
            Step::Until(millis) => watch(socket, until(*millis))?,
            Step::Await(gate) => await_gate(socket, gate)?,
            Step::Reset => return Ok(false),
            Step::Usage(_) if memchr::memmem::rfind(&request.body, b"include_usage").is_none() => {}
            Step::Write(bytes) | Step::Usage(bytes) if reply.is_sized || bytes.is_empty() => socket.write_all(bytes)?,
            Step::Write(bytes) | Step::Usage(bytes) => {
                socket.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())?;
            }
        }
    }
    socket.write_all(if reply.is_sized { b"" } else { b"0\r\n\r\n" })?;
    Ok(true)
}

fn await_gate(socket: &TcpStream, gate: &Gate) -> io::Result<()> {
    while !gate.is_open() {
        watch(socket, Instant::now() + Duration::from_millis(15))?;
    }
    Ok(())
}

/// Waits, and fails as soon as the other side closes.
fn watch(socket: &TcpStream, until: Instant) -> io::Result<()> {
    // A read time-out is only as fine as the kernel's tick, so the last stretch is slept.
    const TICK: Duration = Duration::from_millis(10);
    while let Some(left) = until.checked_duration_since(Instant::now() + TICK).filter(|left| !left.is_zero()) {
        socket.set_read_timeout(Some(left.min(10 * TICK)))?;
        match socket.peek(&mut [0]) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            _ => return Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
    thread::sleep(until.saturating_duration_since(Instant::now()));
    Ok(())
}
