"""streamgauge behind nginx."""

import socket

from harness import Process, ask, chat_request, chat_stream, free_port

NGINX = """daemon off; pid {folder}/pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy; fastcgi_temp_path {folder}/fastcgi;
  uwsgi_temp_path {folder}/uwsgi; scgi_temp_path {folder}/scgi;
  server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; }} }}
}}
"""


def test_tokens_come_one_by_one_through_nginx_with_its_default_buffering(start_backend, start_gauge, cleanup, tmp_path):
    gauge = start_gauge("--backend", start_backend(chat_stream([0, 600, 1200])).url)
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(folder=tmp_path, port=port, upstream=gauge.url))
    nginx = cleanup.enter_context(Process(["nginx", "-c", tmp_path / "nginx.conf"]))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    nginx.wait_until(is_listening, 20, "nginx to listen")
    answer = ask(port, chat_request())
    first, second, third = (answer.ms_until(f" w{index}") for index in range(3))
    assert answer.ended_cleanly
    assert second - first > 300 and third - second > 300
    assert gauge.record(answer)["outcome"] == "ok"
