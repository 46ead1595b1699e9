"""The calls that an agent makes to its daemon. `_blocking` derives the synchronous client from these."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, Self

from . import errors
from ._connection import Connection
from ._context import PROCESS_SERVES, acting_for, caller_of, current_admission
from ._payments import Payments, listed
from ._types import (
    Accepted,
    Admission,
    Appended,
    Binding,
    Call,
    Chain,
    Chunk,
    Description,
    Entry,
    Handshake,
    Peer,
    Plain,
    Refused,
    Revocation,
    Task,
    TraceFacts,
    Verdict,
    read,
)

DEFAULT_SOCKET = "/run/ca2ad/ca2ad.sock"


class AsyncTransport(Protocol):
    """Carries bytes to one peer. The daemon opens no connection."""

    async def fetch_offer(self, nonce: str, /) -> bytes:
        """What the peer's `offer` returns for this nonce."""

    async def send(self, request: bytes, /) -> Verdict:
        """Sends the request once, and returns the response whatever its status."""


class AsyncAgent(Payments):
    """One agent of a daemon. It connects when first used, and again if the daemon restarts.

    A user who is granted several agents must give the `name`. The socket defaults to `CA2AD_SOCKET`, and then to
    /run/ca2ad/ca2ad.sock. Any thread or event loop may use it.
    """

    def __init__(self, name: str = "", *, socket: str | os.PathLike[str] | None = None) -> None:
        self._name = name
        self._connection = Connection(Path(socket or os.environ.get("CA2AD_SOCKET") or DEFAULT_SOCKET))

    def close(self) -> None:
        self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    # Identity and authority.

    async def describe(self) -> Description:
        """The agent's public keys, chains and peers."""
        return read(Description, (await self._ask("Describe")).agent)

    async def card(self) -> bytes:
        """The agent's signed Agent Card: the body for GET /.well-known/agent-card.json."""
        return bytes((await self._ask("GetCard")).card)

    async def verify_card(self, peer: str, card: bytes) -> bytes:
        """Checks a card under the peer's pinned keys, and returns the JSON that was signed. Act only on that."""
        return bytes((await self._ask("VerifyCard", peer_name=peer, card=card)).card.payload)

    async def verify_chain(self, chain: bytes) -> Chain:
        """Checks a chain against the agent's roots. Only `admit` shows that anyone holds its leaf key."""
        return read(Chain, (await self._ask("VerifyChain", chain=chain)).chain)

    async def install_chain(self, chain: bytes) -> Chain:
        """Keeps a chain whose leaf subject is the agent, to call and delegate under."""
        return read(Chain, (await self._ask("InstallChain", chain=chain)).chain)

    async def uninstall_chain(self, digest: str) -> None:
        """Forgets an installed chain, which stays valid."""
        await self._ask("UninstallChain", chain_digest=digest)

    async def delegate(
        self,
        scope: Sequence[str],
        *,
        to_key: str | None = None,
        to_peer: str | None = None,
        lifetime_seconds: int | None = None,
        under: str | bytes | None = None,
    ) -> Chain:
        """Signs a child credential for a key, or for a peer with a pinned identity. `under` is as in `Task`."""
        answer = await self._ask(
            "Delegate",
            **one_of(subject_key=to_key, peer_name=to_peer),
            **grant(scope, lifetime_seconds),
            authority=authority(under),
            admission=current_admission(),
        )
        return read(Chain, answer.chain)

    async def revoke(self, *, chain: bytes | None = None, credential_digest: str | None = None) -> Revocation:
        """Revokes a chain's leaf or a credential on this node, for good. Send the statement to other nodes."""
        return read(Revocation, await self._ask("Revoke", **one_of(chain=chain, credential_digest=credential_digest)))

    async def import_revocations(self, revocations: bytes) -> int:
        """Enforces a statement or a snapshot, and returns how many statements were new."""
        return int((await self._ask("ImportRevocations", revocations=revocations)).added)

    async def seal(self, plaintext: bytes, context: bytes, *, to: Peer | None = None) -> bytes:
        """Seals data to a peer or to the agent itself. It opens only until the recipient's daemon stops."""
        return bytes((await self._ask("Seal", plaintext=plaintext, context=context, peer=to and to.peer)).sealed)

    async def open(self, sealed: bytes, context: bytes) -> bytes:
        """Opens what `seal` made for this agent under the same context."""
        return bytes((await self._ask("Open", sealed=sealed, context=context)).plaintext)

    async def secret(self, name: str, *, wait: float = 0) -> bytes:
        """What the administrator delivered in this run of the daemon. It waits up to `wait` seconds for both."""
        answer = await self._connection.ask_until_found("GetSecret", {"agent": self._name, "name": name}, wait)
        return bytes(answer.value)

    # Serving a call.

    async def offer(self, nonce: str) -> bytes:
        """Answers a caller's handshake: the body for GET /.well-known/ca2a/channel."""
        return bytes((await self._ask("Offer", nonce=nonce)).offer)

    async def admit(
        self, request: bytes, binding: Binding = "a2a", *, capabilities: Sequence[str] = ()
    ) -> Admission | Refused | Plain:
        """Checks a request as it was received. `capabilities`, if any, are all that this route serves."""
        return decision_of(await self._admit(request, binding, capabilities))

    @contextmanager
    def serving(self, admission: Admission) -> Iterator[None]:
        """Sets `current_caller`, so that onward calls link to the admission. Releases it at the end."""
        PROCESS_SERVES.set()
        try:
            with acting_for(caller_of(admission)):
                yield
        finally:
            self._release_soon(admission.admission)

    async def reply(self, admission: Admission, plaintext: bytes) -> Verdict:
        """Seals the whole reply, once, and returns the verdict that carries it."""
        return read(Verdict, (await self._ask("Reply", admission=admission.admission, plaintext=plaintext)).verdict)

    async def seal_chunk(self, admission: Admission, plaintext: bytes, *, last: bool = False) -> bytes:
        """Seals the next piece of a streamed reply. Send the admission's verdict first. Do not retry."""
        answer = await self._ask("SealChunk", admission=admission.admission, plaintext=plaintext, last=last)
        return bytes(answer.chunk)

    # Making a call.

    async def call(self, peer: str, task: Task, transport: AsyncTransport) -> Accepted:
        """Appraises the peer that the config calls `peer`, sends it the task and checks its verdict.

        A refusal raises `PeerRefused`. Once the request may have left, any other error has an `unknown_call`.
        """
        return await self._send(await self._appraise(peer, transport), task, transport)

    async def start_handshake(self, peer: str, *, card: bytes = b"") -> Handshake:
        """Makes the nonce to send to a peer. Its offer must also fit `card`, if you give one."""
        return read(Handshake, await self._ask("StartHandshake", peer_name=peer, card=card))

    async def appraise_offer(self, handshake: Handshake, offer: bytes) -> Peer:
        """Holds the peer's offer to the nonce and to the config's demands."""
        return read(Peer, await self._ask("AppraiseOffer", handshake=handshake.handshake, offer=offer))

    async def prepare_call(self, peer: Peer, task: Task) -> Call:
        """Seals, proves and records a call, as a child of the task in hand if there is one. It uses up `peer`."""
        fields = {
            "agent": self._name,
            "peer": peer.peer,
            "binding": f"BINDING_{task.binding.upper()}",
            "capability": task.capability,
            "payload": task.payload,
            "trace": asdict(task.facts),
            "authority": authority(task.under),
            "onward": grant(task.onward, task.onward_lifetime_seconds) if task.onward else None,
            "record_id": task.record_id,
            "message": task.message,
            "release_peer": True,
        }
        try:
            fields["admission"] = current_admission()
            answer = await self._connection.ask("PrepareCall", fields, lambda late: self._give_up_soon(late.call))
        except errors.Error:
            self._release_soon(peer.peer)
            raise
        return read(Call, answer, streamed=task.streamed)

    async def finish_call(self, call: Call, verdict: Verdict | None) -> Accepted:
        """Checks the verdict, opens its reply and records the outcome. With no verdict, that is unknown."""
        with after_sending(call):
            fields = {"call": call.call, "verdict": verdict and asdict(verdict), "expect_chunks": call.streamed}
            answer = await self._ask("FinishCall", **fields)
        if not answer.HasField("accepted"):
            refusal = errors.PeerRefused(answer.refused.message)
            refusal.code, refusal.call_id = answer.refused.code, call.call_id
            refusal.authenticated = answer.authenticated
            raise refusal
        reply = answer.accepted.reply if answer.accepted.HasField("reply") else None
        return read(Accepted, answer, call=call, reply=reply)

    async def open_chunk(self, call: Call, chunk: bytes) -> Chunk:
        """Opens the next chunk of a streamed reply. If no last one comes, `release` the call and treat it as cut."""
        with after_sending(call):
            return read(Chunk, await self._ask("OpenChunk", call=call.call, chunk=chunk))

    async def release(self, *held: Admission | Call | Handshake | Peer) -> None:
        """Frees what the daemon keeps for these. Left alone, they last for their configured time."""
        await self._ask("Release", handles=[getattr(item, type(item).__name__.lower()) for item in held])

    # The ledger.

    async def append_trace(self, call_id: str, facts: TraceFacts) -> Appended:
        """Signs and records a TRACE record about a call that the agent made or admitted."""
        return read(Appended, await self._ask("AppendTrace", call_id=call_id, trace=asdict(facts)))

    async def entries(
        self, *kinds: str, call_id: str = "", since_ms: int | None = None, newest_first: bool = False
    ) -> AsyncIterator[Entry]:
        """The ledger entries that match everything given."""
        matching, token = {"kinds": kinds, "call_id": call_id, "since_ms": since_ms}, ""
        while True:
            page = await self._ask("ListEntries", filter=matching, page_token=token, newest_first=newest_first)
            for entry in page.entries:
                yield read(Entry, entry)
            if not (token := page.next_page_token):
                return

    async def _ask(self, method: str, /, **fields: Any) -> Any:
        return await self._connection.ask(method, {"agent": self._name, **fields})

    async def _admit(self, request: bytes, binding: Binding, capabilities: Sequence[str], **more: Any) -> Any:
        fields = {"message": request, "binding": f"BINDING_{binding.upper()}", "capabilities": listed(capabilities)}
        return await self._connection.ask(
            "Admit", {"agent": self._name, **fields, **more}, lambda late: self._release_soon(late.admitted.admission)
        )

    async def _appraise(self, peer: str, transport: AsyncTransport, card: bytes = b"") -> Peer:
        handshake = await self.start_handshake(peer, card=card)
        try:
            with reaching(f"no offer came from the peer {peer!r}"):
                offer = await transport.fetch_offer(handshake.nonce)
        except BaseException:
            self._release_soon(handshake.handshake)
            raise
        return await self.appraise_offer(handshake, offer)

    async def _send(self, peer: Peer, task: Task, transport: AsyncTransport) -> Accepted:
        call = await self.prepare_call(peer, task)
        try:
            with after_sending(call), reaching("no verdict came from the peer, which may have acted"):
                verdict = await transport.send(call.message)
            return await self.finish_call(call, verdict)
        except errors.PeerRefused:
            raise
        except BaseException:
            self._give_up_soon(call.call)
            raise

    # These two run during cancellation, so they cannot wait. If they fail, the daemon frees the handle in time.

    def _release_soon(self, handle: str) -> None:
        with suppress(errors.Error):
            self._connection.start("Release", {"agent": self._name, "handles": [handle]}, cleanup=True)

    def _give_up_soon(self, call: str) -> None:
        """Records an unknown outcome, unless the call has one."""
        with suppress(errors.Error):
            finished = self._connection.start("FinishCall", {"agent": self._name, "call": call}, cleanup=True)
            finished.add_done_callback(lambda _: self._release_soon(call))


