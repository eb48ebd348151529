//! The program's own log, on standard error.
//!
//! A server logs through a bounded queue, because a write to a pipe that nobody reads would otherwise stop every stream
//! of the thread that logs.

use std::{
    io::{self, Write},
    sync::{
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets},
    fmt::writer::BoxMakeWriter,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::background::{self, Priority};

const MAX_QUEUED_LINES: usize = 8192;
/// How long the end of the program waits for the last lines to be written.
const FLUSH_TIME: Duration = Duration::from_secs(1);

static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);
static UNWRITTEN_LINES: AtomicUsize = AtomicUsize::new(0);

/// For commands that relay nothing, and so may wait for their output.
pub fn start_direct() {
    subscribe(BoxMakeWriter::new(io::stderr), LevelFilter::INFO);
}

/// For a server. No thread but the log's own ever waits for standard error, not even one that panics.
pub fn start_queued(default_level: LevelFilter) -> anyhow::Result<()> {
    let (queue, lines) = mpsc::sync_channel(MAX_QUEUED_LINES);
    background::spawn("log", Priority::Low, move || write_lines(&lines))?;
    subscribe(BoxMakeWriter::new(move || QueueWriter(queue.clone())), default_level);
    // The message of a panic is left out, since it may quote a prompt.
    std::panic::set_hook(Box::new(|panic| {
        let location = panic.location().map(ToString::to_string);
        tracing::error!(location, "streamgauge panicked, which is a bug");
    }));
    Ok(())
}

/// Only our own messages are shown: at their lower levels, libraries log headers and query parameters.
fn subscribe(writer: BoxMakeWriter, default_level: LevelFilter) {
    let level = std::env::var("STREAMGAUGE_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(default_level);
    let format = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(writer);
    tracing_subscriber::registry().with(format.with_filter(Targets::new().with_target("streamgauge", level))).init();
}

/// Waits a moment for the queued lines to be written.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_TIME;
    while UNWRITTEN_LINES.load(Relaxed) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// How many lines found the queue full or could not be written.
pub fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Relaxed)
}

/// The formatter writes each line with one call.
struct QueueWriter(mpsc::SyncSender<Vec<u8>>);

impl Write for QueueWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        UNWRITTEN_LINES.fetch_add(1, Relaxed);
        if self.0.try_send(line.to_vec()).is_err() {
            UNWRITTEN_LINES.fetch_sub(1, Relaxed);
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines(lines: &mpsc::Receiver<Vec<u8>>) {
    for line in lines {
        if io::stderr().write_all(&line).is_err() {
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
        UNWRITTEN_LINES.fetch_sub(1, Relaxed);
    }
}

/// Keeps a fault that repeats from flooding the log, by allowing one line in each interval.
pub struct LogLimiter {
    interval: Duration,
    last_logged: Mutex<Option<Instant>>,
}

impl LogLimiter {
    pub const fn new(interval: Duration) -> Self {
        Self { interval, last_logged: Mutex::new(None) }
    }

    /// True if a line may be logged now, which starts the next interval.
    pub fn allows(&self, now: Instant) -> bool {
        let mut last_logged = self.last_logged.lock();
        let is_due = last_logged.is_none_or(|last| now - last >= self.interval);
        if is_due {
            *last_logged = Some(now);
        }
        is_due
    }
}

impl Default for LogLimiter {
    fn default() -> Self {
        Self::new(Duration::from_secs(10))
    }
}
