//! Keeps batches on local disk until the ledger has them.
//!
//! A spool file is `MAGIC` followed by entries. Each entry follows a header of two little-endian 32-bit numbers: its
//! length and its CRC-32.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracing::{error, warn};

use crate::{
    descriptors,
    ledger::{Batch, DropWindow, codec, earlier, private_file},
    record::Elapsed,
};

const MAGIC: &[u8] = b"streamgauge spool 1\n";
const EXTENSION: &str = "spool";
const ENTRY_HEADER_SIZE: usize = 8;

/// This file holds the drops that the ledger has not stored yet: a length byte, the encoded drops, and padding. It has
/// a fixed size and is overwritten in place, which works even on a full disk.
const DROPS_FILE: &str = "dropped";
const DROPS_FILE_SIZE: usize = 64;

/// A file is set aside after this many failed reads in a row.
const MAX_FAILED_READS: u32 = 20;
/// A request that cannot be read is assumed to have arrived at most this long before its file was created.
const LONGEST_REQUEST: Elapsed = Elapsed::from_millis(3_600_000);

/// A new file is started at this size, because each file is stored in one transaction, which should be short.
const TARGET_FILE_SIZE: u64 = 1 << 20;

/// A queue of batches in numbered files.
///
/// It owns the spool files and the drops file of one spool directory. The backlog calls it under its own lock: `append`
/// and then `sync` to add batches, and `oldest` and then `remove` to consume a whole file. A crash between those last
/// two is harmless, because the ledger skips the batches that it has already.
pub struct Spool {
    directory: PathBuf,
    pub max_size: u64,
    /// The size of each file, by its number. A lower number is an older file.
    files: BTreeMap<u64, u64>,
    /// The newest file, while batches are being appended to it.
    appending: Option<File>,
    is_synced: bool,
    failed_reads: u32,
    drops_file: File,
}

pub struct SpoolFile {
    pub file: PathBuf,
    pub batches: Vec<Batch>,
    /// The entries that could not be read.
    pub drops: Option<DropWindow>,
}

impl Spool {
    /// Opens the spool in `directory`, and moves into it the files of `orphans`, which no running server uses.
    pub fn open(directory: PathBuf, orphans: &[PathBuf], max_size: u64) -> Result<Self> {
        let mut drops = read_drops(&directory);
        for orphan in orphans {
            if let Some(orphan_drops) = read_drops(orphan) {
                DropWindow::merge(&mut drops, orphan_drops);
            }
        }
        let drops_file =
            private_file::options().write(true).create(true).truncate(false).open(directory.join(DROPS_FILE))?;
        let files = BTreeMap::new();
        let mut spool =
            Self { directory, max_size, files, appending: None, is_synced: true, failed_reads: 0, drops_file };
        spool.save_drops(drops);
        for (number, path) in numbered_files(&spool.directory)? {
            spool.files.insert(number, fs::metadata(path)?.len());
        }
        for orphan in orphans {
            for path in numbered_files(orphan)?.into_values() {
                let number = spool.next_number();
                let size = fs::metadata(&path)?.len();
                fs::rename(path, spool.path(number))?;
                spool.files.insert(number, size);
            }
            let _ = fs::remove_file(orphan.join(DROPS_FILE));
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

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// Appends the whole batch, or nothing if it fails.
    pub fn append(&mut self, batch: &Batch) -> Result<()> {
        if self.files.last_key_value().is_none_or(|(_, &size)| size >= TARGET_FILE_SIZE) {
            self.close_file();
        }
        let mut bytes = if self.appending.is_none() { MAGIC.to_vec() } else { Vec::new() };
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
        let number = if self.appending.is_some() { self.next_number() - 1 } else { self.next_number() };
        let mut file = match self.appending.take() {
            Some(file) => file,
            None => private_file::options().append(true).create_new(true).open(self.path(number))?,
        };
        let size = self.files.entry(number).or_default();
        if let Err(error) = file.write_all(bytes) {
            // Cut off the partial write. If that fails too, the reader skips the torn entry.
            let _ = file.set_len(*size);
            if *size == 0 {
                self.remove(&self.path(number));
            }
            return Err(error.into());
        }
        *size += bytes.len() as u64;
        self.appending = Some(file);
        self.is_synced = false;
        Ok(())
    }

    /// Flushes what was appended, and the directory that lists it, to the disk.
    pub fn sync(&mut self) {
        if self.is_synced {
            return;
        }
        self.is_synced = true;
        let Some(file) = &self.appending else { return };
        if let Err(error) = file.sync_data().and_then(|()| File::open(&self.directory)?.sync_all()) {
            warn!("the spool may not survive a power cut: {error}");
        }
    }

    fn close_file(&mut self) {
        self.sync();
        self.appending = None;
    }

    /// Reads the oldest file, which stays in the spool until it is passed to `remove`.
    ///
    /// A file that repeatedly cannot be read is renamed to `*.unreadable`, and counts as one dropped request.
    pub fn oldest(&mut self) -> Result<Option<SpoolFile>> {
        let Some((&number, _)) = self.files.first_key_value() else { return Ok(None) };
        if self.files.len() == 1 {
            // This file is deleted once it is stored, so later batches must go to a new one.
            self.close_file();
        }
        let file = self.path(number);
        let (first_write, last_write) = write_times(&file);
        let (batches, damaged) = match fs::read(&file) {
            Ok(bytes) => read_entries(bytes.get(MAGIC.len()..).unwrap_or_default()),
            Err(error) => {
                self.set_aside_or_fail(&file, error)?;
                (Vec::new(), 1)
            }
        };
        self.failed_reads = 0;

        let mut drops = None;
        if damaged > 0 {
            let arrivals = batches.iter().flat_map(|batch| &batch.records).map(|record| record.arrived_at);
            let first_at = arrivals.min().unwrap_or(earlier(first_write, LONGEST_REQUEST));
            let last_at = batches.last().map_or(last_write, |batch| batch.cut_at.max(last_write));
            drops = Some(DropWindow { id: fastrand::i64(..), first_at, last_at, requests: damaged });
        }
        Ok(Some(SpoolFile { file, batches, drops }))
    }

    /// Handles a failed read. Returns the error if the file is worth another try, and otherwise sets the file aside.
    fn set_aside_or_fail(&mut self, file: &Path, error: io::Error) -> Result<()> {
        // Running out of file descriptors says nothing about the file.
        if !descriptors::are_exhausted(&error) {
            self.failed_reads += 1;
        }
        if self.failed_reads < MAX_FAILED_READS && error.kind() != io::ErrorKind::NotFound {
            return Err(error).with_context(|| format!("cannot read {}", file.display()));
        }
        error!("cannot read {}, which is set aside: {error}", file.display());
        let _ = fs::rename(file, file.with_extension("unreadable"));
        Ok(())
    }

    pub fn remove(&mut self, file: &Path) {
        if let Some(number) = number_of(file) {
            self.files.remove(&number);
        }
        // A file that stays behind is read again at the next start, and the ledger then skips its batches.
        let _ = fs::remove_file(file);
    }

    /// Returns the drops that the last server had not stored in the ledger when it stopped.
    pub fn saved_drops(&self) -> Option<DropWindow> {
        read_drops(&self.directory)
    }

    /// Saves the drops for the next start. A failed write is ignored, since they are also counted, logged and kept in
    /// memory.
    pub fn save_drops(&self, drops: Option<DropWindow>) {
        let mut bytes = drops.map(|drops| codec::encode(&drops)).unwrap_or_default();
        bytes.insert(0, bytes.len() as u8);
        bytes.resize(DROPS_FILE_SIZE, 0);
        let _ = self.drops_file.write_all_at(&bytes, 0);
    }
}

/// Lists the spool files in `directory`. A file of a newer format is an error.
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

pub fn is_spool_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION)
}

