"""A name whose addresses come and go, as a headless service's do. nss_wrapper gives the proxy its own hosts file."""

import json
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import chat_request, free_port, wait_for

ANSWER = {"choices": [{"index": 0, "message": {"content": "Low tide."}, "finish_reason": "stop"}]}


class Pod(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("x-pod", self.server.server_address[0])
        self.send_header("content-length", len(json.dumps(ANSWER)))
        self.end_headers()
        self.wfile.write(json.dumps(ANSWER).encode())

    def log_message(self, *_):
        pass


def test_every_address_is_balanced_and_charged_on_its_own_and_a_lost_one_fails_nothing(start_gauge, cleanup, tmp_path):
    port, hosts = free_port(), tmp_path / "hosts"
    one, two, dead = "127.0.0.11", "127.0.0.12", "127.0.0.13"
    for address in (one, two):
        pod = cleanup.enter_context(ThreadingHTTPServer((address, port), Pod))
        threading.Thread(target=pod.serve_forever, daemon=True).start()
        cleanup.callback(pod.shutdown)
    cleanup.enter_context(socket.socket()).bind((dead, port))

    def publish(*addresses):
        # nss_wrapper notices a change by the file's time in whole seconds.
        stamp = hosts.stat().st_mtime + 2 if hosts.exists() else time.time()
        draft = tmp_path / "draft"
        draft.write_text("".join(f"{address} pods.test\n" for address in addresses))
        os.utime(draft, (stamp, stamp))
        draft.replace(hosts)

    def pods_that_answer():
        answers = [gauge.ask(chat_request(stream=False)) for _ in range(6)]
        assert [answer.status for answer in answers] == [200] * 6
        return {answer.headers["x-pod"] for answer in answers}

    publish(one)
    config = f"""[backends.pods]
        url = "http://pods.test:{port}"
        discover = "dns"
        discover_interval = "1s"
        hourly_usd = 3600
    """
    gauge = start_gauge(config=config, env={"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTS": str(hosts)})
    assert pods_that_answer() == {one}
    publish(one, two, dead)
    wait_for(lambda: pods_that_answer() == {one, two} and "ejected" in gauge.log(), 20, "the new pods")
    publish(two)
    wait_for(lambda: pods_that_answer() == {two}, 20, "the first pod to go")

    gauge.stop()
    attempts = list(map(json.loads, gauge.run("export", "attempts").splitlines()))
    charged = {attempt["instance"] for attempt in attempts if float(attempt["cost_usd"]) > 0}
    assert charged >= {f"{one}:{port}", f"{two}:{port}"}