def decision_of(answer: Any) -> Admission | Refused | Plain:
    match answer.WhichOneof("decision"):
        case "admitted":
            return read(Admission, answer.admitted)
        case "refused":
            return read(Refused, answer.refused)
        case "plain":
            return Plain()
    raise errors.UnexpectedAnswer("the daemon's answer has no decision that this client knows")


@contextmanager
def reaching(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as cause:
        raise errors.PeerUnreachable(f"{failure}: {type(cause).__name__}({str(cause)[:300]!r})") from cause


@contextmanager
def after_sending(call: Call) -> Iterator[None]:
    try:
        yield
    except errors.Error as error:
        error.unknown_call = call.call_id
        raise


def grant(scope: Sequence[str], lifetime_seconds: int | None) -> dict[str, Any]:
    # To the daemon, 0 means the longest.
    if lifetime_seconds is not None and lifetime_seconds < 1:
        raise errors.InvalidArgument("a lifetime must be at least one second")
    return {"scope": listed(scope), "lifetime_seconds": lifetime_seconds}


def authority(under: str | bytes | None) -> dict[str, Any] | None:
    return None if under is None else {"installed_chain" if isinstance(under, str) else "chain": under}


def one_of(**choices: object) -> dict[str, Any]:
    if sum(choice is not None for choice in choices.values()) != 1:
        raise errors.InvalidArgument(f"give exactly one of: {', '.join(choices).replace('_', ' ')}")
    return choices
