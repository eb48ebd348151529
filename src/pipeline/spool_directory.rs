//! A server's own numbered directory in the spool. Servers on one machine can share a spool, and one that restarts
//! finds its records and its identity again.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use tracing::warn;

use crate::ledger::codec;

const IDENTITY_FILE: &str = "identity";

pub struct Berth {
    pub directory: PathBuf,
    pub replica: i64,
    /// Of the ledger that its records are for.
    pub hash_key: [u8; 32],
    ledger_name: String,
    /// Held for as long as the directory is ours.
    _lock: File,
}

/// The berth to use, and the other free ones of the same ledger. `hash_key` is `None` while the ledger is down; then
/// only a berth that has known it will do.
pub fn claim(spool: &Path, ledger_name: &str, hash_key: Option<[u8; 32]>) -> Result<Option<(Berth, Vec<Berth>)>> {
    let (mut found, mut blank) = (Vec::<Berth>::new(), None);
    for number in 0.. {
        let directory = spool.join(number.to_string());
        if !directory.exists() && (!found.is_empty() || blank.is_some() || hash_key.is_none()) {
            break;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let lock = File::create(directory.join("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => continue,
            result => result?,
        }
        let identity = fs::read(directory.join(IDENTITY_FILE)).ok().and_then(|bytes| codec::decode(&bytes).ok());
        let wanted = hash_key.or(found.first().map(|berth| berth.hash_key));
        match identity {
            Some((replica, (key, name))) if wanted.map_or(name == ledger_name, |wanted| wanted == key) => {
                found.push(Berth { directory, replica, hash_key: key, ledger_name: name, _lock: lock });
            }
            Some((_, (_, name))) if holds_records(&directory)? => {
                warn!("{} holds records for another ledger ({name}), and is left alone", directory.display());
            }
            _ => blank = blank.or(Some((directory, lock))),
        }
    }

    let mut berth = match (blank, hash_key) {
        _ if !found.is_empty() => found.remove(0),
        (Some((directory, lock)), Some(hash_key)) => {
            Berth { directory, replica: fastrand::i64(..), hash_key, ledger_name: String::new(), _lock: lock }
        }
        _ => return Ok(None),
    };
    if berth.ledger_name != ledger_name {
        berth.ledger_name = ledger_name.to_owned();
        let draft = berth.directory.join("identity.new");
        fs::write(&draft, codec::encode(&(berth.replica, (berth.hash_key, berth.ledger_name.clone()))))?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, berth.directory.join(IDENTITY_FILE))?;
    }
    Ok(Some((berth, found)))
}

fn holds_records(directory: &Path) -> Result<bool> {
    Ok(fs::read_dir(directory)?.flatten().any(|entry| entry.path().extension().is_some_and(|found| found == "spool")))
}
