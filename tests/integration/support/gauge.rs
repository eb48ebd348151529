//! The built program in a scratch folder: `serve` on free ports, and its other commands on the same ledger.

use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use nix::{
    sys::resource::{Resource, setrlimit},
    sys::signal::Signal,
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use super::{Answer, Backend, Exchange, Metrics, Request, wait_for, wait_until};

const CONFIG: &str = "streamgauge.toml";

/// How the program is run. Its working directory is a scratch folder, which holds the default ledger.
#[derive(Clone)]
pub struct Setup {
    folder: Arc<TempDir>,
    flags: Vec<String>,
    env: Vec<(String, String)>,
    admin_token: Option<String>,
    open_files: Option<libc::rlim_t>,
}

/// What a command that has ended printed.
#[derive(Clone, Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// The standard error of a command that must have failed, and not by a panic or a signal.
    #[track_caller]
    pub fn error(self) -> String {
        assert!(matches!(self.code, Some(1 | 2)), "{self:?}");
        self.stderr
    }
}

impl Setup {
    pub fn new() -> Self {
        Self {
            folder: Arc::new(TempDir::new().unwrap()),
            flags: Vec::new(),
            env: Vec::new(),
            admin_token: None,
            open_files: None,
        }
    }

    /// Writes `streamgauge.toml`, which every command then gets through `STREAMGAUGE_CONFIG`.
    pub fn config(self, text: &str) -> Self {
        self.file(CONFIG, text).env("STREAMGAUGE_CONFIG", CONFIG)
    }

    pub fn backend(self, backend: &Backend) -> Self {
        self.flags(&["--backend", &backend.url])
    }

    /// For `serve` alone.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// The admin listener needs it, and `Gauge` sends it.
    pub fn admin_token(self, token: &str) -> Self {
        Self { admin_token: Some(token.to_owned()), ..self }.env("STREAMGAUGE_ADMIN_TOKEN", token)
    }

    /// Sets `ulimit -n`.
    pub fn open_files(self, limit: libc::rlim_t) -> Self {
        Self { open_files: Some(limit), ..self }
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// It inherits no variable, since those of proxies and OpenTelemetry would change what it does.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_streamgauge"));
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env_clear().env("NO_COLOR", "1").envs(self.env.clone());
        if let Some(limit) = self.open_files {
            // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
            unsafe { command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?)) };
        }
        command
    }

    /// Runs a command to its end.
    pub fn run(&self, arguments: &[&str]) -> Output {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Starts `serve`, and waits until it listens.
    #[track_caller]
    pub fn start(self) -> Gauge {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = self.command(&["serve"]);
        for flag in ["--listen", "--admin-listen"] {
            if !self.flags.iter().any(|given| given == flag) {
                command.args([flag, "127.0.0.1:0"]);
            }
        }
        let file = || File::options().append(true).open(log.path()).unwrap();
        let process = command.args(&self.flags).stdout(file()).stderr(file()).spawn().unwrap();
        let unknown = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut gauge = Gauge { proxy: unknown, admin: unknown, setup: self, process, log };
        (gauge.proxy, gauge.admin) = wait_for("serve to listen", || {
            assert!(gauge.process.try_wait().unwrap().is_none(), "serve ended");
            let log = gauge.log();
            Some((logged_address(&log, "proxy=")?, logged_address(&log, "admin=")?))
        });
        gauge
    }
}

fn logged_address(log: &str, key: &str) -> Option<SocketAddr> {
    let line = log.split_inclusive('\n').find(|line| line.contains("listening") && line.ends_with('\n'))?;
    let mut address: SocketAddr = line.split_whitespace().find_map(|word| word.strip_prefix(key))?.parse().ok()?;
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    Some(address)
}

/// A running `streamgauge serve`. Dropping it kills it, and shows its log if the test failed.
pub struct Gauge {
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
    /// To start it again on the same ledger: `gauge.setup.clone().start()`.
    pub setup: Setup,
    process: Child,
    log: tempfile::NamedTempFile,
}

impl Gauge {
    #[track_caller]
    pub fn in_front_of(backend: &Backend) -> Self {
        Setup::new().backend(backend).start()
    }

    #[track_caller]
    pub fn with_config(text: &str) -> Self {
        Setup::new().config(text).start()
    }

    #[track_caller]
    pub fn ask(&self, request: Request) -> Answer {
        request.send(self.proxy)
    }

    #[track_caller]
    pub fn open(&self, request: Request) -> Exchange {
        request.open(self.proxy)
    }

    /// Asks the admin listener.
    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.setup.admin_token.iter().fold(Request::get(path), |request, token| request.bearer(token)).send(self.admin)
    }

    /// Asks the admin listener until it gives a 200 with JSON that satisfies `holds`.
    #[track_caller]
    pub fn get_when(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = String::new();
        wait_for(path, || {
            let answer = self.get(path);
            let found = (answer.status == 200).then(|| answer.json()).filter(&holds);
            if found.is_none() && std::mem::replace(&mut last, answer.text()) != last {
                eprintln!("{path} is still {} {last}", answer.status);
            }
            found
        })
    }

    #[track_caller]
    pub fn record(&self, answer: &Answer) -> Value {
        self.record_when(answer, |_| true)
    }

    #[track_caller]
    pub fn record_when(&self, answer: &Answer, holds: impl Fn(&Value) -> bool) -> Value {
        self.get_when(&format!("/api/v1/requests/{}", answer.request_id()), holds)
    }

    /// Waits for that many records, and gives the latest page of them, oldest first.
    #[track_caller]
    pub fn records(&self, count: usize) -> Vec<Value> {
        let page = self.get_when("/api/v1/requests", |page| page["requests"].as_array().unwrap().len() >= count);
        page["requests"].as_array().unwrap().iter().rev().cloned().collect()
    }

    /// `id` may end in `?tenant=NAME`.
    #[track_caller]
    pub fn task_when(&self, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.get_when(&format!("/api/v1/tasks/{id}"), holds)
    }

    #[track_caller]
    pub fn settled_task(&self, id: &str) -> Value {
        self.task_when(id, |task| task["settled"] == true)
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics(self.get("/metrics").text())
    }

    /// Waits until the sum of the series is at least `least`, and gives it.
    #[track_caller]
    pub fn metric_reaches(&self, name: &str, labels: &[(&str, &str)], least: f64) -> f64 {
        let what = format!("{name} {labels:?} to reach {least}");
        wait_for(&what, || self.metrics().sum(name, labels).filter(|&sum| sum >= least))
    }

    /// Runs another command with the same configuration and ledger.
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.setup.run(arguments)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        nix::sys::signal::kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Replaces the configuration and sends SIGHUP. It does not wait for the effect.
    pub fn reload(&self, config: &str) {
        fs::write(self.setup.path("next.toml"), config).unwrap();
        fs::rename(self.setup.path("next.toml"), self.setup.path(CONFIG)).unwrap();
        self.signal(Signal::SIGHUP);
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("serve to end", || self.process.try_wait().unwrap())
    }

    /// Ends it with SIGTERM, so that everything is flushed.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert!(self.wait_for_exit().success());
    }

    /// Kills it if it still runs, and starts it again on the same ledger and new ports.
    #[track_caller]
    pub fn restart(self) -> Self {
        let setup = self.setup.clone();
        drop(self);
        setup.start()
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("the log of serve:\n{}", self.log());
        }
    }
}

/// A process that a test has started itself. Dropping it kills it.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
