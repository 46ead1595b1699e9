"""The reference's keys, chains, server and endpoints, as the tests use them."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import httpx
from ca2a_runtime.delegation import DelegationCredential, new_keypair
from ca2a_runtime.errors import CA2AError
from ca2a_runtime.node import PeerNode
from ca2a_runtime.peer import PeerResult
from ca2a_runtime.policy import LocalPolicy
from ca2a_runtime.transport.server import serve

import ca2ad

from .daemon import PATIENCE_SECONDS, Daemon, Json

Chain = list[DelegationCredential]

FACTS = ca2ad.TraceFacts("example", "model-1", "confidential")
HTTP = httpx.Client(timeout=PATIENCE_SECONDS, headers={"Content-Type": "application/json"}, trust_env=False)


class Key:
    def __init__(self) -> None:
        self.private, self.public = new_keypair()

    def delegate(self, parents: Chain, subject: str, scope: Iterable[str], **members: Any) -> Chain:
        """Extends a chain, or starts one. Nothing is checked, so `members` can spoil the credential."""
        usual: Json = {
            "credential_id": secrets.token_hex(8),
            "depth": len(parents),
            "parent_id": parents[-1].credential_id if parents else None,
        }
        credential = DelegationCredential(
            issuer=self.public, subject=subject, scope=frozenset(scope), **usual | members
        )
        return [*parents, credential.sign(self.private)]


def dump_chain(chain: Chain) -> bytes:
    return json.dumps([credential.body() | {"signature": credential.signature} for credential in chain]).encode()


def load_chain(text: bytes) -> Chain:
    return [DelegationCredential.from_dict(credential) for credential in json.loads(text)]


class Reference(PeerNode):
    """The reference's callee and server. It also keeps what they would throw away: payloads and denials."""

    def __init__(self, allow: Iterable[str], **settings: Any) -> None:
        super().__init__(LocalPolicy.of(allow), **settings)
        self.server = serve(self, port=0)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.results: list[PeerResult] = []
        self.errors: list[CA2AError] = []

    def handle(self, message: Json) -> PeerResult:
        try:
            result = super().handle(message)
        except CA2AError as error:
            self.errors.append(error)
            raise
        self.results.append(result)
        return result


@dataclass
class Endpoint:
    """A transport for the Python package, to a server of the reference's endpoints."""

    url: str
    authenticated: bool = False

    def fetch_offer(self, nonce: str) -> bytes:
        return HTTP.get(f"{self.url}/.well-known/ca2a/channel", params={"nonce": nonce}).content

    def send(self, request: bytes) -> ca2ad.Verdict:
        response = HTTP.post(self.url + "/ca2a/task" + "/authenticated" * self.authenticated, content=request)
        return ca2ad.Verdict(response.status_code, response.content)

    def task(self, capability: str, facts: ca2ad.TraceFacts = FACTS, **options: Any) -> ca2ad.Task:
        binding: ca2ad.Binding = "reference_authenticated" if self.authenticated else "reference"
        return ca2ad.Task(capability, facts, binding=binding, **options)

    def appraise(self, caller: Daemon, peer: str) -> ca2ad.Peer:
        handshake = caller.agent.start_handshake(peer)
        return caller.agent.appraise_offer(handshake, self.fetch_offer(handshake.nonce))


def call(caller: Daemon, peer: str, url: str, *, authenticated: bool = False, **task: Any) -> ca2ad.Accepted:
    endpoint = Endpoint(url, authenticated)
    return caller.agent.call(peer, endpoint.task(**task), endpoint)
