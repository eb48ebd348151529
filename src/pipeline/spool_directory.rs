//! Claims a numbered directory in the spool for this server.
//!
//! Servers on one machine can share a spool, because each locks a directory of its own. A server that restarts finds
//! its records and its replica id there again.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use tracing::warn;

use super::spool;
use crate::ledger::{codec, private_file};

const IDENTITY_FILE: &str = "identity";

/// A locked directory in the spool, and the identity that is saved in it. Dropping it releases the lock.
pub struct SpoolDirectory {
    pub path: PathBuf,
    pub replica: i64,
    /// The hash key of the ledger that the spooled records belong to.
    pub hash_key: [u8; 32],
    ledger_name: String,
    _lock: File,
}

/// The contents of `IDENTITY_FILE`.
struct Identity {
    replica: i64,
    hash_key: [u8; 32],
    ledger_name: String,
}

/// Returns the directory for this server, and the orphans: other directories of the same ledger that no server uses.
///
/// `hash_key` is `None` while the ledger is down. Only a directory that was used with `ledger_name` before can be
/// claimed then, and the result is `None` if there is no such directory.
///
/// If `ledger_name` is an absolute path, the records of an earlier ledger at that path are claimed too, because its file
/// has been deleted or replaced.
pub fn claim(
    root: &Path,
    ledger_name: &str,
    hash_key: Option<[u8; 32]>,
) -> Result<Option<(SpoolDirectory, Vec<SpoolDirectory>)>> {
    let mut matching: Vec<SpoolDirectory> = Vec::new();
    let mut first_unused = None;
    for number in 0.. {
        let path = root.join(number.to_string());
        let may_create = matching.is_empty() && first_unused.is_none() && hash_key.is_some();
        if !path.exists() && !may_create {
            break;
        }
        let Some(lock) = create_and_lock(&path)? else { continue };
        if let Some(identity) = read_identity(&path) {
            let is_our_ledger = match hash_key.or(matching.first().map(|first| first.hash_key)) {
                Some(our_key) => identity.hash_key == our_key || identity.is_for_file(ledger_name),
                None => identity.ledger_name == ledger_name || identity.may_be_for_file(ledger_name),
            };
            if is_our_ledger {
                matching.push(SpoolDirectory::new(path, identity, lock));
                continue;
            }
            if holds_records(&path)? {
                let other = identity.ledger_name;
                warn!("{} holds records for another ledger ({other}), and is left alone", path.display());
                continue;
            }
        }
        if first_unused.is_none() {
            first_unused = Some((path, lock));
        }
    }

    if matching.is_empty() {
        let Some((path, lock)) = first_unused else { return Ok(None) };
        let Some(hash_key) = hash_key else { return Ok(None) };
        // The empty name differs from `ledger_name`, so the new identity is saved below.
        let identity = Identity { replica: fastrand::i64(..), hash_key, ledger_name: String::new() };
        matching.push(SpoolDirectory::new(path, identity, lock));
    }
    for directory in &mut matching {
        directory.assign_to(ledger_name, hash_key.unwrap_or(directory.hash_key))?;
    }
    let directory = matching.remove(0);
    Ok(Some((directory, matching)))
}

impl Identity {
    fn is_for_file(&self, path: &str) -> bool {
        Path::new(path).is_absolute() && self.ledger_name == path
    }

    /// Earlier releases saved a file's path as it was given, which may be relative.
    fn may_be_for_file(&self, path: &str) -> bool {
        std::path::absolute(&self.ledger_name).is_ok_and(|saved| saved == Path::new(path))
    }
}

impl SpoolDirectory {
    fn new(path: PathBuf, identity: Identity, lock: File) -> Self {
        let Identity { replica, hash_key, ledger_name } = identity;
        Self { path, replica, hash_key, ledger_name, _lock: lock }
    }

    fn assign_to(&mut self, ledger_name: &str, hash_key: [u8; 32]) -> Result<()> {
        if self.ledger_name == ledger_name && self.hash_key == hash_key {
            return Ok(());
        }
        if self.hash_key != hash_key && holds_records(&self.path)? {
            warn!("{ledger_name} has been replaced, so the records in {} go to the new ledger", self.path.display());
        }
        self.ledger_name = ledger_name.to_owned();
        self.hash_key = hash_key;
        self.save_identity()
    }

    /// Replaces the file by a rename, so that a crash leaves either the old identity or the new one.
    fn save_identity(&self) -> Result<()> {
        let draft = self.path.join("identity.new");
        let mut file = private_file::options().write(true).create(true).truncate(true).open(&draft)?;
        file.write_all(&codec::encode(&(self.replica, (self.hash_key, self.ledger_name.clone()))))?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(IDENTITY_FILE))?;
        Ok(())
    }
}

/// Returns `None` if another server holds the directory's lock.
fn create_and_lock(path: &Path) -> Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let lock = private_file::options().write(true).create(true).truncate(false).open(path.join("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn read_identity(path: &Path) -> Option<Identity> {
    let bytes = fs::read(path.join(IDENTITY_FILE)).ok()?;
    let (replica, (hash_key, ledger_name)) = codec::decode(&bytes).ok()?;
    Some(Identity { replica, hash_key, ledger_name })
}

fn holds_records(path: &Path) -> Result<bool> {
    Ok(fs::read_dir(path)?.flatten().any(|entry| spool::is_spool_file(&entry.path())))
}
