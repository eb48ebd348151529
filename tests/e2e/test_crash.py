"""What `kill -9` may not lose."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from harness import chat_request, chat_stream
from postgres import postgres_fixture  # noqa: F401
from traffic import Load, exported, priced

KILLS = 20


def crash_again_and_again(gauge):
    moments, lives = random.Random(7), []
    with Load([gauge]) as load:
        for _ in range(KILLS):
            started = time.monotonic()
            time.sleep(moments.uniform(1.4, 2.4))
            lives.append((started, time.monotonic()))
            gauge.kill()
            gauge.start()

    # A verdict whose request was lost is held, so each such task gets a request that it can attach to.
    known = {task["id"] for task in exported(gauge, "tasks")}
    for task in load.acknowledged.keys() - known:
        assert gauge.ask(chat_request(), headers={"x-task-id": task}).status == 200
    gauge.stop()

    stored = {request["id"] for request in exported(gauge, "requests")}
    owed = [{request for request, at in load.answered.items() if start <= at <= end - 1} for start, end in lives]
    assert all(owed), "a kill with nothing at stake proves nothing"
    assert len(load.acknowledged) > KILLS
    assert set.union(*owed) - stored == set()
    tasks = exported(gauge, "tasks")
    assert sum(task["requests"] for task in tasks) == len(stored)
    reported = {task["id"]: task["verdict"] for task in tasks if task["verdict_source"] == "reported"}
    assert {task: reported.get(task) for task in load.acknowledged} == load.acknowledged


def test_both_ledgers_keep_their_promises_through_twenty_kills(postgres, start_backend, start_gauge):
    config = priced(start_backend(chat_stream([0, 5, 10])).url)
    gauges = [start_gauge(config=config), start_gauge(config=config, ledger=postgres.new_database())]
    # Side by side, since most of the time is spent waiting for the next moment.
    with ThreadPoolExecutor() as pool:
        list(pool.map(crash_again_and_again, gauges))
