"""Drives llama.cpp through the proxy with aiperf, and compares what the two measured of the same requests."""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

from harness import Engine, Gauge

WARMUP, OUTPUT_TOKENS = 2, 32
TOLERANCE, TOLERANCE_MS = 0.02, 3


def run_aiperf(url: str, folder: Path, options: argparse.Namespace) -> list[dict]:
    """The metrics of each request after the warm-up."""
    flags = f"""
        --url {url} --model smol --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --endpoint-type chat --streaming
        --concurrency {options.concurrency} --request-count {options.requests} --warmup-request-count {WARMUP}
        --isl 64 --isl-stddev 24 --osl {OUTPUT_TOKENS} --extra-inputs ignore_eos:true --random-seed 1
        --use-server-token-count --no-gpu-telemetry --no-server-metrics --ui-type none --workers-max 1
    """
    command = ["aiperf", "profile", *flags.split(), "--artifact-dir", folder]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60 * options.requests)
    if done.returncode != 0:
        sys.exit(f"aiperf failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    lines = [json.loads(line) for line in (folder / "profile_export.jsonl").read_text().splitlines()]
    if errors := [line["error"] for line in lines if line.get("error")]:
        sys.exit(f"{len(errors)} requests failed, the first with {errors[0]}")
    return [line["metrics"] for line in lines if line["metadata"]["benchmark_phase"] == "profiling"]


def percentile(samples: list[float], rank: int) -> float:
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def compare(name: str, theirs: list[float], ours: list[float]) -> bool:
    agreements = []
    for rank in (50, 95, 99):
        their, our = percentile(theirs, rank), percentile(ours, rank)
        agreements.append(abs(our - their) <= max(TOLERANCE * their, TOLERANCE_MS))
        figures = f"{their:.2f} | {our:.2f} | {our - their:+.2f} | {'yes' if agreements[-1] else 'NO'}"
        print(f"| {name} p{rank} | {len(theirs)}, {len(ours)} | {figures} |")
    return all(agreements)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=50)
    parser.add_argument("--concurrency", type=int, default=1)
    options = parser.parse_args()
    with Engine() as engine, Gauge("--backend", engine.url) as gauge:
        theirs = run_aiperf(gauge.url, gauge.folder, options)
        gauge.stop()
        records = map(json.loads, gauge.run("export", "requests", "--format", "jsonl").splitlines())
        ours = sorted(records, key=lambda record: record["id"])[WARMUP:]
    assert len(ours) == len(theirs) == options.requests, f"{len(ours)} records for {len(theirs)} requests"

    bound = f"{TOLERANCE:.0%} or {TOLERANCE_MS} ms"
    print(f"| Figure | Samples | aiperf, ms | streamgauge, ms | Difference | Within {bound} |")
    print("|---|---|---:|---:|---:|---|")
    agreements = [
        compare(
            "TTFT",
            [metrics["time_to_first_token"]["value"] for metrics in theirs],
            [record["first_token_ms"] for record in ours],
        ),
        compare(
            "Gap (their inter-chunk latency)",
            [gap for metrics in theirs for gap in metrics["inter_chunk_latency"]["value"]],
            [gap for record in ours for gap in record["gaps_ms"]],
        ),
        compare(
            "TPOT (their inter-token latency)",
            [metrics["inter_token_latency"]["value"] for metrics in theirs],
            [record["tpot_ms"] for record in ours],
        ),
    ]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
