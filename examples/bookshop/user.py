"""The person who wants books. They sign with `ca2actl user`, and no agent or daemon is given their key."""

import json
from dataclasses import dataclass
from pathlib import Path

from common import Json, ask
from town import Town, ca2actl

TERMS = Path(__file__).with_name("terms.json")


@dataclass
class User:
    town: Town

    async def ask(self, **data: object) -> Json:
        return await ask(self.town.user.agent, "shopper", self.town.urls["shopper"], data, onward=["buy"])

    def approve(self, cart: Json) -> Json:
        """v0.1: verifies the merchant's signature on one cart, and signs its payment."""
        return self.sign(
            "pay",
            *("--cart", self.save("cart.json", json.dumps(cart))),
            *("--merchant", "merchant"),
            *("--merchant-key", self.save("merchant.jwk", self.town.merchant.ctl("payments", "key"))),
            *("--response", self.save("response.json", '{"method_name": "CARD"}')),
            *("--audience", "wallet", "--audience", "merchant"),
        )

    def allow(self) -> Json:
        """v0.2: signs the open mandates, which only the key in the shopper's daemon can close."""
        shopper_key = self.save("shopper.jwk", self.town.shopper.ctl("payments", "key"))
        return self.sign("open", "--to", shopper_key, "--terms", TERMS, "--lifetime", "1h")

    def sign(self, verb: str, *arguments: str | Path) -> Json:
        signed: Json = json.loads(ca2actl("user", verb, "--key", self.town.user_key, *arguments))
        return signed

    def save(self, name: str, text: str) -> Path:
        path = self.town.user.folder / name
        path.write_text(text)
        return path
