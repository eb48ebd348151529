"""Steady load that remembers what it was promised, and the ledger's side of the story."""

import itertools
import json
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from harness import Gauge, chat_request

PAUSE_SECONDS = 0.02
MAX_SECONDS = 120


def priced(backend_url: str) -> str:
    """A configuration under which a default `chat_stream()` costs $0.00004."""
    return f'[backends.engine]\nurl = "{backend_url}"\n[prices.m]\ninput = 1\noutput = 10\n'


def exported(gauge: Gauge, kind: str, *flags: str) -> list[dict]:
    return [json.loads(line) for line in gauge.run("export", kind, *flags).splitlines()]


def scorecard(gauge: Gauge, *flags: str) -> dict:
    (group,) = json.loads(gauge.run("report", "--format", "json", *flags))["groups"]
    return group


@dataclass
class Load:
    """Inside a `with` block, a client for each gauge sends one request for each new task; another judges them."""

    gauges: Sequence[Gauge]
    # By request id, the `time.monotonic()` at which its whole answer had come.
    answered: dict[str, float] = field(default_factory=dict)
    failed: int = 0
    # By task id, the verdicts that got a 200.
    acknowledged: dict[str, str] = field(default_factory=dict)
    verdict_statuses: set[int] = field(default_factory=set)
    tasks: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        self.done, self.deadline = threading.Event(), time.monotonic() + MAX_SECONDS
        self.threads = [threading.Thread(target=self.ask, args=pair) for pair in enumerate(self.gauges)]
        self.threads.append(threading.Thread(target=self.judge))
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        for thread in self.threads:
            thread.join()

    def turns(self) -> itertools.takewhile:
        return itertools.takewhile(
            lambda _: not self.done.wait(PAUSE_SECONDS) and time.monotonic() < self.deadline, itertools.count()
        )

    def ask(self, client: int, gauge: Gauge) -> None:
        for turn in self.turns():
            task, answer = f"task-{client}-{turn}", None
            with suppress(OSError):
                answer = gauge.ask(chat_request(content=task), headers={"x-task-id": task})
            if answer and answer.status == 200 and answer.ended_cleanly:
                self.answered[answer.headers["x-streamgauge-request-id"]] = time.monotonic()
                self.tasks.append(task)
            else:
                self.failed += 1

    def judge(self) -> None:
        for turn in self.turns():
            task, verdict = next(reversed(self.tasks), None), ["success", "failure"][turn % 2]
            if task:
                # A verdict that is cut off may or may not be stored, so no task gets a second.
                self.tasks.remove(task)
                with suppress(OSError):
                    status = self.gauges[turn % len(self.gauges)].verdict(task, verdict).status
                    self.verdict_statuses.add(status)
                    if status == 200:
                        self.acknowledged[task] = verdict
