"""Runs the blocks of docs/capacity.md against llama.cpp, and checks the report against aiperf's own records."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

from harness import Engine, Gauge, page
from harness.gauge import binary

# aiperf times a request on the far side of the proxy, so the two may disagree on one that is close to a limit.
TOLERATED_REQUESTS = 1


def milliseconds(duration: str) -> float:
    return float(duration.removesuffix("ms")) if duration.endswith("ms") else 1000 * float(duration.removesuffix("s"))


def attainment(records: Path, slo: dict) -> float:
    """The share of aiperf's requests that were within the SLO's limits."""
    limits = {"time_to_first_token": milliseconds(slo["ttft"]), "inter_token_latency": milliseconds(slo["tpot"])}
    requests = [json.loads(line)["metrics"] for line in records.read_text().splitlines()]
    met = [all(request[name]["value"] <= limit for name, limit in limits.items()) for request in requests]
    return sum(met) / len(met)


def main() -> int:
    config, load, report = page.sections("capacity.md")[""]
    slo = tomllib.loads(config)["slo"]
    with Engine() as engine, Gauge(config=config.replace(f":{page.BACKEND_PORT}", f":{engine.port}")) as gauge:
        script = load.replace(f":{page.PROXY_PORT}", f":{gauge.port}")
        (gauge.folder / "streamgauge").symlink_to(binary())
        env = os.environ | gauge.env | {"PATH": f"{gauge.folder}:{os.environ['PATH']}"}
        done = subprocess.run(
            ["bash", "-ec", script], cwd=gauge.folder, env=env, capture_output=True, text=True, timeout=1800
        )
        if done.returncode != 0:
            sys.exit(f"aiperf failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        gauge.stop()
        command = shlex.split(report)[1:]
        print(gauge.run(*command))

        card = json.loads(gauge.run(*command, "--format", "json"))
        for group in card["groups"]:
            users = group["key"]["label.users"]
            (records,) = gauge.folder.glob(f"artifacts/*concurrency{users}/profile_export.jsonl")
            ours = group["slo_attainment"]
            theirs = attainment(records, slo)
            print(f"{users} users: {ours:.0%} within the SLO, and {theirs:.0%} by aiperf's times")
            assert round(abs(ours - theirs) * group["requests"]) <= TOLERATED_REQUESTS
        has_note = any(note["kind"] == "slo_limit_not_reached" for note in card["notes"])
        assert has_note == all(group["slo_held"] for group in card["groups"])
    return 0


if __name__ == "__main__":
    sys.exit(main())
