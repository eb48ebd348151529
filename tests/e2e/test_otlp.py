"""Spans through `rotel`, an OTLP receiver that is not ours. It decodes them and sends them on to be looked at."""

import gzip
import socket
import sysconfig
from contextlib import suppress
from importlib.resources import files

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness import Backend, Process, chat_request, chat_stream, free_port, json_reply, wait_for

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Rotel(Process):
    def __init__(self, store: Backend) -> None:
        self.ports = {"grpc": free_port(), "http/protobuf": free_port()}
        options = {
            "otlp-grpc-endpoint": f"127.0.0.1:{self.ports['grpc']}",
            "otlp-http-endpoint": f"127.0.0.1:{self.ports['http/protobuf']}",
            "otlp-exporter-endpoint": store.url,
            "otlp-exporter-protocol": "http",
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        # It embeds the Python that it was installed for.
        env = {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}
        super().__init__([files("rotel") / "rotel-agent", "start", *flags], env=env)
        self.wait_until(lambda: all(map(is_open, self.ports.values())), 20, "rotel to listen")


def is_open(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def spans_in(store: Backend) -> list[Span]:
    exports = (ExportTraceServiceRequest.FromString(gzip.decompress(request.body)) for request in store.received)
    scopes = (scope for export in exports for part in export.resource_spans for scope in part.scope_spans)
    return sorted((span for scope in scopes for span in scope.spans), key=lambda span: span.name)


def attributes(span: Span) -> dict:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_rotel_takes_spans_with_the_right_parents_and_attributes(protocol, start_backend, start_gauge, cleanup):
    store = start_backend({"status": 200, "headers": {"content-type": "application/x-protobuf"}, "writes": []})
    rotel = cleanup.enter_context(Rotel(store))
    down, spare = start_backend(json_reply(503, {"error": {}})), start_backend(chat_stream([20, 40, 60], model="small"))
    config = f"""
        backends = {{ down.url = "{down.url}", spare.url = "{spare.url}" }}
        prices.small = {{ input = 2, output = 8 }}
        routes = [{{ model = "big", backends = ["down"], fallbacks = [{{ backend = "spare", model = "small" }}] }}]
    """
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{rotel.ports[protocol]}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }
    gauge = start_gauge(config=config, env=env)
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-01", "x-task-id": "t1", "x-task-type": "tides"}
    record = gauge.record(gauge.ask(chat_request("big"), headers=headers))
    gauge.verdict("t1", "success")

    wait_for(lambda: len(spans_in(store)) == 4, 20, "four spans")
    request, failed, served, task = spans = spans_in(store)
    assert [(span.name, span.kind, span.status.code) for span in spans] == [
        ("POST /v1/chat/completions", Span.SPAN_KIND_SERVER, Status.STATUS_CODE_UNSET),
        ("chat big", Span.SPAN_KIND_CLIENT, Status.STATUS_CODE_ERROR),
        ("chat small", Span.SPAN_KIND_CLIENT, Status.STATUS_CODE_UNSET),
        ("task tides", Span.SPAN_KIND_INTERNAL, Status.STATUS_CODE_UNSET),
    ]
    assert {span.trace_id.hex() for span in (request, failed, served)} == {TRACE}
    assert [span.parent_span_id for span in spans] == [bytes.fromhex(CALLER), request.span_id, request.span_id, b""]
    assert spare.received[0].headers["traceparent"] == f"00-{TRACE}-{served.span_id.hex()}-01"
    assert [(link.trace_id, link.span_id) for link in task.links] == [(request.trace_id, request.span_id)]

    for span, expected in [
        (request, {"streamgauge.first_token_ms": record["first_token_ms"], "streamgauge.task_id": "t1"}),
        (failed, {"error.type": "upstream_error", "http.response.status_code": 503, "server.port": down.port}),
        (served, {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small", "gen_ai.usage.output_tokens": 3}),
        (task, {"streamgauge.verdict": "success", "streamgauge.cost_usd": 0.000044, "streamgauge.task_id": "t1"}),
    ]:
        assert {key: attributes(span).get(key) for key in expected} == expected
    assert 'streamgauge_dropped_total{sink="spans"} 0\n' in gauge.get("/metrics")
