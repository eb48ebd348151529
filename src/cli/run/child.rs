//! Runs a command as if nothing stood between it and the shell.
//!
//! The command stays in our process group, so it keeps the terminal and gets the terminal's signals itself. We outlive
//! those, pass on the signals that were sent to us alone, stop when it stops, and in the end exit as it did.

use std::{
    io::{self, IsTerminal},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{self, Command, ExitStatus},
};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, c_int, pid_t, rlim_t};
use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{Signal, kill, raise},
    },
    unistd::Pid,
};
use signal_hook::{
    iterator::{SignalsInfo, exfiltrator::WithOrigin},
    low_level::{emulate_default_handler, siginfo::Origin},
};

const ENDING_SIGNALS: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHER_SIGNALS: [c_int; 3] = [SIGTSTP, SIGUSR1, SIGUSR2];

#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub status: ExitStatus,
    /// True if it failed after we got a signal that asks a program to end.
    pub was_interrupted: bool,
}

/// Owns the signal handlers. Create it before the server starts, which raises the limit on open files.
pub struct Supervisor {
    signals: SignalsInfo<WithOrigin>,
    /// The soft and the hard limit that we were started with.
    open_files: (rlim_t, rlim_t),
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        // A signal that is ignored, as under `nohup`, stays so for the command only if we do not catch it.
        let caught = ENDING_SIGNALS.into_iter().chain(OTHER_SIGNALS).filter(|&signal| !is_ignored(signal));
        let signals = SignalsInfo::new(caught.chain([SIGCHLD]))?;
        Ok(Self { signals, open_files: getrlimit(Resource::RLIMIT_NOFILE)? })
    }

    /// Starts the command and waits for its end.
    pub fn run(&mut self, command: &mut Command) -> io::Result<Ended> {
        // The command cannot have got a signal that came before its start, so it never starts.
        if let Some(early) = self.signals.pending().find(|origin| ENDING_SIGNALS.contains(&origin.signal)) {
            return Ok(Ended { status: ExitStatus::from_raw(early.signal), was_interrupted: true });
        }
        let (soft, hard) = self.open_files;
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?)) };
        let child = Pid::from_raw(command.spawn()?.id() as pid_t);

        let mut was_asked_to_end = false;
        let mut was_asked_to_stop = false;
        loop {
            for origin in self.signals.wait() {
                was_asked_to_end |= ENDING_SIGNALS.contains(&origin.signal);
                was_asked_to_stop |= origin.signal == SIGTSTP;
                if is_for_us_alone(&origin, child) {
                    // The child has not been reaped, so its id is still its own.
                    let _ = kill(child, Signal::try_from(origin.signal).ok());
                }
            }
            let Some(status) = changed_status(child)? else { continue };
            if status.stopped_signal().is_none() {
                return Ok(Ended { status, was_interrupted: was_asked_to_end && !status.success() });
            }
            // The shell waits for us, and takes the terminal back only once we have stopped too.
            if std::mem::take(&mut was_asked_to_stop) || io::stdin().is_terminal() {
                let _ = raise(Signal::SIGSTOP);
                let _ = kill(child, Signal::SIGCONT);
            }
        }
    }
}

/// The terminal sends its signals to the whole group, and a second Ctrl-C makes many programs quit at once. A hang-up is
/// the exception, since it goes only to the leader of the session, which we may be.
fn is_for_us_alone(origin: &Origin, child: Pid) -> bool {
    match (origin.signal, origin.process) {
        (SIGCHLD, _) => false,
        (SIGHUP, None) => true,
        (_, None) => false,
        (_, Some(sender)) => sender.pid != child.as_raw(),
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`. With no new action, the call only writes the current one to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Returns a status if the child has ended or stopped. The standard library does not report a stop.
fn changed_status(child: Pid) -> io::Result<Option<ExitStatus>> {
    let mut status = 0;
    // SAFETY: the call only writes to `status`.
    match unsafe { libc::waitpid(child.as_raw(), &raw mut status, libc::WNOHANG | libc::WUNTRACED) } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        _ => Ok(Some(ExitStatus::from_raw(status))),
    }
}

/// Ends this process with the same code or signal. A shell leaves a loop on Ctrl-C only if its child died of that signal.
pub fn exit_as(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // A core dump of ours would replace the command's, and would hold prompts.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = emulate_default_handler(signal);
    process::exit(128 + signal)
}
