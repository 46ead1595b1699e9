"""Has the daemon judge each request before the SDK reads it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._agent import AsyncAgent, decision_of
from .._payments import a2a_headers
from .._types import Admission, Plain, Refused
from ._fault import Fault, hiding_failures, raise_fault
from ._lease import DECISION, Lease
from ._payments import Inbound
from ._requests import parse, strip_reserved, write
from ._wire import MAX_MESSAGE_BYTES, PROFILE, SENDS

BODY_SECONDS = 30


@dataclass
class Gate:
    """Stands before one route of the SDK."""

    agent: AsyncAgent
    capabilities: list[str]
    jsonrpc: bool
    sends: bool
    """Under JSON-RPC the method decides this instead."""
    sealed: ASGIApp
    plain: ASGIApp | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        document: dict[str, Any] = {}
        try:
            body = await read_body(request)
            if body or self.jsonrpc:
                document = read_document(body, self.jsonrpc)
            sends = document.get("method") in SENDS if self.jsonrpc else self.sends
            decision, echo = await self.judge(request, body if sends else None)
            if not (app := self.plain if isinstance(decision, Plain) else self.sealed):
                raise Fault(
                    f"this agent serves only calls that use cA2A ({PROFILE})", -32008, "EXTENSION_SUPPORT_REQUIRED"
                )
            if sends and isinstance(decision, Plain):
                await Inbound(self.agent, body, request.headers.items()).check()
        except Fault as fault:
            return await fault.response(self.jsonrpc, document.get("id"))(scope, receive, send)
        except ClientDisconnect:
            return

        # An executor may have been written for the gateway, which vouches for these headers.
        scope = {**scope, "headers": [header for header in scope["headers"] if not header[0].startswith(b"ca2a-")]}
        if isinstance(decision, Plain) and strip_reserved(document):
            body = write(document)
        outcome = Lease(self.agent, decision, request.headers.items()) if isinstance(decision, Admission) else decision
        token = DECISION.set(outcome)
        try:
            await app(scope, replaying(body, receive), echoing(echo, send))
        finally:
            DECISION.reset(token)
            if isinstance(outcome, Lease):
                outcome.drop()

    async def judge(self, request: Request, send: bytes | None) -> tuple[Admission | Refused | Plain, Any]:
        """The decision, and the headers to echo."""
        headers = a2a_headers(request.headers)
        with hiding_failures("admit calls"):
            if send is None:
                answer = await self.agent._ask("Negotiate", headers=headers)
                fault = answer.error
            else:
                answer = await self.agent._admit(send, "a2a", self.capabilities, a2a={"headers": headers})
                fault = answer.refused.a2a_error
            raise_fault(fault)
            return Plain() if send is None else decision_of(answer), answer.negotiated.echo


async def read_body(request: Request) -> bytes:
    body = bytearray()
    with suppress(TimeoutError):
        async with asyncio.timeout(BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_MESSAGE_BYTES:
                    raise Fault(f"the request is over the limit of {MAX_MESSAGE_BYTES} bytes")
            return bytes(body)
    raise Fault(f"the request did not arrive within {BODY_SECONDS} s")


def read_document(body: bytes, jsonrpc: bool) -> dict[str, Any]:
    if not isinstance(document := parse(body), dict):
        raise Fault("the request is not one JSON object")
    # The daemon would check the call in it, and the SDK would read the message beside that.
    if not jsonrpc and document.keys() & {"jsonrpc", "method", "params"}:
        raise Fault("this path serves HTTP+JSON, not JSON-RPC")
    return document


def replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def echoing(echo: Any, send: Send) -> Send:
    async def add(message: Message) -> None:
        if message["type"] == "http.response.start":
            lines = [(header.name.lower().encode(), header.value.encode()) for header in echo]
            message = {**message, "headers": [*message["headers"], *lines]}
        await send(message)

    return add
