//! `streamgauge run`. Its command is a shell that says where the proxy is and then waits, while the test sends requests.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::SocketAddr,
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;

use super::*;
use crate::support::{Running, wait_for};

const WAIT: &str = r#"echo "$OPENAI_BASE_URL"; read code; exit "$code""#;

struct Run {
    process: Running,
    proxy: SocketAddr,
}

impl Run {
    fn spawn(setup: &Setup, flags: &[&str], script: &str) -> Running {
        let mut command = setup.command(&[&["run"], flags, &["--", "/bin/sh", "-c", script]].concat());
        Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn start(setup: &Setup, flags: &[&str], script: &str) -> Self {
        Self::ready(Self::spawn(setup, flags, script))
    }

    fn ready(mut process: Running) -> Self {
        let mut url = String::new();
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        let address = url.strip_prefix("http://").and_then(|rest| rest.strip_suffix("/v1\n"));
        let proxy = address.unwrap_or_else(|| panic!("{}", read_all(process.0.stderr.take().unwrap())));
        Self { proxy: proxy.parse().unwrap(), process }
    }

    fn ask(&self, request: Request) {
        assert_eq!(request.send(self.proxy).status, 200);
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.0.id() as i32), signal).unwrap();
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Returns the status and standard error. Nothing more may have come on standard output.
    fn end(mut self) -> (ExitStatus, String) {
        let status = wait_for("run to end", || self.process.0.try_wait().unwrap());
        assert_eq!(read_all(self.process.0.stdout.take().unwrap()), "");
        (status, read_all(self.process.0.stderr.take().unwrap()))
    }

    fn exit(mut self, code: &str) -> (ExitStatus, String) {
        self.tell(code);
        self.end()
    }
}

fn read_all(mut pipe: impl Read) -> String {
    let mut text = String::new();
    pipe.read_to_string(&mut text).unwrap();
    text
}

fn priced(backend: &Backend) -> Setup {
    Setup::new().config(&config(backend, PRICES))
}

#[test]
fn all_requests_are_one_task_whatever_ids_they_carry() {
    let backend = usual_backend();
    let setup = priced(&backend);
    let run = Run::start(&setup, &["--task-id", "job", "--label", "variant=b"], WAIT);
    run.ask(Request::chat("m"));
    run.ask(Request::chat("m").header("x-task-id", "own").header("x-task-labels", "variant=a,step=2"));
    let (status, summary) = run.exit("0");

    assert!(status.success());
    assert!(summary.starts_with("streamgauge: task job: success (the command exited with 0)\n"), "{summary}");
    assert!(summary.contains("Cost       $0.004\n") && summary.contains("2,000 in, 1,000 out\n"), "{summary}");
    let [task] = &exported(&setup, &["tasks"])[..] else { panic!() };
    let told = ["id", "task_source", "task_type", "verdict", "verdict_source"].map(|field| &task[field]);
    assert_eq!(told, ["job", "run", "sh", "success", "reported"]);
    assert_eq!((&task["calls"], &task["labels"]), (&json!(2), &json!({"step": "2", "variant": "b"})));
}

#[test]
fn the_check_gives_the_verdict_and_the_command_the_exit_status() {
    let backend = usual_backend();
    let passes = r#"echo checked; test "$STREAMGAUGE_TASK_ID" = job && test -z "$OPENAI_BASE_URL""#;
    for (check, code, verdict) in [(Some(passes), 3, "success"), (Some("exit 1"), 0, "failure"), (None, 3, "failure")] {
        let setup = priced(&backend);
        let flags = ["--task-id", "job"].into_iter().chain(check.into_iter().flat_map(|check| ["--check", check]));
        let run = Run::start(&setup, &flags.collect::<Vec<_>>(), WAIT);
        run.ask(Request::chat("m"));
        let (status, stderr) = run.exit(&code.to_string());
        assert_eq!((status.code(), stderr.starts_with("checked\n")), (Some(code), check == Some(passes)));
        let task = exported(&setup, &["tasks"]).remove(0);
        let wasted = if verdict == "failure" { "0.002" } else { "0" };
        assert_eq!([&task["verdict"], &task["wasted_cost_usd"]], [verdict, wasted]);
    }
}

#[test]
fn a_signal_reaches_the_command_and_run_ends_of_it_too_with_no_check() {
    let backend = usual_backend();
    let setup = priced(&backend);
    let run = Run::start(&setup, &["--check", "true"], WAIT);
    run.ask(Request::chat("m"));
    run.signal(Signal::SIGTERM);
    assert_eq!(run.end().0.signal(), Some(libc::SIGTERM));
    let task = exported(&setup, &["tasks"]).remove(0);
    assert_eq!([&task["verdict"], &task["verdict_reason"]], ["failure", "the command was ended by SIGTERM"]);
}

#[test]
fn the_proxy_serves_a_command_that_outlives_a_signal() {
    let backend = usual_backend();
    let setup = priced(&backend);
    let script = r#"trap ': > got' TERM; echo "$OPENAI_BASE_URL"; until read code; do :; done; exit "$code""#;
    let run = Run::start(&setup, &[], script);
    wait_for("the command to get the signal", || {
        run.signal(Signal::SIGTERM);
        setup.path("got").exists().then_some(())
    });
    run.ask(Request::chat("m"));
    assert_eq!(run.exit("7").0.code(), Some(7));
}

