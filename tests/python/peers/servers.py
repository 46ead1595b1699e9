"""Servers on loopback ports: ASGI apps, the gateway, and a proxy that records or tampers with what passes."""

import re
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
import uvicorn
from starlette.types import ASGIApp

from .daemon import PATIENCE_SECONDS, Daemon, Json

T = TypeVar("T")


def eventually(probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return found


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


@contextmanager
def asgi(app: ASGIApp) -> Iterator[str]:
    """Yields the app's URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def process(command: list[str | Path], log: Path, ready: str, **options: Any) -> Iterator[re.Match[str]]:
    """Runs a server, and yields the match once its output has `ready`."""
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as server:

        def started() -> re.Match[str] | None:
            assert server.poll() is None, f"{command} exited:\n{log.read_text()}"
            return re.search(ready, log.read_text())

        try:
            yield eventually(started)
        finally:
            server.terminate()


@contextmanager
def gateway(daemon: Daemon, backend: str, route: Json, plain: str = "refuse") -> Iterator[str]:
    """Yields the URL of a ca2a-gateway that serves the daemon's agent."""
    config = daemon.folder / "gateway.toml"
    settings = {"listen": "127.0.0.1:0", "backend": backend, "plain": plain, "socket": "ca2ad.sock"}
    config.write_text(tomli_w.dumps(settings | {"routes": [{"jsonrpc": "/"} | route]}))
    command: list[str | Path] = ["ca2a-gateway", "--config", config]
    with process(command, daemon.folder / "gateway.log", r"listening on (http://[0-9.]+:[0-9]+)\s") as listening:
        yield listening[1]


@dataclass
class Exchange:
    path: str
    headers: dict[str, str]
    request: bytes
    response_headers: dict[str, str]
    response: bytes = b""


class Proxy(ThreadingHTTPServer):
    """Someone on the path. With `tamper` it holds each response back, and sends what that makes of it."""

    def __init__(self, upstream: str = "") -> None:
        super().__init__(("127.0.0.1", 0), Forwarding)
        self.url, self.upstream = f"http://127.0.0.1:{self.server_port}", upstream
        self.exchanges: list[Exchange] = []
        self.tamper: Callable[[Exchange], bytes] | None = None
        self.deactivate = ""
        """An extension to take out of each request's header."""

    @property
    def posts(self) -> list[Exchange]:
        return [exchange for exchange in self.exchanges if exchange.request]


class Forwarding(BaseHTTPRequestHandler):
    server: Proxy

    def forward(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        if self.server.deactivate and "a2a-extensions" in headers:
            kept = [uri for uri in headers["a2a-extensions"].split(",") if uri != self.server.deactivate]
            headers["a2a-extensions"] = ",".join(kept)
        with closing(HTTPConnection(self.server.upstream.removeprefix("http://"), timeout=PATIENCE_SECONDS)) as link:
            link.request(self.command, self.path, body or None, headers)
            response, tamper = link.getresponse(), self.server.tamper
            exchange = Exchange(
                self.path, headers, body, {name.lower(): value for name, value in response.getheaders()}
            )
            self.server.exchanges.append(exchange)
            self.send_response_only(response.status)
            for name, value in exchange.response_headers.items():
                if name not in ("connection", "content-length", "transfer-encoding"):
                    self.send_header(name, value)
            with suppress(ConnectionError):
                self.end_headers()
                while piece := response.read1():
                    exchange.response += piece
                    if not tamper:
                        self.wfile.write(piece)
                if tamper:
                    self.wfile.write(tamper(exchange))

    do_GET = do_POST = forward
