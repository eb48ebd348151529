#!/usr/bin/env python3
"""Times the migration of a SQLite ledger of format 1, with one interruption.

    tests/bench/migration.py BINARY [--requests 1000000]

The ledger is the released fixture, with its requests and tasks copied under new ids over 30 days. The exit status is 1
if the views then lack a row, or the migration took over 200 MiB.
"""

import argparse
import gzip
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures/ledgers/format-1.db.gz"
MONTH = 30 * 86_400_000_000


def renamed(key: bytes | str | None, copy: int) -> bytes | str | None:
    """Request ids begin with their time, so the copies' ids do too. A task may be named after a request."""
    if isinstance(key, bytes):
        return copy.to_bytes(3, "big") + key[3:]
    if key and len(key) == 36 and key.count("-") == 4:
        return str(uuid.UUID(bytes=copy.to_bytes(3, "big") + uuid.UUID(key).bytes[3:]))
    return key and f"{copy}-{key}"


def fill(path: Path, wanted: int) -> list[int]:
    """Returns the numbers of requests and of tasks."""
    path.write_bytes(gzip.decompress(FIXTURE.read_bytes()))
    with closing(sqlite3.connect(path)) as ledger, ledger:
        requests, tasks = (ledger.execute(f"SELECT * FROM {table}").fetchall() for table in ("requests", "tasks"))
        copies = wanted // len(requests)
        for copy in range(1, copies):
            shift = MONTH * copy // copies
            ledger.executemany(
                "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    (renamed(key, copy), at + shift - MONTH, renamed(call, copy), renamed(task, copy), *rest)
                    for key, at, call, task, *rest in requests
                ),
            )
            ledger.executemany(
                "INSERT INTO tasks VALUES (?, ?, ?, NULL, ?)",
                ((renamed(key, copy), tenant, at + shift - MONTH, body) for key, tenant, at, _, body in tasks),
            )
    return [len(requests) * copies, len(tasks) * copies]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--requests", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "ledger.db"
        counts = fill(path, options.requests)
        size_before = path.stat().st_size
        command = [options.binary, "report", "--ledger", str(path)]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as interrupted:
            time.sleep(1)
            interrupted.kill()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr
            has_views_at = [time.perf_counter() - start for line in process.stderr if "is migrated" in line]
            _, _, usage = os.wait4(process.pid, 0)
        seconds, mib = time.perf_counter() - start, usage.ru_maxrss / 1024
        with closing(sqlite3.connect(path)) as ledger:
            queries = ["SELECT count(outcome) FROM requests_v1", "SELECT count(task_source) FROM tasks_v1"]
            found = [ledger.execute(query).fetchone()[0] for query in queries]
        growth = path.stat().st_size / size_before
    print(f"{found[0]:,} of {counts[0]:,} requests and {found[1]:,} of {counts[1]:,} tasks are in the views")
    print(f"{sum(has_views_at):.0f} s until the views, {seconds:.0f} s with the caches, {mib:.0f} MiB")
    print(f"the file is {growth:.1f} times as large")
    return 0 if found == counts and mib < 200 else 1


if __name__ == "__main__":
    sys.exit(main())
