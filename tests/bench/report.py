#!/usr/bin/env python3
"""Times reports and dashboard pages on a large ledger, and weighs a request on disk.

    tests/bench/report.py [--requests 1000000] [--ledger PATH_OR_URL] [--binary FILE] [--rounds 3]

It builds the program, and fills a ledger through the ledger's own write path with seeded requests of 200 token
events, spread over 30 days (src/report/tests/traffic.rs). A ledger that holds requests already is used as it is.
Each figure is the median of the rounds, with the ledger in the page cache. The exit status is 1 if a limit is
missed: 2 s and 200 MiB for a report and 1 s for a page, for each million requests.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SINCE = "31d"
CONFIG = """
[backends.gpu-a]
url = "http://127.0.0.1:9/v1"

[slo]
ttft = "1s"
tpot = "50ms"
"""
COMMANDS = [
    "report --by model",
    "report --by backend",
    "report --by tenant,day --where api=chat",
    "report --by task_type --profile agent",
    "compare --by model small-1 coder-2",
]
PAGES = [
    "/?",
    "/?by=backend&",
    "/?where=tenant=tenant-3&where=label.team=team-1&",
    "/latency?",
    "/cost?by=tenant&",
    "/backends?",
    "/requests?",
    "/requests?list=slowest&",
    "/requests?where=model=absent&",
    "/tasks?",
    "/tasks?list=dearest&",
    "/api/v1/scorecard?by=model&",
]


def fill(ledger: str, requests: int) -> None:
    settings = {"BENCH_LEDGER": ledger, "BENCH_REQUESTS": str(requests)}
    command = ["cargo", "test", "--release", "--quiet", "--bin", "streamgauge", "fill_a_ledger", "--", "--ignored"]
    subprocess.run(command, cwd=ROOT, env=os.environ | settings, stdout=sys.stderr, check=True)


def bytes_on_disk(ledger: str) -> int:
    if "://" not in ledger:
        return sum(file.stat().st_size for file in (Path(ledger), Path(f"{ledger}-wal")) if file.exists())
    query = "SELECT pg_database_size(current_database())"
    return int(subprocess.check_output(["psql", "-Atc", query, ledger]))


def time_command(command: list[str], env: dict[str, str]) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MiB."""
    start = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def fetch(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=120) as response:
        return response.read()


def time_page(url: str) -> float:
    start = time.perf_counter()
    fetch(url)
    return time.perf_counter() - start


def time_pages(binary: str, env: dict[str, str], rounds: int, log: Path) -> dict[str, float]:
    command = [binary, "serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    with log.open("w") as errors, subprocess.Popen(command, env=env, stderr=errors) as server:
        try:
            while not (found := re.search(r"listening .* admin=(\S+)\s", log.read_text())):
                if server.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.05)
            admin = f"http://{found[1]}"
            request = json.loads(fetch(f"{admin}/api/v1/requests?since={SINCE}"))["requests"][0]
            task = urllib.parse.urlencode({"id": request["task_id"], "tenant": request["tenant"]})
            pages = {page.rstrip("?&"): f"{page}since={SINCE}" for page in PAGES}
            pages |= {"/requests/ID": f"/requests/{request['id']}", "/task?id=ID": f"/task?{task}"}
            return {
                name: statistics.median(time_page(admin + path) for _ in range(rounds)) for name, path in pages.items()
            }
        finally:
            server.terminate()


def measure(binary: str, ledger: str, requests: int, rounds: int, scratch: Path) -> bool:
    (scratch / "bench.toml").write_text(CONFIG + f'\n[spool]\ndir = "{scratch}/spool"\n')
    env = {"STREAMGAUGE_LEDGER": ledger, "STREAMGAUGE_CONFIG": str(scratch / "bench.toml")}

    def count() -> int:
        done = subprocess.run([binary, "report", "--since", SINCE, "--format", "json"], env=env, capture_output=True)
        return json.loads(done.stdout)["total"]["requests"] if done.returncode == 0 else 0

    if count() == 0:
        fill(ledger, requests)
        if count() != requests:
            sys.exit(f"the report counts {count()} of {requests} requests")
    requests = count()
    millions = max(1, requests / 1e6)
    print(f"{requests:,} requests, {bytes_on_disk(ledger) / requests:,.0f} bytes on disk for each\n")

    is_within = True
    print(f"{'':52}{'seconds':>9}{'CPU':>7}{'MiB':>7}")
    for command in COMMANDS:
        runs = [time_command([binary, *command.split(), "--since", SINCE], env) for _ in range(rounds)]
        seconds, cpu, mib = map(statistics.median, zip(*runs, strict=True))
        is_met = seconds < 2 * millions and mib < 200 * millions
        is_within &= is_met
        print(f"{command:52}{seconds:9.2f}{cpu:7.2f}{mib:7.0f}{'' if is_met else '  MISSED'}", flush=True)
    for page, seconds in time_pages(binary, env, rounds, scratch / "serve.log").items():
        is_within &= seconds < millions
        print(f"GET {page:48}{seconds:9.2f}{'' if seconds < millions else '  MISSED'}")
    return is_within


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--ledger", help="kept afterwards; by default a temporary SQLite file")
    parser.add_argument("--binary", type=Path, help="by default it is built")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not options.binary:
        subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    binary = str((options.binary or ROOT / "target/release/streamgauge").resolve())
    with tempfile.TemporaryDirectory() as scratch:
        ledger = options.ledger or f"{scratch}/bench.db"
        ledger = ledger if "://" in ledger else str(Path(ledger).resolve())
        sys.exit(0 if measure(binary, ledger, options.requests, options.rounds, Path(scratch)) else 1)


if __name__ == "__main__":
    main()
