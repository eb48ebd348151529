"""Writes each target's first corpus, from the project's own test data."""

import gzip
import json
import re
from pathlib import Path

HERE = Path(__file__).resolve().parent
# More than `dialect::all` has. Each case is tried in every dialect, and the fuzzer keeps what finds new paths.
DIALECTS = 48
STREAMED, STRIP_USAGE, REQUIRE_FINISH_REASON, GZIP, LINES_AS_EVENTS = 1, 2, 4, 16, 64
LENGTHS = bytes([0, 6, 90])


def write(target: str, name: str, content: bytes) -> None:
    (HERE / "corpus" / target).mkdir(parents=True, exist_ok=True)
    (HERE / "corpus" / target / name).write_bytes(content)


for path in (HERE.parent / "wire/cases").glob("*.json"):
    case = json.loads(path.read_text())
    request, writes = case["request"], case["response"]["writes"]
    body = b"".join(bytes.fromhex(one["hex"]) if "hex" in one else one.get("text", "").encode() for one in writes)
    is_whole = len(writes) == 1 and body.startswith(b"{")
    switches = STRIP_USAGE | REQUIRE_FINISH_REASON | (0 if is_whole else STREAMED)
    events = "\n".join(json.dumps(one["event"]) for one in writes if "event" in one).encode()
    framing = {b"[": "json_array", b"{": "lines", b"\0": "aws_events"}.get(body[:1], "sse")
    write(framing, path.stem, LENGTHS + body[:600])
    for dialect in range(DIALECTS):
        write("readers", f"{path.stem}.{dialect}", bytes([dialect, 0, switches]) + LENGTHS + body)
        if events:
            head = bytes([dialect, 0, switches | LINES_AS_EVENTS])
            write("readers", f"{path.stem}.{dialect}.events", head + LENGTHS + events)
    if path.stem.startswith("sse-"):
        write("readers", f"{path.stem}.gz", bytes([0, 0, switches | GZIP]) + LENGTHS + gzip.compress(body))
    write("paths", path.stem, request["path"].split("?")[0].encode())
    write("request", path.stem, json.dumps(request["body"] | {"user": 'a \\"long\\" one\\\\é\n' * 12}).encode())

write("http1", "chunked", b"\3HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3;x\r\nLow\r\n0\r\na: b\r\n\r\n")
write(
    "http1", "length", b"\0HTTP/1.1 100 -\r\n\r\nHTTP/1.0 200 OK\r\nconnection: close\r\ncontent-length: 3\r\n\r\nLow"
)

VERDICTS = {
    "plain.csv": 'task_id,verdict,reason,tenant\nt1,success,,acme\nt2,failure,"too slow, and wrong",acme\n',
    "titled.csv": "Run 7;;\r\n\r\nTask ID;Passed\r\nt1;yes\r\n;\r\nt2;0\r\n",
    "tabs.tsv": "t1\tpass\nt2\tFALSE\n",
    "run.json": '{"loss": NaN, "results": [{"task_id": "t1", "scores": ["C"]}], "resolved_ids": ["t1"]}',
    "junit.xml": '<testsuite><testcase classname="c" name="t&amp;1"><failure/></testcase></testsuite>',
    "lines.jsonl": '{"task_id": "t1", "verdict": "success"}\n\n{"task_id": 2, "verdict": false, "reason": "no"}\n',
}
for name, text in VERDICTS.items():
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]:
        write("verdict_file", f"{encoding}-{name}", text.encode(encoding))

# Two scrapes of every name that the reader mentions, for each engine.
names = sorted(set(re.findall(r'"([a-z]+_[a-z_]+)"', (HERE / "../../src/engines/page.rs").read_text())))
for prefix in ["vllm:", "sglang:", "llamacpp:", "tgi_", "trtllm_"]:
    for start in range(0, len(names), 10):
        lines = [f'{prefix}{name}{{method="prefill",tp_rank="0"}} @\n' for name in names[start : start + 14]]
        page = "# TYPE any gauge\n" + "".join(lines)
        write("engine_page", f"{prefix[:3]}{start}", f"{page.replace('@', '0.5')}\0{page.replace('@', '1e0')}".encode())
