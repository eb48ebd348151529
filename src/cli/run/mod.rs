//! `streamgauge run`: runs one command through a proxy of its own, and makes one task of all its requests.

mod child;
mod environment;
mod summary;
mod verdict;

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, ExitStatus},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};

use self::child::Supervisor;
pub use self::child::exit_as;
use crate::{
    config::{Config, Sources},
    logging,
    proxy::RunTask,
    record::{RequestId, text},
    report::text::for_terminal,
    server::Server,
};

const FREE_PORT: &str = "127.0.0.1:0";
/// What a shell returns for a command that it cannot find.
const CANNOT_START: i32 = 127;
/// How long streams may go on after the command has ended. Only a process that it left behind can still have any.
const MAX_DRAIN: Duration = Duration::from_secs(5);
const CODEX_NEEDS_BACKEND: &str = "Codex's backend depends on its login, so name it: --backend https://api.openai.com/v1 \
    for an API key, or --backend https://chatgpt.com/backend-api/codex for a ChatGPT login";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: super::CommonArgs,
    /// A backend's base URL, as an OpenAI SDK takes it, or NAME=URL; may be repeated [env: STREAMGAUGE_BACKEND]
    /// [default: where OPENAI_BASE_URL and ANTHROPIC_BASE_URL point, or else OpenAI and Anthropic]
    #[arg(long = "backend", value_name = "URL")]
    backends: Vec<String>,
    /// Address of the proxy [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Address of the dashboard while the command runs [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<String>,
    /// The task's id [default: a new one]
    #[arg(long, value_name = "ID", value_parser = parse_task_id)]
    task_id: Option<String>,
    /// A label for every request; may be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// A shell command that runs afterwards, and whose exit status is the verdict [default: the command's own status]
    #[arg(long, value_name = "COMMAND", value_parser = parse_check)]
    check: Option<String>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Returns the status to exit with. Once the command has started, no fault of ours changes that.
pub fn run(args: Args) -> Result<ExitStatus> {
    let program = Path::new(&args.command[0]);
    let config = load_config(&args, program)?;
    let task = Arc::new(new_task(&args, program)?);
    // Catch signals before anything listens, so that none can end the process before its records are flushed.
    let mut supervisor = Supervisor::new()?;
    let server = Server::start_for(config.clone(), Some(task.clone()))?;
    if args.admin_listen.is_some() {
        say(&format!("streamgauge: the dashboard is at http://{}/", server.admin_address));
    }

    let mut command = Command::new(program);
    environment::point_at_proxy(&mut command, &config, server.proxy_address, &task.id);
    command.args(&args.command[1..]);
    let ended = match supervisor.run(&mut command) {
        Ok(ended) => ended,
        Err(error) => {
            server.stop();
            say(&format!("error: cannot start `{}`: {error}", for_terminal(&program.to_string_lossy())));
            return Ok(ExitStatus::from_raw(CANNOT_START << 8));
        }
    };

    let (reports, is_stored) = server.stop_with(|intake| {
        let reports = verdict::decide(&mut supervisor, ended, args.check.as_deref(), &task);
        let is_stored = verdict::submit(intake, &reports);
        (reports, is_stored)
    });
    logging::flush();
    match summary::read(&config, &reports, is_stored) {
        Ok(summary) => say(&summary),
        Err(error) => say(&summary::unavailable(&reports, is_stored, &error)),
    }
    Ok(ended.status)
}

/// A configuration that is shared with `serve` may name ports that are taken, and a certificate that the command would
/// not trust, so neither is used.
fn load_config(args: &Args, program: &Path) -> Result<Config> {
    let or_free_port = |address: &Option<String>| address.clone().or_else(|| Some(FREE_PORT.into()));
    let is_codex = environment::is_codex(program);
    let sources = Sources {
        backends: args.backends.clone(),
        listen: or_free_port(&args.listen),
        admin_listen: or_free_port(&args.admin_listen),
        // Codex reads no such variable. Its backend depends on its login and its own settings.
        adopts_base_urls: !is_codex,
        ..args.common.sources()
    };
    let config = Config::load_for_serving(&sources).map_err(|error| {
        let has_no_backend =
            is_codex && Config::load_for_serving(&Sources { adopts_base_urls: true, ..sources }).is_ok();
        if has_no_backend { anyhow!(CODEX_NEEDS_BACKEND) } else { error }
    })?;
    Ok(Config { tls: None, drain_timeout: config.drain_timeout.min(MAX_DRAIN), ..config })
}

fn new_task(args: &Args, program: &Path) -> Result<RunTask> {
    ensure!(args.labels.len() <= text::MAX_LABELS, "--label may be given {} times", text::MAX_LABELS);
    let id = args.task_id.clone().unwrap_or_else(|| format!("run-{}", RequestId::generate()));
    let task_type = program.file_name().and_then(|name| text::name(name.as_encoded_bytes(), text::MAX_NAME_BYTES));
    Ok(RunTask::new(id, task_type, args.labels.iter().cloned().collect()))
}

/// Standard output belongs to the command. A closed standard error must not change the exit status.
fn say(lines: &str) {
    let _ = io::stderr().write_all(format!("{lines}\n").as_bytes());
}

fn parse_task_id(id: &str) -> Result<String, &'static str> {
    text::task_id(id.as_bytes()).ok_or("it is empty")
}

fn parse_label(label: &str) -> Result<(String, String), String> {
    let (name, value) = label.split_once('=').ok_or("write a name and a value, as in variant=b")?;
    Ok((text::label_name(name)?, text::label_value(value)?))
}

/// An unset variable in `--check "$TEST"` would otherwise pass every run.
fn parse_check(check: &str) -> Result<String, &'static str> {
    if check.trim().is_empty() { Err("it is empty, and so would always pass") } else { Ok(check.to_owned()) }
}