#[test]
fn an_interrupted_check_leaves_the_verdict_unknown() {
    let backend = usual_backend();
    let setup = priced(&backend);
    let mut run = Run::start(&setup, &["--check", ": > checking; exec /bin/sleep 20"], WAIT);
    run.ask(Request::chat("m"));
    run.tell("0");
    wait_for("the check to start", || setup.path("checking").exists().then_some(()));
    run.signal(Signal::SIGTERM);
    assert!(run.end().0.success());
    assert_eq!(exported(&setup, &["tasks"])[0]["verdict"], "unknown");
    assert_eq!(scorecard(&setup)["cost_per_successful_task_usd"], json!(null));
}

#[test]
fn several_runs_and_a_server_share_a_new_ledger_and_a_file_that_names_a_port() {
    let backend = usual_backend();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let text = format!("listen = '{}'\n{}", taken.local_addr().unwrap(), config(&backend, PRICES));
    let setup = Setup::new().config(&text);
    let processes: Vec<_> = (0..4).map(|_| Run::spawn(&setup, &[], WAIT)).collect();
    let mut runs: Vec<_> = processes.into_iter().map(Run::ready).collect();
    let _server = setup.clone().start();
    for (index, run) in runs.iter_mut().enumerate() {
        (0..=index).for_each(|_| run.ask(Request::chat("m")));
        run.tell(&(index % 2).to_string());
    }
    for (index, run) in runs.into_iter().enumerate() {
        let (_, summary) = run.end();
        assert!(summary.contains(&format!("Calls      {}\n", index + 1)), "{summary}");
    }
    let mut tasks: Vec<_> =
        exported(&setup, &["tasks"]).iter().map(|task| format!("{} {}", task["calls"], task["verdict"])).collect();
    tasks.sort();
    assert_eq!(tasks, [r#"1 "success""#, r#"2 "failure""#, r#"3 "success""#, r#"4 "failure""#]);
}

#[test]
fn the_verdict_goes_to_the_task_of_the_tenant_that_ran() {
    let backend = usual_backend();
    let tenant = "[tenants.acme]\nkey_env = 'KEY'\nlabels = { team = 'search' }";
    let setup = Setup::new().config(&config(&backend, tenant)).env("KEY", "k");
    let run = Run::start(&setup, &["--task-id", "job", "--label", "team=mine"], WAIT);
    run.ask(Request::chat("m").bearer("k"));
    assert!(run.exit("1").1.contains("task job of acme: failure"));
    let task = exported(&setup, &["tasks"]).remove(0);
    assert_eq!([&task["tenant"], &task["verdict"], &task["labels"]["team"]], ["acme", "failure", "search"]);
}

#[test]
fn with_no_backend_requests_go_where_the_variables_pointed() {
    let (openai, anthropic) = (usual_backend(), Backend::always(Reply::error(400)));
    // Both are set, so that no backend is a provider's own.
    let setup = Setup::new().env("OPENAI_BASE_URL", &openai.url).env("ANTHROPIC_BASE_URL", &anthropic.url);
    let run = Run::start(&setup, &[], WAIT);
    run.ask(Request::chat("m").bearer("own"));
    assert_eq!(Request::post("/v1/messages", json!({"model": "m"})).send(run.proxy).status, 400);
    run.exit("0");
    assert_eq!((openai.requests().len(), anthropic.requests().len()), (1, 1));
    assert_eq!(openai.requests()[0].header("authorization"), Some("Bearer own"));
}

#[test]
fn the_command_keeps_its_limits_and_its_ignored_signals_and_bypasses_an_http_proxy() {
    let backend = usual_backend();
    let setup = priced(&backend).env("HTTP_PROXY", &backend.url).env("NO_PROXY", "intranet");
    let inner = r#"kill -HUP $$; ulimit -Sn; echo "$no_proxy $NO_PROXY""#;
    let outer =
        format!("trap '' HUP; ulimit -Sn 200; exec {} run /bin/sh -c \"$0\"", env!("CARGO_BIN_EXE_streamgauge"));
    let output = setup.run(&["run", "--", "/bin/sh", "-c", &outer, inner]);
    assert!(output.stderr.contains("no request came through the proxy"), "{output:?}");
    let hosts = "intranet,127.0.0.1,127.0.0.1";
    assert_eq!(output.ok(), format!("200\n{hosts} {hosts}\n"));
    assert_eq!(exported(&setup, &["tasks"]).len(), 0);
}

#[test]
fn a_command_that_cannot_start_gets_one_line_and_127() {
    let setup = Setup::new().file("plain", "");
    let backend = usual_backend();
    for program in ["no-such-program", "./plain", "/", "", "two\nlines"] {
        let output = setup.run(&["run", "--backend", &backend.url, "--check", ": > checked", "--", program]);
        assert_eq!((output.code, output.stderr.lines().count()), (Some(127), 1), "{output:?}");
        assert!(output.stderr.starts_with("error: cannot start `") && !setup.path("checked").exists(), "{output:?}");
    }
}

#[test]
fn bad_flags_are_named_before_the_command_starts() {
    let backend = usual_backend();
    let setup = priced(&backend);
    for (flags, message) in [
        (["--label", "variant"], "as in variant=b"),
        (["--label", "=b"], "a label's name needs"),
        (["--task-id", " "], "it is empty"),
        (["--check", ""], "would always pass"),
        (["--ledger", "no/such/folder/ledger.db"], "no/such/folder"),
    ] {
        let error = setup.run(&[&["run"], &flags[..], &["--", "/bin/sh", "-c", ": > started"]].concat()).error();
        assert!(error.contains(message) && !setup.path("started").exists(), "{error}");
    }
    assert!(setup.run(&["run"]).error().contains("<COMMAND>"));
    assert!(Setup::new().run(&["run", "./codex"]).error().contains("depends on its login"));
}
