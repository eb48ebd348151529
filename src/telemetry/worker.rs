//! A thread that can be waited for up to a deadline.

use std::{sync::mpsc, thread, time::Instant};

use anyhow::Context;

pub struct Worker(mpsc::Receiver<()>);

impl Worker {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<Self> {
        let (done, finished) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            crate::net::yield_to_streams();
            work();
            let _ = done.send(());
        });
        thread.with_context(|| format!("cannot start the {name} thread"))?;
        Ok(Self(finished))
    }

    /// A thread that is not done by then is left behind.
    pub fn finishes_by(self, deadline: Instant) -> bool {
        self.0.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok()
    }
}