fn number_of(path: &Path) -> Option<u64> {
    if !is_spool_file(path) {
        return None;
    }
    path.file_stem()?.to_str()?.parse().ok()
}

fn read_drops(directory: &Path) -> Option<DropWindow> {
    let bytes = fs::read(directory.join(DROPS_FILE)).ok()?;
    let (&length, rest) = bytes.split_first()?;
    if length == 0 {
        return None;
    }
    codec::decode(rest.get(..length.into())?).ok()
}

/// Returns the times of the file's first and last write, as far as the file system knows them.
fn write_times(file: &Path) -> (Timestamp, Timestamp) {
    let metadata = fs::metadata(file).ok();
    let read_time = |getter: fn(&fs::Metadata) -> io::Result<SystemTime>| {
        let time = getter(metadata.as_ref()?).ok()?;
        Timestamp::try_from(time).ok()
    };
    let last = read_time(fs::Metadata::modified).unwrap_or_else(Timestamp::now);
    let first = read_time(fs::Metadata::created).map_or(last, |created| created.min(last));
    (first, last)
}

/// Returns the batches, and the number of damaged regions. Each region counts as one dropped request.
fn read_entries(mut bytes: &[u8]) -> (Vec<Batch>, u64) {
    let mut batches = Vec::new();
    let mut damaged = 0;
    let mut is_in_damage = false;
    while !bytes.is_empty() {
        if let Some(entry) = intact_entry(bytes)
            && Batch::read_spool_entry(&mut batches, entry).is_ok()
        {
            bytes = &bytes[ENTRY_HEADER_SIZE + entry.len()..];
            is_in_damage = false;
            continue;
        }
        if !is_in_damage {
            is_in_damage = true;
            damaged += 1;
        }
        // The length itself may be damaged, so search for the next entry byte by byte.
        bytes = &bytes[1..];
    }
    (batches, damaged)
}

/// Returns the entry at the start of `bytes`, if it is complete and its checksum matches.
fn intact_entry(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let entry = rest.get(..u32::from_le_bytes(*length) as usize)?;
    if crc32fast::hash(entry) != u32::from_le_bytes(*checksum) {
        return None;
    }
    Some(entry)
}
