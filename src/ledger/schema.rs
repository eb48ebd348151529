//! The tables, and the migrations from one format to the next.
//!
//! Times are microseconds since 1970. A missing tenant or instance is stored as empty text. A `body` column holds the
//! encoding that `codec` defines.
//!
//! Some SQL names differ from the words in the code:
//!
//! - `undecided` holds the requests whose retry correlation is pending.
//! - `tries.doubt` is a `RetryLikelihood`.
//! - `unshared` holds the requests that wait for their share of an hourly price.
//! - `replicas.turn` is the id of the replica's last ingest transaction.
//! - `losses` holds the periods in which records were dropped.

use anyhow::{Context, Result, bail, ensure};

use super::{Ledger, sql::SqlError};

/// The migrations. The first entry creates format 1, and each later entry upgrades by one. Existing entries never
/// change.
const FORMATS: &[&[&str]] = &[
    &[TABLES, super::summary::SCHEMA, super::engine_samples::SCHEMA, super::reprice::SCHEMA],
    &[super::stored_responses::SCHEMA, super::retention_clock::SCHEMA, super::unreadable::SCHEMA],
];

pub const FORMAT: i64 = FORMATS.len() as i64;

const TABLES: &str = "
    CREATE TABLE streamgauge (format BIGINT NOT NULL, hash_key BYTEA NOT NULL);

    -- call_id is NULL for the first try of a call. task_id is NULL where it is the text of id.
    CREATE TABLE requests (
        id BYTEA NOT NULL PRIMARY KEY, arrived_at BIGINT NOT NULL, call_id BYTEA, task_id TEXT,
        superseded BIGINT NOT NULL, itl BYTEA NOT NULL, body BYTEA NOT NULL);
    CREATE INDEX requests_by_arrival ON requests (arrived_at, id);
    CREATE INDEX requests_by_task ON requests (task_id) WHERE task_id IS NOT NULL;

    CREATE TABLE gaps (arrived_at BIGINT NOT NULL, id BYTEA NOT NULL, body BYTEA NOT NULL, PRIMARY KEY (arrived_at, id));

    CREATE TABLE tasks (
        id TEXT NOT NULL, tenant TEXT NOT NULL, ended_at BIGINT NOT NULL, due_at BIGINT, body BYTEA NOT NULL,
        PRIMARY KEY (id, tenant));
    CREATE INDEX tasks_by_end ON tasks (ended_at);
    CREATE INDEX tasks_due ON tasks (due_at) WHERE due_at IS NOT NULL;

    -- Verdicts and clients' timings that came before their request.
    CREATE TABLE held_verdicts (
        id TEXT NOT NULL, tenant TEXT NOT NULL, verdict BIGINT NOT NULL, reason TEXT, reported_at BIGINT NOT NULL,
        PRIMARY KEY (id, tenant));
    CREATE INDEX held_verdicts_by_age ON held_verdicts (reported_at);
    CREATE TABLE held_timings (
        id BYTEA NOT NULL, tenant TEXT NOT NULL, first_token BIGINT NOT NULL, reported_at BIGINT NOT NULL,
        PRIMARY KEY (id, tenant));
    CREATE INDEX held_timings_by_age ON held_timings (reported_at);

    -- Requests that a retry may join, and requests that may be retries.
    CREATE TABLE tries (
        id BYTEA NOT NULL PRIMARY KEY, fingerprint BYTEA NOT NULL, try BIGINT NOT NULL, doubt BIGINT NOT NULL,
        invites_retry BIGINT NOT NULL, call_began_at BIGINT NOT NULL, arrived_at BIGINT NOT NULL,
        answered_at BIGINT NOT NULL, ended_at BIGINT NOT NULL);
    CREATE INDEX tries_by_count ON tries (fingerprint, try, doubt, ended_at);
    CREATE INDEX tries_inviting ON tries (fingerprint, ended_at) WHERE invites_retry = 1;
    CREATE INDEX tries_by_age ON tries (doubt, ended_at);
    CREATE TABLE undecided (id BYTEA NOT NULL PRIMARY KEY, due_at BIGINT NOT NULL);
    CREATE INDEX undecided_by_time ON undecided (due_at);

    -- Servers that are running, and the last batch stored from each start of one.
    CREATE TABLE replicas (
        id BIGINT NOT NULL PRIMARY KEY, turn BIGINT NOT NULL, seen_at BIGINT NOT NULL, stored_until BIGINT NOT NULL,
        oldest_attempt BIGINT);
    CREATE TABLE runs (id BIGINT NOT NULL PRIMARY KEY, last_batch BIGINT NOT NULL, seen_at BIGINT NOT NULL);

    -- How each backend or instance was used, and requests that wait for their share of its hourly price.
    CREATE TABLE minutes (
        minute BIGINT NOT NULL, backend TEXT NOT NULL, instance TEXT NOT NULL, needs_work BIGINT NOT NULL,
        totals BYTEA, body BYTEA NOT NULL, PRIMARY KEY (minute, backend, instance));
    CREATE INDEX minutes_needing_work ON minutes (minute) WHERE needs_work = 1;
    CREATE TABLE unshared (id BYTEA NOT NULL PRIMARY KEY, arrived_at BIGINT NOT NULL, due_at BIGINT NOT NULL);
    CREATE INDEX unshared_by_time ON unshared (due_at);

    -- What is missing: records that were dropped, and how far retention has come.
    CREATE TABLE losses (
        id BIGINT NOT NULL PRIMARY KEY, first_at BIGINT NOT NULL, last_at BIGINT NOT NULL, requests BIGINT NOT NULL);
    CREATE TABLE expiries (name TEXT NOT NULL PRIMARY KEY, kept_from BIGINT NOT NULL);
