"""The real Codex and Claude Code, started with the lines of docs/clients.md, in outages and in turns with tools."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from harness import Backend, Gauge, Home, Received, Tap, json_reply, page, streams

pytestmark = pytest.mark.offline

ANSWER = "Low tide is at noon."
NOTE = "The harbour master says 12:04."
OUTAGE_SECONDS = 3
BUSY = json_reply(503, {"type": "error", "error": {"type": "api_error", "message": "The engine is restarting."}})


@dataclass
class Agent:
    heading: str
    api: str
    answer: dict
    read_note: dict
    turn_id: Callable[[Received], str]
    client: str
    plain_command: str

    def command(self) -> str:
        return page.sections()[self.heading][0]


CODEX = Agent(
    heading="Codex",
    api="responses",
    answer=streams.responses_text(ANSWER),
    # Codex offers its shell through a tool that runs JavaScript.
    read_note=streams.responses_custom_tool_call("exec", 'text(await tools.exec_command({cmd: "cat note.txt"}))'),
    turn_id=lambda request: json.loads(request.headers["x-codex-turn-metadata"])["turn_id"],
    client="codex",
    plain_command="codex exec 'When is low tide?'",
)
CLAUDE_CODE = Agent(
    heading="Claude Code",
    api="messages",
    answer=streams.messages_text(ANSWER),
    read_note=streams.messages_tool_call("Read", {"file_path": "note.txt"}),
    turn_id=lambda request: request.headers["x-claude-code-prompt-id"],
    client="claude-code",
    plain_command="claude -p 'When is low tide?'",
)
each_agent = pytest.mark.parametrize("agent", [CODEX, CLAUDE_CODE], ids=["codex", "claude_code"])


@pytest.fixture
def serve(start_backend: Callable[..., Backend], start_gauge: Callable[..., Gauge]) -> Callable[..., tuple]:
    """Starts a backend that gives `choose` the POSTs so far, and a proxy with a route, which makes it retry too."""

    def start(choose: Callable[[list[Received]], dict], port: int = page.PROXY_PORT) -> tuple[Backend, Gauge]:
        unknown = json_reply(404, {"error": {"message": "No such route."}})
        backend = start_backend(lambda request: choose(backend.received) if request.method == "POST" else unknown)
        config = f'[backends.a]\nurl = "{backend.url}"\n[[routes]]\nmodel = "*"\nbackends = ["a"]\n'
        return backend, start_gauge(config=config, port=port)

    return start


@each_agent
def test_an_outage_is_outlasted_and_its_retries_are_one_call(
    agent: Agent, home: Home, serve: Callable[..., tuple]
) -> None:
    backend, gauge = serve(lambda posts: BUSY if time.monotonic() < posts[0].at + OUTAGE_SECONDS else agent.answer)
    assert ANSWER in home.run(agent.command())

    def has_every_attempt(listed: dict) -> bool:
        return sum(len(record["attempts"]) for record in listed["requests"]) == len(backend.received)

    count = len(gauge.get_when("/api/v1/requests", has_every_attempt)["requests"])
    assert count >= 2, "the proxy's own retries hid the outage from the client"
    records = gauge.joined(count)
    assert [record["client_retry"] for record in records] == list(range(count))
    assert [record["outcome"] for record in records] == ["upstream_error"] * (count - 1) + ["ok"]
    assert records[-1]["caller_wait_ms"] >= OUTAGE_SECONDS * 1000

    task = gauge.task(agent.turn_id(backend.received[0]), lambda task: task["requests"] == count)
    assert (task["calls"], task["attempts"]) == (1, len(backend.received))


@each_agent
def test_a_turn_with_a_tool_is_one_task_of_two_calls(agent: Agent, home: Home, serve: Callable[..., tuple]) -> None:
    (home.project / "note.txt").write_text(NOTE)
    backend, gauge = serve(lambda posts: agent.read_note if len(posts) == 1 else agent.answer)
    assert ANSWER in home.run(agent.command())
    # The note can reach the backend only if the tool really ran.
    assert [NOTE.encode() in request.body for request in backend.received] == [False, True]

    task = gauge.task(agent.turn_id(backend.received[0]), lambda task: task["requests"] == 2)
    assert (task["task_source"], task["calls"]) == ("turn", 2)
    records = gauge.records(2)
    assert len(records) == 2
    for record in records:
        assert (record["api"], record["outcome"], record["client_retry"]) == (agent.api, "ok", 0)
        assert (record["input_tokens"], record["output_tokens"]) == (streams.INPUT_TOKENS, streams.OUTPUT_TOKENS)
        assert record["first_token_ms"] is not None


def test_codex_gives_up_its_websocket_after_one_probe(
    home: Home, serve: Callable[..., tuple], cleanup: ExitStack
) -> None:
    _, gauge = serve(lambda _: CODEX.answer, port=0)
    tap = cleanup.enter_context(Tap(page.PROXY_PORT, gauge.port))
    assert ANSWER in home.run(CODEX.command())

    probes = [each for each in tap.conversations if b"\r\nupgrade: websocket\r\n" in each.asked.lower()]
    assert [probe.answered.split()[1] for probe in probes] == [b"426"]
    # The probe must not show as a failed request.
    assert [record["outcome"] for record in gauge.records(1)] == ["ok"]


@pytest.mark.parametrize(
    ("agent", "failure", "outcome"),
    [
        pytest.param(CODEX, streams.responses_failure(), "stream_error", id="codex-failed"),
        pytest.param(CODEX, streams.cut_after_the_delta(CODEX.answer), "truncated", id="codex-cut"),
        pytest.param(CLAUDE_CODE, streams.cut_after_the_delta(CLAUDE_CODE.answer), "truncated", id="claude_code-cut"),
    ],
)
def test_a_resend_after_a_failure_inside_a_200_is_joined(
    agent: Agent, failure: dict, outcome: str, home: Home, serve: Callable[..., tuple]
) -> None:
    # Codex builds this request anew, and the keys of its `client_metadata` then come in another order.
    backend, gauge = serve(lambda posts: failure if len(posts) == 1 else agent.answer)
    assert ANSWER in home.run(agent.command())

    tries = [(record["status"], record["outcome"], record["client_retry"]) for record in gauge.joined(2)]
    assert tries == [(200, outcome, 0), (200, "ok", 1)]
    task = gauge.task(agent.turn_id(backend.received[0]), lambda task: task["requests"] == 2)
    assert task["calls"] == 1


def test_without_its_hints_claude_code_makes_a_task_of_the_session(home: Home, serve: Callable[..., tuple]) -> None:
    backend, gauge = serve(lambda _: CLAUDE_CODE.answer)
    assert ANSWER in home.run(CLAUDE_CODE.command().replace("export CLAUDE_CODE_GATEWAY_HINT_HEADERS=1\n", ""))

    (record,) = gauge.records(1)
    session = backend.received[0].headers["x-claude-code-session-id"]
    assert (record["task_source"], record["task_id"]) == ("session", session)


def exported(home: Home, kind: str) -> list[dict]:
    return [json.loads(line) for line in home.run(f"streamgauge export {kind}").splitlines()]


@each_agent
def test_run_wraps_the_agent_and_its_check_gives_the_verdict(
    agent: Agent, home: Home, start_backend: Callable[..., Backend]
) -> None:
    (home.project / "note.txt").write_text(NOTE)
    backend = start_backend(lambda _: agent.read_note if len(backend.received) % 2 else agent.answer)
    for task, expected in [("right", "noon"), ("wrong", "midnight")]:
        flags = f"--backend {backend.url} --task-id {task} --check 'grep -q {expected} answer.txt'"
        summary = home.run(f"streamgauge run {flags} -- {agent.plain_command} >answer.txt")
        assert f"streamgauge: task {task}: " in summary
        assert (home.project / "answer.txt").read_text().strip() == ANSWER
    assert [NOTE.encode() in request.body for request in backend.received] == [False, True] * 2

    tasks = [(task["id"], task["calls"], task["verdict"], task["verdict_source"]) for task in exported(home, "tasks")]
    assert tasks == [("right", 2, "success", "reported"), ("wrong", 2, "failure", "reported")]
    for record in exported(home, "requests"):
        assert (record["client"], record["outcome"], record["subagent"]) == (agent.client, "ok", None)
        assert f"/{record['client_version']} " in backend.received[0].headers["user-agent"]


def test_a_subagent_of_claude_code_is_named(home: Home, start_backend: Callable[..., Backend]) -> None:
    arguments = {"description": "Look", "prompt": "Find the tide table.", "subagent_type": "Explore"}
    delegate = streams.messages_tool_call("Agent", arguments)
    backend = start_backend(lambda _: delegate if len(backend.received) == 1 else CLAUDE_CODE.answer)
    assert "Explore (1)" in home.run(f"streamgauge run --backend {backend.url} -- {CLAUDE_CODE.plain_command}")

    first, *later = exported(home, "requests")
    (delegated,) = [record for record in later if record["subagent"]]
    ids = {request.headers.get("x-claude-code-agent-id") for request in backend.received}
    assert (delegated["subagent"], {first["subagent_id"], delegated["subagent_id"]}) == ("Explore", ids)


def test_a_subagent_of_codex_is_named_and_joins_its_parents_turn(home: Home, serve: Callable[..., tuple]) -> None:
    (home.project / "note.txt").write_text(NOTE)
    backend, gauge = serve(lambda _: CODEX.answer)
    home.run(CODEX.command().replace("'When is low tide?'", "review --uncommitted"))

    (record,) = gauge.records(1)
    told = json.loads(backend.received[0].headers["x-codex-turn-metadata"])
    assert (record["subagent"], record["subagent_id"]) == ("review", told["thread_id"])
    assert record["task_id"] == told["parent_turn_id"]
