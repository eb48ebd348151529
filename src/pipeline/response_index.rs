//! Looks up which instance holds a stored response, for follow-up requests to responses that this replica did not
//! relay.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    background::{self, Priority},
    ledger::Ledger,
    ports::{Holder, Later, ResponseIndex},
};

/// The longest that a request waits for the ledger.
const TIMEOUT: Duration = Duration::from_secs(1);
/// How often the ledger is asked again while another replica may still be about to store the response.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_WAITING: usize = 4096;

enum Job {
    Find(Lookup),
    Publish(String, Holder),
}

struct Lookup {
    response_id: String,
    asked_at: Timestamp,
    reply: oneshot::Sender<Holder>,
}

/// Answers [`ResponseIndex`] lookups from the ledger.
///
/// It owns a thread with its own connection, so that a lookup never waits behind the writer's transactions. The
/// connection is opened at the first lookup, and the thread ends when this value is dropped.
pub struct LedgerIndex {
    jobs: mpsc::SyncSender<Job>,
    /// The start of the query that is running, if there is one.
    busy_since: Arc<Mutex<Option<Instant>>>,
}

impl LedgerIndex {
    pub fn start(location: String, replica: i64) -> Result<Self> {
        let (jobs, queue) = mpsc::sync_channel(MAX_WAITING);
        let busy_since = Arc::<Mutex<_>>::default();
        let mut reader = IndexReader { location, replica, ledger: None, waiting: Vec::new(), to_publish: Vec::new() };
        let busy = busy_since.clone();
        background::spawn("lookups", Priority::Normal, move || {
            while reader.take_jobs(&queue) {
                *busy.lock() = Some(Instant::now());
                reader.answer();
                *busy.lock() = None;
            }
        })?;
        Ok(Self { jobs, busy_since })
    }
}

impl ResponseIndex for LedgerIndex {
    fn find(&self, response_id: String) -> Later<Option<Holder>> {
        let (reply, holder) = oneshot::channel();
        // A ledger that hangs would otherwise cost every follow-up the whole time-out.
        let is_hung = self.busy_since.lock().is_some_and(|since| since.elapsed() > TIMEOUT);
        if !is_hung {
            let _ = self.jobs.try_send(Job::Find(Lookup { response_id, asked_at: Timestamp::now(), reply }));
        }
        Box::pin(async { tokio::time::timeout(TIMEOUT, holder).await.ok()?.ok() })
    }

    fn publish(&self, response_id: String, holder: Holder) {
        let _ = self.jobs.try_send(Job::Publish(response_id, holder));
    }
}

struct IndexReader {
    location: String,
    replica: i64,
    ledger: Option<Ledger>,
    /// The lookups that have no answer yet. Dropping one tells its request that the holder is unknown.
    waiting: Vec<Lookup>,
    to_publish: Vec<(String, Holder)>,
}

impl IndexReader {
    /// Waits until there is something to ask the ledger. Returns false once no more lookups can come.
    fn take_jobs(&mut self, queue: &mpsc::Receiver<Job>) -> bool {
        self.waiting.retain(|lookup| !lookup.reply.is_closed());
        let first = if self.waiting.is_empty() {
            let Ok(first) = queue.recv() else { return false };
            Some(first)
        } else {
            queue.recv_timeout(POLL_INTERVAL).ok()
        };
        for job in first.into_iter().chain(queue.try_iter().take(MAX_WAITING)) {
            match job {
                Job::Find(lookup) => self.waiting.push(lookup),
                Job::Publish(response_id, holder) => self.to_publish.push((response_id, holder)),
            }
        }
        true
    }

    fn answer(&mut self) {
        if let Err(error) = self.try_to_answer() {
            tracing::debug!("cannot look up stored responses in the ledger: {error:#}");
            self.ledger = None;
            self.waiting.clear();
            self.to_publish.clear();
        }
    }

    fn try_to_answer(&mut self) -> Result<()> {
        let ledger = match &mut self.ledger {
            Some(ledger) => ledger,
            None => self.ledger.insert(Ledger::open(&self.location)?),
        };
        if !self.to_publish.is_empty() {
            let holders = std::mem::take(&mut self.to_publish);
            ledger.write(|ledger| {
                ledger.put_holders(holders.iter().map(|(id, holder)| (id.as_str(), holder.clone(), Timestamp::now())))
            })?;
        }
        // Read the other replicas' progress first, so that the query below sees everything that they stored before that
        // time.
        let others_stored_until = ledger.others_stored_until(self.replica, Timestamp::now())?;
        let holders = ledger.holders_of(self.waiting.iter().map(|lookup| lookup.response_id.as_str()))?;
        for lookup in std::mem::take(&mut self.waiting) {
            if let Some(holder) = holders.get(&lookup.response_id) {
                let _ = lookup.reply.send(holder.clone());
            } else if others_stored_until.is_some_and(|until| until < lookup.asked_at) {
                self.waiting.push(lookup);
            }
        }
        Ok(())
    }
}
