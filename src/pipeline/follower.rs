//! The thread that brings what the ledger holds into the budgets' accounts.
//!
//! It adds up the current periods once, from the requests' summaries, and from then on reads only the ledger's log of
//! changes. Each reading is one snapshot, which also tells which of this replica's batches it includes, so that no cost
//! counts twice or not at all.

use std::{
    collections::VecDeque,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use super::runaways::Runaways;
use crate::{
    background::{self, Priority},
    budget::{AccountKey, Budgets, CallOwner, Rules, Scope, Spend, TASK_MEMORY},
    ledger::{
        Ledger,
        minute::MINUTE,
        spend_log::{self, LogPosition, LoggedCall, SpendChanges},
        summary::{SummaryReader, find_tasks},
        time_at,
    },
    logging::LogLimiter,
    record::{Digest, RequestId},
};

const INTERVAL: Duration = Duration::from_millis(100);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// A tool call is remembered for one to two of these.
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// How long a start waits for the first reading, so that a restart does not open a budget that is spent.
const START_TIMEOUT: Duration = Duration::from_secs(10);
const TASKS_PER_READING: usize = 4096;
/// A start looks up at most this many recent tasks ahead of their next request.
const MAX_PRELOADED_TASKS: usize = 1000;

/// Dropping it ends the thread.
pub struct Follower {
    wake_ups: mpsc::Sender<()>,
}

/// Says who reads: the ledger knows a server by its replica, and its batches by their run.
pub struct Identity {
    pub replica: i64,
    pub run: i64,
}

impl Follower {
    /// Returns once the first reading has succeeded or failed, or has taken too long.
    pub fn start(budgets: Arc<Budgets>, location: String, identity: Identity) -> Result<Self> {
        let (wake_ups, woken) = mpsc::channel();
        let (has_tried, first_try) = mpsc::channel::<()>();
        background::spawn("budgets", Priority::Normal, move || {
            run(SpendReader::new(budgets, identity), &location, has_tried, &woken);
        })?;
        if first_try.recv_timeout(START_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            warn!("budgets are still being added up from the ledger, and count only new spend until that is done");
        }
        Ok(Self { wake_ups })
    }

    /// Call this after a reload. With no budgets the thread sleeps.
    pub fn wake(&self) {
        let _ = self.wake_ups.send(());
    }
}

fn run(mut reader: SpendReader, location: &str, has_tried: mpsc::Sender<()>, woken: &mpsc::Receiver<()>) {
    let mut has_tried = Some(has_tried);
    let mut connected = None;
    // This is set during an outage.
    let mut warnings: Option<LogLimiter> = None;
    let mut swept_at = Instant::now();
    loop {
        let mut pause = INTERVAL;
        if reader.budgets.rules().is_empty() {
            connected = None;
            pause = Duration::MAX;
        } else if let Err(error) = connect_and_read(&mut reader, &mut connected, location) {
            connected = None;
            pause = RECONNECT_PAUSE;
            if warnings.get_or_insert_with(|| LogLimiter::new(WARNING_INTERVAL)).allows(Instant::now()) {
                warn!("budgets cannot read the ledger, and go on from what this replica knows: {error:#}");
            }
        } else if warnings.take().is_some() {
            info!("budgets follow the ledger again");
        }
        drop(has_tried.take());
        if swept_at.elapsed() >= SWEEP_INTERVAL {
            swept_at = Instant::now();
            reader.budgets.remove_idle_accounts(Timestamp::now(), swept_at);
        }
        if woken.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

fn connect_and_read(reader: &mut SpendReader, connected: &mut Option<Ledger>, location: &str) -> Result<()> {
    let ledger = match connected {
        Some(ledger) => ledger,
        None => connected.insert(Ledger::open(location)?),
    };
    reader.read(ledger, Timestamp::now(), Instant::now())
}

/// Owns the position up to which the accounts have the ledger's changes. Call `read` again and again.
pub struct SpendReader {
    budgets: Arc<Budgets>,
    identity: Identity,
    /// It is `None` at the start, and after a reading that failed part of the way.
    last: Option<Reading>,
    runaways: Runaways,
}

struct Reading {
    rules: Arc<Rules>,
    position: LogPosition,
    at: Timestamp,
}

impl Reading {
    /// True if the log has all that the accounts of `rules` lack.
    fn can_be_continued(&self, rules: &Rules, now: Timestamp) -> bool {
        let was_read = |scope: &Arc<Scope>| self.rules.of_periods.iter().any(|old| Arc::ptr_eq(&old.scope, scope));
        now.duration_since(self.at).unsigned_abs() < Duration::from(spend_log::RETENTION) / 2
            && rules.of_periods.iter().all(|group| was_read(&group.scope))
            && (rules.of_tasks.is_empty() || Arc::ptr_eq(&self.rules.tasks, &rules.tasks))
    }
}

impl SpendReader {
    pub fn new(budgets: Arc<Budgets>, identity: Identity) -> Self {
        Self { budgets, identity, last: None, runaways: Runaways::default() }
    }

    pub fn read(&mut self, ledger: &mut Ledger, now: Timestamp, clock: Instant) -> Result<()> {
        let rules = self.budgets.rules();
        ledger.snapshot(|ledger| {
            let progress = ledger.progress(self.identity.replica, self.identity.run, now)?;
            let batch = progress.last_batch;
            let mut steps = Vec::new();
            let position = match self.last.take().filter(|last| last.can_be_continued(&rules, now)) {
                Some(last) => ledger.read_spend_log(&last.position, |mut changes| {
                    apply(&rules, &mut changes, batch, clock);
                    steps.append(&mut changes.steps);
                })?,
                None => {
                    let summaries = SummaryReader::new(ledger)?;
                    add_up_periods(ledger, &summaries, &rules, now, batch)?;
                    preload_tasks(ledger, &summaries, &rules, now, clock)?;
                    ledger.spend_log_position()?
                }
            };
            read_tasks(ledger, &rules, batch)?;
            self.runaways.update(&rules, &steps, clock);
            self.last = Some(Reading { rules, position, at: now });
            self.budgets.ledger_was_read(clock, progress.other_replicas);
            Ok(())
        })
    }
}

fn apply(rules: &Rules, changes: &mut SpendChanges, batch: i64, clock: Instant) {
    for (group, &amount) in &changes.amounts {
        for scope in rules.of_periods.iter().map(|period| &period.scope) {
            let Some(key) = scope.key_of(group, time_at(group.minute.saturating_mul(MINUTE))) else { continue };
            scope.table.update(&key, |account| account.set_stored(account.stored() + amount, batch));
        }
    }
    if rules.of_tasks.is_empty() {
        return;
    }
    for task in changes.tasks() {
        rules.tasks.mark_unread(&AccountKey::Task(task));
    }
    for (key, request, linked_task) in changes.calls.drain(..).map(LoggedCall::into_parts) {
        let Some(task) = linked_task else {
            rules.conversations.note(key, request, CallOwner::Unknown);
            continue;
        };
        // The conversation's next step may come to any replica, so each keeps an account for it.
        rules.tasks.update(&AccountKey::Task(task.clone()), |account| account.used_at = Some(clock));
        note_owner(rules, key, request, CallOwner::Linked(Arc::new(task)));
    }
    for step in &changes.steps {
        let task = Arc::new(step.task());
        for key in step.calls() {
            note_owner(rules, key, step.request(), CallOwner::Stored(task.clone()));
        }
    }
}

/// Drops the account of a task that this replica had wrongly assumed.
fn note_owner(rules: &Rules, call: Digest, request: RequestId, owner: CallOwner) {
    if let Some(assumed) = rules.conversations.note(call, request, owner) {
        rules.tasks.remove(&AccountKey::Task(Arc::unwrap_or_clone(assumed)));
    }
}

/// Reads the requests of the current periods, in one pass for all budgets.
fn add_up_periods(
    ledger: &mut Ledger,
    summaries: &SummaryReader,
    rules: &Rules,
    now: Timestamp,
    batch: i64,
) -> Result<()> {
    let scopes = rules.of_periods.iter().map(|group| &group.scope);
    let mut drafts: Vec<_> = scopes.map(|scope| (scope, scope.period_holding(now), scope.table.draft())).collect();
    let Some(since) = drafts.iter().map(|(_, period, _)| period.start).min() else { return Ok(()) };
    // The window has no end, because another replica's clock may be ahead of ours.
    summaries.requests(ledger, since.as_microsecond()..i64::MAX, |names, request, _| {
        let cost = Spend {
            usd: request.attempts.iter().filter_map(|attempt| attempt.cost).sum(),
            unpriced_requests: request.attempts.iter().any(|attempt| attempt.cost_is_partial()).into(),
        };
        let arrived_at = time_at(request.arrived_at);
        let attributes = request.attributes(names);
        for (scope, period, draft) in &mut drafts {
            if cost == Spend::default() || arrived_at < period.start {
                continue;
            }
            let Some(payer) = scope.payer_of(&attributes) else { continue };
            let start = if arrived_at < period.end { period.start } else { scope.period_holding(arrived_at).start };
            let key = AccountKey::Period { start, value: payer.to_owned() };
            draft.update(&key, |account| account.set_stored(account.stored() + cost, batch));
        }
    })?;
    for (scope, _, draft) in drafts {
        scope.table.replace_stored(draft, batch);
    }
    Ok(())
}

/// Opens accounts for the recent tasks that have used half of a budget, so that a restart lets no runaway go on.
fn preload_tasks(
    ledger: &mut Ledger,
    summaries: &SummaryReader,
    rules: &Rules,
    now: Timestamp,
    clock: Instant,
) -> Result<()> {
    let Some(lowest_limit) = rules.of_tasks.iter().map(|rule| rule.budget.usd).min() else { return Ok(()) };
    rules.tasks.mark_all_unread();
    let mut latest = VecDeque::new();
    summaries.tasks(ledger, (now - TASK_MEMORY).as_microsecond()..i64::MAX, |_, task| {
        if task.cost >= lowest_limit.scaled(1, 2) {
            if latest.len() == MAX_PRELOADED_TASKS {
                latest.pop_front();
            }
            latest.push_back((task.ended_at, task.tag));
        }
    })?;
    for task in find_tasks(ledger, latest.make_contiguous())? {
        rules.tasks.update(&AccountKey::Task(task.key), |account| account.used_at = Some(clock));
    }
    Ok(())
}

/// Looks up the tasks that are new to this replica, or whose cost has changed.
fn read_tasks(ledger: &mut Ledger, rules: &Rules, batch: i64) -> Result<()> {
    let keys = rules.tasks.unread(TASKS_PER_READING);
    let tasks: Vec<_> = keys.iter().filter_map(AccountKey::task).collect();
    let costs = ledger.costs_of_tasks(&tasks)?;
    for key in &keys {
        let cost = key.task().and_then(|task| costs.get(task)).copied().unwrap_or_default();
        rules.tasks.update_known(key, |account| account.set_stored(cost, batch));
    }
    Ok(())
}
