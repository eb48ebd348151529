//! Output that does not wait long for its reader.
//!
//! An export reads from one snapshot. While that is open, SQLite cannot reuse its write-ahead log and PostgreSQL cannot
//! vacuum, so a pager or a slow pipe must not keep it open.

use std::{
    fs::File,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::background::{self, Priority};

const MAX_CHUNKS_IN_FLIGHT: usize = 16;
const CHUNK_SIZE: usize = 1 << 16;
const COMPRESSION_LEVEL: i32 = 1;

/// Passes bytes to a destination, through a thread. Once it has waited for the destination for `patience` in all, it
/// puts the remaining bytes in a compressed temporary file instead.
///
/// Write everything, close the snapshot, and then call [`finish`](Self::finish), which delivers the rest.
pub struct SpillingWriter {
    chunks: Sender<Vec<u8>>,
    /// The thread's result for each chunk.
    results: Receiver<io::Result<()>>,
    chunks_in_flight: usize,
    /// The time that is left to wait, or `None` if the wait has no limit.
    patience: Option<Duration>,
    /// The places to try for the temporary file, in order.
    directories: Vec<PathBuf>,
    spill: Option<Spill>,
}

struct Spill {
    /// The file has no name, so the system removes it however the process ends.
    encoder: zstd::Encoder<'static, File>,
    directory: PathBuf,
}

impl SpillingWriter {
    pub fn new(
        mut destination: impl Write + Send + 'static,
        patience: Duration,
        directories: Vec<PathBuf>,
    ) -> Result<Self> {
        let (chunks, queued) = mpsc::channel::<Vec<u8>>();
        let (report, results) = mpsc::channel();
        background::spawn("output", Priority::Normal, move || {
            for chunk in queued {
                let result = destination.write_all(&chunk).and_then(|()| destination.flush());
                let has_failed = result.is_err();
                if report.send(result).is_err() || has_failed {
                    return;
                }
            }
        })?;
        Ok(Self { chunks, results, chunks_in_flight: 0, patience: Some(patience), directories, spill: None })
    }

    /// Returns once the destination has taken every byte, however long that takes.
    pub fn finish(mut self) -> io::Result<()> {
        self.patience = None;
        if let Some(Spill { encoder, directory }) = self.spill.take() {
            let mut file = encoder.finish().map_err(|error| spill_error(&directory, &error))?;
            file.rewind()?;
            let mut rest = io::BufReader::with_capacity(CHUNK_SIZE, zstd::Decoder::new(file)?);
            io::copy(&mut rest, &mut self)?;
        }
        while self.chunks_in_flight > 0 {
            self.await_chunk(Duration::MAX)?;
        }
        Ok(())
    }

    /// Returns true if the destination took one more chunk within `timeout`.
    fn await_chunk(&mut self, timeout: Duration) -> io::Result<bool> {
        match self.results.recv_timeout(timeout) {
            Ok(result) => {
                self.chunks_in_flight -= 1;
                result.map(|()| true)
            }
            Err(RecvTimeoutError::Timeout) => Ok(false),
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("the output has failed")),
        }
    }

    /// Waits until another chunk may be sent, or starts to spill.
    fn make_room(&mut self) -> io::Result<()> {
        // This also notices a closed pipe while the bytes go to the file.
        while self.chunks_in_flight > 0 && self.await_chunk(Duration::ZERO)? {}
        while self.spill.is_none() && self.chunks_in_flight == MAX_CHUNKS_IN_FLIGHT {
            let began = Instant::now();
            if self.await_chunk(self.patience.unwrap_or(Duration::MAX))? {
                self.patience = self.patience.map(|left| left.saturating_sub(began.elapsed()));
            } else {
                self.start_spilling()?;
            }
        }
        Ok(())
    }

    fn start_spilling(&mut self) -> io::Result<()> {
        for directory in &self.directories {
            if let Ok(file) = tempfile::tempfile_in(directory) {
                let encoder = zstd::Encoder::new(file, COMPRESSION_LEVEL)?;
                self.spill = Some(Spill { encoder, directory: directory.clone() });
                return Ok(());
            }
        }
        tracing::warn!(
            "the output is read slowly and no temporary file can be made, so the ledger's files may grow until the \
             export ends; set TMPDIR to a writable directory"
        );
        self.patience = None;
        Ok(())
    }
}

impl Write for SpillingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.make_room()?;
        if let Some(Spill { encoder, directory }) = &mut self.spill {
            return encoder.write(bytes).map_err(|error| spill_error(directory, &error));
        }
        // If the thread has ended, its error is among the results.
        let _ = self.chunks.send(bytes.to_vec());
        self.chunks_in_flight += 1;
        Ok(bytes.len())
    }

    /// Does nothing, since only `finish` may wait for the destination.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn spill_error(directory: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!(
        "cannot keep the rows that wait for a slow reader in {}: {error}; set TMPDIR to a larger disk, or export to a \
         file",
        directory.display()
    ))
}

#[cfg(test)]
mod tests {
    use std::{io::Read, thread};

    use super::*;

    /// Writes far more than a pipe and the chunks in flight can hold, and returns what it wrote.
    fn write_much(writer: &mut SpillingWriter) -> io::Result<Vec<u8>> {
        let bytes: Vec<_> = (0..500_000_u32).flat_map(u32::to_le_bytes).collect();
        for chunk in bytes.chunks(5000) {
            writer.write_all(chunk)?;
        }
        Ok(bytes)
    }

    fn read_later(mut reader: io::PipeReader, delay: Duration) -> thread::JoinHandle<Vec<u8>> {
        thread::spawn(move || {
            thread::sleep(delay);
            let mut bytes = Vec::new();
            reader.read_to_end(&mut bytes).unwrap();
            bytes
        })
    }

    #[test]
    fn writing_ends_before_anything_is_read_and_every_byte_arrives_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let (reader, pipe) = io::pipe().unwrap();
        let directories = vec![folder.path().join("missing"), folder.path().to_owned()];
        let mut writer = SpillingWriter::new(pipe, Duration::from_millis(10), directories).unwrap();
        let written = write_much(&mut writer).unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        let read = read_later(reader, Duration::ZERO);
        writer.finish().unwrap();
        assert!(read.join().unwrap() == written);
    }

    #[test]
    fn without_a_place_for_the_file_it_waits_for_the_reader() {
        let (reader, pipe) = io::pipe().unwrap();
        let mut writer = SpillingWriter::new(pipe, Duration::ZERO, vec![]).unwrap();
        let read = read_later(reader, Duration::from_millis(50));
        let written = write_much(&mut writer).unwrap();
        writer.finish().unwrap();
        assert!(read.join().unwrap() == written);
    }

    #[test]
    fn a_reader_that_leaves_after_the_spill_began_is_a_closed_pipe() {
        let (reader, pipe) = io::pipe().unwrap();
        let mut writer = SpillingWriter::new(pipe, Duration::ZERO, vec![std::env::temp_dir()]).unwrap();
        write_much(&mut writer).unwrap();
        drop(reader);
        assert_eq!(writer.finish().unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
