"""The names and metadata of sealed A2A, as docs/sealed-a2a.md gives them."""

import base64
import re

from google.protobuf.struct_pb2 import Struct

from .._types import Verdict

PROFILE = "https://agentrust-io.com/extensions/ca2a/v0.1"
EXTENSION = "urn:ca2ad:a2a:v1"
REQUEST, VERDICT, STATUS, CHUNK = (f"{EXTENSION}/{name}" for name in ("request", "verdict", "status", "chunk"))
TOLD_MANDATES = f"{EXTENSION}/mandates"

CARD_PATH = "/.well-known/agent-card.json"
CHANNEL_PATH = "/.well-known/ca2a/channel"
JSONRPC, HTTP_JSON = "JSONRPC", "HTTP+JSON"

SENDS = ("SendMessage", "SendStreamingMessage", "message/send", "message/stream")
STREAMS = ("SendStreamingMessage", "SubscribeToTask", "message/stream", "tasks/resubscribe")

MAX_MESSAGE_BYTES = 6 << 20
MAX_PAYLOAD_BYTES = 4 << 20


def version_of(method: object) -> str:
    return "0.3" if "/" in str(method) else "1.0"


def write_verdict(verdict: Verdict) -> dict[str, str]:
    return {VERDICT: verdict.body.decode(), STATUS: str(verdict.http_status)}


def read_verdict(metadata: Struct) -> Verdict:
    status, body = text(metadata, STATUS), text(metadata, VERDICT)
    if not (body and re.fullmatch("[1-5][0-9][0-9]", status)):
        raise ValueError("the response has no cA2A verdict")
    return Verdict(int(status), body.encode())


def write_chunk(chunk: bytes) -> dict[str, str]:
    return {CHUNK: base64.urlsafe_b64encode(chunk).rstrip(b"=").decode()}


def read_chunk(metadata: Struct) -> bytes | None:
    """`None` if there is none. One in another spelling is empty, and so does not open."""
    if not (spelling := text(metadata, CHUNK)):
        return None
    try:
        chunk = base64.urlsafe_b64decode(spelling + "==")
    except ValueError:
        return b""
    return chunk if write_chunk(chunk)[CHUNK] == spelling else b""


def text(metadata: Struct, key: str) -> str:
    return metadata.fields[key].string_value if key in metadata.fields else ""
