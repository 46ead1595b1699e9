"""A client for ca2ad, the daemon that holds an agent's keys, checks its calls and records them.

`Agent` and `AsyncAgent` have the same methods. `ca2ad.a2a` builds on them for agents that use a2a-sdk.
"""

from pkgutil import extend_path

from . import errors, payments
from ._agent import AsyncAgent, AsyncTransport
from ._blocking import Agent, Transport
from ._context import Caller, acting_for, current_caller
from ._types import (
    Accepted,
    Admission,
    Appended,
    Assurance,
    Binding,
    Call,
    Chain,
    Chunk,
    Credential,
    Description,
    Entry,
    Handshake,
    InstalledChain,
    LinkRecord,
    Peer,
    PeerIdentity,
    Plain,
    Refused,
    Revocation,
    Task,
    TraceFacts,
    TraceReference,
    Verdict,
)
from .errors import Error, PeerRefused

# Leaves `ca2ad.v1` to the modules that users generate from the .proto files.
__path__ = extend_path(__path__, __name__)

__all__ = [
    "Accepted",
    "Admission",
    "Agent",
    "Appended",
    "Assurance",
    "AsyncAgent",
    "AsyncTransport",
    "Binding",
    "Call",
    "Caller",
    "Chain",
    "Chunk",
    "Credential",
    "Description",
    "Entry",
    "Error",
    "Handshake",
    "InstalledChain",
    "LinkRecord",
    "Peer",
    "PeerIdentity",
    "PeerRefused",
    "Plain",
    "Refused",
    "Revocation",
    "Task",
    "TraceFacts",
    "TraceReference",
    "Transport",
    "Verdict",
    "acting_for",
    "current_caller",
    "errors",
    "payments",
]
