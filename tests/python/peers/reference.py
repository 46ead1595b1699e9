"""The reference's keys, chains and server, as the tests use them."""

import json
import secrets
from collections.abc import Iterable
from typing import Any

from ca2a_runtime.delegation import DelegationCredential, new_keypair
from ca2a_runtime.errors import CA2AError
from ca2a_runtime.node import PeerNode
from ca2a_runtime.peer import PeerResult
from ca2a_runtime.policy import LocalPolicy
from ca2a_runtime.transport.server import serve

from .daemon import Json

Chain = list[DelegationCredential]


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
