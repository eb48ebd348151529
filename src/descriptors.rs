//! The process's limit on open files.

use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the soft limit on open files as far as it goes, and returns it.
pub fn raise_limit() -> usize {
    // macOS reports no hard limit, yet refuses more than its `OPEN_MAX`.
    const MACOS_OPEN_MAX: libc::rlim_t = 10_240;
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return usize::MAX };
    let raise = |limit: &libc::rlim_t| *limit > soft && setrlimit(Resource::RLIMIT_NOFILE, *limit, hard).is_ok();
    [hard, MACOS_OPEN_MAX].into_iter().find(raise).unwrap_or(soft).try_into().unwrap_or(usize::MAX)
}

/// True if the error says that the process or the system has no file descriptor left.
pub fn are_exhausted(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
