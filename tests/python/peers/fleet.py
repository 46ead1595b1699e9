"""Agents on their own daemons, each behind a recording proxy, and callers that have pinned them."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from a2a.client import Client, ClientConfig
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest, StreamResponse

from ca2ad import AsyncAgent
from ca2ad.a2a import behind_gateway, create_app, create_client

from .agents import Scripted, card, ordinary_app
from .daemon import Daemon, Json
from .reference import FACTS, Key, dump_chain
from .servers import Proxy, asgi, gateway, process, serving

T = TypeVar("T")

REPOSITORY = Path(__file__).parents[3]
OLD_PYTHON = REPOSITORY / "target/python/venv-0.3/bin/python"
SERVED = ["read", "write"]
SCOPE = [*SERVED, "admin"]


@dataclass
class Site:
    daemon: Daemon
    proxy: Proxy
    agent: Scripted


class Fleet:
    """`python` and `python-0.3` use the package, as does `open`, which passes plain A2A too.

    `gateway` and `gateway-0.3` are agents of the SDKs 1.4.1 and 0.3.26 behind ca2a-gateway.
    """

    def __init__(self, stack: ExitStack, folder: Path, root: Key) -> None:
        self.stack, self.folder, self.root = stack, folder, root
        self.daemons: dict[str, Daemon] = {}
        self.sites = {
            "python": self.site("python", "1.0", "0.3"),
            "python-0.3": self.site("python-0.3", "0.3"),
            "open": self.site("open", "1.0", "0.3"),
            "gateway": self.site("gateway", "1.0", "0.3"),
            "gateway-0.3": self.site("gateway-0.3", "0.3", bindings=("JSONRPC",)),
        }
        for name in ("python", "python-0.3", "open"):
            site = self.sites[name]
            app = create_app(site.agent, capabilities=SERVED, plain=name == "open", agent=self.agent(name))
            site.proxy.upstream = stack.enter_context(asgi(app))

        site = self.sites["gateway"]
        backend = stack.enter_context(asgi(ordinary_app(behind_gateway(site.agent))))
        route = {"capabilities": SERVED, "http_json": "/rest"}
        site.proxy.upstream = stack.enter_context(gateway(site.daemon, backend, route))

        site = self.sites["gateway-0.3"]
        command: list[str | Path] = [OLD_PYTHON, REPOSITORY / "tests/python/agent_0_3.py"]
        backend = stack.enter_context(process(command, folder / "old.log", r"running on (\S+) "))[1]
        route = {"capabilities": SERVED, "versions": ["0.3"]}
        site.proxy.upstream = stack.enter_context(gateway(site.daemon, backend, route))

        for name in ("alice", "bob"):
            daemon = self.daemon(name)
            daemon.agent.install_chain(dump_chain(root.delegate([], daemon.identity, SCOPE)))
        peers: Json = {name: {"identity": self.daemons[name].identity, "assurance": "software"} for name in self.sites}
        for daemon in self.daemons.values():
            daemon.configure(peers=peers | {"anyone": {"assurance": "software"}})

    def daemon(self, name: str, **settings: Any) -> Daemon:
        delegation = {"to": ["*"], "scope": SCOPE, "max_lifetime": "1h"}
        daemon = Daemon(self.folder / name, name, trusted_roots=[self.root.public], delegation=delegation, **settings)
        self.stack.callback(daemon.stop)
        self.daemons[name] = daemon
        return daemon

    def site(self, name: str, *versions: str, **options: Any) -> Site:
        proxy, path = Proxy(), self.folder / f"{name}.json"
        self.stack.enter_context(serving(proxy))
        path.write_text(json.dumps(card(proxy.url, *versions, **options)))
        return Site(self.daemon(name, allow=SCOPE, card=str(path)), proxy, Scripted())

    def agent(self, name: str) -> AsyncAgent:
        agent = AsyncAgent(socket=self.daemons[name].socket)
        self.stack.callback(agent.close)
        return agent

    async def client(
        self, caller: str, site: str, binding: str = "JSONRPC", streaming: bool = True, **call: Any
    ) -> Client:
        config = ClientConfig(streaming, supported_protocol_bindings=[binding], httpx_client=call.pop("http", None))
        usual: Json = {
            "peer": site,
            "capability": "read",
            "facts": FACTS,
            "agent": self.agent(caller),
            "config": config,
        }
        return await create_client(self.sites[site].proxy.url, **usual | call)

    def run(self, work: Callable[[Client], Awaitable[T]], *arguments: Any, **options: Any) -> T:
        """Runs `work` on a new client."""

        async def main() -> T:
            async with await self.client(*arguments, **options) as client:
                return await work(client)

        return asyncio.run(main())


def request(text: str, **members: Any) -> SendMessageRequest:
    return SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER, **members))


async def send(client: Client, text: str, **members: Any) -> list[StreamResponse]:
    return [event async for event in client.send_message(request(text, **members))]


def texts(events: list[StreamResponse]) -> list[str]:
    return [text for event in events if (text := get_stream_response_text(event))]
