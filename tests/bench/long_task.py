#!/usr/bin/env python3
"""Plays one long run of an agent that sends no id, and shows whether late steps cost more to store than early ones.

    tests/bench/long_task.py BINARY [--steps 50000] [--ledger EMPTY_POSTGRES_URL]

Needs Linux. The agent keeps only its latest messages, so its requests stay the same size and each misses the cache.
The exit status is 1 if the run is not one task, or if its last fifth takes over 1.5 times the CPU of its second.
"""

import argparse
import asyncio
import itertools
import json
import os
import sys
import time

from settling import Gauge, cpu_seconds, free_port, message, read_message

PARTS = 5
KEPT_STEPS = 4
# An arrival can be stamped one tick of the kernel early, which would put a quicker step before the one that it follows.
ANSWER_SECONDS = 0.005


def call(number: int) -> dict:
    function = {"name": "look", "arguments": "{}"}
    return {"role": "assistant", "tool_calls": [{"id": f"call_a{number:09}", "function": function}]}


def request(number: int) -> str:
    messages = [{"role": "user", "content": "Go on."}]
    for step in range(max(0, number - KEPT_STEPS), number):
        messages += [call(step), {"role": "tool", "tool_call_id": f"call_a{step:09}", "content": "Found"}]
    return json.dumps({"model": "m", "messages": messages})


async def measure(options: argparse.Namespace) -> bool:
    numbers = itertools.count()
    usage = {"prompt_tokens": 5000, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 0}}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while await read_message(reader):
                await asyncio.sleep(ANSWER_SECONDS)
                choice = {"message": call(next(numbers)), "finish_reason": "tool_calls"}
                writer.write(message("HTTP/1.1 200 OK", json.dumps({"choices": [choice], "usage": usage})))
        except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            writer.close()

    port, length, costs = free_port(), options.steps // PARTS, []
    with Gauge("--backend", f"http://127.0.0.1:{port}/v1", ledger=options.ledger) as gauge:
        await asyncio.start_server(answer, "127.0.0.1", port)
        reader, writer = await asyncio.open_connection("127.0.0.1", gauge.port)
        task_id = None
        for end in range(length, PARTS * length + 1, length):
            before, started = cpu_seconds(gauge.process.popen.pid, ("ledger",)), time.monotonic()
            for number in range(end - length, end):
                writer.write(message("POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1", request(number)))
                head = await read_message(reader)
                task_id = task_id or head.split(b"x-task-id:")[1].split()[0].decode()
            task = gauge.task(task_id, lambda task, end=end: task["calls"] == end)
            costs.append((cpu_seconds(gauge.process.popen.pid, ("ledger",)) - before) / length)
            rate = length / (time.monotonic() - started)
            print(f"up to step {task['calls']}: {costs[-1] * 1e6:.0f} us a step to store, at {rate:.0f} a second")
    return costs[-1] <= 1.5 * costs[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--ledger", default="")
    options = parser.parse_args()
    os.environ["STREAMGAUGE_BIN"] = options.binary
    return 0 if asyncio.run(measure(options)) else 1


if __name__ == "__main__":
    sys.exit(main())
