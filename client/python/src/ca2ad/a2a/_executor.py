"""Wrappers that tell an executor whose turn it is running."""

import hashlib
import json
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import TypeVar
from uuid import UUID

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import Event, EventQueue
from a2a.types import CancelTaskRequest, Message, SendMessageRequest, Task, TaskArtifactUpdateEvent

from .._context import PROCESS_SERVES, Caller, acting_for, caller_of
from ._lease import Lease
from ._payments import attached_mandates, holding

LEASE, INBOUND = "ca2ad.lease", "ca2ad.inbound"

Step = Callable[[RequestContext, EventQueue], Awaitable[None]]
E = TypeVar("E", bound=Event)


def behind_gateway(executor: AgentExecutor) -> AgentExecutor:
    """Sets `current_caller()` and `current_mandates()` as ca2a-gateway says, and links onward calls to the admission.

    It believes the request, so nothing but the gateway may be able to reach the agent.
    """
    PROCESS_SERVES.set()
    return BehindGateway(executor)


@dataclass
class BehindGateway(AgentExecutor):
    executor: AgentExecutor

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        with acting_for(attached_caller(context)), holding(attached_mandates(context.message)):
            await self.executor.execute(context, event_queue)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        with acting_for(attached_caller(context)):
            await self.executor.cancel(context, event_queue)


def attached_caller(context: RequestContext) -> Caller | None:
    if not (header := context.call_context.state.get("headers", {}).get("ca2a-caller")):
        return None
    # Starlette has read the header's bytes as Latin-1.
    attached = json.loads(header.encode("latin-1"))
    attached["effective_scope"] = tuple(attached["effective_scope"])
    return Caller(**{member.name: attached[member.name] for member in fields(Caller)})


@dataclass
class Guarded(AgentExecutor):
    """The SDK runs a task's turns from one background task, so each turn's caller comes from its own request."""

    executor: AgentExecutor

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        request = SendMessageRequest(
            configuration=context.configuration, message=context.message, metadata=context.metadata
        )
        try:
            await run(self.executor.execute, request, context, event_queue)
        finally:
            if lease := context.call_context.state.get(LEASE):
                lease.drop()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        request = CancelTaskRequest(id=context.task_id, metadata=context.metadata)
        await run(self.executor.cancel, request, context, event_queue)


async def run(
    step: Step, request: SendMessageRequest | CancelTaskRequest, context: RequestContext, queue: EventQueue
) -> None:
    """Callers choose context ids, and agents key their memory by them. So each owner of tasks gets its own."""
    lease: Lease | None = context.call_context.state.get(LEASE)
    caller = caller_of(lease.admission) if lease else None
    public = context.context_id or ""
    private = str(UUID(bytes=hashlib.sha256(f"{lease.owner if lease else 'plain'}:{public}".encode()).digest()[:16]))
    task = context.current_task and moved(context.current_task, public, private)
    turn = RequestContext(context.call_context, request, context.task_id, private, task)
    with acting_for(caller), holding(context.call_context.state[INBOUND].mandates if lease else ()):
        await step(turn, Moving(queue, private, public))


@dataclass
class Moving(EventQueue):
    queue: EventQueue
    old: str
    new: str

    async def enqueue_event(self, event: Event) -> None:
        await self.queue.enqueue_event(moved(event, self.old, self.new))


def moved(event: E, old: str, new: str) -> E:
    """A copy in another context."""
    copy = deepcopy(event)
    holders: list[Event] = [copy]
    if not isinstance(copy, Message | TaskArtifactUpdateEvent):
        holders.append(copy.status.message)
    if isinstance(copy, Task):
        holders += copy.history
    for holder in holders:
        if holder.context_id == old:
            holder.context_id = new
    return copy
