"""Has the daemon check the AP2 mandates of each request and reply, for an agent with payments."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from a2a.helpers import get_data_parts
from a2a.types import Message
from google.protobuf.json_format import MessageToDict

from .. import errors
from .._agent import AsyncAgent
from .._payments import ReplyKind
from .._types import Admission
from ..payments import Mandate, MaySend, Money
from ._fault import OUR_DOMAIN, Fault, hiding_failures
from ._wire import SENDS, STREAMS, TOLD_MANDATES

REPLY_KINDS: dict[str, ReplyKind] = {
    **dict.fromkeys((*SENDS, *STREAMS), "send"),
    **dict.fromkeys(("GetTask", "CancelTask", "tasks/get", "tasks/cancel"), "task"),
    "ListTasks": "task_list",
}

MANDATES: ContextVar[tuple[Mandate, ...]] = ContextVar("ca2ad.mandates", default=())


def current_mandates() -> tuple[Mandate, ...]:
    """The mandates of the message in hand, as the daemon verified them. Act on these, not on the message's parts."""
    return MANDATES.get()


@contextmanager
def holding(mandates: tuple[Mandate, ...]) -> Iterator[None]:
    token = MANDATES.set(mandates)
    try:
        yield
    finally:
        MANDATES.reset(token)


def attached_mandates(message: Message | None) -> tuple[Mandate, ...]:
    """The gateway lists what was verified, and leaves each body in its part. Those of one key keep their order."""
    if not message or TOLD_MANDATES not in message.metadata.fields:
        return ()
    bodies = defaultdict[str, deque[Any]](deque)
    for data in get_data_parts(message.parts):
        for key in data if isinstance(data, dict) else ():
            bodies[key].append(data[key])
    mandates = []
    for told in MessageToDict(message.metadata)[TOLD_MANDATES]["mandates"]:
        body, amount = bodies[told["data_key"]].popleft(), told["amount"]
        mandate = Mandate(
            data_key=told["data_key"],
            status=told["status"],
            body=json_of(body),
            content=json_of(told.get("content", body)),
            amount=amount and Money(minor_units=int(amount["minor_units"]), currency=amount["currency"]),
            id=told["id"] or "",
        )
        mandates.append(mandate)
    return tuple(mandates)


def json_of(value: object) -> bytes:
    """A protobuf `Struct` has made a float of each integer."""
    whole = json.loads(
        json.dumps(value), parse_float=lambda text: int(text[:-2]) if text.endswith(".0") else float(text)
    )
    return json.dumps(whole).encode()


async def has_payments(agent: AsyncAgent) -> bool:
    """Asked for each message, since a reload can change it."""
    try:
        await agent.describe_payments()
    except errors.ConfigError:
        return False
    return True


@dataclass
class Inbound:
    """One request that came in, and what its check gave."""

    agent: AsyncAgent
    message: bytes
    headers: list[tuple[str, str]]
    admission: Admission | None = None
    mandates: tuple[Mandate, ...] = ()
    fault: Fault | None = None

    async def check(self) -> None:
        """This accepts a payment for good, so nothing may refuse the request after it."""
        try:
            with hiding_failures("check mandates"):
                if await has_payments(self.agent):
                    checked = await self.agent.check_request(self.message, self.headers, admission=self.admission)
                    self.mandates = checked.mandates
        except Fault as fault:
            self.fault = fault
            raise


@dataclass
class Outbound:
    """One request that may leave, and the replies to it."""

    agent: AsyncAgent
    peer: str
    card: bytes
    method: str
    headers: dict[str, str]
    cleared: MaySend
    response_headers: list[tuple[str, str]] = field(default_factory=list)
    echoed: bool = False

    async def check(self, reply: bytes) -> None:
        if kind := REPLY_KINDS.get(self.method):
            checked = await self.agent.check_reply(
                self.peer,
                reply,
                self.headers | {"a2a-extensions": self.cleared.uri},
                self.response_headers,
                card=self.card,
                kind=kind,
                require_echo=bool(self.cleared.data_keys),
                echoed_earlier=self.echoed,
            )
            self.echoed |= checked.echoed


def raise_refusal(reply: bytes) -> None:
    """The SDK would drop the code of a peer's refusal, and in 0.3 its receipt too."""
    if b'"AP2_' not in reply:
        return
    with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
        fault = json.loads(reply)["error"]
        for detail in fault["data"]:
            if detail.get("domain") == OUR_DOMAIN and errors._is_ap2(detail["reason"]):
                error = errors._of_code(detail["reason"], f"the peer refused: {str(fault['message'])[:1000]!r}")
                assert isinstance(error, errors.Ap2Error)
                told = {key: value for key, value in detail.get("metadata", {}).items() if isinstance(value, str)}
                error.receipt, error.checkout_receipt = told.get("receipt"), told.get("checkout_receipt")
                error.by_peer = True
                error.a2a_code = -32008 if fault["code"] == -32008 else -32602
                raise error
