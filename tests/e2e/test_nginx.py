"""streamgauge behind nginx."""

from harness import ask, chat_request, chat_stream
from harness.nginx import nginx


def test_tokens_come_one_by_one_through_nginx_with_its_default_buffering(start_backend, start_gauge, cleanup):
    gauge = start_gauge("--backend", start_backend(chat_stream([0, 600, 1200])).url)
    port = cleanup.enter_context(nginx(f"location / {{ proxy_pass {gauge.url}; }}"))
    answer = ask(port, chat_request())
    first, second, third = (answer.ms_until(f" w{index}") for index in range(3))
    assert answer.ended_cleanly
    assert second - first > 300 and third - second > 300
    assert gauge.record(answer)["outcome"] == "ok"
