"""The ledger behind PgBouncer, and on a primary with a standby."""

import socket
import subprocess

import pytest

from harness import binary, chat_request, chat_stream, wait_for
from postgres import PASSWORD, Postgres, Standby, pgbouncer, postgres_fixture  # noqa: F401
from traffic import Load, exported, priced, scorecard

SESSION_STATE = """
    SELECT name FROM pg_prepared_statements
    UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
    UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory'
"""


@pytest.fixture
def config(start_backend):
    return priced(start_backend(chat_stream()).url)


def refusal(ledger):
    done = subprocess.run([binary(), "report", "--ledger", ledger], env={}, capture_output=True, text=True, timeout=30)
    assert done.returncode == 1
    assert PASSWORD not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"default_pool_size": 1}, id="one session for all"),
        pytest.param({"server_reset_query_always": 1, "server_round_robin": 1}, id="sessions that forget"),
    ],
)
def test_replicas_work_through_pgbouncer_in_transaction_mode(postgres, start_gauge, config, settings):
    with pgbouncer(postgres, postgres.new_database(), **settings) as ledger:
        gauges = [start_gauge(config=config, ledger=ledger) for _ in range(2)]
        with Load(gauges) as load:
            wait_for(lambda: len(load.acknowledged) >= 10, 20, "verdicts")
            scorecard(gauges[0])
        for gauge in gauges:
            gauge.stop()
            assert "ledger is not available" not in gauge.log()

        assert load.verdict_statuses == {200}
        assert sorted(record["id"] for record in exported(gauges[0], "requests")) == sorted(load.answered)
        gauges[0].run("reprice", "--since", "1h")
        assert postgres.sql(ledger, SESSION_STATE) == ""


def test_a_schema_that_pgbouncer_does_not_pass_on_is_refused_with_the_remedy(postgres, start_gauge, config):
    direct = postgres.new_database()
    schema = "?options=-csearch_path%3Dledger"
    with pgbouncer(postgres, direct) as ledger:
        assert "ALTER ROLE" in refusal(ledger + schema)
    with pgbouncer(postgres, direct, ignore_startup_parameters="options") as ledger:
        assert "ALTER ROLE" in refusal(ledger + schema)

    database = direct.rpartition("/")[2]
    postgres.sql(direct, f"CREATE SCHEMA ledger; ALTER ROLE gauge IN DATABASE {database} SET search_path = ledger")
    with pgbouncer(postgres, direct) as ledger:
        start_gauge(config=config, ledger=ledger).stop()
    assert postgres.sql(direct, "SELECT schemaname FROM pg_tables WHERE tablename = 'streamgauge'") == "ledger"


def test_a_host_that_hangs_is_passed_over(postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ledger = postgres.url().replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        assert "holds no ledger" in refusal(ledger + "?connect_timeout=1")


def test_the_primary_is_found_and_found_again_after_a_failover(cleanup, start_gauge, config):
    primary = cleanup.enter_context(Postgres())
    ledger = primary.quick_url(primary.url())
    standby = cleanup.enter_context(Standby(primary))
    ledger = ledger.replace("@", f"@127.0.0.1:{standby.port},")
    for target, port in [("read-write", primary.port), ("prefer-standby", standby.port)]:
        assert primary.sql(f"{ledger}&target_session_attrs={target}", "SHOW port") == str(port)

    gauge = start_gauge(config=config, ledger=ledger)
    before = gauge.record(gauge.ask(chat_request(), headers={"x-task-id": "before"}))
    wait_for(lambda: standby.sql(standby.url(), "SELECT count(*) FROM requests") == "1", 20, "the standby to follow")

    primary.stop()
    during = gauge.ask(chat_request(), headers={"x-task-id": "during"})
    error = refusal(ledger)
    assert f"{standby.port}: the server is a standby" in error
    assert f"{primary.port}: PostgreSQL: error connecting" in error
    assert before["id"] in gauge.run("export", "requests", "--ledger", ledger + "&target_session_attrs=prefer-standby")

    standby.promote()
    during = gauge.record(during)
    assert gauge.verdict("before", "success").status == 200
    assert [record["id"] for record in exported(gauge, "requests")] == [before["id"], during["id"]]
