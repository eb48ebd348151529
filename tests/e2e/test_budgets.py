"""Budgets on replicas that share PostgreSQL, and what real clients make of a spent one."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import openai
import pytest

from harness import chat_request, chat_stream, json_reply, page, wait_for
from postgres import postgres_fixture  # noqa: F401
from test_agents import NOTE, each_agent
from test_sdk import MESSAGES, chat, openai_client
from traffic import scorecard

CLIENTS = 50
LIMIT = 150
ANSWER_MS = 1000


def dollar_a_request(url: str, budget: str) -> str:
    """A stream of two tokens costs a dollar, and a request with `max_tokens=2` reserves as much."""
    return f'[backends.a]\nurl = "{url}"\n[prices."*"]\ninput = 0\noutput = 500000\n[[budgets]]\n{budget}\n'


def spent(gauge) -> Decimal:
    return Decimal(json.loads(gauge.get("/api/v1/budgets"))["budgets"][0]["spent_usd"])


@pytest.mark.parametrize("per", ['per = "task"', 'per = "all"\nperiod = "month"'], ids=["task", "month"])
def test_fifty_clients_on_two_replicas_stay_within_the_bound(per, postgres, start_backend, start_gauge):
    backend = start_backend(chat_stream([0, ANSWER_MS]))
    config, ledger = dollar_a_request(backend.url, f"{per}\nusd = {LIMIT}"), postgres.new_database()
    gauges = [start_gauge(config=config, ledger=ledger) for _ in range(2)]

    def run_away(client: int) -> int:
        for count in range(1, LIMIT):
            answer = gauges[client % 2].ask(chat_request(max_tokens=2), headers={"x-task-id": "runaway"})
            if answer.status != 200:
                assert answer.status == 429
                return count
        raise AssertionError("it was never refused")

    with ThreadPoolExecutor(CLIENTS) as pool:
        requests = sum(pool.map(run_away, range(CLIENTS)))
    print(f"${len(backend.received)} was spent of ${LIMIT}")
    # The other replica has 25 clients. Each can have one request in flight, and one that has not been read yet.
    assert LIMIT <= len(backend.received) < LIMIT + 1 + CLIENTS

    gauges[0].get_when("/api/v1/scorecard", lambda card: card["total"]["requests"] == requests)
    reported = Decimal(scorecard(gauges[0])["cost_usd"])
    assert reported == len(backend.received)
    wait_for(lambda: [spent(gauge) for gauge in gauges] == [reported] * 2, 5, "both replicas to agree with the report")


def test_a_conversation_that_alternates_between_replicas_is_stopped(postgres, start_backend, start_gauge):
    def call_a_tool(_) -> dict:
        call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        choice = {"index": 0, "message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": 5, "completion_tokens": 2}
        return json_reply(200, {"model": "m", "choices": [choice], "usage": usage}) | {"head_at_ms": 300}

    backend = start_backend(call_a_tool)
    config, ledger = dollar_a_request(backend.url, 'per = "task"\nusd = 12'), postgres.new_database()
    gauges = [start_gauge(config=config, ledger=ledger) for _ in range(2)]
    messages = list(MESSAGES)
    for step in range(30):
        answer = gauges[step % 2].ask({"model": "m", "messages": messages})
        if answer.status != 200:
            break
        message = json.loads(answer.body)["choices"][0]["message"]
        messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Nothing."}]
    print(f"${len(backend.received)} was spent of $12")
    assert answer.status == 429
    assert 12 <= len(backend.received) <= 17


def test_a_budget_holds_and_says_so_while_the_ledger_is_down(postgres, start_backend, start_gauge):
    config = dollar_a_request(start_backend(chat_stream([0, 0])).url, 'per = "all"\nperiod = "month"\nusd = 4')
    gauge = start_gauge(config=config, ledger=postgres.new_database())
    gauge.record(gauge.ask(chat_request()))
    postgres.stop()
    try:
        assert [gauge.ask(chat_request()).status for _ in range(5)] == [200, 200, 200, 429, 429]
        gauge.get_when("/api/v1/budgets", lambda page: page["stale"])
        assert "streamgauge_budgets_stale 1" in gauge.get("/metrics")
        assert "budgets cannot read the ledger" in gauge.log()
    finally:
        postgres.start()
    gauge.records(6)
    gauge.get_when("/api/v1/budgets", lambda page: not page["stale"])
    wait_for(lambda: spent(gauge) == 4, 5, "the spool's spend to count once")


def test_the_sdks_raise_their_usual_error_without_retrying(start_backend, start_gauge):
    budget = 'name = "frozen"\nper = "all"\nperiod = "day"\nusd = 0'
    gauge = start_gauge(config=dollar_a_request(start_backend(chat_stream()).url, budget))
    with pytest.raises(openai.RateLimitError, match="the budget `frozen` is spent") as raised:
        chat(openai_client(gauge))
    assert raised.value.code == "insufficient_quota"

    http = anthropic.DefaultHttpxClient(trust_env=False)
    client = anthropic.Anthropic(base_url=gauge.url, api_key="unused", http_client=http)
    with pytest.raises(anthropic.RateLimitError, match="the budget `frozen` is spent"):
        client.messages.create(model="m", messages=MESSAGES, max_tokens=1)
    assert [(record["outcome"], record["api"]) for record in gauge.records(2)] == [
        ("over_budget", "chat"),
        ("over_budget", "messages"),
    ]


@pytest.mark.offline
@each_agent
def test_an_agent_in_a_loop_stops_and_shows_the_message(agent, home, start_backend, start_gauge):
    (home.project / "note.txt").write_text(NOTE)
    unknown = json_reply(404, {"error": {"message": "No such route."}})
    backend = start_backend(lambda request: agent.read_note if request.method == "POST" else unknown)
    # Each answer has 7 tokens, and so costs $3.50.
    config = dollar_a_request(backend.url, 'name = "one-turn"\nper = "task"\nusd = 5')
    gauge = start_gauge(config=config, port=page.PROXY_PORT)
    with home.start(agent.command()) as process:
        code = process.popen.wait(60)
        output = process.log()
    assert code != 0, output
    assert "the budget `one-turn` is spent: $7 of $5" in output
    assert [record["outcome"] for record in gauge.records(3)] == ["ok", "ok", "over_budget"]
