"""Replicas that share nothing but PostgreSQL."""

import itertools
import math
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

from harness import chat_request, chat_stream, json_reply, wait_for
from postgres import postgres_fixture  # noqa: F401
from traffic import Load, exported, priced, scorecard

TASKS = 12


def send_tasks(gauges):
    """Each request and each verdict goes to the next gauge in turn. Every third task has a client's retry."""
    turn = itertools.cycle(gauges)
    for number in range(TASKS):
        task = {"x-task-id": f"task-{number}"}
        for step in range(2):
            assert next(turn).ask(chat_request(content=f"{number} {step}"), headers=task).status == 200
        if number % 3 == 0:
            for count, status in enumerate([503, 200]):
                headers = task | {"x-stainless-retry-count": str(count)}
                assert next(turn).ask(chat_request(content=f"flaky {number}"), headers=headers).status == status
        if number % 4:
            assert next(turn).verdict(f"task-{number}", ["success", "failure"][number % 2]).status == 200


def settled_tasks(gauge):
    fields = ["verdict", "verdict_source", "calls", "requests", "attempts", "cost_usd", "wasted_cost_usd"]
    tasks = [task for task in exported(gauge, "tasks") if task["settled"]]
    return {task["id"]: {name: task[name] for name in fields} for task in tasks}


def counted(gauges, name):
    pages = "".join(gauge.get("/metrics") for gauge in gauges)
    return sum(float(value) for value in re.findall(rf"^streamgauge_{name}\{{.*\}} (\S+)", pages, re.MULTILINE))


def test_two_replicas_give_the_tasks_and_cost_of_one(postgres, start_backend, start_gauge):
    backend = start_backend(
        lambda request: json_reply(503, {}) if request.headers.get("x-stainless-retry-count") == "0" else chat_stream()
    )
    config = priced(backend.url) + '[tasks]\nidle_timeout = "2s"'
    ledger = postgres.new_database()
    one, two = [start_gauge(config=config)], [start_gauge(config=config, ledger=ledger) for _ in range(2)]
    for gauges in one, two:
        send_tasks(gauges)

    def is_complete(tasks):
        return sum(task["requests"] for task in tasks.values()) == 32 and sum(t["calls"] for t in tasks.values()) == 28

    for gauges in one, two:
        wait_for(lambda gauge=gauges[0]: is_complete(settled_tasks(gauge)), 30, "every task to settle")
    assert settled_tasks(two[0]) == settled_tasks(one[0])
    for gauges in one, two:
        card = scorecard(gauges[-1])
        assert (card["tasks"]["success"], card["tasks"]["failure"], card["tasks"]["reported"]) == (6, 6, 9)
        assert Decimal(card["cost_usd"]) == 28 * Decimal("0.00004")
        wait_for(lambda g=gauges: math.isclose(counted(g, "task_cost_usd_total"), 28 * 0.00004), 20, "the counters")
        assert counted(gauges, "tasks_total") == TASKS


def test_a_replica_that_dies_leaves_no_task_open(postgres, start_backend, start_gauge):
    config, ledger = priced(start_backend(chat_stream()).url) + '[tasks]\nidle_timeout = "2s"', postgres.new_database()
    doomed, survivor = (start_gauge(config=config, ledger=ledger) for _ in range(2))
    doomed.record(doomed.ask(chat_request(), headers={"x-task-id": "orphan"}))
    doomed.kill()
    assert survivor.get_when("/api/v1/tasks/orphan", lambda task: task["settled"], seconds=60)["verdict"] == "success"


def test_an_hourly_backend_is_charged_once(postgres, start_backend, start_gauge):
    config = f'[backends.gpu]\nurl = "{start_backend(chat_stream([0, 300, 600])).url}"\nhourly_usd = 3600'
    ledger = postgres.new_database()
    gauges = [start_gauge(config=config, ledger=ledger) for _ in range(2)]
    since = math.ceil(time.time())
    time.sleep(since - time.time())
    with Load(gauges):
        time.sleep(4)
    time.sleep(max(0, since + 10 - time.time()))
    for gauge in gauges:
        gauge.stop()

    times = [datetime.fromtimestamp(at, UTC).isoformat() for at in (since, since + 10)]
    card = scorecard(gauges[0], "--since", times[0], "--until", times[1])
    allocated, idle = Decimal(card["cost_usd"]), Decimal(card["idle_cost_usd"])
    assert allocated + idle == 10
    assert 2 < allocated < 8
    assert sum(Decimal(request["cost_usd"]) for request in exported(gauges[0], "requests")) == allocated


def test_replicas_that_start_together_make_one_ledger(postgres, start_backend, start_gauge):
    config, ledger = priced(start_backend(chat_stream()).url), postgres.new_database()
    with ThreadPoolExecutor(4) as pool:
        gauges = list(pool.map(lambda _: start_gauge(config=config, ledger=ledger), range(4)))
    for gauge in gauges:
        gauges[0].record(gauge.ask(chat_request()))
    assert postgres.sql(ledger, "SELECT count(*) FROM streamgauge") == "1"


def test_an_outage_of_postgres_fails_no_request_and_loses_none(postgres, start_backend, start_gauge):
    config, ledger = priced(start_backend(chat_stream()).url), postgres.new_database()
    gauges = [start_gauge(config=config, ledger=ledger) for _ in range(2)]
    with Load(gauges) as load:
        wait_for(lambda: load.acknowledged, 20, "a verdict")
        postgres.stop()
        began = time.monotonic()
        time.sleep(10)
        during = sum(at > began for at in list(load.answered.values()))
        postgres.start()
        before = len(load.acknowledged)
        wait_for(lambda: len(load.acknowledged) > before, 30, "a verdict after the outage")

    assert (load.failed, load.verdict_statuses) == (0, {200, 503})
    assert during > 50
    wait_for(lambda: scorecard(gauges[0])["requests"] >= len(load.answered), 30, "the spools to empty")
    for gauge in gauges:
        gauge.stop()
    assert Counter(request["id"] for request in exported(gauges[0], "requests")) == Counter(load.answered.keys())
    tasks = {task["id"]: task for task in exported(gauges[0], "tasks")}
    assert {task["requests"] for task in tasks.values()} == {1}
    assert {name: tasks[name]["verdict"] for name in load.acknowledged} == load.acknowledged
