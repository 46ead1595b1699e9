"""What the three agents and their user share: messages of data parts, and an executor that answers with one."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from a2a.helpers import get_data_parts, new_artifact, new_data_part, new_message, new_task
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.types import Part, Role, SendMessageRequest, TaskState
from a2a.utils.errors import UnsupportedOperationError

import ca2ad.a2a

Json = dict[str, Any]

FACTS = ca2ad.TraceFacts(model_provider="example", model_id="rules-1", data_class="confidential")


def to_parts(data: Json) -> list[Part]:
    """AP2 wants each mandate alone in its part."""
    return [new_data_part({key: value}) for key, value in data.items()]


def from_parts(parts: Sequence[Part]) -> Json:
    return {key: value for data in get_data_parts(parts) for key, value in data.items()}


def to_bytes(value: Json) -> bytes:
    return json.dumps(value).encode()


async def ask(agent: ca2ad.AsyncAgent, peer: str, url: str, data: Json, onward: Sequence[str] = ()) -> Json:
    """One sealed call. If the agent has payments, its daemon checks the mandates that leave and those that return."""
    client = await ca2ad.a2a.create_client(url, peer=peer, capability="buy", facts=FACTS, onward=onward, agent=agent)
    async with client:
        request = SendMessageRequest(message=new_message(to_parts(data), role=Role.ROLE_USER))
        [event] = [event async for event in client.send_message(request)]
    return from_parts([part for artifact in event.task.artifacts for part in artifact.parts])


class Answering(AgentExecutor):
    """Answers each message with a completed task of one artifact."""

    def __init__(self, agent: ca2ad.AsyncAgent) -> None:
        self.agent = agent

    @abstractmethod
    async def answer(self, data: Json, mandates: dict[str, ca2ad.payments.Mandate]) -> Json:
        """`data` is the message as it came, and `mandates` is what the daemon verified of it."""

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        mandates = {mandate.data_key: mandate for mandate in ca2ad.a2a.current_mandates()}
        artifact = new_artifact(to_parts(await self.answer(from_parts(context.message.parts), mandates)), "answer")
        task = new_task(context.task_id, context.context_id, TaskState.TASK_STATE_COMPLETED, [artifact])
        await event_queue.enqueue_event(task)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise UnsupportedOperationError
