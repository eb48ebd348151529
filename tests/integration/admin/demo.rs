use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::support::{Request, Running, Setup, number, wait_for, wait_until};

const FREE_PORTS: [&str; 4] = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];

#[test]
fn it_shows_every_kind_of_ending_and_its_tour_quotes_the_ledger() {
    let setup = Setup::new();
    let output = setup.run(&[&["demo", "--seconds", "6", "--ledger", "demo.db"], &FREE_PORTS[..]].concat()).ok();
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    let report = setup.run(&["report", "--ledger", "demo.db", "--by", "model", "--format", "json"]).json();
    let group =
        |model: &str| report["groups"].as_array().unwrap().iter().find(|group| group["key"]["model"] == model).unwrap();

    assert!(words.contains("simulated"));
    assert!(words.contains(&format!("Of {} requests,", report["total"]["requests"])), "{output}");
    assert!(words.contains(&format!("passed {} of", group("cheap-flaky")["tasks"]["success"])), "{output}");
    assert!(words.contains(&format!("linked into {} tasks", group("tool-user")["steps"]["tasks"])), "{output}");
    assert_eq!(report["total"]["tasks"]["open"], 0);
    assert!(number(&group("fast-starter")["ttft_ms"]["p50"]) < number(&group("late-burster")["ttft_ms"]["p50"]));
    assert!(number(&group("cheap-flaky")["pass_rate"]) < number(&group("dear-reliable")["pass_rate"]));

    let export = setup.run(&["export", "requests", "--ledger", "demo.db"]).ok();
    let records: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (field, value) in [
        ("/outcome", Value::from("cancelled")),
        ("/outcome", "truncated".into()),
        ("/outcome", "upstream_error".into()),
        ("/client_retry", 1.into()),
        ("/reasoning_tokens", 15.into()),
        ("/task_source", "conversation".into()),
        ("/cache_miss_cause", "system_changed".into()),
        ("/cost_source", "hourly".into()),
        ("/cost_source", "configured".into()),
    ] {
        assert!(records.iter().any(|record| record.pointer(field) == Some(&value)), "no record has {field} {value}");
    }
}

#[test]
fn it_finds_free_ports_stays_up_until_interrupted_and_leaves_nothing_behind() {
    // Whoever else has them, they are taken.
    let _usual_ports = [7400, 7401].map(|port| TcpListener::bind(("127.0.0.1", port)));
    let (output, temporary) = (tempfile::NamedTempFile::new().unwrap(), tempfile::tempdir().unwrap());
    let setup = Setup::new()
        .config("ledger = 'from-the-file.db'")
        .env("STREAMGAUGE_LEDGER", "from-the-variable.db")
        .env("TMPDIR", temporary.path().to_str().unwrap());
    let mut command = setup.command(&["demo", "--config", "streamgauge.toml"]);
    let mut demo = Running(command.stdout(File::create(output.path()).unwrap()).spawn().unwrap());
    let printed = || fs::read_to_string(output.path()).unwrap();

    let admin: SocketAddr =
        wait_for("its address", || printed().split_once("Dashboard  http://")?.1.split_once('/')?.0.parse().ok());
    wait_until("tasks on the dashboard", || Request::get("/tasks").send(admin).text().contains("fix-bug"));
    let requests = || number(&Request::get("/api/v1/scorecard").send(admin).json()["total"]["requests"]);
    wait_until("most of the first traffic", || requests() >= 100.0);
    wait_until("the tour", || printed().contains("Ctrl-C"));
    assert!(Request::get("/backends").send(admin).text().contains("vllm"));

    kill(Pid::from_raw(demo.0.id() as i32), Signal::SIGINT).unwrap();
    assert!(wait_for("it to end", || demo.0.try_wait().unwrap()).success());
    let names = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>();
    assert_eq!(names(setup.path("")), ["streamgauge.toml"]);
    assert!(names(temporary.path().into()).is_empty());
}

#[test]
fn it_refuses_bad_flags_and_names_a_port_that_was_asked_for_and_is_taken() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (flags, hint) in [
        (["--seconds", "0"], "--seconds"),
        (["--listen", "0.0.0.0:0"], "loopback"),
        (["--listen", &address], &address),
        (["--ledger", "missing/demo.db"], "missing/demo.db"),
    ] {
        let output = Setup::new().run(&[&["demo", "--admin-listen", "127.0.0.1:0"], &flags[..]].concat());
        assert!(output.code != Some(0) && output.stderr.contains(hint), "{output:?}");
    }
}
