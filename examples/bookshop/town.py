"""What the operators do: a daemon for each party, and the keys that each pins of the others.

Here one uid runs everything. In production each party has its own machine, and no agent can read the user's folder.
"""

import json
import os
import secrets
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import tomli_w

import ca2ad
from common import Json

ROLES = {"shopper": "shopper", "merchant": "merchant", "wallet": "credentials-provider"}
VERBS = ["install", "delegate", "offer", "admit", "call", "check-mandates", "sign-mandates", "read"]


def ca2actl(*arguments: str | Path) -> str:
    done = subprocess.run(["ca2actl", *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"ca2actl failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


class Party:
    """A daemon with one agent. `settings` is that agent's table in the config."""

    def __init__(self, stack: ExitStack, folder: Path, settings: Json) -> None:
        self.name, self.folder, self.socket, self.settings = folder.name, folder, folder / "ca2ad.sock", settings
        (folder / "state.key").touch(mode=0o600)
        (folder / "state.key").write_text(secrets.token_hex(32))
        self.write_config()
        with (folder / "log").open("wb") as log:
            daemon = stack.enter_context(subprocess.Popen(["ca2ad", "--config", folder / "ca2ad.toml"], stderr=log))
        stack.callback(daemon.terminate)
        self.agent = ca2ad.AsyncAgent(socket=self.socket)
        stack.callback(self.agent.close)
        while not self.socket.exists():
            if daemon.poll() is not None:
                raise RuntimeError(f"ca2ad did not start:\n{(folder / 'log').read_text()}")
            time.sleep(0.02)
        self.identity = self.ctl("identity")

    def ctl(self, *arguments: str | Path) -> str:
        return ca2actl("--socket", self.socket, *arguments)

    def pin(self) -> Json:
        """How others know this party."""
        return {"identity": self.identity, "assurance": "software"}

    def reload(self) -> None:
        self.write_config()
        self.ctl("reload")

    def write_config(self) -> None:
        config = {
            "socket": "ca2ad.sock",
            "state_dir": "state",
            "state_key": {"source": "file", "path": "state.key"},
            "attestation": {"provider": "software"},
            "agents": {self.name: self.settings},
            "grants": [
                {"uid": os.getuid(), "agent": self.name, "verbs": VERBS},
                {"uid": os.getuid(), "verbs": ["admin", "read-ledger"]},
            ],
        }
        (self.folder / "ca2ad.toml").write_text(tomli_w.dumps(config))


class Town:
    """The user and the three agents, which will be served at `urls`."""

    def __init__(self, stack: ExitStack, folder: Path, urls: dict[str, str]) -> None:
        self.folder, self.urls = folder, urls
        for name in ("user", *ROLES):
            (folder / name).mkdir(mode=0o700)
        self.user_key, root_key = folder / "user/user.jwk", folder / "user/root.key"
        user_jwk = ca2actl("user", "new", self.user_key)
        ca2actl("root", "new", root_key)
        self.root = ca2actl("root", "public", root_key)

        def start(name: str) -> Party:
            (folder / name / "card.json").write_text(json.dumps(card(name, urls[name])))
            payments = {"id": name, "roles": [ROLES[name]], "user_keys": [user_jwk]}
            settings = {"trusted_roots": [self.root], "allow": ["buy"], "card": "card.json", "payments": payments}
            return Party(stack, folder / name, settings)

        # The user holds the authority to buy, and lends it to the shopper with each request.
        delegation = {"to": ["*"], "scope": ["buy"], "max_lifetime": "15m"}
        self.user = Party(stack, folder / "user", {"trusted_roots": [self.root], "delegation": delegation})
        grant = ["--to", self.user.identity, "--scope", "buy", "--lifetime", "1d"]
        (folder / "user/chain.json").write_text(ca2actl("root", "issue", "--key", root_key, *grant))
        self.user.ctl("install", folder / "user/chain.json")

        self.shopper, self.merchant, self.wallet = start("shopper"), start("merchant"), start("wallet")
        self.parties = [self.user, self.shopper, self.merchant, self.wallet]
        self.introduce()

    def introduce(self) -> None:
        user, shopper, merchant, wallet = self.parties
        user.settings["peers"] = {"shopper": shopper.pin()}
        shopper.settings["peers"] = {"merchant": merchant.pin(), "wallet": wallet.pin()}

        # A receiver takes the sender's role from its signed card.
        with ca2ad.Agent(socket=shopper.socket) as agent:
            for party in (merchant, wallet):
                (party.folder / "shopper.json").write_bytes(agent.card())
                party.settings["peers"] = {"shopper": shopper.pin() | {"card": "shopper.json"}}

        for party in (shopper, wallet):
            party.settings["payments"]["merchants"] = [{"id": "merchant", "keys": [merchant.ctl("payments", "key")]}]
        verifier = {"audience": "wallet", "key": wallet.ctl("payments", "key"), "final_answers": True}
        shopper.settings["payments"]["verifiers"] = {"wallet": verifier}
        merchant.settings["payments"]["relays_to"] = ["wallet"]
        for party in self.parties:
            party.reload()

    def audit(self, *options: str | Path, gaps: Sequence[str] = ()) -> str:
        """Checks the four ledgers against each other, as someone who knows only the public keys would."""
        identities = {party.name: [party.identity] for party in self.parties}
        policy = self.folder / "audit.toml"
        terms = {"roots": [self.root], "assurance": "software", "allowed_gaps": list(gaps), "identities": identities}
        policy.write_text(tomli_w.dumps(terms))
        for party in self.parties:
            party.ctl("export", "--out", party.folder / "ledger.bundle")
        bundles = [party.folder / "ledger.bundle" for party in self.parties]
        return ca2actl("audit", *bundles, "--policy", policy, *options)


def card(name: str, url: str) -> Json:
    """The daemon adds cA2A, AP2 and the agent's role, and signs it."""
    return {
        "name": name.title(),
        "description": f"The {name} of the bookshop example.",
        "version": "1.0.0",
        "supportedInterfaces": [{"url": f"{url}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True},
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/json"],
        "skills": [{"id": "buy", "name": "Buy", "description": "Takes part in a purchase.", "tags": ["books"]}],
    }
