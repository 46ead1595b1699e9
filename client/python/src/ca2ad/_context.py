"""Whose task the running code is working on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from . import errors
from ._types import Admission, Assurance


@dataclass(frozen=True, kw_only=True)
class Caller:
    """A caller that passed every check."""

    subject: str
    """The key that it proved it holds."""
    capability: str
    effective_scope: tuple[str, ...]
    """All that its chain and the agent's policy allow."""
    assurance: Assurance
    root: str
    call_id: str
    admission: str
    """The daemon's handle, which links an onward call to this one."""


CALLER: ContextVar[Caller | None] = ContextVar("ca2ad.caller")

# Set for good, and not just while a task is in hand: a thread can outlive its task, and an error that came only under
# load would be found late.
PROCESS_SERVES = threading.Event()


def current_caller() -> Caller | None:
    """The verified caller of the task in hand. `None` outside a task, and for plain A2A."""
    return CALLER.get(None)


def current_admission() -> str:
    try:
        caller = CALLER.get()
    except LookupError:
        if not PROCESS_SERVES.is_set():
            return ""
        raise errors.InvalidArgument(
            "this process serves calls, and this code does not say whose task it works on, as happens in a thread "
            "pool; use asyncio.to_thread or `with ca2ad.acting_for(caller)`, with None for the agent's own work"
        ) from None
    return caller.admission if caller else ""


def caller_of(admission: Admission) -> Caller:
    return Caller(
        subject=admission.caller,
        capability=admission.capability,
        effective_scope=admission.effective_scope,
        assurance=admission.caller_assurance,
        root=admission.root,
        call_id=admission.call_id,
        admission=admission.admission,
    )


@contextmanager
def acting_for(caller: Caller | None) -> Iterator[None]:
    """Links calls and delegations to the task of a `current_caller()`, in any thread. `None` links them to no task."""
    token = CALLER.set(caller)
    try:
        yield
    finally:
        CALLER.reset(token)
