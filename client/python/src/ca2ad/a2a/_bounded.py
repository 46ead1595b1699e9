"""A limit on what a peer can make a caller hold. The SDK's transports have none."""

import re
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

import httpx

from ._wire import MAX_MESSAGE_BYTES

# A verdict at its limit, and room for the A2A around it.
MAX_RESPONSE_BYTES = MAX_MESSAGE_BYTES + (1 << 20)
EVENTS = "text/event-stream"
EVENT_END = re.compile(rb"\n\r?\n|\r\r")

# The SDK's transports show no response headers, so they are added to this list.
HEARD: ContextVar[list[tuple[str, str]] | None] = ContextVar("ca2ad.heard", default=None)


class Bounded(httpx.AsyncBaseTransport):
    """Sends through the user's own client, with its TLS, proxy, headers and authentication."""

    def __init__(self, carrier: Any) -> None:
        self.carrier = carrier

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        headers = {name: value for name, value in request.headers.items() if name not in ("user-agent", "connection")}
        # A compressed body would be inflated before it could be counted.
        headers["accept-encoding"] = "identity"
        onward = self.carrier.build_request(
            request.method, str(request.url), headers=headers, content=request.content, extensions=request.extensions
        )
        response = await self.carrier.send(onward, stream=True)
        if (heard := HEARD.get()) is not None:
            heard += response.headers.multi_items()
        kind = response.headers.get("content-type", "")
        # Anything else is read whole, whatever type it claims.
        events = response.is_success and request.headers["accept"] == kind.split(";")[0].strip().lower() == EVENTS
        return httpx.Response(response.status_code, headers={"content-type": kind}, stream=Body(response, events))


class Body(httpx.AsyncByteStream):
    """Counts a whole body, or each event of a stream."""

    def __init__(self, response: httpx.Response, events: bool) -> None:
        self.response, self.events = response, events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held, edge = 0, b""
        async for piece in self.response.aiter_raw():
            held += len(piece)
            if held > MAX_RESPONSE_BYTES:
                raise ValueError(f"the response is over the limit of {MAX_RESPONSE_BYTES} bytes")
            if self.events:
                *ended, rest = EVENT_END.split(edge + piece)
                held, edge = len(rest) if ended else held, rest[-2:]
            yield piece

    async def aclose(self) -> None:
        await self.response.aclose()
