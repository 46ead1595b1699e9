"""An ordinary SDK client whose every request travels sealed."""

import json
from collections.abc import Sequence
from contextlib import AsyncExitStack

import httpx
from a2a.client import BaseClient, Client, ClientCallInterceptor, ClientConfig
from a2a.client.card_resolver import parse_agent_card
from a2a.client.transports.base import ClientTransport
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.client.transports.rest import RestTransport
from a2a.client.transports.tenant_decorator import TenantTransportDecorator
from a2a.compat.v0_3.jsonrpc_transport import CompatJsonRpcTransport
from a2a.compat.v0_3.rest_transport import CompatRestTransport
from a2a.compat.v0_3.versions import is_legacy_version
from a2a.types import AgentCard, AgentInterface
from google.protobuf.json_format import ParseError

from .. import errors
from .._agent import AsyncAgent, reaching
from .._payments import listed
from .._types import Task, TraceFacts
from ._bounded import Bounded
from ._sealing import Sealing
from ._wire import CARD_PATH, HTTP_JSON, JSONRPC

PATIENCE_SECONDS = 60


async def create_client(
    url: str,
    *,
    peer: str,
    capability: str,
    facts: TraceFacts,
    onward: Sequence[str] = (),
    agent: AsyncAgent | None = None,
    config: ClientConfig | None = None,
    interceptors: Sequence[ClientCallInterceptor] = (),
) -> Client:
    """A client of the agent at `url`, which the daemon's config calls `peer`. Close it, as with `async with`.

    The card must verify if the config pins a key for the peer. Each request is a cA2A call that uses `capability` and
    passes on the scope `onward`. A refusal raises `PeerRefused`, and nothing is ever sent in the clear.
    """
    config, task = config or ClientConfig(), Task(capability, facts, onward=listed(onward))
    async with AsyncExitStack() as owned:
        agent = agent or await owned.enter_async_context(AsyncAgent())
        carrier = config.httpx_client or await owned.enter_async_context(httpx.AsyncClient(timeout=PATIENCE_SECONDS))
        http = httpx.AsyncClient(transport=Bounded(carrier), timeout=carrier.timeout.read)

        pinned = (await agent._ask("FindPeer", peer_name=peer)).has_card_keys
        with reaching(f"no card came from the peer {peer!r}"):
            fetched = (await http.get(url.rstrip("/") + CARD_PATH)).raise_for_status().content
        card = read_card(await agent.verify_card(peer, fetched) if pinned else fetched)
        interface = choose_interface(card, config)

        outer = sdk_transport(interface.protocol_binding, interface, http, card)
        sealing = Sealing(agent, peer, fetched if pinned else b"", task, interface.url, http, outer, owned.pop_all())
    inner = sdk_transport(JSONRPC, interface, httpx.AsyncClient(transport=sealing, timeout=http.timeout), card)
    return BaseClient(card, config, inner, list(interceptors), interface=interface)


def read_card(card: bytes) -> AgentCard:
    try:
        return parse_agent_card(json.loads(card))
    except (ValueError, RecursionError, ParseError) as cause:
        raise errors.InvalidCard(f"the card cannot be read: {str(cause)[:300]!r}") from cause


def choose_interface(card: AgentCard, config: ClientConfig) -> AgentInterface:
    """The newest version wins, and then the card's order or the config's."""
    known = (JSONRPC, HTTP_JSON)
    bindings = [name for name in config.supported_protocol_bindings or known if name in known]
    usable = [
        interface
        for interface in card.supported_interfaces
        if interface.protocol_binding in bindings and interface.protocol_version.startswith(("1.", "0.3"))
    ]
    if not usable:
        raise errors.InvalidCard(f"the card has no interface of A2A 1.0 or 0.3 over {' or '.join(bindings) or 'HTTP'}")
    if config.use_client_preference:
        usable.sort(key=lambda interface: bindings.index(interface.protocol_binding))
    return min(usable, key=lambda interface: is_legacy_version(interface.protocol_version))


def sdk_transport(binding: str, interface: AgentInterface, http: httpx.AsyncClient, card: AgentCard) -> ClientTransport:
    transport: ClientTransport
    if is_legacy_version(interface.protocol_version):
        transport = (CompatJsonRpcTransport if binding == JSONRPC else CompatRestTransport)(http, card, interface.url)
    else:
        http.headers["A2A-Version"] = "1.0"
        transport = (JsonRpcTransport if binding == JSONRPC else RestTransport)(http, card, interface.url)
    return TenantTransportDecorator(transport, interface.tenant) if interface.tenant else transport
