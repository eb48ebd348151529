//! Batches on local disk, in files that are appended to, read whole, and deleted once the ledger has them.
//!
//! A file is `MAGIC` and then entries, each after its length and its CRC-32 as little-endian 32-bit numbers.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracing::{error, warn};

use crate::ledger::{Batch, Loss, codec};

const MAGIC: &[u8] = b"streamgauge spool 1\n";
const EXTENSION: &str = "spool";
const LOSS_FILE: &str = "dropped";

/// A file is stored in one transaction, which should be short.
const FILE_SIZE: u64 = 1 << 20;

pub struct Spool {
    directory: PathBuf,
    pub max_size: u64,
    /// Their sizes, by number, which is their order.
    files: BTreeMap<u64, u64>,
    /// The last file, while it is appended to.
    open: Option<File>,
    is_synced: bool,
}

pub struct Contents {
    pub file: PathBuf,
    pub batches: Vec<Batch>,
    /// Entries that could not be read.
    pub loss: Option<Loss>,
}

fn numbered_files(directory: &Path) -> Result<BTreeMap<u64, PathBuf>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if let Some(number) = number_of(&path) {
            let mut start = Vec::new();
            File::open(&path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
            let is_other_format =
                start.len() == MAGIC.len() && start.starts_with(b"streamgauge spool") && start != MAGIC;
            ensure!(!is_other_format, "{} has a newer format than this streamgauge can read", path.display());
            files.insert(number, path);
        }
    }
    Ok(files)
}

fn number_of(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.parse().ok().filter(|_| path.extension().is_some_and(|found| found == EXTENSION))
}

impl Spool {
    /// Also takes over the files in `orphans`, directories that no running server uses.
    pub fn open(directory: PathBuf, orphans: &[PathBuf], max_size: u64) -> Result<Self> {
        let mut spool = Self { directory, max_size, files: BTreeMap::new(), open: None, is_synced: true };
        for (number, path) in numbered_files(&spool.directory)? {
            spool.files.insert(number, fs::metadata(path)?.len());
        }
        for orphan in orphans {
            for path in numbered_files(orphan)?.into_values() {
                let (number, size) = (spool.next_number(), fs::metadata(&path)?.len());
                fs::rename(path, spool.path(number))?;
                spool.files.insert(number, size);
            }
        }
        Ok(spool)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{number:012}.{EXTENSION}"))
    }

    fn next_number(&self) -> u64 {
        self.files.last_key_value().map_or(1, |(number, _)| number + 1)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// All of the batch or none of it.
    pub fn append(&mut self, batch: &Batch) -> Result<()> {
        if self.files.last_key_value().is_none_or(|(_, &size)| size >= FILE_SIZE) {
            self.close();
        }
        let mut bytes = if self.open.is_none() { MAGIC.to_vec() } else { Vec::new() };
        for entry in batch.spool_entries() {
            bytes.extend(u32::try_from(entry.len())?.to_le_bytes());
            bytes.extend(crc32fast::hash(&entry).to_le_bytes());
            bytes.extend(entry);
        }
        let size = self.files.values().sum::<u64>() + bytes.len() as u64;
        ensure!(size <= self.max_size, "the spool is full (spool.max_size is {} bytes)", self.max_size);
        self.write(&bytes).with_context(|| format!("the spool in {} cannot be written", self.directory.display()))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let number = self.next_number() - u64::from(self.open.is_some());
        let mut file = match self.open.take() {
            Some(file) => file,
            None => File::options().append(true).create_new(true).open(self.path(number))?,
        };
        let size = self.files.entry(number).or_default();
        if let Err(error) = file.write_all(bytes) {
            // If even this fails, the reader meets a torn entry.
            let _ = file.set_len(*size);
            if *size == 0 {
                self.remove(&self.path(number));
            }
            return Err(error.into());
        }
        *size += bytes.len() as u64;
        (self.open, self.is_synced) = (Some(file), false);
        Ok(())
    }

    pub fn sync(&mut self) {
        if let Some(file) = self.open.as_ref().filter(|_| !self.is_synced)
            && let Err(error) = file.sync_data().and_then(|()| File::open(&self.directory)?.sync_all())
        {
            warn!("the spool may not survive a power cut: {error}");
        }
        self.is_synced = true;
    }

    fn close(&mut self) {
        self.sync();
        self.open = None;
    }

    /// The file stays until it is removed. One that cannot be read is set aside.
    pub fn oldest(&mut self) -> Option<Contents> {
        let (&number, _) = self.files.first_key_value()?;
        if self.files.len() == 1 {
            self.close();
        }
        let file = self.path(number);
        let (batches, damaged) = match fs::read(&file) {
            Ok(bytes) => read_entries(bytes.get(MAGIC.len()..).unwrap_or_default()),
            Err(error) => {
                error!("cannot read {}, which is set aside: {error}", file.display());
                let _ = fs::rename(&file, file.with_extension("unreadable"));
                (Vec::new(), 1)
            }
        };
        let times = || batches.iter().flat_map(|batch| &batch.records).map(|record| record.arrived_at);
        let last_at = batches.last().map_or_else(Timestamp::now, |batch| batch.cut_at);
        let first_at = times().min().unwrap_or(last_at);
        let loss = (damaged > 0).then(|| Loss { id: fastrand::i64(..), first_at, last_at, requests: damaged });
        Some(Contents { file, batches, loss })
    }

    pub fn remove(&mut self, file: &Path) {
        number_of(file).and_then(|number| self.files.remove(&number));
        // A file that stays behind is read again at the next start, and the ledger then skips its batches.
        let _ = fs::remove_file(file);
    }

    /// Drops that the ledger had not been told of when the last server stopped.
    pub fn loss(&self) -> Option<Loss> {
        codec::decode(&fs::read(self.directory.join(LOSS_FILE)).ok()?).ok()
    }

    /// As far as the disk allows: the loss is also counted, logged and kept in memory.
    pub fn set_loss(&self, loss: Option<Loss>) {
        let (path, draft) = (self.directory.join(LOSS_FILE), self.directory.join("dropped.new"));
        let _ = match loss {
            Some(loss) => fs::write(&draft, codec::encode(&loss)).and_then(|()| fs::rename(draft, path)),
            None => fs::remove_file(path),
        };
    }
}

/// Also gives the number of entries that are torn or damaged.
fn read_entries(mut bytes: &[u8]) -> (Vec<Batch>, u64) {
    let (mut batches, mut damaged, mut is_lost) = (Vec::new(), 0, false);
    while !bytes.is_empty() {
        match whole_entry(bytes).filter(|entry| Batch::read_spool_entry(&mut batches, entry).is_ok()) {
            Some(entry) => (bytes, is_lost) = (&bytes[8 + entry.len()..], false),
            // The length may be what is damaged, so the next entry is searched for.
            None => (bytes, damaged, is_lost) = (&bytes[1..], damaged + u64::from(!is_lost), true),
        }
    }
    (batches, damaged)
}

fn whole_entry(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let entry = rest.get(..u32::from_le_bytes(*length) as usize)?;
    (crc32fast::hash(entry) == u32::from_le_bytes(*checksum)).then_some(entry)
}
