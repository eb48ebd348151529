#!/usr/bin/env python3
"""Measures what a request costs a PostgreSQL ledger that two replicas share, over a slow link.

    tests/bench/sizing.py BINARY [--rate 1000] [--seconds 30] [--round-trip 2] [--kinds own,sdk]

It starts a PostgreSQL of its own, with `fsync` off, and reaches it through a relay that delays each answer by
--round-trip milliseconds. The traffic is that of settling.py. The exit status is 1 if a task has not settled.
It needs pytest, because it borrows the PostgreSQL of the end-to-end tests.
"""

import argparse
import asyncio
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import Gauge, Process, free_port
from postgres import Postgres, program
from settling import CONFIG, CONNECTIONS, IDLE_SECONDS, KINDS, answer, cpu_seconds, metric, send

# The number is `LEDGER_LOCK` plus `Lock::Amendments`, in src/ledger/sql.
IS_LOCKED = (
    "SELECT count(*) FROM pg_locks JOIN pg_database ON database = pg_database.oid"
    " WHERE datname = current_database() AND locktype = 'advisory' AND classid = 1936157558 AND granted"
)
SIZES = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"


async def relay(port: int, target: int, delay: float) -> None:
    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
        while data := await source.read(1 << 20):
            asyncio.get_running_loop().call_later(delay, sink.write, data)
        asyncio.get_running_loop().call_later(delay + 0.1, sink.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, questions = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(copy(reader, questions, 0), copy(answers, writer, delay))

    server = await asyncio.start_server(connect, "127.0.0.1", port)
    print("listening", flush=True)
    await server.serve_forever()


def server_cpu_seconds(postgres: Postgres, except_pid: str) -> float:
    """It includes the processes that have ended, such as those of autovacuum."""
    parent = (postgres.folder / "data/postmaster.pid").read_text().split()[0]
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    stats = [Path(f"/proc/{pid}/stat").read_text() for pid in [parent, *children] if pid != except_pid]
    return sum(int(ticks) for stat in stats for ticks in stat.rsplit(")")[-1].split()[11:15]) / os.sysconf("SC_CLK_TCK")


async def send_all(gauges: list[Gauge], backend_port: int, kind: str, total: int, rate: int) -> int:
    """Returns the number of tasks that have settled."""
    numbers, start = itertools.count(), time.monotonic()
    async with await asyncio.start_server(answer, "127.0.0.1", backend_port):
        ports = [gauges[client % len(gauges)].port for client in range(CONNECTIONS)]
        await asyncio.gather(*(send(port, kind, numbers, total, start, rate) for port in ports))
    deadline = time.monotonic() + 30
    while (settled := sum(metric(gauge, "streamgauge_tasks_total") for gauge in gauges)) < total:
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.2)
    return int(settled)


def measure(kind: str, postgres: Postgres, relay_port: int, options: argparse.Namespace) -> bool:
    direct, backend_port, total = postgres.new_database(), free_port(), options.rate * options.seconds
    ledger = direct.replace(f":{postgres.port}/", f":{relay_port}/") + "?sslmode=disable"
    config = CONFIG.format(port=backend_port, idle=IDLE_SECONDS, hourly="hourly_usd = 4.0" if kind == "hourly" else "")
    watch = [program("psql"), direct, "--tuples-only", "--no-align"]
    with (
        Gauge(config=config, ledger=ledger) as one,
        Gauge(config=config, ledger=ledger) as other,
        subprocess.Popen(watch, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sampler,
    ):
        assert sampler.stdin and sampler.stdout
        print(f"SELECT pg_backend_pid(); {IS_LOCKED} \\watch 0.03", file=sampler.stdin, flush=True)
        sampler_pid = sampler.stdout.readline().strip()

        def totals() -> list[float]:
            sizes = [int(size) for size in postgres.sql(direct, SIZES).split("|")]
            # The process that answered must have ended before the others are listed.
            time.sleep(0.3)
            threads = "ledger", "collector", "maintenance"
            replicas = sum(cpu_seconds(gauge.process.popen.pid, threads) for gauge in (one, other))
            return [replicas * 1e6, server_cpu_seconds(postgres, sampler_pid) * 1e6, *sizes, time.monotonic()]

        before = totals()
        settled = asyncio.run(send_all([one, other], backend_port, kind, total, options.rate))
        replicas, server, size, wal, seconds = ((new - old) / total for old, new in zip(before, totals(), strict=True))
        sampler.terminate()
        samples = [int(sample) for sample in sampler.stdout.read().split()]
    locked = sum(samples) / len(samples)
    print(f"{kind}: {KINDS[kind]}; {settled} of {total} settled in {seconds * total:.0f} s")
    print(f"  CPU a request: {replicas:.0f} us in the replicas, {server:.0f} us in the database")
    print(f"  {size:.0f} bytes a request, and {wal:.0f} of WAL; the lock was held {locked:.0%} of the time", flush=True)
    return settled == total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--rate", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--round-trip", type=float, default=2)
    parser.add_argument("--kinds", default="own,sdk,named,hourly")
    parser.add_argument("--relay", type=int, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.relay:
        asyncio.run(relay(*options.relay, options.round_trip / 1000))
    os.environ["STREAMGAUGE_BIN"] = options.binary
    with Postgres() as postgres:
        port = free_port()
        with Process([sys.executable, *sys.argv, "--relay", port, postgres.port]) as relaying:
            relaying.wait_until(relaying.log, 20, "the relay to listen")
            settled = [measure(kind, postgres, port, options) for kind in options.kinds.split(",")]
    return 0 if all(settled) else 1


if __name__ == "__main__":
    sys.exit(main())
