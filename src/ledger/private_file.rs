//! Creates files that only their owner can read. The ledger and the spool hold the key of the prompt hashes.

use std::{
    fs::{File, OpenOptions},
    os::unix::fs::OpenOptionsExt,
};

/// Returns options that give a new file the mode 0600. A file that exists already keeps its mode.
pub fn options() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600);
    options
}
