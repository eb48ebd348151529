//! Writes one line of JSON for each request, on a thread of its own.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    path::Path,
    sync::{Arc, mpsc},
    time::Instant,
};

use anyhow::Context;
use serde_json::Value;

use super::drops::{self, Drops};
use crate::{
    background::{self, Priority, Thread},
    logging::LogLimiter,
    record::Record,
};

const QUEUE_SIZE: usize = 16_384;
const LINES_PER_WRITE: usize = 64;

/// Owns a bounded queue of records, and the thread that writes them.
///
/// `stop` waits for the queue to drain. Dropping the log instead, as a reload does, lets the thread finish by itself.
pub struct AccessLog {
    queue: mpsc::SyncSender<Box<Record>>,
    drops: Arc<Drops>,
    worker: Thread,
}

impl AccessLog {
    /// Appends to a file, or writes to standard output for `-`.
    pub fn open(path: &Path, drops: Arc<Drops>) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            return Self::start(io::stdout(), drops);
        }
        let file = OpenOptions::new().create(true).append(true).open(path);
        Self::start(file.with_context(|| format!("cannot open the access log {}", path.display()))?, drops)
    }

    pub(super) fn start(output: impl Write + Send + 'static, drops: Arc<Drops>) -> anyhow::Result<Self> {
        let (queue, records) = mpsc::sync_channel(QUEUE_SIZE);
        let worker_drops = drops.clone();
        let worker =
            background::spawn("access-log", Priority::Low, move || write_lines(&records, output, &worker_drops))?;
        Ok(Self { queue, drops, worker })
    }

    /// Queues a record without waiting. If the queue is full, the record is dropped and counted.
    pub fn submit(&self, record: Box<Record>) {
        if self.queue.try_send(record).is_err() {
            self.drops.add(drops::ACCESS_LOG, 1);
        }
    }

    pub fn stop(self, deadline: Instant) {
        drop(self.queue);
        if !self.worker.ends_by(deadline) {
            tracing::warn!("the access log did not take its last lines in time; they are lost");
        }
    }
}

fn write_lines(records: &mpsc::Receiver<Box<Record>>, mut output: impl Write, drops: &Drops) {
    let warnings = LogLimiter::default();
    let mut text = Vec::new();
    let mut last_write_failed = false;
    while let Ok(first) = records.recv() {
        text.clear();
        if last_write_failed {
            // The failed write may have left part of a line.
            text.push(b'\n');
        }
        let mut lines = 0;
        for record in std::iter::once(first).chain(records.try_iter()).take(LINES_PER_WRITE) {
            append_line(&record, &mut text);
            lines += 1;
        }
        let result = output.write_all(&text).and_then(|()| output.flush());
        last_write_failed = result.is_err();
        if let Err(error) = result {
            drops.add(drops::ACCESS_LOG, lines);
            if warnings.allows(Instant::now()) {
                tracing::warn!("lines of the access log are being dropped: {error}");
            }
        }
    }
}

/// Appends the record's public JSON without its list of gaps, which would be most of the line.
fn append_line(record: &Record, text: &mut Vec<u8>) {
    if let Ok(Value::Object(mut fields)) = serde_json::to_value(record) {
        fields.shift_remove("gaps_ms");
        let _ = serde_json::to_writer(&mut *text, &fields);
        text.push(b'\n');
    }
}
