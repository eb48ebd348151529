//! Notices when the files of an open SQLite ledger are deleted, moved or replaced.
//!
//! SQLite goes on writing to the files that it has open, and reports success, although nobody will find them again.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use parking_lot::Mutex;
use rusqlite::{Connection, config::DbConfig, ffi};

/// The files of every connection in this process.
static WATCHED: Mutex<Vec<Arc<Files>>> = Mutex::new(Vec::new());

/// The error of a connection whose files are no longer the ledger's. That connection never works again.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} was deleted, moved or replaced while it was in use", .0.display())]
pub struct FileLost(PathBuf);

/// Watches the files of one connection. Drop it before the connection closes, because closing may delete the WAL.
pub struct FileWatch {
    files: Arc<Files>,
    /// When the database file had last been written, as of the last check that passed.
    modified_at: Option<SystemTime>,
    is_detached: bool,
}

struct Files {
    database: WatchedFile,
    wal: WatchedFile,
    wal_index: WatchedFile,
    lost: OnceLock<FileLost>,
}

struct WatchedFile {
    path: PathBuf,
    device: u64,
    inode: u64,
}

/// Fails while this process has a connection to `path` whose files are lost. SQLite shares the WAL's index among the
/// connections of a process, so a new connection could pair the old index with a new WAL, and corrupt the ledger.
pub fn ensure_none_lost(path: &Path) -> Result<(), FileLost> {
    WATCHED.lock().iter().filter(|files| files.database.path == path).try_for_each(|files| files.check())
}

impl FileWatch {
    /// Starts to watch the ledger at the absolute `path`. Returns `None` if it has no WAL, as a read-only copy may not.
    pub fn start(path: &Path) -> Option<Self> {
        // SQLite keeps its other files beside the target of a symbolic link.
        let target = fs::canonicalize(path).ok()?;
        let files = Arc::new(Files {
            database: WatchedFile::new(path.to_owned())?,
            wal: WatchedFile::new(with_suffix(&target, "-wal"))?,
            wal_index: WatchedFile::new(with_suffix(&target, "-shm"))?,
            lost: OnceLock::new(),
        });
        WATCHED.lock().push(files.clone());
        Some(Self { modified_at: files.database.modified_at(), files, is_detached: false })
    }

    /// Fails if what the connection commits would not be found at the ledger's path. Call it between transactions.
    pub fn check(&mut self, connection: &Connection) -> Result<(), FileLost> {
        if !has_wal_header(connection) {
            self.files.lose(&self.files.database);
        }
        let result = self.files.check();
        if result.is_ok() {
            self.modified_at = self.files.database.modified_at();
        } else if !self.is_detached {
            self.is_detached = true;
            self.detach(connection);
        }
        result
    }

    /// Saves what the WAL holds, and keeps it from being applied to another database. Every step is worth trying even
    /// if the one before has failed.
    fn detach(&self, connection: &Connection) {
        let Files { database, wal, wal_index, .. } = &*self.files;
        // A normal close deletes the WAL by its name, which may belong to another database by then.
        let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);

        // A copy over the database keeps its inode, and our pages would corrupt that copy.
        let is_overwritten = !has_wal_header(connection);
        let may_be_overwritten = !database.is_gone() && database.modified_at() != self.modified_at;
        if !is_overwritten && !may_be_overwritten {
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }

        if !database.is_gone() && !is_overwritten {
            return;
        }
        if !wal.is_gone() {
            let is_empty = fs::metadata(&wal.path).is_ok_and(|metadata| metadata.len() == 0);
            if is_empty {
                let _ = fs::remove_file(&wal.path);
            } else {
                let _ = fs::rename(&wal.path, with_suffix(&wal.path, ".detached"));
            }
        }
        if !wal_index.is_gone() {
            let _ = fs::remove_file(&wal_index.path);
        }
    }
}

impl Drop for FileWatch {
    fn drop(&mut self) {
        WATCHED.lock().retain(|files| !Arc::ptr_eq(files, &self.files));
    }
}

impl Files {
    fn check(&self) -> Result<(), FileLost> {
        if let Some(gone) = [&self.database, &self.wal, &self.wal_index].into_iter().find(|file| file.is_gone()) {
            self.lose(gone);
        }
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    fn lose(&self, file: &WatchedFile) {
        self.lost.get_or_init(|| FileLost(file.path.clone()));
    }
}

impl WatchedFile {
    fn new(path: PathBuf) -> Option<Self> {
        let metadata = fs::metadata(&path).ok()?;
        Some(Self { path, device: metadata.dev(), inode: metadata.ino() })
    }

    /// True if the path now names another file, or none. Other errors say nothing about the file.
    fn is_gone(&self) -> bool {
        match fs::metadata(&self.path) {
            Ok(metadata) => metadata.dev() != self.device || metadata.ino() != self.inode,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    fn modified_at(&self) -> Option<SystemTime> {
        fs::metadata(&self.path).ok()?.modified().ok()
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// False if the database file no longer says that it uses a WAL, because it was emptied or overwritten with a backup.
///
/// This reads through SQLite's own descriptor, since closing another one would release the process's locks.
fn has_wal_header(connection: &Connection) -> bool {
    const VERSIONS_OFFSET: i64 = 18;
    const WAL_VERSIONS: [u8; 2] = [2, 2];

    let mut versions = [0_u8; 2];
    let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
    // SAFETY: the connection is open and is used by this thread alone, so its file stays valid during this block. Each
    // pointer is checked before it is followed, and `xRead` writes two bytes to a buffer of two.
    let code = unsafe {
        let operation = ffi::SQLITE_FCNTL_FILE_POINTER;
        ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), operation, (&raw mut file).cast());
        let methods = file.as_ref().and_then(|file| file.pMethods.as_ref());
        let Some(read) = methods.and_then(|methods| methods.xRead) else { return true };
        read(file, versions.as_mut_ptr().cast(), 2, VERSIONS_OFFSET)
    };
    match code {
        ffi::SQLITE_OK => versions == WAL_VERSIONS,
        ffi::SQLITE_IOERR_SHORT_READ => false,
        // The next statement reports a failing disk.
        _ => true,
    }
}