";

impl Ledger {
    /// Brings the schema up to date. It writes nothing, not even a setting, until the database is known to be empty or
    /// a ledger that this build can read.
    pub(super) fn migrate(&mut self, create: bool) -> Result<()> {
        let found = self.snapshot(Self::format)?;
        ensure!(found > 0 || create, "it holds no ledger; `streamgauge serve` creates one");
        self.sql.0.adopt()?;
        if found == FORMAT {
            return Ok(());
        }
        self.write_durably(|ledger| {
            // Another replica may have migrated the ledger while we waited for the lock.
            let found = ledger.format()?;
            for script in FORMATS[found as usize..].iter().copied().flatten() {
                ledger.sql.0.script(script)?;
            }
            if found == 0 {
                if Self::file_of(&ledger.name).is_none() {
                    ledger.sql.0.script(super::summary::POSTGRES_SETTINGS)?;
                }
                let mut key = [0; 32];
                getrandom::fill(&mut key).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
                ledger.sql.execute("INSERT INTO streamgauge VALUES (0, ?1)", &[key.as_slice().into()])?;
            }
            ledger.sql.execute("UPDATE streamgauge SET format = ?1", &[FORMAT.into()])?;
            Ok(())
        })
    }

    /// Returns 0 for an empty database.
    fn format(&mut self) -> Result<i64> {
        let tables = self.sql.0.tables()?;
        if tables.is_empty() {
            return Ok(0);
        }
        ensure!(tables.iter().any(|name| name == "streamgauge"), "it is another program's database, not a ledger");
        self.known_format()
    }

    /// Returns the format, or an error if this build cannot use it. A running server checks this in each transaction,
    /// because a newer replica may migrate the ledger at any time.
    pub(super) fn known_format(&mut self) -> Result<i64> {
        match self.sql.int("SELECT format FROM streamgauge", &[])? {
            Some(format @ 1..=FORMAT) => Ok(format),
            Some(format) if format > FORMAT => bail!(SqlError::Broken(format!(
                "the ledger has format {format}, which is newer than this streamgauge can use ({FORMAT}); upgrade \
                 streamgauge. The ledger was left untouched"
            ))),
            _ => bail!(SqlError::Broken("the ledger is corrupt: it does not say its format".into())),
        }
    }

    /// Fails if a server's writes would fail, and otherwise returns the hash key.
    pub fn check_writable(&mut self) -> Result<[u8; 32]> {
        self.dry_run(|ledger| {
            ledger.sql.execute("UPDATE streamgauge SET format = format", &[])?;
            ledger.hash_key()
        })
    }

    /// Returns the key of fingerprints and prompt hashes. It is created with the ledger, so it also identifies the
    /// ledger.
    pub fn hash_key(&mut self) -> Result<[u8; 32]> {
        let key = self.sql.row("SELECT hash_key FROM streamgauge", &[], |row| Ok(row.blob(0)?.try_into().ok()))?;
        key.flatten().context("the ledger is corrupt: it has no hash key")
    }
}
