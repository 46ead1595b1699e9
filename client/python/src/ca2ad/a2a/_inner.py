"""Answers an opened payload, with a request handler that no route reaches."""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from a2a.auth.user import User
from a2a.compat.v0_3.conversions import to_compat_message
from a2a.server.agent_execution import AgentExecutor, RequestContext, SimpleRequestContextBuilder
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import ServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.server.tasks import TaskStore
from a2a.types import AgentCard, Message, Part, Role, SendMessageRequest, Task, TaskState
from a2a.utils.errors import (
    InvalidParamsError,
    PushNotificationNotSupportedError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from google.protobuf.json_format import MessageToDict
from sse_starlette import EventSourceResponse
from starlette.requests import Request

from .._agent import AsyncAgent
from .._payments import a2a_headers
from ._executor import INBOUND, LEASE
from ._fault import Fault, hiding_failures, raise_fault
from ._lease import Lease
from ._payments import Inbound
from ._requests import parse, strip_reserved, write
from ._wire import MAX_PAYLOAD_BYTES, REQUEST, SENDS, STREAMS, version_of

WRAPPER_START = re.compile(rb'\s*\{\s*"' + re.escape(REQUEST.encode()))
ENDED = (
    TaskState.TASK_STATE_COMPLETED,
    TaskState.TASK_STATE_CANCELED,
    TaskState.TASK_STATE_FAILED,
    TaskState.TASK_STATE_REJECTED,
)


class Inner:
    def __init__(self, agent: AsyncAgent, executor: AgentExecutor, store: TaskStore, card: AgentCard) -> None:
        self.agent = agent
        # Without a sender or a store for them, the handler makes no push notification.
        handler = DefaultRequestHandler(executor, store, card, request_context_builder=Turns(store))
        self.dispatcher = JsonRpcDispatcher(handler, Calls(), enable_v0_3_compat=True)

    async def answer(self, lease: Lease, outer: ServerCallContext, *, streamed: bool) -> AsyncGenerator[bytes]:
        """The JSON-RPC responses, errors among them. There is exactly one unless `streamed`."""
        call = None
        try:
            call, text = inner_call(lease.admission.payload or b"", outer, streamed)
            if not isinstance(call, dict) or (call.get("method") in STREAMS) != streamed:
                raise Fault("the sealed request must be one JSON-RPC call, sent streaming if it streams")
            strip_reserved(call)
            extensions = [line for line in lease.headers if line[0] != "a2a-version"]
            headers = [*extensions, ("a2a-version", version_of(call.get("method")))]
            if call.get("method") in SENDS:
                await self.check_message(call, headers)
            inbound = Inbound(self.agent, text, headers, lease.admission)
            async with aclosing(self.dispatch(call, lease, inbound, outer)) as responses:
                async for response in responses:
                    if inbound.fault:
                        raise inbound.fault
                    if len(response) > MAX_PAYLOAD_BYTES:
                        raise ValueError(f"the agent's response is over the limit of {MAX_PAYLOAD_BYTES} bytes")
                    yield response
        # The outer routes would send the text of anything that escaped, in the clear.
        except Exception as cause:
            fault = cause if isinstance(cause, Fault) else Fault(str(cause)[:1000], -32603, "INTERNAL_ERROR")
            yield bytes(fault.response(True, call.get("id") if isinstance(call, dict) else None).body)

    async def check_message(self, call: dict[str, Any], headers: list[tuple[str, str]]) -> None:
        """With no cA2A key left in it, the daemon holds a send to A2A's rules alone, and records nothing."""
        with hiding_failures("check messages"):
            answer = await self.agent._admit(write(call), "a2a", (), a2a={"headers": a2a_headers(headers)})
        raise_fault(answer.refused.a2a_error)
        if not answer.HasField("plain"):
            raise Fault("a sealed request cannot be a cA2A call itself")

    async def dispatch(
        self, call: dict[str, Any], lease: Lease, inbound: Inbound, outer: ServerCallContext
    ) -> AsyncGenerator[bytes]:
        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": json.dumps(call).encode()}

        # No proof covers the outer headers, so the agent learns only which extensions they asked for.
        headers = {"a2a-version": version_of(call.get("method"))}
        context = ServerCallContext(
            user=Owner(lease.owner),
            state={LEASE: lease, INBOUND: inbound, "headers": headers},
            requested_extensions=outer.requested_extensions,
        )
        response = await self.dispatcher.handle_requests(
            Request({"type": "http", "headers": [], "call": context}, receive)
        )
        if not isinstance(response, EventSourceResponse):
            yield bytes(response.body)
            return
        events: Any = response.body_iterator
        async with aclosing(events):
            async for event in events:
                yield event["data"].encode()


def inner_call(payload: bytes, outer: ServerCallContext, streamed: bool) -> tuple[Any, bytes]:
    """The request that the payload wraps, and its text. Any other payload is the content of a new message."""
    try:
        wrapper = parse(payload)
    except Fault:
        # A request that cannot be read must not reach the agent as text.
        if WRAPPER_START.match(payload):
            raise
    else:
        if isinstance(wrapper, dict) and wrapper.keys() == {REQUEST}:
            return wrapper[REQUEST], payload
    try:
        part = Part(text=payload.decode())
    except UnicodeDecodeError:
        part = Part(raw=payload)
    message = Message(message_id=str(uuid4()), role=Role.ROLE_USER, parts=[part])
    if outer.state["headers"].get("a2a-version", "").startswith("1"):
        method, written = "SendStreamingMessage" if streamed else "SendMessage", MessageToDict(message)
    else:
        method = "message/stream" if streamed else "message/send"
        written = to_compat_message(message).model_dump(mode="json", by_alias=True, exclude_none=True)
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": written}}
    return call, write(call)


@dataclass
class Owner(User):
    """The SDK's stores show a task only to the user who began it."""

    name: str

    @property
    def is_authenticated(self) -> bool:
        return True

    @property
    def user_name(self) -> str:
        return self.name


class Calls(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context: ServerCallContext = request.scope["call"]
        return context


class Turns(SimpleRequestContextBuilder):
    """Checks each message before it is queued for the executor."""

    def __init__(self, store: TaskStore) -> None:
        super().__init__()
        self.store = store

    async def build(
        self,
        context: ServerCallContext,
        params: SendMessageRequest | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
        task: Task | None = None,
    ) -> RequestContext:
        assert params is not None
        if params.configuration.HasField("task_push_notification_config"):
            raise PushNotificationNotSupportedError("a push notification would carry a sealed task in the clear")
        for reference in set(params.message.reference_task_ids):
            if await self.store.get(reference, context) is None:
                raise TaskNotFoundError("a task that the message refers to was not found")
        turn = await super().build(context, params, task_id, context_id, task)
        # The SDK would find this out only after a payment had been accepted.
        named = await self.store.get(task_id, context) if task_id else None
        if named and named.status.state in ENDED:
            raise UnsupportedOperationError(f"the task is in a terminal state: {TaskState.Name(named.status.state)}")
        try:
            await context.state[INBOUND].check()
        except Fault:
            context.state[LEASE].mandates_refused = True
            # `answer` puts the fault in its place.
            raise InvalidParamsError from None
        context.state[LEASE].hold()
        return turn
