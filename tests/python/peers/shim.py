"""Carries the reference's HTTP to and from a daemon. It moves bytes and decides nothing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlsplit
from urllib.request import Request, urlopen

from ca2ad.v1.types_pb2 import BINDING_REFERENCE, BINDING_REFERENCE_AUTHENTICATED

from .daemon import PATIENCE_SECONDS, Daemon

CHANNEL_PATH = "/.well-known/ca2a/channel"
TASK_PATHS = {BINDING_REFERENCE: "/ca2a/task", BINDING_REFERENCE_AUTHENTICATED: "/ca2a/task/authenticated"}
FACTS = {"model_provider": "example", "model_id": "model-1", "data_class": "confidential"}


@dataclass
class Exchange:
    """One task as our callee saw it."""

    path: str
    request: bytes
    response: Any


class Callee(HTTPServer):
    """Serves a daemon's agent at the reference's endpoints."""

    def __init__(self, daemon: Daemon) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.daemon = daemon
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.exchanges: list[Exchange] = []


class Handler(BaseHTTPRequestHandler):
    server: Callee

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path != CHANNEL_PATH:
            return self.send_error(404)
        [nonce] = parse_qs(url.query)["nonce"]
        self.answer(200, self.server.daemon.call("Offer", nonce=nonce).offer)

    def do_POST(self) -> None:
        [binding] = [binding for binding, path in TASK_PATHS.items() if path == self.path]
        request = self.rfile.read(int(self.headers["Content-Length"]))
        response = self.server.daemon.call("Admit", binding=binding, message=request)
        self.server.exchanges.append(Exchange(self.path, request, response))
        verdict = getattr(response, response.WhichOneof("decision")).verdict
        self.answer(verdict.http_status, verdict.body)

    def answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(server: HTTPServer) -> Iterator[None]:
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


def http(url: str, body: bytes | None = None) -> tuple[int, bytes]:
    """A GET, or a POST if there is a body."""
    try:
        with urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=PATIENCE_SECONDS) as response:
            return response.status, response.read()
    except HTTPError as error:
        with error:
            return error.code, error.read()


def appraise(daemon: Daemon, peer_name: str, url: str) -> Any:
    handshake = daemon.call("StartHandshake", peer_name=peer_name)
    _, offer = http(f"{url}{CHANNEL_PATH}?nonce={handshake.nonce}")
    return daemon.call("AppraiseOffer", handshake=handshake.handshake, offer=offer)


@dataclass
class SentCall:
    """A call of our caller that the peer has answered."""

    daemon: Daemon
    prepared: Any
    status: int
    body: bytes

    def finish(self) -> Any:
        verdict = {"http_status": self.status, "body": self.body}
        return self.daemon.call("FinishCall", call=self.prepared.call, verdict=verdict)


def send(daemon: Daemon, peer_name: str, url: str, *, authenticated: bool = False, **call: Any) -> SentCall:
    """Appraises the peer, and posts it what PrepareCall makes of the fields in `call`."""
    binding = BINDING_REFERENCE_AUTHENTICATED if authenticated else BINDING_REFERENCE
    peer = appraise(daemon, peer_name, url).peer
    prepared = daemon.call("PrepareCall", peer=peer, binding=binding, **{"trace": FACTS, **call})
    return SentCall(daemon, prepared, *http(url + TASK_PATHS[binding], prepared.message))
