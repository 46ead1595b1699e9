"""Has the daemon judge each request before the SDK reads it."""

import asyncio
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import errors
from .._agent import AsyncAgent, decision_of
from .._types import Admission, Plain, Refused
from ._lease import DECISION, Lease
from ._wire import MAX_MESSAGE_BYTES, PROFILE, SENDS

BODY_SECONDS = 30
NEGOTIATED_HEADERS = ("a2a-version", "a2a-extensions", "x-a2a-extensions")
DOMAIN = "a2a-protocol.org"
GRPC_STATUSES = {-32008: "FAILED_PRECONDITION", -32009: "FAILED_PRECONDITION", -32603: "INTERNAL"}

logger = logging.getLogger("ca2ad")


@dataclass
class Fault(Exception):
    """A2A's own error. The SDK's 0.3 layer could not write all of them."""

    message: str
    code: int = -32600
    reason: str = "INVALID_REQUEST"
    http_status: int = 400

    def response(self, jsonrpc: bool, request_id: object) -> Response:
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": self.reason, "domain": DOMAIN}]
        if jsonrpc:
            error = {"code": self.code, "message": self.message, "data": details}
            body = {"jsonrpc": "2.0", "id": request_id if type(request_id) in (int, str) else None, "error": error}
        else:
            status = GRPC_STATUSES.get(self.code, "INVALID_ARGUMENT")
            body = {"error": {"code": self.http_status, "status": status, "message": self.message, "details": details}}
        return Response(json.dumps(body), 200 if jsonrpc else self.http_status, media_type="application/json")


@dataclass
class Gate:
    agent: AsyncAgent
    capabilities: list[str]
    jsonrpc: bool
    sealed: ASGIApp
    plain: ASGIApp | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        call: dict[str, Any] = {}
        try:
            body = await read_body(request)
            if self.jsonrpc:
                call = read_call(body)
                sends = call.get("method") in SENDS
            else:
                sends = request.method == "POST" and scope["path"].endswith(("/message:send", "/message:stream"))
            decision, echo = await self.judge(request, body if sends else None)
            if not (app := self.plain if isinstance(decision, Plain) else self.sealed):
                raise Fault(
                    f"this agent serves only calls that use cA2A ({PROFILE})", -32008, "EXTENSION_SUPPORT_REQUIRED"
                )
        except Fault as fault:
            return await fault.response(self.jsonrpc, call.get("id"))(scope, receive, send)
        except ClientDisconnect:
            return

        # An executor may have been written for the gateway, which vouches for this header.
        scope = {**scope, "headers": [header for header in scope["headers"] if header[0] != b"ca2a-caller"]}
        outcome = Lease(self.agent, decision) if isinstance(decision, Admission) else decision
        token = DECISION.set(outcome)
        try:
            await app(scope, replaying(body, receive), echoing(echo, send))
        finally:
            DECISION.reset(token)
            if isinstance(outcome, Lease):
                outcome.drop()

    async def judge(self, request: Request, send: bytes | None) -> tuple[Admission | Refused | Plain, Any]:
        """The decision, and the headers to echo."""
        headers = [
            {"name": name, "value": value} for name, value in request.headers.items() if name in NEGOTIATED_HEADERS
        ]
        try:
            if send is None:
                answer = await self.agent._ask("Negotiate", headers=headers)
                fault = answer.error
            else:
                answer = await self.agent._admit(send, "a2a", self.capabilities, a2a={"headers": headers})
                fault = answer.refused.a2a_error
            if fault.code:
                raise Fault(fault.message, fault.code, fault.reason, fault.http_status)
            return Plain() if send is None else decision_of(answer), answer.negotiated.echo
        except errors.Error as error:
            logger.error("cannot admit a request: %s", error)
            raise Fault(
                f"the agent's daemon cannot admit calls now ({error.code})", -32603, "INTERNAL_ERROR", 503
            ) from None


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


def read_call(body: bytes) -> dict[str, Any]:
    try:
        call = json.loads(body)
    except (ValueError, RecursionError):
        raise Fault("the request is not JSON", -32700) from None
    if not isinstance(call, dict):
        raise Fault("the request is not one JSON-RPC call")
    return call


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
