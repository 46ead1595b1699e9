"""How long an admission is kept: until its response has ended and the executor has finished its turn."""

import asyncio
import hashlib
import weakref
from contextlib import suppress
from contextvars import ContextVar

from .._agent import AsyncAgent
from .._types import Admission, Plain, Refused


class Lease:
    def __init__(self, agent: AsyncAgent, admission: Admission, headers: list[tuple[str, str]]) -> None:
        self.admission, self.headers, self.holds = admission, headers, 1
        self.mandates_refused = False
        # The SDK can drop a queued turn without running it. Then the lease is collected, which releases it too.
        self.release = weakref.finalize(self, release_from_loop, asyncio.get_running_loop(), agent, admission.admission)

    @property
    def owner(self) -> str:
        """Tasks and contexts belong to one subject using one capability."""
        # The stores' column is too short for a long capability.
        return f"ca2a:{self.admission.caller}:{hashlib.sha256(self.admission.capability.encode()).hexdigest()}"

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
