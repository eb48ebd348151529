"""The queries of docs/sql.md, on both databases, against what the report says."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from decimal import Decimal

import pytest

from harness import ROOT, chat_request, chat_stream, json_reply, wait_for
from postgres import PASSWORD, postgres_fixture, program  # noqa: F401
from traffic import priced

BLOCKS = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
*QUERIES, ROLE = BLOCKS
VIEWS = ["requests_v1", "attempts_v1", "tasks_v1", "idle_costs_v1"]


def dollars(amount):
    return pytest.approx(float(Decimal(amount)), rel=1e-12)


@pytest.mark.parametrize("database", ["SQLite", "PostgreSQL"])
def test_the_queries_give_the_reports_figures_also_after_verdicts_and_repricing(
    database, postgres, start_gauge, start_backend
):
    def script(request):
        return json_reply(400, {"error": {"message": "no"}}) if b"bad" in request.body else chat_stream()

    gpu = start_backend(chat_stream((0, 30, 60), model="local"))
    config = priced(start_backend(script).url) + f'[backends.gpu]\nurl = "{gpu.url}"\nhourly_usd = 36\n'
    config += '[[routes]]\nmodel = "local"\nbackends = ["gpu"]\n[[routes]]\nmodel = "*"\nbackends = ["engine"]\n'
    gauge = start_gauge(config=config, ledger=postgres.new_database() if database == "PostgreSQL" else "")
    for task, model, text in ("a", "m", "hi"), ("a", "m", "bad"), ("b", "m", "hi"), ("c", "local", "hi"):
        gauge.record(gauge.ask(chat_request(model, text), headers={"x-task-id": task, "x-task-labels": "team=search"}))
    for task in "abc":
        assert gauge.verdict(task, "failure" if task == "a" else "success").status == 200
    gauge.stop()

    def rows(query):
        if database == "SQLite":
            with closing(sqlite3.connect(f"file:{gauge.ledger}?mode=ro", uri=True)) as ledger:
                return [list(row) for row in ledger.execute(query)]
        found = postgres.sql(gauge.ledger, f"SELECT json_agg(found) FROM ({query.strip().rstrip(';')}) AS found")
        return [list(row.values()) for row in json.loads(found)]

    def check():
        queries = [query for query in QUERIES if not query.startswith("--") or query.startswith(f"-- {database}")]
        by_model, per_success, bill, failed, by_team = map(rows, queries)
        report = json.loads(gauge.run("report", "--by", "model", "--format", "json"))
        total, groups = report["total"], [group for group in report["groups"] if group["requests"]]
        assert by_model == [[g["key"]["model"], g["requests"], dollars(g["cost_usd"]), 0] for g in groups]
        before_idle = Decimal(total["task_cost_usd"]) / total["tasks"]["success"]
        assert per_success == [[dollars(before_idle), dollars(total["wasted_cost_usd"])]]
        assert Decimal(total["idle_cost_usd"]) > 0
        assert sum(row[2] for row in bill) == dollars(Decimal(total["cost_usd"]) + Decimal(total["idle_cost_usd"]))
        assert by_team == [["search", dollars(total["cost_usd"])]]
        return total["cost_usd"], [row[1] for row in failed]

    cost, failed = check()
    assert failed == ["a", "a"]
    gauge.run("verdict", "b", "failure")
    assert check() == (cost, ["a", "a", "b"])
    corrected = config.replace("input = 1", "input = 2").replace("hourly_usd = 36", "hourly_usd = 72")
    (gauge.folder / "corrected.toml").write_text(corrected)
    gauge.run("reprice", "--config", "corrected.toml", "--since", "1h")
    assert Decimal(check()[0]) > Decimal(cost)


def test_the_read_only_role_sees_the_views_and_nothing_else(postgres, start_gauge, start_backend):
    ledger = postgres.new_database()
    gauge = start_gauge(config=priced(start_backend(chat_stream()).url), ledger=ledger)
    gauge.record(gauge.ask(chat_request()))
    postgres.sql(ledger, ROLE.replace("choose one", PASSWORD))
    analyst = ledger.replace("//gauge:", "//analyst:")

    def counts():
        return [postgres.sql(analyst, f"SELECT count(*) FROM {view}") for view in VIEWS]

    wait_for(lambda: counts() == ["1", "1", "1", "0"], 10, "the views to show the request")
    for statement in "SELECT * FROM streamgauge", "SELECT * FROM requests", "DELETE FROM tasks_v1":
        done = subprocess.run([program("psql"), analyst, "-c", statement], capture_output=True, text=True)
        assert "permission denied" in done.stderr
