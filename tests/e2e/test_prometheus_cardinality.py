"""Names that never repeat, from a backend that takes any name, must not grow the page or the process."""

import json
import re
import socket
from collections import deque
from pathlib import Path

from harness import Process, chat_request, chat_stream, free_port, get

REQUESTS, CONNECTIONS, ROUNDS = 100_000, 8, 10


def start_nginx(folder: Path, port: int) -> Process:
    """A backend in Python would take most of the time."""
    stream = "".join(write["text"] for write in chat_stream([0, 0])["writes"])
    temporary = "".join(f"{kind}_temp_path temp;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; keepalive_requests 1000000; default_type text/event-stream; {temporary}
            server {{ listen 127.0.0.1:{port}; return 200 '{stream}'; }}
        }}
    """)
    nginx = Process(["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"])
    nginx.wait_until(lambda: get(f"http://127.0.0.1:{port}/"), 20, "nginx to listen")
    return nginx


def request(number: int) -> bytes:
    name = "real" if number % 1000 == 999 else f"junk-{number}"
    body = json.dumps(chat_request(name))
    head = f"host: localhost\r\nx-task-type: {name}\r\nx-task-labels: {name}={name}\r\ncontent-length: {len(body)}"
    return f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()


def send(port: int, numbers: range) -> None:
    waiting = deque()

    def take_answer() -> socket.socket:
        connection, answer = waiting.popleft(), b""
        while not answer.endswith(b"\r\n0\r\n\r\n" if b"chunked" in answer else b"[DONE]\n\n"):
            more = connection.recv(65536)
            assert more, answer
            answer += more
        assert answer.startswith(b"HTTP/1.1 200"), answer
        return connection

    for number in numbers:
        is_full = len(waiting) == CONNECTIONS
        waiting.append(take_answer() if is_full else socket.create_connection(("127.0.0.1", port), timeout=60))
        waiting[-1].sendall(request(number))
    while waiting:
        take_answer().close()


def total(page: str, series: str) -> float:
    return sum(float(line.split()[-1]) for line in page.splitlines() if line.startswith(series))


def test_distinct_names_leave_the_page_small_and_memory_flat(start_gauge, cleanup, tmp_path):
    port = free_port()
    cleanup.enter_context(start_nginx(tmp_path, port))
    gauge = start_gauge("--backend", f"http://127.0.0.1:{port}")
    memory, step = [], REQUESTS // ROUNDS
    for sent in range(0, REQUESTS, step):
        send(gauge.port, range(sent, sent + step))
        # Once a later request can be read, no backlog is in the figure.
        last = gauge.ask(chat_request("real")).headers["x-streamgauge-request-id"]
        gauge.get_when(f"/api/v1/requests/{last}", seconds=120)
        status = Path(f"/proc/{gauge.process.popen.pid}/status").read_text()
        memory.append(int(re.search(r"RssAnon:\s+(\d+) kB", status)[1]) / 1024)
    page = gauge.get("/metrics")
    print(f"/metrics has {len(page)} bytes; MiB after each round: {[round(size) for size in memory]}")

    assert len(page) < 5_000_000
    assert min(memory[-3:]) < max(memory[:3]) + 10
    assert total(page, "streamgauge_requests_total") == REQUESTS + ROUNDS
    assert total(page, "streamgauge_dropped_total") == 0
    assert total(page, 'streamgauge_requests_total{model="real"') >= REQUESTS / 1000
