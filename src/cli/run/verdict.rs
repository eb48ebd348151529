//! Decides the verdict of a run, and hands it to the ledger.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus, Stdio},
};

use futures_util::future::join_all;
use nix::sys::signal::Signal;

use super::{
    child::{Ended, Supervisor},
    environment,
};
use crate::{
    ports::Intake,
    proxy::RunTask,
    record::{Verdict, VerdictReport},
};

/// Runs the check, if there is one. Returns a report for each tenant's task, and so none if no request was made.
pub fn decide(supervisor: &mut Supervisor, ended: Ended, check: Option<&str>, task: &RunTask) -> Vec<VerdictReport> {
    let (verdict, reason) = match check.filter(|_| !ended.was_interrupted) {
        Some(check) => run_check(supervisor, check, &task.id),
        None => judge("the command", ended.status),
    };
    task.keys()
        .into_iter()
        .map(|task| VerdictReport { task, verdict, reason: Some(reason.clone()), extra_cost: None })
        .collect()
}

/// The check keeps its own base URLs, since what a judge costs is no part of the task.
fn run_check(supervisor: &mut Supervisor, check: &str, task_id: &str) -> (Verdict, String) {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", check]).env(environment::TASK_ID, task_id).stdin(Stdio::null()).stdout(io::stderr());
    match supervisor.run(&mut shell) {
        Ok(ended) if ended.was_interrupted => (Verdict::Unknown, "the check was interrupted".into()),
        Ok(ended) => judge("the check", ended.status),
        Err(error) => (Verdict::Unknown, format!("the check could not be started: {error}")),
    }
}

/// The reason names no command line, since that may hold a prompt.
fn judge(subject: &str, status: ExitStatus) -> (Verdict, String) {
    let verdict = if status.success() { Verdict::Success } else { Verdict::Failure };
    let ending = match (status.code(), status.signal().and_then(|signal| Signal::try_from(signal).ok())) {
        (Some(code), _) => format!("exited with {code}"),
        (None, Some(signal)) => format!("was ended by {signal}"),
        (None, None) => "was ended by a signal".into(),
    };
    (verdict, format!("{subject} {ending}"))
}

/// Goes through the running server, so that the task's span is sent. Returns true if all are on disk.
pub fn submit(intake: &dyn Intake, reports: &[VerdictReport]) -> bool {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_time().build() else { return false };
    let receipts = runtime.block_on(join_all(reports.iter().map(|report| intake.verdict(report.clone()))));
    receipts.iter().all(Result::is_ok)
}
