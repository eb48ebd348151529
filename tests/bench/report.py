#!/usr/bin/env python3
"""Times reports and dashboard pages on a ledger and on one with ten times its requests, and weighs a request on disk.

    tests/bench/report.py [--requests 1000000] [--ledgers PATH_OR_URL PATH_OR_URL] [--binary FILE] [--rounds 3]

It builds the program, and fills each ledger through the ledger's own write path with seeded requests of 200 token
events, spread over 30 days (src/report/tests/traffic.rs). The larger one gets --requests. A ledger that holds requests
already is used as it is. Each figure is the median of the rounds, with the ledger in the page cache.

The exit status is 1 if a limit is missed. What rollups answer must take under 1 s and 200 MiB on the larger ledger, and
under twice its time on the smaller one. A scan must take under 2 s and 200 MiB for each million requests.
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

Figures = dict[str, tuple[float, float]]
"""The seconds and the peak MiB of each command and page."""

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
    "report --by model --format json",
    "report --by backend",
    "report --by task_type --profile agent",
]
# Rollups cover only a part of the first, and nothing of the others.
SCANS = [
    "report --by tenant,day --where api=chat",
    "report --by concurrency",
    "compare --by model small-1 coder-2",
]
PAGES = [
    "/?",
    "/?by=backend&",
    "/?where=tenant=tenant-3&",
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
    settings = {"BENCH_LEDGER": ledger, "BENCH_REQUESTS": str(requests), "BENCH_CONFIG": CONFIG}
    command = ["cargo", "test", "--release", "--quiet", "--bin", "streamgauge", "fill_a_ledger", "--", "--ignored"]
    subprocess.run(command, cwd=ROOT, env=os.environ | settings, stdout=sys.stderr, check=True)


def bytes_on_disk(ledger: str) -> int:
    if "://" not in ledger:
        return sum(file.stat().st_size for file in (Path(ledger), Path(f"{ledger}-wal")) if file.exists())
    query = "SELECT pg_database_size(current_database())"
    return int(subprocess.check_output(["psql", "-Atc", query, ledger]))


def time_command(command: list[str], env: dict[str, str]) -> tuple[float, float]:
    """Seconds and peak MiB."""
    start = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def fetch(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=120) as response:
        return response.read()


def time_page(url: str) -> float:
    start = time.perf_counter()
    fetch(url)
    return time.perf_counter() - start


def time_pages(binary: str, env: dict[str, str], rounds: int, log: Path) -> Figures:
    """A page's memory is the server's peak so far."""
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
            figures = {}
            for name, path in pages.items():
                seconds = statistics.median(time_page(admin + path) for _ in range(rounds))
                peak = Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                figures[name] = seconds, int(peak) / 1024
            return figures
        finally:
            server.terminate()


def measure(binary: str, ledger: str, requests: int, rounds: int, scratch: Path) -> Figures:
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
    print(f"{requests:,} requests, {bytes_on_disk(ledger) / requests:,.0f} bytes on disk for each", flush=True)

    figures = {}
    for command in [*COMMANDS, *SCANS]:
        runs = [time_command([binary, *command.split(), "--since", SINCE], env) for _ in range(rounds)]
        seconds, mib = map(statistics.median, zip(*runs, strict=True))
        figures[command] = seconds, mib
    return figures | time_pages(binary, env, rounds, scratch / "serve.log")


def judge(small: Figures, large: Figures, requests: int) -> bool:
    print(f"\n{'':52}{'a tenth, s':>11}{'all, s':>9}{'ratio':>7}{'MiB':>6}")
    all_are_met = True
    for name, (seconds, mib) in large.items():
        ratio = seconds / small[name][0]
        if name in SCANS:
            millions = max(1, requests / 1e6)
            is_met = seconds < 2 * millions and mib < 200 * millions
        else:
            # The ratio of two very short times is noise.
            is_met = seconds < 1 and mib < 200 and (ratio < 2 or seconds < 0.02)
        all_are_met &= is_met
        print(f"{name:52}{small[name][0]:11.3f}{seconds:9.3f}{ratio:7.1f}{mib:6.0f}{'' if is_met else '  MISSED'}")
    return all_are_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument(
        "--ledgers", nargs=2, help="the smaller and the larger, which are kept; by default temporary files"
    )
    parser.add_argument("--binary", type=Path, help="by default it is built")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not options.binary:
        subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    binary = str((options.binary or ROOT / "target/release/streamgauge").resolve())
    with tempfile.TemporaryDirectory() as scratch:
        ledgers = options.ledgers or [f"{scratch}/small.db", f"{scratch}/large.db"]
        ledgers = [ledger if "://" in ledger else str(Path(ledger).resolve()) for ledger in ledgers]
        sizes = options.requests // 10, options.requests
        small, large = (
            measure(binary, ledger, size, options.rounds, Path(scratch))
            for ledger, size in zip(ledgers, sizes, strict=True)
        )
        sys.exit(0 if judge(small, large, options.requests) else 1)


if __name__ == "__main__":
    main()
