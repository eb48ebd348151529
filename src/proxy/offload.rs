//! A thread for work on large request bodies, which would keep a worker from its streams for too long.

use std::sync::mpsc;

use tokio::sync::oneshot;

use crate::background::{self, Priority};

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in order. Its queue is bounded by the requests in flight, each of which waits for its job's result. The
/// thread ends when this is dropped.
pub struct Offload(mpsc::Sender<Job>);

impl Offload {
    pub fn start(name: &'static str) -> anyhow::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        background::spawn(name, Priority::Normal, move || {
            for job in jobs {
                background::survive(job);
            }
        })?;
        Ok(Self(sender))
    }

    /// The receiver gives an error if the work panicked. Work whose receiver has been dropped is skipped.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (sender, result) = oneshot::channel();
        let _ = self.0.send(Box::new(move || {
            if !sender.is_closed() {
                let _ = sender.send(work());
            }
        }));
        result
    }
}
