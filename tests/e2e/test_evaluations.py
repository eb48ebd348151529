"""The recipes of docs/evaluations.md, read from the page itself and run with the real tools."""

import json
import os
import subprocess
from collections.abc import Callable
from contextlib import ExitStack

import pytest
import yaml

from harness import ROOT, Backend, Engine, Gauge, Home, chat_stream, page

BLOCKS = page.sections("evaluations.md")
CAPITALS = {
    "France": "Paris",
    "Italy": "Rome",
    "Spain": "Madrid",
    "Japan": "Tokyo",
    "Germany": "Berlin",
    "China": "Beijing",
    "Russia": "Moscow",
    "Egypt": "Cairo",
    "Greece": "Athens",
    "Portugal": "Lisbon",
    "England": "London",
    "Ireland": "Dublin",
}
EVALS = """\
import os
import pytest

@pytest.mark.parametrize("number", range(12))
def test_answer(client, number):
    messages = [{"role": "user", "content": f"Question {number}"}]
    events = client.chat.completions.create(model=os.environ["RUN"], messages=messages, stream=True)
    assert "w1" in "".join(event.choices[0].delta.content or "" for event in events if event.choices)

@pytest.mark.skip
def test_skipped(client):
    pass
"""


@pytest.mark.offline
def test_two_runs_of_inspect_on_llama_cpp_are_compared_prompt_by_prompt(
    home: Home, start_gauge: Callable[..., Gauge], cleanup: ExitStack
) -> None:
    task, commands = BLOCKS["Inspect"]
    engine = cleanup.enter_context(Engine())
    gauge = start_gauge("--backend", engine.url, port=page.PROXY_PORT)
    samples = [{"input": f"What is the capital of {land}?", "target": city} for land, city in CAPITALS.items()]
    (home.project / "quiz.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    (home.project / "quiz.py").write_text(task)
    home.env["PATH"] = f"{os.environ['STREAMGAUGE_TEST_CACHE']}/inspect/bin:{home.env['PATH']}"
    home.env["STREAMGAUGE_LEDGER"] = gauge.ledger
    assert "The sides share 12 prompts" in home.run(commands)
    gauge.stop()

    result = json.loads(gauge.run("compare", "--by", "label.run", "max12", "max1", "--format", "json"))
    scores = {}
    for side, limit in [("a", 12), ("b", 1)]:
        (path,) = home.project.glob(f"logs/{limit}/*.json")
        log = json.loads(path.read_text())
        scores |= {sample["uuid"]: sample["scores"]["includes"]["value"] for sample in log["samples"]}
        usage = log["stats"]["model_usage"]["openai-api/local/smol"]
        assert result[side]["pass_rate"] == pytest.approx(log["results"]["scores"][0]["metrics"]["accuracy"]["value"])
        assert (result[side]["tasks"]["reported"], result[side]["ttft_ms"]["count"]) == (24, 24)
        assert result[side]["output_tokens"] == usage["output_tokens"]

    # One token is too few to say "The capital of France is Paris".
    assert result["resampled"] == "paired_prompts" and result["paired"]["a_only"] >= 8
    assert [(scores[flip["a"]["task_id"]], scores[flip["b"]["task_id"]]) for flip in result["flipped"]] == [
        ("C", "I")
    ] * result["paired"]["a_only"]
    assert {measure["name"]: measure["finding"] for measure in result["measures"]}["pass_rate"] == "a_better"


@pytest.mark.offline
def test_the_example_job_fails_a_candidate_that_fails_its_tests(
    home: Home, start_backend: Callable[..., Backend]
) -> None:
    start_backend(
        lambda request: chat_stream([0] * (1 if b'"candidate"' in request.body else 2), 9), port=page.BACKEND_PORT
    )
    (home.project / "evals").mkdir()
    (home.project / "evals/conftest.py").write_text(BLOCKS["pytest"][0])
    (home.project / "evals/test_answers.py").write_text(EVALS)
    job = yaml.safe_load(BLOCKS["A gate for CI"][0])["jobs"]["evaluate"]
    with home.start(job["steps"][-1]["run"]) as process:
        try:
            status = process.popen.wait(90)
        finally:
            print(log := process.log())
    assert log.count("Stored 12 verdicts: 12 matched a task") == log.count("the test was skipped") == 2
    assert status == 3 and "pass_rate: A has 100% and B has 0%" in log


def test_the_page_names_the_version_of_inspect_that_is_installed() -> None:
    python = f"{os.environ['STREAMGAUGE_TEST_CACHE']}/inspect/bin/python"
    code = "import importlib.metadata as metadata; print(metadata.version('inspect-ai'))"
    version = subprocess.check_output([python, "-c", code], text=True).strip()
    assert f"`inspect-ai` {version} " in (ROOT / "docs/evaluations.md").read_text()
