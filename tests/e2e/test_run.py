"""`streamgauge run` under a real terminal and shell, and around real SDKs. test_agents.py wraps the coding agents."""

import json
import os
import pty
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import Backend, Home, chat_stream, streams

PATIENCE = 30

# It asks the model once for each line that is typed, and counts the interrupts that it has had.
INTERACTIVE = """
import os, signal, sys, urllib.request
interrupts = []
signal.signal(signal.SIGINT, lambda *_: interrupts.append(os.write(1, b"caught")))
print("terminal:", all(map(os.isatty, range(3))))
while (line := sys.stdin.readline().strip()) != "quit":
    if line == "pause":
        os.kill(os.getpid(), signal.SIGTSTP)
        continue
    body = b'{"model": "m", "stream": true, "messages": []}'
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as answer:
        answer.read()
        print("status", answer.status, "interrupts", len(interrupts))
sys.exit(5)
"""


class Terminal:
    """An interactive bash on a pseudo-terminal."""

    def __init__(self, folder: Path) -> None:
        self.unread = ""
        self.pid, self.descriptor = pty.fork()
        if self.pid == 0:
            # A test run in the background ignores these, and its children would inherit that.
            for number in signal.SIGINT, signal.SIGHUP, signal.SIGTSTP:
                signal.signal(number, signal.SIG_DFL)
            os.chdir(folder)
            os.execve("/bin/bash", ["bash", "--norc", "-i"], {"PATH": os.defpath, "TERM": "dumb", "HOME": str(folder)})

    def type(self, keys: str, then_expect: str) -> None:
        os.write(self.descriptor, keys.encode())
        deadline = time.monotonic() + PATIENCE
        while then_expect not in self.unread:
            assert time.monotonic() < deadline, f"no {then_expect!r} in {self.unread!r}"
            if select.select([self.descriptor], [], [], 0.1)[0]:
                self.unread += os.read(self.descriptor, 4096).decode()
        self.unread = self.unread.partition(then_expect)[2]


@pytest.fixture
def terminal(tmp_path: Path) -> Iterator[Terminal]:
    terminal = Terminal(tmp_path)
    yield terminal
    os.kill(terminal.pid, signal.SIGHUP)
    os.close(terminal.descriptor)
    os.waitpid(terminal.pid, 0)


def test_the_command_has_the_terminal_its_keys_and_job_control(
    terminal: Terminal, tmp_path: Path, start_backend: Callable[..., Backend]
) -> None:
    (tmp_path / "agent.py").write_text(INTERACTIVE)
    run = f"{os.environ['STREAMGAUGE_BIN']} run --backend {start_backend(chat_stream([0])).url} --task-id job --"
    terminal.type(f"{run} {sys.executable} agent.py\n", "terminal: True")
    terminal.type("\x03", "caught")
    terminal.type("ask\n", "status 200 interrupts 1")
    for stop in ["\x1a", "pause\n"]:
        terminal.type(stop, "Stopped")
        terminal.type("fg\n", "agent.py\r\n")
        terminal.type("ask\n", "status 200 interrupts 1")
    terminal.type("quit\n", "task job: failure (the command exited with 5)")
    terminal.type('echo "status=$?"\n', "status=5")

    # A shell leaves a loop only if its child died of the interrupt.
    terminal.type(f"for n in 1 2; do {run} sh -c 'echo round $((0 + '$n')); exec sleep 99'; done\n", "round 1")
    terminal.type("\x03", "no request came through")
    terminal.type('echo "status=$?"\n', "status=130")


SDKS = """
import anthropic, openai
question = {"model": "m", "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": "When?"}]}
list(openai.OpenAI().chat.completions.create(**question))
list(anthropic.Anthropic().messages.create(**question))
list(openai.AzureOpenAI(api_key="dummy", api_version="2024-10-21").chat.completions.create(**question))
"""


@pytest.mark.offline
def test_real_sdks_reach_the_backends_that_their_variables_named(
    home: Home, start_backend: Callable[..., Backend]
) -> None:
    chat, azure = start_backend(chat_stream([0])), start_backend(chat_stream([0]))
    messages = start_backend(streams.messages_text("Noon."))
    (home.project / "agent.py").write_text(SDKS)
    home.env |= {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{chat.port}/v1",
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{messages.port}",
        "AZURE_OPENAI_ENDPOINT": f"http://127.0.0.1:{azure.port}/",
    }
    assert "ok (3)" in home.run("streamgauge run -- python agent.py")

    assert [[request.path for request in backend.received] for backend in (chat, messages, azure)] == [
        ["/v1/chat/completions"],
        ["/v1/messages"],
        ["/openai/deployments/m/chat/completions?api-version=2024-10-21"],
    ]
    records = [json.loads(line) for line in home.run("streamgauge export requests").splitlines()]
    assert [record["client"] for record in records] == ["openai-python", "anthropic-python", "openai-python"]
    assert len({record["task_id"] for record in records}) == 1
