"""An a2a-sdk agent that does what its messages say, and keeps what it was given."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

import ca2ad

from .daemon import Json


def card(url: str, *versions: str, bindings: tuple[str, ...] = ("JSONRPC", "HTTP+JSON")) -> Json:
    paths = {"JSONRPC": "/", "HTTP+JSON": "/rest"}
    return {
        "name": "Scripted",
        "description": "Does what its messages say.",
        "version": "1",
        "supportedInterfaces": [
            {"url": url + paths[binding], "protocolBinding": binding, "protocolVersion": version}
            for version in versions
            for binding in bindings
        ],
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "obey", "name": "Obey", "description": "Obeys.", "tags": ["test"]}],
    }


def ordinary_app(executor: AgentExecutor) -> Starlette:
    """The SDK alone."""
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), ParseDict(card("http://a", "1.0"), AgentCard()))
    rest = create_rest_routes(handler, enable_v0_3_compat=True, path_prefix="/rest")
    return Starlette(routes=[*create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True), *rest])


@dataclass
class Turn:
    content: bytes
    caller: ca2ad.Caller | None
    context_id: str | None
    metadata: dict[str, Any]
    headers: dict[str, str]


@dataclass
class Scripted(AgentExecutor):
    """`count` streams its words, `ask` wants more input, `wait` never ends and `crash` raises. The rest is echoed."""

    turns: list[Turn] = field(default_factory=list)
    work: Callable[[Turn], Awaitable[str]] | None = None
    """Makes the answer in place of the echo."""

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        content = b"".join(part.raw or part.text.encode() for part in context.message.parts)
        metadata = context.metadata | MessageToDict(context.message.metadata)
        for part in context.message.parts:
            metadata |= MessageToDict(part.metadata)
        turn = Turn(
            content, ca2ad.current_caller(), context.context_id, metadata, context.call_context.state["headers"]
        )
        self.turns.append(turn)

        text = context.get_user_input()
        verb, _, rest = text.partition(" ")
        if verb == "crash":
            raise RuntimeError(rest)
        if verb not in ("count", "ask", "wait", "later") and not context.current_task:
            answer = await self.work(turn) if self.work else f"echo {text[:1000]}"
            return await event_queue.enqueue_event(new_text_message(answer, context_id=context.context_id))

        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if verb == "ask":
            return await task.requires_input(task.new_agent_message([new_text_part(f"what about {rest}?")]))
        await task.start_work()
        if verb == "wait":
            await asyncio.Event().wait()
        for word in rest.split() if verb == "count" else [await self.work(turn) if self.work else text]:
            await task.add_artifact([new_text_part(word)])
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
