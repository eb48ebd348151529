"""The ledger on PostgreSQL: TLS, what goes wrong when connecting, the commands, and backup."""

import json
import os
import subprocess

import pytest

from harness import ROOT, binary, chat_request, chat_stream, wait_for
from postgres import PASSWORD, postgres_fixture, program  # noqa: F401
from traffic import exported, priced, scorecard

ENCRYPTED = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE datname = current_database()"


@pytest.fixture
def config(start_backend):
    return priced(start_backend(chat_stream()).url)


@pytest.fixture
def refusal(config, tmp_path):
    """What a command says of a ledger that it cannot use."""
    (tmp_path / "gauge.toml").write_text('listen = "127.0.0.1:0"\nadmin_listen = "127.0.0.1:0"\n' + config)

    def run(ledger, command="report"):
        arguments = [binary(), command, "--config", "gauge.toml", "--ledger", ledger]
        variables = {"STREAMGAUGE_LOG": "trace"}
        done = subprocess.run(arguments, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=30)
        assert done.returncode == 1
        assert PASSWORD not in done.stdout + done.stderr
        return done.stderr

    return run


def fill(gauge):
    for task in "a", "b":
        gauge.record(gauge.ask(chat_request(), headers={"x-task-id": task}))
    assert gauge.verdict("a", "success").status == 200


def test_tls_is_used_and_the_certificate_is_checked(postgres, start_gauge, config, refusal):
    by_address = postgres.new_database()
    by_name = by_address.replace("127.0.0.1", "localhost")
    trust = f"?sslmode=verify-full&sslrootcert={postgres.ca_file}"
    fill(start_gauge(config=config, ledger=by_name + trust))
    assert postgres.sql(by_address, ENCRYPTED) == "t"
    assert "certificate" in refusal(by_address + trust)
    assert "certificate" in refusal(by_name + "?sslmode=verify-full")


def test_a_failure_to_connect_names_its_cause_and_never_the_password(postgres, refusal):
    ledger = postgres.new_database()
    for command in "report", "serve":
        assert "password authentication failed" in refusal(ledger.replace(PASSWORD, PASSWORD + "x"), command)
        assert "does not exist" in refusal(postgres.url("missing"), command)
        assert "malformed" in refusal(ledger.replace(PASSWORD, f"a/{PASSWORD}"), command)
    assert "holds no ledger" in refusal(ledger)


def test_another_programs_table_and_a_newer_format_are_left_untouched(postgres, start_gauge, config, refusal):
    foreign, newer = postgres.new_database(), postgres.new_database()
    postgres.sql(foreign, "CREATE TABLE tasks (id INT)")
    start_gauge(config=config, ledger=newer).stop()
    postgres.sql(newer, "UPDATE streamgauge SET format = 999")

    def dump(ledger):
        # Newer versions of pg_dump fence their output with a random word.
        return [line for line in postgres.run(program("pg_dump"), ledger).splitlines() if "restrict " not in line]

    for ledger, cause in (foreign, "already exists"), (newer, "format 999"):
        before = dump(ledger)
        assert cause in refusal(ledger, "serve")
        assert dump(ledger) == before


def test_verdicts_and_repricing_work_beside_a_running_server(postgres, start_gauge, config):
    gauge = start_gauge(config=config, ledger=postgres.new_database())
    fill(gauge)
    (gauge.folder / "verdicts.csv").write_text("task_id,verdict\nb,fail\n")
    assert "1 matched" in gauge.run("verdict", "--from", "verdicts.csv")
    assert scorecard(gauge)["cost_per_successful_task_usd"] == "0.00008"

    (gauge.folder / "corrected.toml").write_text(config.replace("input = 1", "input = 2"))
    gauge.run("reprice", "--config", "corrected.toml", "--since", "1h")
    assert scorecard(gauge)["cost_per_successful_task_usd"] == "0.0001"
    assert len(json.loads(gauge.run("reprice", "--history", "--format", "json"))) == 1


def test_a_backup_of_a_live_ledger_restores_whole(postgres, start_gauge, config):
    original, copy = postgres.new_database(), postgres.new_database()
    gauge = start_gauge(config=config, ledger=original)
    fill(gauge)
    postgres.run(program("pg_dump"), "--format=custom", "--file=ledger.dump", original)
    postgres.run(program("pg_restore"), "--no-owner", "--dbname", copy, "ledger.dump")

    restored = start_gauge(config=config, ledger=copy)
    for kind in "requests", "attempts", "tasks":
        assert exported(restored, kind) == exported(gauge, kind) != []
    restored.ask(chat_request(), headers={"x-task-id": "b"})
    assert json.loads(restored.verdict("b", "failure").body)["matched"]
    wait_for(lambda: scorecard(restored)["cost_per_successful_task_usd"] == "0.00012", 20, "the task to go on")


def test_the_ledgers_own_suite_passes(postgres):
    ledger = postgres.new_database()
    command = [
        "cargo",
        "test",
        "--locked",
        "--bin",
        "streamgauge",
        "--",
        "ledger::",
        "pipeline::",
        "report::tests::rollups",
        "report::tests::statement::sums",
        "report::tests::unwatched",
    ]
    environment = os.environ | {"STREAMGAUGE_TEST_POSTGRES": postgres.quick_url(ledger)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert int(postgres.sql(ledger, "SELECT count(*) FROM pg_tables WHERE tablename = 'streamgauge'")) > 20
