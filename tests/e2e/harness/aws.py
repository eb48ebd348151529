"""Bedrock's binary event streams, as scripts for `Backend`."""

import base64
import json
import struct
import zlib


def message(headers: dict[str, str], payload: bytes) -> bytes:
    fields = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", len(fields) + len(payload) + 16, len(fields))
    checked = lengths + struct.pack(">I", zlib.crc32(lengths)) + fields + payload
    return checked + struct.pack(">I", zlib.crc32(checked))


def event(name: str, fields: dict) -> bytes:
    """An event, or an exception if its name says so."""
    kind = "exception" if name.endswith("Exception") else "event"
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    return message(headers, json.dumps(fields).encode())


def chunk(inner: dict) -> bytes:
    """One of a model's own events, as Invoke wraps it."""
    return event("chunk", {"bytes": base64.b64encode(json.dumps(inner).encode()).decode(), "p": "abcd"})


def stream(messages: list[bytes]) -> dict:
    writes = [{"at_ms": 0, "hex": one.hex()} for one in messages]
    return {"status": 200, "headers": {"content-type": "application/vnd.amazon.eventstream"}, "writes": writes}
