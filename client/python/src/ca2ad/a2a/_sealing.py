"""Turns each JSON-RPC request that the SDK would post into a cA2A call, and the opened reply into its response."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from uuid import uuid4

import httpx
from a2a.client import ClientCallContext
from a2a.client.transports.base import ClientTransport
from a2a.extensions.common import get_requested_extensions
from a2a.types import Message, SendMessageRequest, StreamResponse
from google.protobuf.json_format import Parse

from .. import errors
from .._agent import AsyncAgent, after_sending
from .._types import Call, Task, Verdict
from ._bounded import HEARD
from ._payments import Outbound, has_payments, raise_refusal
from ._wire import CHANNEL_PATH, EXTENSION, PROFILE, REQUEST, STREAMS, read_chunk, read_verdict, version_of

# These describe the inner request. Any others, such as Authorization, go on the outer one.
INNER_HEADERS = {"accept", "accept-encoding", "a2a-version", "content-length", "content-type", "host"}


@dataclass
class Sealing(httpx.AsyncBaseTransport):
    agent: AsyncAgent
    peer: str
    verified_card: bytes
    task: Task
    url: str
    http: httpx.AsyncClient
    outer: ClientTransport
    owned: AsyncExitStack

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        method = json.loads(request.content)["method"]
        streamed = method in STREAMS
        message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": "sealed with cA2A"}]}
        payload = b'{"%s":%s}' % (REQUEST.encode(), request.content)
        task = replace(self.task, payload=payload, message=json.dumps(message).encode(), streamed=streamed)

        outbound = await self.clear(request, method) if await has_payments(self.agent) else None
        exchange = Exchange(self, outer_context(request, outbound), streamed, outbound)
        peer = await self.agent._appraise(self.peer, exchange, self.verified_card)
        if peer.identity is None:
            await self.agent.release(peer)
            raise errors.ExtensionRequired(f"the offer of the peer {self.peer!r} is unsigned, so it can seal no reply")
        try:
            accepted = await self.agent._send(peer, task, exchange)
        except BaseException:
            await exchange.aclose()
            raise
        if streamed and accepted.reply is None:
            events = Events(self.agent, accepted.call, exchange)
            return httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=events)
        await exchange.aclose()
        if not accepted.reply:
            with after_sending(accepted.call):
                raise errors.ReplyTruncated("the peer accepted the call, but its reply is missing")
        await exchange.check(accepted.call, accepted.reply)
        return httpx.Response(200, headers={"content-type": "application/json"}, content=accepted.reply)

    async def clear(self, request: httpx.Request, method: str) -> Outbound:
        headers = {"a2a-version": version_of(method)}
        cleared = await self.agent.check_send(self.peer, request.content, headers, card=self.verified_card)
        return Outbound(self.agent, self.peer, self.verified_card, method, headers, cleared)

    async def aclose(self) -> None:
        await self.owned.aclose()


def outer_context(inner: httpx.Request, outbound: Outbound | None) -> ClientCallContext:
    headers = {name: value for name, value in inner.headers.items() if name not in INNER_HEADERS}
    requested = get_requested_extensions([headers.pop(name, "") for name in ("a2a-extensions", "x-a2a-extensions")])
    if outbound:
        requested.add(outbound.cleared.uri)
    headers["A2A-Extensions"] = ",".join([PROFILE, EXTENSION, *sorted(requested - {PROFILE, EXTENSION})])
    return ClientCallContext(service_parameters=headers, timeout=inner.extensions["timeout"]["read"])


@dataclass
class Exchange:
    """The outer requests of one call. Anyone on the path can write their answers, errors included."""

    sealing: Sealing
    context: ClientCallContext
    streamed: bool
    outbound: Outbound | None
    events: AsyncGenerator[StreamResponse] | None = None

    async def fetch_offer(self, nonce: str) -> bytes:
        url = httpx.URL(self.sealing.url).join(CHANNEL_PATH)
        return (await self.sealing.http.get(url, params={"nonce": nonce})).raise_for_status().content

    async def send(self, request: bytes) -> Verdict:
        outer, send = self.sealing.outer, SendMessageRequest(message=Parse(request, Message()))
        if self.streamed:
            self.events = outer.send_message_streaming(send, context=self.context)
        token = HEARD.set(self.outbound.response_headers if self.outbound else None)
        try:
            first = await (anext(self.events) if self.events else outer.send_message(send, context=self.context))
        finally:
            HEARD.reset(token)
        return read_verdict((first.message if first.HasField("message") else first.task.status.message).metadata)

    async def check(self, call: Call, reply: bytes) -> None:
        """Runs on each opened reply before the SDK reads it."""
        raise_refusal(reply)
        if self.outbound:
            with after_sending(call):
                await self.outbound.check(reply)

    async def next_chunk(self) -> bytes:
        assert self.events
        try:
            async for event in self.events:
                if (chunk := read_chunk(event.status_update.metadata)) is not None:
                    return chunk
        except Exception as cause:
            raise errors.ReplyTruncated("the stream failed before its last chunk") from cause
        raise errors.ReplyTruncated("the stream ended before its last chunk")

    async def aclose(self) -> None:
        if self.events:
            await self.events.aclose()


@dataclass
class Events(httpx.AsyncByteStream):
    """The opened chunks, as the event stream that the SDK expects."""

    agent: AsyncAgent
    call: Call
    exchange: Exchange
    complete: bool = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while not self.complete:
            with after_sending(self.call):
                chunk = await self.agent.open_chunk(self.call, await self.exchange.next_chunk())
            self.complete = chunk.last
            if chunk.plaintext:
                await self.exchange.check(self.call, chunk.plaintext)
                yield b"data: %s\n\n" % b" ".join(chunk.plaintext.splitlines())

    async def aclose(self) -> None:
        if not self.complete:
            self.agent._release_soon(self.call.call)
        await self.exchange.aclose()
