"""Writes the outer response, in whichever shape the SDK's routes need. It keeps no task, so none can be named."""

import json
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from uuid import uuid4

from a2a.server.context import ServerCallContext
from a2a.types import Message, Part, Role, SendMessageRequest, Task, TaskState, TaskStatus, TaskStatusUpdateEvent
from a2a.utils.errors import InternalError

from .. import errors
from .._agent import AsyncAgent
from .._types import Refused, Verdict
from ._inner import Inner
from ._lease import DECISION, Lease
from ._wire import write_chunk, write_verdict


@dataclass
class Outer:
    agent: AsyncAgent
    inner: Inner

    async def on_message_send(self, _: SendMessageRequest, context: ServerCallContext) -> Message | Task:
        lease = DECISION.get()
        if not isinstance(lease, Lease):
            return rejection(lease)
        [response] = [response async for response in self.inner.answer(lease, context, streamed=False)]
        if not lease.admission.can_seal_reply:
            # An acceptance is all that this caller hears, so it must not hear one for work that was not done.
            if "error" in json.loads(response):
                raise InternalError("the call was admitted, and the agent did not carry it out")
            return verdict_message(lease.admission.verdict)
        with hiding_the_daemon():
            return verdict_message(await self.agent.reply(lease.admission, response))

    async def on_message_send_stream(
        self, request: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Message | Task | TaskStatusUpdateEvent]:
        lease = DECISION.get()
        if not (isinstance(lease, Lease) and lease.admission.can_seal_reply):
            yield await self.on_message_send(request, context)
            return
        task = outer_task(TaskState.TASK_STATE_WORKING, verdict_message(lease.admission.verdict))

        async def update(response: bytes, *, last: bool) -> TaskStatusUpdateEvent:
            with hiding_the_daemon():
                chunk = write_chunk(await self.agent.seal_chunk(lease.admission, response, last=last))
            status = TaskStatus(state=TaskState.TASK_STATE_COMPLETED if last else TaskState.TASK_STATE_WORKING)
            return TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=status, metadata=chunk)

        yield task
        async with aclosing(self.inner.answer(lease, context, streamed=True)) as responses:
            async for response in responses:
                yield await update(response, last=False)
        yield await update(b"", last=True)


def rejection(refused: object) -> Task:
    assert isinstance(refused, Refused), "the gate sends nothing else here"
    message = verdict_message(refused.verdict, f"{refused.code}: {refused.message}")
    return outer_task(TaskState.TASK_STATE_REJECTED, message)


def outer_task(state: TaskState, message: Message) -> Task:
    return Task(id=str(uuid4()), context_id=str(uuid4()), status=TaskStatus(state=state, message=message))


def verdict_message(verdict: Verdict, text: str = "sealed with cA2A") -> Message:
    metadata = write_verdict(verdict)
    return Message(message_id=str(uuid4()), role=Role.ROLE_AGENT, parts=[Part(text=text)], metadata=metadata)


@contextmanager
def hiding_the_daemon() -> Iterator[None]:
    """The SDK would send an error's text, which can name the socket, to the caller."""
    try:
        yield
    except errors.Error as error:
        logging.getLogger("ca2ad").error("cannot seal a reply: %s", error)
        raise InternalError(f"the agent's daemon cannot seal the reply ({error.code})") from None
