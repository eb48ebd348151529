#!/usr/bin/env python3
"""Sends new tasks at a steady rate to a server on one core, and shows whether settling keeps up.

    tests/bench/settling.py BINARY [--rate 1000] [--seconds 60] [--kinds own,named] [--ledger EMPTY_POSTGRES_URL]

Needs Linux and two cores. Each kind of traffic gets a new server. The exit status is 1 if a record is dropped, the
rate is missed, a task is still open a few seconds after the last request, or memory grows by over a fifth.
"""

import argparse
import asyncio
import itertools
import json
import os
import sys
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import Gauge, free_port

IDLE_SECONDS = 2
CONNECTIONS = 64
CONFIG = """
[backends.b]
url = "http://127.0.0.1:{port}/v1"
{hourly}
[prices.m]
input = 2.0
output = 8.0
[tasks]
idle_timeout = "{idle}s"
"""
KINDS = {
    "own": "tasks of their own",
    "sdk": "the same with a retry count, as SDKs send",
    "named": "random task ids, which settle when idle",
    "judged": "random task ids, each with a verdict",
    "hourly": "tasks of their own on a backend that is paid by the hour",
}
ANSWER = json.dumps(
    {
        "model": "m",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 2},
    }
)


def message(start: str, body: str) -> bytes:
    return f"{start}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


async def read_message(reader: asyncio.StreamReader) -> bytes:
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
    return head


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while await read_message(reader):
            writer.write(message("HTTP/1.1 200 OK", ANSWER))
    except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
        writer.close()


async def send(port: int, kind: str, numbers: itertools.count, total: int, start: float, rate: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(path: str, header: str, body: dict) -> None:
        writer.write(message(f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1{header}", json.dumps(body)))
        head = await read_message(reader)
        assert head.startswith(b"HTTP/1.1 200"), head

    while (number := next(numbers)) < total:
        await asyncio.sleep(start + number / rate - time.monotonic())
        task = uuid.uuid4()
        named = f"\r\nx-task-id: {task}"
        header = {"sdk": "\r\nx-stainless-retry-count: 0", "named": named, "judged": named}.get(kind, "")
        await post("/v1/chat/completions", header, {"model": "m", "messages": [{"role": "user", "content": str(task)}]})
        if kind == "judged":
            await post(f"/streamgauge/v1/tasks/{task}/verdict", "", {"verdict": "success"})
    writer.close()


def metric(gauge: Gauge, name: str) -> float:
    return sum(float(line.split()[-1]) for line in gauge.get("/metrics").splitlines() if line.startswith(name))


def memory_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def cpu_seconds(pid: int, names: tuple[str, ...] = ("",)) -> float:
    threads = [
        thread for thread in Path(f"/proc/{pid}/task").iterdir() if (thread / "comm").read_text().startswith(names)
    ]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


async def measure(kind: str, options: argparse.Namespace) -> bool:
    port, total = free_port(), options.rate * options.seconds
    config = CONFIG.format(port=port, idle=IDLE_SECONDS, hourly="hourly_usd = 4.0" if kind == "hourly" else "")
    os.sched_setaffinity(0, [1])
    with Gauge(config=config, ledger=options.ledger) as gauge:
        os.sched_setaffinity(0, [0])
        pid, numbers = gauge.process.popen.pid, itertools.count()
        async with await asyncio.start_server(answer, "127.0.0.1", port):
            start, memory = time.monotonic(), []
            clients = asyncio.gather(
                *(send(gauge.port, kind, numbers, total, start, options.rate) for _ in range(CONNECTIONS))
            )
            while not (await asyncio.wait([clients], timeout=0.5))[0]:
                memory.append(memory_mib(pid))
            await clients
            ended = time.monotonic()
            while metric(gauge, "streamgauge_tasks_total") < total and time.monotonic() < ended + 30:
                await asyncio.sleep(0.1)
        lag, rate, third = time.monotonic() - ended, total / (ended - start), len(memory) // 3
        settled, dropped = metric(gauge, "streamgauge_tasks_total"), metric(gauge, "streamgauge_dropped_total")
        storing, everything = cpu_seconds(pid, ("ledger", "collector", "maintenance")), cpu_seconds(pid)
        middle, last = max(memory[third : 2 * third]), max(memory[2 * third :])
        gauge.stop()
        size = "" if options.ledger else f", {Path(gauge.ledger).stat().st_size / total:.0f} bytes a task"
    print(f"{kind}: {KINDS[kind]}")
    print(
        f"  {settled:.0f} of {total} settled at {rate:.0f} a second, the last {lag:.1f} s late; {dropped:.0f} dropped"
    )
    print(f"  CPU a task: {storing / total * 1e6:.0f} us to store and settle, {everything / total * 1e6:.0f} us in all")
    print(f"  memory {middle:.1f} MiB in the middle third and {last:.1f} in the last{size}", flush=True)
    keeps_up = settled == total and not dropped and rate > 0.98 * options.rate and lag < IDLE_SECONDS + 3
    return keeps_up and last < 1.2 * middle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--rate", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--kinds", default=",".join(KINDS))
    parser.add_argument("--ledger", default="")
    options = parser.parse_args()
    os.environ["STREAMGAUGE_BIN"] = options.binary
    kept_up = [asyncio.run(measure(kind, options)) for kind in options.kinds.split(",")]
    return 0 if all(kept_up) else 1


if __name__ == "__main__":
    sys.exit(main())
