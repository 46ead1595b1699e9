"""How long an admission is kept: until its response has ended and the executor has finished its turn."""

import asyncio
import weakref
from contextlib import suppress
from contextvars import ContextVar

from .._agent import AsyncAgent
from .._types import Admission, Plain, Refused


class Lease:
    def __init__(self, agent: AsyncAgent, admission: Admission) -> None:
        self.admission, self.holds = admission, 1
        # The SDK can drop a queued turn without running it. Then the lease is collected, which releases it too.
        self.release = weakref.finalize(self, release_from_loop, asyncio.get_running_loop(), agent, admission.admission)

    def hold(self) -> None:
        self.holds += 1

    def drop(self) -> None:
        self.holds -= 1
        if self.holds == 0:
            self.release()


def release_from_loop(loop: asyncio.AbstractEventLoop, agent: AsyncAgent, handle: str) -> None:
    # A collection can interrupt gRPC while it holds its locks. The error means that the loop has closed.
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(agent._release_soon, handle)


# The SDK copies the context into the tasks that it starts, so this holds for all work on behalf of one request.
DECISION: ContextVar[Lease | Refused | Plain | None] = ContextVar("ca2ad.decision", default=None)
