"""The agents of examples/bookshop on their own daemons, each behind a recording proxy."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue

import ca2ad
from ca2ad.a2a import create_app, current_mandates
from merchant import Merchant
from shopper import Shopper
from town import ROLES, Party, Town, ca2actl
from user import User
from wallet import Wallet

from .agents import card
from .daemon import Json
from .servers import Proxy, asgi, serving

URI = "https://github.com/google-agentic-commerce/ap2/v1"


class Watched(AgentExecutor):
    """Keeps the verified mandates of each turn."""

    def __init__(self, executor: AgentExecutor) -> None:
        self.executor = executor
        self.turns: list[tuple[ca2ad.payments.Mandate, ...]] = []

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        self.turns.append(current_mandates())
        await self.executor.execute(context, event_queue)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await self.executor.cancel(context, event_queue)


class Bookshop:
    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.proxies = {name: Proxy() for name in ROLES}
        self.town = town = Town(stack, folder, {name: proxy.url for name, proxy in self.proxies.items()})
        self.user = User(town)
        self.calls_never_judged = 0
        """Those refused before admission, which only the caller's ledger has."""
        self.shopper = Shopper(town.shopper.agent, town.urls["merchant"], town.urls["wallet"])
        self.agents = {
            "shopper": Watched(self.shopper),
            "merchant": Watched(Merchant(town.merchant.agent)),
            "wallet": Watched(Wallet(town.wallet.agent)),
        }
        for party in (town.merchant, town.wallet):
            (party.folder / "card.json").write_text(json.dumps(card(town.urls[party.name], "1.0", "0.3")))
            (party.folder / "old.json").write_text(json.dumps(card(town.urls[party.name], "0.3")))
            party.reload()
        for party in (town.shopper, town.merchant, town.wallet):
            stack.enter_context(self.restarted(party.name))
            stack.enter_context(serving(self.proxies[party.name]))

        # With authority of its own, the shopper's methods can be called directly, and their exceptions seen.
        grant = ["--to", town.shopper.identity, "--scope", "buy", "--lifetime", "1d"]
        chain = ca2actl("root", "issue", "--key", town.user.folder / "root.key", *grant)
        asyncio.run(town.shopper.agent.install_chain(chain.encode()))

    @contextmanager
    def restarted(self, name: str) -> Iterator[None]:
        """Serves the agent with the card that it has now. The wallet passes plain A2A too."""
        proxy, before, agent = self.proxies[name], self.proxies[name].upstream, getattr(self.town, name).agent
        app = create_app(self.agents[name], capabilities=["buy"], plain=name == "wallet", agent=agent)
        try:
            with asgi(app) as proxy.upstream:
                yield
        finally:
            proxy.upstream = before

    def forget(self) -> None:
        for name, proxy in self.proxies.items():
            proxy.exchanges.clear()
            proxy.tamper, proxy.deactivate = None, ""
            self.agents[name].turns.clear()

    def seen(self, name: str) -> list[dict[str, str]]:
        """The status of each mandate that the agent was handed, turn by turn."""
        return [{mandate.data_key: mandate.status for mandate in turn} for turn in self.agents[name].turns]

    def left(self, allowance: Json) -> int:
        with ca2ad.Agent(socket=self.town.shopper.socket) as agent:
            [budget] = agent.budgets(allowance["open_payment"])
        assert budget.left
        return budget.left.minor_units


@contextmanager
def changed(party: Party) -> Iterator[Json]:
    """Edit the settings and reload. They are put back at the end."""
    before = deepcopy(party.settings)
    try:
        yield party.settings
    finally:
        party.settings = before
        party.reload()


@contextmanager
def with_payments(party: Party, **payments: Any) -> Iterator[None]:
    with changed(party) as settings:
        settings["payments"] |= payments
        party.reload()
        yield


def payment_entries(party: Party) -> list[Json]:
    with ca2ad.Agent(socket=party.socket) as agent:
        return [json.loads(entry.json)["body"] for entry in agent.entries("payment")]
