//! Creates a ledger, and migrates it from one format to the next.
//!
//! A migration has two parts. One short transaction changes the tables and sets the format, after which the ledger is
//! fully usable. Then `backfill` rewrites the old rows in many small transactions, and creates the SQL views.

mod backfill;
pub(super) mod format_1;
mod tables;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};

use super::{
    Ledger, engine_samples, reprice, retention_clock, rollups, spend_log,
    sql::{Access, Sql, SqlError},
    stored_responses, summary, unreadable, views,
};

enum Step {
    Script(&'static str),
    /// A script that removes what a new ledger never gets.
    CleanUp(&'static str),
    Code(fn(&mut Sql) -> Result<()>),
}

/// The steps that lead to each format from the one before. Those of a released format never change.
const FORMATS: &[&[Step]] = &[
    &[Step::Script(tables::OF_FORMAT_1), Step::Script(engine_samples::SCHEMA), Step::Script(reprice::SCHEMA)],
    &[
        Step::Script(tables::ADDED_IN_FORMAT_2),
        Step::Script(stored_responses::SCHEMA),
        Step::Script(retention_clock::SCHEMA),
        Step::Script(unreadable::SCHEMA),
        Step::Script(rollups::SCHEMA),
        Step::Script(spend_log::SCHEMA),
        Step::CleanUp("DROP TABLE summary_journal; DROP TABLE summary_blocks"),
        Step::Code(summary::create_tables),
    ],
];

pub const FORMAT: i64 = FORMATS.len() as i64;

impl Ledger {
    /// Brings the tables up to date. It writes nothing, not even a setting, until the database is known to be empty or
    /// a ledger that this build can read.
    pub(super) fn migrate(&mut self, create: bool) -> Result<()> {
        let found = self.snapshot(Self::format)?;
        ensure!(found > 0 || create, "it holds no ledger; `streamgauge serve` creates one");
        self.sql.0.adopt()?;
        if found == FORMAT {
            return Ok(());
        }
        let result = self.transact(Access::Migration, "COMMIT", Self::change_tables);
        if found == 0 { result } else { result.with_context(|| format!("cannot migrate it from format {found}")) }
    }

    fn change_tables(&mut self) -> Result<()> {
        // Another replica may have migrated the ledger while we waited for the lock.
        let found = self.format()?;
        if found == FORMAT {
            return Ok(());
        }
        views::create_or_extend_tables(&mut self.sql, found == 0)?;
        for step in FORMATS[found as usize..].iter().copied().flatten() {
            match step {
                Step::Script(statements) => self.sql.0.script(statements)?,
                Step::CleanUp(statements) if found > 0 => self.sql.0.script(statements)?,
                Step::CleanUp(_) => {}
                Step::Code(run) => run(&mut self.sql)?,
            }
        }
        if found == 0 {
            let mut key = [0; 32];
            getrandom::fill(&mut key).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
            self.sql.execute("INSERT INTO streamgauge VALUES (0, ?1)", &[key.as_slice().into()])?;
        }
        self.sql.execute("UPDATE streamgauge SET format = ?1", &[FORMAT.into()])?;
        self.start_backfill()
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
