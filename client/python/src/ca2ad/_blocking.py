"""The synchronous client. It runs `AsyncAgent`'s own coroutines on a connection that blocks, so they need no loop."""

import functools
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from ._agent import AsyncAgent
from ._types import Accepted, Admission, Task, Verdict

P = ParamSpec("P")
T = TypeVar("T")


class Transport(Protocol):
    """Carries bytes to one peer. The daemon opens no connection."""

    def fetch_offer(self, nonce: str, /) -> bytes:
        """What the peer's `offer` returns for this nonce."""

    def send(self, request: bytes, /) -> Verdict:
        """Sends the request once, and returns the response whatever its status."""


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call was suspended")


def blocking(
    method: Callable[Concatenate[AsyncAgent, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Agent", P], T]:
    @functools.wraps(method)
    def call(self: "Agent", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(method(self._agent, *args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[AsyncAgent, P], AsyncIterator[T]],
) -> Callable[Concatenate["Agent", P], Iterator[T]]:
    @functools.wraps(method)
    def call(self: "Agent", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._agent, *args, **kwargs)

        async def following() -> T | None:
            return await anext(items, None)

        while (item := run(following())) is not None:
            yield item

    return call


class Agent:
    """`AsyncAgent`, with methods that block. Threads may share it."""

    def __init__(self, name: str = "", *, socket: str | os.PathLike[str] | None = None) -> None:
        self._agent = AsyncAgent(name, socket=socket)
        self._agent._connection.blocking = True

    def close(self) -> None:
        self._agent.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, peer: str, task: Task, transport: Transport) -> Accepted:
        """See `AsyncAgent.call`."""
        return run(self._agent.call(peer, task, Awaitable(transport)))

    def serving(self, admission: Admission) -> AbstractContextManager[None]:
        """See `AsyncAgent.serving`."""
        return self._agent.serving(admission)

    describe = blocking(AsyncAgent.describe)
    card = blocking(AsyncAgent.card)
    verify_card = blocking(AsyncAgent.verify_card)
    verify_chain = blocking(AsyncAgent.verify_chain)
    install_chain = blocking(AsyncAgent.install_chain)
    uninstall_chain = blocking(AsyncAgent.uninstall_chain)
    delegate = blocking(AsyncAgent.delegate)
    revoke = blocking(AsyncAgent.revoke)
    import_revocations = blocking(AsyncAgent.import_revocations)
    seal = blocking(AsyncAgent.seal)
    open = blocking(AsyncAgent.open)
    secret = blocking(AsyncAgent.secret)
    offer = blocking(AsyncAgent.offer)
    admit = blocking(AsyncAgent.admit)
    reply = blocking(AsyncAgent.reply)
    seal_chunk = blocking(AsyncAgent.seal_chunk)
    start_handshake = blocking(AsyncAgent.start_handshake)
    appraise_offer = blocking(AsyncAgent.appraise_offer)
    prepare_call = blocking(AsyncAgent.prepare_call)
    finish_call = blocking(AsyncAgent.finish_call)
    open_chunk = blocking(AsyncAgent.open_chunk)
    release = blocking(AsyncAgent.release)
    append_trace = blocking(AsyncAgent.append_trace)
    entries = iterating(AsyncAgent.entries)
    budgets = iterating(AsyncAgent.budgets)
    describe_payments = blocking(AsyncAgent.describe_payments)
    check_send = blocking(AsyncAgent.check_send)
    check_request = blocking(AsyncAgent.check_request)
    check_reply = blocking(AsyncAgent.check_reply)
    check_reply_part = blocking(AsyncAgent.check_reply_part)
    sign_cart = blocking(AsyncAgent.sign_cart)
    sign_checkout = blocking(AsyncAgent.sign_checkout)
    close_mandates = blocking(AsyncAgent.close_mandates)
    settle = blocking(AsyncAgent.settle)
    confirm_order = blocking(AsyncAgent.confirm_order)
    confirm_payment = blocking(AsyncAgent.confirm_payment)
    decline = blocking(AsyncAgent.decline)


@dataclass
class Awaitable:
    transport: Transport

    async def fetch_offer(self, nonce: str) -> bytes:
        return self.transport.fetch_offer(nonce)

    async def send(self, request: bytes) -> Verdict:
        return self.transport.send(request)
