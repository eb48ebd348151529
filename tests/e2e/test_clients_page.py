"""The blocks of docs/clients.md, run with the real clients. test_agents.py and test_providers.py run some of them."""

import json
import re
import shlex
from collections.abc import Callable
from contextlib import ExitStack

import pytest

import test_providers
from harness import ROOT, Backend, Gauge, Home, chat_stream, get, json_reply, page, streams
from harness.home import KEY

TASK = "ticket-1"
ANSWER = "".join(f" w{index}" for index in range(streams.OUTPUT_TOKENS))
ANSWERS = {
    "chat": chat_stream([0] * streams.OUTPUT_TOKENS, streams.INPUT_TOKENS),
    "messages": streams.messages_text(ANSWER),
    "responses": streams.responses_text(ANSWER),
}
BUSY = json_reply(503, {"type": "error", "error": {"type": "api_error", "message": "The engine is restarting."}})

# Each is a heading, the program that runs its last block, a file name for that block, and the API that it calls.
EXAMPLES = {
    "openai": ("OpenAI's Python SDK", "python", "example.py", "chat"),
    "anthropic": ("Anthropic's Python SDK", "python", "example.py", "messages"),
    "langchain": ("LangChain", "python", "example.py", "chat"),
    "vercel": ("Vercel's AI SDK", "node", "example.mjs", "chat"),
    "codex": ("Codex", "bash", "example.sh", "responses"),
    "claude_code": ("Claude Code", "bash", "example.sh", "messages"),
}


def assert_served(record: dict, api: str) -> None:
    assert (record["api"], record["outcome"], record["streamed"]) == (api, "ok", True)
    assert (record["task_id"], record["task_source"]) == (TASK, "header")
    assert (record["input_tokens"], record["output_tokens"]) == (streams.INPUT_TOKENS, streams.OUTPUT_TOKENS)
    assert record["usage_source"] == "reported"


@pytest.mark.offline
@pytest.mark.parametrize("client", EXAMPLES)
def test_an_example_names_its_task_and_retries_twice(
    client: str, home: Home, start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge]
) -> None:
    heading, program, name, api = EXAMPLES[client]
    backend = start_backend(lambda _: BUSY if len(backend.received) <= 2 else ANSWERS[api])
    gauge = start_gauge("--backend", backend.url, port=page.PROXY_PORT)
    (home.project / name).write_text(page.sections()[heading][-1])
    assert ANSWER.strip() in home.run(f"{program} {name}")

    headers = backend.received[-1].headers
    assert headers.get("x-api-key") == KEY or headers.get("authorization") == f"Bearer {KEY}"
    records = gauge.joined(3)
    assert [(record["status"], record["client_retry"]) for record in records] == [(503, 0), (503, 1), (200, 2)]
    assert_served(records[-1], api)


@pytest.mark.offline
def test_in_front_of_litellm(
    home: Home, start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge], cleanup: ExitStack
) -> None:
    config, start_litellm, start_proxy, ask = page.sections()["In front of LiteLLM"]
    backend = start_backend(lambda _: BUSY if len(backend.received) <= 1 else ANSWERS["chat"], port=page.BACKEND_PORT)
    (home.project / "litellm.yaml").write_text(config)
    litellm = cleanup.enter_context(home.start(f"exec {start_litellm}"))
    cleanup.callback(lambda: print(litellm.log()))
    litellm.wait_until(lambda: get("http://127.0.0.1:4000/health/liveliness"), 180, "LiteLLM to listen")
    program, command, *flags = shlex.split(start_proxy)
    assert (program, command) == ("streamgauge", "serve")
    gauge = start_gauge(*flags, port=page.PROXY_PORT)

    assert "".join(re.findall(r'"content": ?"([^"]*)"', home.run(ask))) == ANSWER
    (record,) = gauge.records(1)
    assert_served(record, "chat")
    # LiteLLM retried the 503 where the proxy could not see it.
    assert (len(backend.received), len(record["attempts"])) == (2, 1)


def test_the_page_has_no_block_that_goes_untested() -> None:
    tested = {heading: 1 for heading, *_ in EXAMPLES.values()} | {
        "Codex": 2,
        "Claude Code": 2,
        "In front of LiteLLM": 4,
    }
    tested |= dict.fromkeys([*test_providers.EXAMPLES, "Ollama"], 1)
    assert {heading: len(blocks) for heading, blocks in page.sections().items()} == tested


def test_the_page_names_the_versions_that_are_installed() -> None:
    folder = ROOT / "tests/e2e"
    pins = json.loads((folder / "clients/package.json").read_text())["dependencies"]
    for name in ["requirements.txt", "clients/litellm.txt"]:
        pins.update(re.findall(r"^(\S+)==(\S+)$", (folder / name).read_text(), re.MULTILINE))
    named = re.findall(r"`(\S+)` (\d+\.\d+\.\d+)", (ROOT / "docs/clients.md").read_text())
    assert len(named) >= len(page.sections())
    assert named == [(name, pins.get(name)) for name, _ in named]
