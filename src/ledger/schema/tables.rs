//! The tables that have no typed columns, and every index. `views::table` has the other tables.
//!
//! Times are microseconds since 1970. A missing tenant or instance is stored as empty text. A `body` column holds the
//! encoding that `codec` defines.
//!
//! Some SQL names differ from the words in the code:
//!
//! - `undecided` holds the requests whose correlation is pending.
//! - `tries.doubt` is a `RetryLikelihood`.
//! - `unshared` holds the requests that wait for their share of an hourly price.
//! - `replicas.turn` is the id of the replica's last ingest transaction.
//! - `losses` holds the periods in which records were dropped.

pub const OF_FORMAT_1: &str = "
    CREATE TABLE streamgauge (format BIGINT NOT NULL, hash_key BYTEA NOT NULL);

    CREATE INDEX requests_by_arrival ON requests (arrived_at, id);
    CREATE INDEX requests_by_task ON requests (task_id) WHERE task_id IS NOT NULL;

    CREATE TABLE gaps (arrived_at BIGINT NOT NULL, id BYTEA NOT NULL, body BYTEA NOT NULL, PRIMARY KEY (arrived_at, id));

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

    CREATE INDEX minutes_needing_work ON minutes (minute) WHERE needs_work = 1;

    -- Requests that wait for their share of an hourly price.
    CREATE TABLE unshared (id BYTEA NOT NULL PRIMARY KEY, arrived_at BIGINT NOT NULL, due_at BIGINT NOT NULL);
    CREATE INDEX unshared_by_time ON unshared (due_at);

    -- What is missing: records that were dropped, and how far retention has come.
    CREATE TABLE losses (
        id BIGINT NOT NULL PRIMARY KEY, first_at BIGINT NOT NULL, last_at BIGINT NOT NULL, requests BIGINT NOT NULL);
    CREATE TABLE expiries (name TEXT NOT NULL PRIMARY KEY, kept_from BIGINT NOT NULL);
";

pub const ADDED_IN_FORMAT_2: &str = "
    ALTER TABLE held_timings ADD COLUMN due_at BIGINT NOT NULL DEFAULT 0;
    CREATE INDEX held_timings_due ON held_timings (due_at);
    ALTER TABLE held_verdicts ADD COLUMN extra_cost TEXT;

    -- What a request needs for being linked to a conversation, and for being compared with its predecessor.
    ALTER TABLE undecided ADD COLUMN outline BYTEA;

    -- Answers that called a tool, by the keys under which the next step looks for them.
    CREATE TABLE open_calls (
        call_key BYTEA NOT NULL, known_at BIGINT NOT NULL, id BYTEA NOT NULL, likeness BIGINT NOT NULL,
        is_continued BIGINT NOT NULL, expires_at BIGINT NOT NULL, PRIMARY KEY (call_key, known_at, id));
    CREATE INDEX open_calls_by_expiry ON open_calls (expires_at);

    -- The latest prompts of each session or task, which its next requests should find in the backend's cache.
    CREATE TABLE cached_prompts (
        scope BYTEA NOT NULL, finished_at BIGINT NOT NULL, id BYTEA NOT NULL, expires_at BIGINT NOT NULL,
        body BYTEA NOT NULL, PRIMARY KEY (scope, finished_at, id));
    CREATE INDEX cached_prompts_by_expiry ON cached_prompts (expires_at);

    -- Readings of hourly use that have not been added to their minutes yet.
    CREATE TABLE pending_readings (id BYTEA NOT NULL PRIMARY KEY, stored_at BIGINT NOT NULL, body BYTEA NOT NULL);

    -- For each table, the times whose rows a migration has yet to rewrite.
    CREATE TABLE backfills (
        name TEXT NOT NULL PRIMARY KEY, first_at BIGINT NOT NULL, next_at BIGINT NOT NULL, last_at BIGINT NOT NULL);
";
