//! Batches on local disk, in files that are appended to, read whole, and deleted once the ledger has them.
//!
//! A file is `MAGIC` and then entries, each after its length and its CRC-32 as little-endian 32-bit numbers.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracing::{error, warn};

use crate::{
    descriptors,
    ledger::{Batch, Loss, codec, earlier},
    record::Elapsed,
};

const MAGIC: &[u8] = b"streamgauge spool 1\n";
const EXTENSION: &str = "spool";

/// A length in one byte, a loss of that length, and padding. It is overwritten in place, which a full disk allows.
const LOSS_FILE: &str = "dropped";
const LOSS_FILE_SIZE: usize = 64;

/// A file that cannot be read this often in a row is set aside.
const MAX_FAILED_READS: u32 = 20;
/// How long before its file was begun an unreadable request is taken to have arrived, at most.
const LONGEST_REQUEST: Elapsed = Elapsed::from_millis(3_600_000);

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
    failed_reads: u32,
    loss_file: File,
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
        let mut loss = read_loss(&directory);
        orphans.iter().filter_map(|orphan| read_loss(orphan)).for_each(|more| Loss::merge(&mut loss, more));
        let loss_file = File::options().write(true).create(true).truncate(false).open(directory.join(LOSS_FILE))?;
        let files = BTreeMap::new();
        let mut spool = Self { directory, max_size, files, open: None, is_synced: true, failed_reads: 0, loss_file };
        spool.set_loss(loss);
        for (number, path) in numbered_files(&spool.directory)? {
            spool.files.insert(number, fs::metadata(path)?.len());
        }
        for orphan in orphans {
            for path in numbered_files(orphan)?.into_values() {
                let (number, size) = (spool.next_number(), fs::metadata(&path)?.len());
                fs::rename(path, spool.path(number))?;
                spool.files.insert(number, size);
            }
            let _ = fs::remove_file(orphan.join(LOSS_FILE));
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

    /// The file stays until it is removed. One that cannot be read again and again is set aside.
    pub fn oldest(&mut self) -> Result<Option<Contents>> {
        let Some((&number, _)) = self.files.first_key_value() else { return Ok(None) };
        if self.files.len() == 1 {
            self.close();
        }
        let file = self.path(number);
        let (written_from, written_until) = time_of_writing(&file);
        let (batches, damaged) = match fs::read(&file) {
            Ok(bytes) => read_entries(bytes.get(MAGIC.len()..).unwrap_or_default()),
            Err(error) if !self.gives_up_after(&error) => {
                return Err(error).with_context(|| format!("cannot read {}", file.display()));
            }
            Err(error) => {
                error!("cannot read {}, which is set aside: {error}", file.display());
                let _ = fs::rename(&file, file.with_extension("unreadable"));
                (Vec::new(), 1)
            }
        };
        self.failed_reads = 0;
        let arrivals = batches.iter().flat_map(|batch| &batch.records).map(|record| record.arrived_at);
        let first_at = arrivals.min().unwrap_or(earlier(written_from, LONGEST_REQUEST));
        let last_at = batches.last().map_or(written_until, |batch| batch.cut_at.max(written_until));
        let loss = (damaged > 0).then(|| Loss { id: fastrand::i64(..), first_at, last_at, requests: damaged });
        Ok(Some(Contents { file, batches, loss }))
    }

    fn gives_up_after(&mut self, error: &io::Error) -> bool {
        self.failed_reads += u32::from(!descriptors::are_exhausted(error));
        self.failed_reads >= MAX_FAILED_READS || error.kind() == io::ErrorKind::NotFound
    }

    pub fn remove(&mut self, file: &Path) {
        number_of(file).and_then(|number| self.files.remove(&number));
        // A file that stays behind is read again at the next start, and the ledger then skips its batches.
        let _ = fs::remove_file(file);
    }

    /// Drops that the ledger had not been told of when the last server stopped.
    pub fn loss(&self) -> Option<Loss> {
        read_loss(&self.directory)
    }

    /// As far as the disk allows: the loss is also counted, logged and kept in memory.
    pub fn set_loss(&self, loss: Option<Loss>) {
        let mut bytes = loss.map(|loss| codec::encode(&loss)).unwrap_or_default();
        bytes.insert(0, bytes.len() as u8);
        bytes.resize(LOSS_FILE_SIZE, 0);
        let _ = self.loss_file.write_all_at(&bytes, 0);
    }
}

fn read_loss(directory: &Path) -> Option<Loss> {
    let bytes = fs::read(directory.join(LOSS_FILE)).ok()?;
    let (&length, rest) = bytes.split_first().filter(|(length, _)| **length > 0)?;
    codec::decode(rest.get(..length.into())?).ok()
}

/// The first and the last write, as far as the file system knows.
fn time_of_writing(file: &Path) -> (Timestamp, Timestamp) {
    let time = |which: fn(&fs::Metadata) -> io::Result<_>| {
        Timestamp::try_from(fs::metadata(file).and_then(|metadata| which(&metadata)).ok()?).ok()
    };
    let last = time(fs::Metadata::modified).unwrap_or_else(Timestamp::now);
    (time(fs::Metadata::created).map_or(last, |first| first.min(last)), last)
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
