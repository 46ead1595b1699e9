"""Whose task the running code is working on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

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


CALLER: ContextVar[Caller | None] = ContextVar("ca2ad.caller", default=None)


def current_caller() -> Caller | None:
    """The verified caller of the task in hand. `None` outside a task, and for plain A2A."""
    return CALLER.get()


def current_admission() -> str:
    caller = CALLER.get()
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
    token = CALLER.set(caller)
    try:
        yield
    finally:
        CALLER.reset(token)
