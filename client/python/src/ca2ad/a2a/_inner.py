"""Answers an opened payload, with a request handler that no route reaches."""

import hashlib
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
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
from a2a.types import AgentCard, Message, Part, Role, SendMessageRequest, Task
from a2a.utils.errors import PushNotificationNotSupportedError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict
from sse_starlette import EventSourceResponse
from starlette.requests import Request

from ._executor import LEASE
from ._lease import Lease
from ._wire import EXTENSION, MAX_PAYLOAD_BYTES, PROFILE, REQUEST, STREAMS


class Inner:
    def __init__(self, executor: AgentExecutor, store: TaskStore, card: AgentCard) -> None:
        # Without a sender or a store for them, the handler makes no push notification.
        handler = DefaultRequestHandler(executor, store, card, request_context_builder=Turns(store))
        self.dispatcher = JsonRpcDispatcher(handler, Calls(), enable_v0_3_compat=True)

    async def answer(self, lease: Lease, outer: ServerCallContext, *, streamed: bool) -> AsyncGenerator[bytes]:
        """The JSON-RPC responses, errors among them. There is exactly one unless `streamed`."""
        call = inner_call(lease.admission.payload or b"", outer, streamed)
        if not isinstance(call, dict) or (call.get("method") in STREAMS) != streamed:
            yield error(call, -32600, "the sealed request must be one JSON-RPC call, sent streaming if it streams")
            return
        try:
            async with aclosing(self.dispatch(call, lease, outer)) as responses:
                async for response in responses:
                    if len(response) > MAX_PAYLOAD_BYTES:
                        raise ValueError(f"the agent's response is over the limit of {MAX_PAYLOAD_BYTES} bytes")
                    yield response
        # The outer routes would send the text of anything that escaped, in the clear.
        except Exception as cause:
            yield error(call, -32603, str(cause)[:1000])

    async def dispatch(self, call: dict[str, Any], lease: Lease, outer: ServerCallContext) -> AsyncGenerator[bytes]:
        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": json.dumps(call).encode()}

        # No proof covers the outer headers, so the agent learns only which extensions they asked for.
        headers = {"a2a-version": "0.3" if "/" in str(call.get("method")) else "1.0"}
        context = ServerCallContext(
            user=Owner.of(lease),
            state={LEASE: lease, "headers": headers},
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


def inner_call(payload: bytes, outer: ServerCallContext, streamed: bool) -> Any:
    """The request that the payload wraps. Any other payload is the content of a new message."""
    with suppress(ValueError, RecursionError):
        wrapper = json.loads(payload.decode())
        if isinstance(wrapper, dict) and wrapper.keys() == {REQUEST}:
            return wrapper[REQUEST]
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
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": written}}


def error(call: Any, code: int, message: str) -> bytes:
    request_id = call.get("id") if isinstance(call, dict) else None
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}).encode()


@dataclass
class Owner(User):
    """The SDK's stores show a task only to the user who began it: here, one subject using one capability."""

    name: str

    @classmethod
    def of(cls, lease: Lease) -> "Owner":
        # The stores' column is too short for a long capability.
        return cls(f"ca2a:{lease.admission.caller}:{hashlib.sha256(lease.admission.capability.encode()).hexdigest()}")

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
        # An executor may have been written for the gateway, which vouches for these keys.
        for metadata in (params.metadata, params.message.metadata):
            for key in [key for key in metadata.fields if key.startswith((PROFILE, EXTENSION))]:
                del metadata.fields[key]
        turn = await super().build(context, params, task_id, context_id, task)
        context.state[LEASE].hold()
        return turn
