"""A shopping agent. It holds no key and counts no money, so it can spend only what its user signed."""

import os
from datetime import UTC, datetime, timedelta

from starlette.applications import Starlette

import ca2ad.a2a
from ca2ad.payments import CART, CHECKOUT, CHECKOUT_SD_JWT, INTENT, PAYMENT, PAYMENT_SD_JWT, RECEIPT, Mandate
from common import Answering, Json, ask


class Shopper(Answering):
    def __init__(self, agent: ca2ad.AsyncAgent, merchant_url: str, wallet_url: str) -> None:
        super().__init__(agent)
        self.urls = {"merchant": merchant_url, "wallet": wallet_url}

    async def answer(self, data: Json, mandates: dict[str, Mandate]) -> Json:
        try:
            if "allowance" in data:
                return await self.buy(data["books"], data["allowance"])
            if "approval" in data:
                return await self.pay(data["cart"], data["approval"])
            return await self.find_cart(data["books"])
        except ca2ad.errors.Ap2Error as refusal:
            return {"refused": refusal.code, "cause": refusal.args[0]}

    async def ask(self, peer: str, data: Json) -> Json:
        return await ask(self.agent, peer, self.urls[peer], data)

    # v0.1: the user sees each cart, and signs its payment.

    async def find_cart(self, books: list[str]) -> Json:
        intent = {
            "natural_language_description": "Books for a sailor",
            "skus": books,
            "intent_expiry": (datetime.now(UTC) + timedelta(minutes=15)).isoformat(),
        }
        return {"cart": (await self.ask("merchant", {INTENT: intent}))[CART]}

    async def pay(self, cart: Json, approval: Json) -> Json:
        await self.ask("wallet", {CART: cart, PAYMENT: approval})
        return {"order": (await self.ask("merchant", {PAYMENT: approval}))["order"]}

    # v0.2: the user has signed open mandates and left. The daemon closes them, if they allow the purchase.

    async def buy(self, books: list[str], allowance: Json) -> Json:
        checkout = (await self.ask("merchant", {"books": books}))[CHECKOUT]
        closed = await self.agent.close_mandates(
            allowance["open_checkout"], allowance["open_payment"], checkout["checkout_jwt"], verifier="wallet"
        )
        mandates = {CHECKOUT_SD_JWT: closed.checkout_mandate, PAYMENT_SD_JWT: closed.payment_mandate}
        try:
            paid = await self.ask("wallet", mandates)
        except ca2ad.errors.Ap2Error as refusal:
            # The wallet's Error receipt puts the amount back in the budget.
            if refusal.receipt:
                await self.agent.settle(closed.payment_mandate, refusal.receipt)
            raise
        if error := (await self.agent.settle(closed.payment_mandate, paid[RECEIPT])).error:
            return {"refused": error, "cause": "the wallet declined"}

        ordered = await self.ask("merchant", mandates)
        if error := (await self.agent.settle(closed.checkout_mandate, ordered["checkout_receipt"])).error:
            return {"refused": error, "cause": "the merchant declined"}
        return {"order": ordered["order"]}


def app() -> Starlette:
    agent = ca2ad.AsyncAgent()
    shopper = Shopper(agent, os.environ["MERCHANT_URL"], os.environ["WALLET_URL"])
    return ca2ad.a2a.create_app(shopper, capabilities=["buy"], plain=False, agent=agent)
