"""The providers' own SDKs: against mocks, and Ollama's against a real Ollama. No hosted provider is called."""

import json
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import ROOT, Backend, Gauge, Home, get, page, providers
from harness.home import KEY

# Each heading of docs/clients.md, with the API of its record, the path that the backend gets and the header of the key.
VERTEX = "projects/my-project/locations/us-east5/publishers"
EXAMPLES = {
    "Azure OpenAI": ("chat", "/openai/deployments/my-model/chat/completions", "api-key"),
    "Gemini": ("gemini", "/v1/models/my-model:streamGenerateContent", "x-goog-api-key"),
    "Gemini on Vertex AI": (
        "gemini",
        f"/v1beta1/{VERTEX}/google/models/my-model:streamGenerateContent",
        "authorization",
    ),
    "Claude on Vertex AI": ("messages", f"/v1/{VERTEX}/anthropic/models/my-model:streamRawPredict", "authorization"),
    "Claude on Bedrock": ("messages", "/model/my-model/invoke-with-response-stream", "authorization"),
    "Bedrock with boto3": ("converse", "/model/my-model/converse-stream", "authorization"),
}
OLLAMA = "127.0.0.1:11434"


def counts(record: dict) -> list[int]:
    return [record["input_tokens"], record["output_tokens"]]


def tls_settings(home: Home) -> str:
    """boto3 sends a key only over HTTPS. This makes a certificate that the clients in `home` trust."""
    subject = "-subj /CN=streamgauge -addext subjectAltName=IP:127.0.0.1"
    home.run(f"openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 {subject} -keyout key -out cert")
    home.env |= dict.fromkeys(["AWS_CA_BUNDLE", "SSL_CERT_FILE"], f"{home.project}/cert")
    return f'tls = {{ cert_file = "{home.project}/cert", key_file = "{home.project}/key" }}\n'


def run_example(heading: str, home: Home, gauge: Gauge) -> tuple[str, dict]:
    """What the example printed and its record, whose token counts must be the ones that it printed."""
    (home.project / "example.py").write_text(page.sections()[heading][0])
    output = home.run("python example.py")
    (record,) = gauge.records(1)
    assert counts(record) == [int(count) for count in re.search(r"(\d+) tokens in, (\d+) out", output).groups()]
    assert (record["model"], record["task_id"], record["usage_source"]) == ("my-model", "ticket-1", "reported")
    assert record["streamed"] and record["first_token_ms"] > 0 and not record["partial"], record
    return output, record


def run_client(name: str, home: Home, url: str) -> dict:
    """Runs a script of `clients`, which prints what it saw as JSON."""
    return json.loads(home.run(f"python {ROOT}/tests/e2e/clients/{name} {url}").splitlines()[-1])


@pytest.mark.offline
def test_each_example_is_measured_with_the_counts_that_its_client_saw(
    home: Home, start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge]
) -> None:
    backend = start_backend(providers.answer)
    tls = tls_settings(home)
    for heading, (api, path, key_header) in EXAMPLES.items():
        config = tls if "https://127.0.0.1" in page.sections()[heading][0] else ""
        gauge = start_gauge("--backend", backend.url, config=config, port=page.PROXY_PORT)
        output, record = run_example(heading, home, gauge)
        gauge.kill()
        assert providers.ANSWER.strip() in output, heading
        assert (record["api"], record["outcome"]) == (api, "ok"), heading
        request = backend.received[-1]
        assert request.path.partition("?")[0] == path
        assert request.headers[key_header].removeprefix("Bearer ") == KEY


@pytest.mark.offline
def test_whole_answers_and_the_proxys_own_errors_reach_each_sdk(
    home: Home, start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge]
) -> None:
    url = start_backend(providers.answer).url
    config = f"""
        {tls_settings(home)}
        backends.keyless.url = "{url}"
        backends.keyed = {{ url = "{url}", api_key_env = "BACKEND_KEY" }}
        routes = [{{ model = "*served*", backends = ["keyless"] }}, {{ model = "keyed", backends = ["keyed"] }}]
        tenants.acme.key_env = "TENANT_KEY"
    """
    gauge = start_gauge(config=config, env={"TENANT_KEY": KEY, "BACKEND_KEY": "backend-dummy"})
    seen = run_client("cloud_sdks.py", home, f"https://127.0.0.1:{gauge.port}")

    records = gauge.records(len(seen["counts"]) + len(seen["errors"]))
    served = [record for record in records if record["outcome"] == "ok"]
    assert [[record["model"], *counts(record)] for record in served] == seen["counts"]
    assert {record["tenant"] for record in records} == {"acme"}
    assert [record["api"] for record in served] == ["responses", "gemini", "gemini"] + ["messages"] * 3 + [
        "converse"
    ] * 2

    *unrouted, signed = seen["errors"]
    exceptions = ["NotFoundError", "ClientError", "ClientError", "NotFoundError", "NotFoundError"]
    assert [name for name, _ in unrouted] == exceptions + ["ResourceNotFoundException"] * 2
    assert all("no route serves the model `other`" in message for _, message in unrouted)
    assert signed[0] == "ValidationException" and "signed with SigV4" in signed[1]


@pytest.mark.offline
def test_a_real_ollama(home: Home, start_gauge: Callable[..., Gauge], cleanup: ExitStack) -> None:
    cache = Path(os.environ["STREAMGAUGE_TEST_CACHE"])
    ollama = f"env OLLAMA_HOST={OLLAMA} {cache}/ollama/bin/ollama"
    server = cleanup.enter_context(home.start(f"exec {ollama} serve"))
    cleanup.callback(lambda: print(server.log()))
    server.wait_until(lambda: get(f"http://{OLLAMA}/api/version"), 60, "Ollama to listen")
    settings = {"num_thread": 1, "num_predict": 8, "temperature": 0}
    lines = [f"FROM {cache}/smol.gguf", *(f"PARAMETER {name} {value}" for name, value in settings.items())]
    (home.project / "Modelfile").write_text("\n".join(lines))
    home.run(f"{ollama} create my-model")
    gauge = start_gauge("--backend", f"http://{OLLAMA}", port=page.PROXY_PORT)

    _, record = run_example("Ollama", home, gauge)
    assert (record["api"], record["outcome"], record["token_events"]) == ("ollama", "length", 8)

    seen = run_client("ollama_sdk.py", home, gauge.url)
    records = gauge.records(5)[1:]
    assert [counts(record) for record in records] == seen["counts"]
    assert [(record["api"], record["outcome"], record["streamed"]) for record in records] == [
        ("ollama", "length", False),
        ("ollama", "length", True),
        ("embeddings", "ok", False),
        ("ollama", "ok", False),
    ]
    assert seen["family"] == "llama" and seen["running"] == ["my-model:latest"]
    assert seen["refusal"][0] == 404 and seen["refusal"][1].startswith("streamgauge: no such route")
    assert seen["listed"] == ["my-model:latest"]
