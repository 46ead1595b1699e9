"""What goes to the daemon and comes back. Fields have the names and meanings of the .proto files.

Keys are 64 lower-case hex digits, times are Unix seconds unless named `_ms`, and signed documents are JSON bytes.
Plaintext is left out of every `repr`, so that it does not reach a log.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, TypeVar

from .payments import Mandate, Money

Assurance = Literal["none", "software", "simulated", "hardware"]
Binding = Literal["a2a", "reference", "reference_authenticated"]


@dataclass(frozen=True)
class TraceReference:
    rel: str
    id: str
    resolver: str
    digest: str = ""


@dataclass(frozen=True)
class TraceFacts:
    """What only the agent knows about its own work, for a TRACE record. The host can read all of it in the ledger."""

    model_provider: str
    model_id: str
    data_class: str
    _: KW_ONLY
    model_version: str = ""
    transcript_hash: str = ""
    tool_call_count: int | None = None
    references: Sequence[TraceReference] = ()
    nonce: str = ""


@dataclass(frozen=True)
class Task:
    """One request to a peer."""

    capability: str
    facts: TraceFacts
    payload: bytes | None = field(default=None, repr=False)
    """Up to 4 MiB, sealed to the peer: the only content that the caller's proof covers."""
    _: KW_ONLY
    binding: Binding = "a2a"
    message: bytes = b""
    """The A2A message or request to add cA2A's metadata to. Its parts travel in the clear."""
    under: str | bytes | None = None
    """The digest of an installed chain, or a chain's JSON. By default the daemon chooses."""
    onward: Sequence[str] = ()
    """The scope to pass on to the callee, for calls of its own."""
    onward_lifetime_seconds: int | None = None
    record_id: str = ""
    streamed: bool = False
    """The reply comes in chunks after the verdict, for `open_chunk`."""


@dataclass(frozen=True)
class Verdict:
    """What a callee sends back. The body is application/json."""

    http_status: int
    body: bytes


@dataclass(frozen=True, kw_only=True)
class Credential:
    id: str
    digest: str
    issuer: str
    subject: str
    scope: tuple[str, ...]
    not_before: int | None
    not_after: int | None


@dataclass(frozen=True, kw_only=True)
class Chain:
    json: bytes
    digest: str
    credentials: tuple[Credential, ...]
    expires_at: int | None


@dataclass(frozen=True, kw_only=True)
class InstalledChain:
    chain: Chain
    problem: str
    """Empty if the chain can be used now; otherwise a code."""


@dataclass(frozen=True, kw_only=True)
class Revocation:
    statement: bytes
    credential_digest: str


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str
    identity_key: str
    identity_custody: Literal["memory", "operator_visible", "private", "none"]
    channel_key: str
    assurance: Assurance
    trusted_roots: tuple[str, ...]
    policy_digest: str
    chains: tuple[InstalledChain, ...]
    card_extensions: bytes
    peers: tuple[str, ...]
    verbs: tuple[str, ...]
    unrecorded_refusals: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class LinkRecord:
    json: bytes
    hash: str


@dataclass(frozen=True, kw_only=True)
class Admission:
    """A task that the agent may carry out. Work on it inside `serving`."""

    admission: str
    payload: bytes | None = field(repr=False)
    has_unauthenticated_parts: bool
    caller: str
    caller_assurance: Assurance
    capability: str
    effective_scope: tuple[str, ...]
    call_id: str
    root: str
    chain_digest: str
    onward_chain: Chain | None
    record: LinkRecord
    entry_index: int
    verdict: Verdict
    """Send this, unless you send the verdict of `reply` in its place."""
    can_seal_reply: bool
    peer_name: str
    """The peer of the config whose pinned identity is the caller, if any."""


@dataclass(frozen=True, kw_only=True)
class Refused:
    """A request that failed a check. Send the verdict."""

    code: str
    message: str
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Plain:
    """An A2A message with no cA2A in it. Nothing is known about its sender."""


@dataclass(frozen=True, kw_only=True)
class Handshake:
    handshake: str
    nonce: str


@dataclass(frozen=True, kw_only=True)
class PeerIdentity:
    identity_key: str
    pinned: bool
    """The config names this key. If false, it is merely whoever answered."""
    log_id: str
    config_digest: str


@dataclass(frozen=True, kw_only=True)
class Peer:
    """A peer whose offer met the config's demands."""

    peer: str
    assurance: Assurance
    channel_key: str
    identity: PeerIdentity | None
    """Present if it signed its offer, and so speaks ca2ad's extension."""
    platform: str
    measurement: str
    resumed: bool


@dataclass(frozen=True, kw_only=True)
class Call:
    """A request that is sealed, proved and recorded. Send `message`, then finish the call whatever happens."""

    call: str
    message: bytes
    call_id: str
    trace_record: bytes
    onward_chain: Chain | None
    entry_index: int
    streamed: bool


@dataclass(frozen=True, kw_only=True)
class Accepted:
    """A call that the peer admitted."""

    call: Call
    reply: bytes | None = field(repr=False)
    """If you expect a reply and there is none, someone may have removed it."""
    authenticated: bool
    record: LinkRecord | None
    receipt: bytes
    entry_index: int


@dataclass(frozen=True, kw_only=True)
class Chunk:
    plaintext: bytes = field(repr=False)
    last: bool
    """The reply is whole only once this is true."""


@dataclass(frozen=True, kw_only=True)
class Appended:
    trace_record: bytes
    record_hash: str
    entry_index: int


@dataclass(frozen=True, kw_only=True)
class Entry:
    index: int
    json: bytes
    hash: str
    kind: str
    agent: str
    time_ms: int


T = TypeVar("T")
NESTED: dict[str, type] = {
    kind.__name__: kind for kind in (Chain, Credential, InstalledChain, LinkRecord, PeerIdentity, Verdict)
}
NESTED |= {"CheckedMandate": Mandate, "Money": Money}


def read(kind: type[T], message: Any, **given: object) -> T:
    """Fills a class above from the message's fields of the same names."""
    members = fields(kind)  # type: ignore[arg-type]
    return kind(
        **{member.name: read_field(message, member.name) for member in members if member.name not in given}, **given
    )


def read_field(message: Any, name: str) -> object:
    descriptor, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if descriptor.has_presence and not message.HasField(name):
        return None
    if descriptor.enum_type:
        # A value that is newer than this package claims nothing.
        known = descriptor.enum_type.values_by_number
        prefix = known[0].name.removesuffix("UNSPECIFIED")
        return known[value].name.removeprefix(prefix).lower() if value and value in known else "none"
    if isinstance(value, Mapping):
        return dict(value)
    if descriptor.message_type:
        kind = NESTED[descriptor.message_type.name]
        return tuple(read(kind, item) for item in value) if isinstance(value, Sequence) else read(kind, value)
    return value if isinstance(value, str | bytes | int) else tuple(value)
