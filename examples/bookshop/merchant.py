"""A bookshop. Its daemon signs what it offers, and lets through only payments for what it signed."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from a2a.utils.errors import InvalidParamsError
from starlette.applications import Starlette

import ca2ad.a2a
from ca2ad.payments import CART, CHECKOUT, CHECKOUT_SD_JWT, INTENT, PAYMENT, Mandate
from common import Answering, Json, to_bytes

NAME = "Tide Books"
# Prices are in cents.
BOOKS: dict[str, Json] = {
    "atlas": {"id": "atlas", "title": "An Atlas of Tides", "price": 1850},
    "knots": {"id": "knots", "title": "Forty Knots", "price": 1199},
    "stars": {"id": "stars", "title": "Steering by the Stars", "price": 1425},
}


class Merchant(Answering):
    async def answer(self, data: Json, mandates: dict[str, Mandate]) -> Json:
        # v0.1: an intent gets a cart, and a payment for that cart is an order.
        if intent := mandates.get(INTENT):
            contents = cart(look_up(json.loads(intent.content).get("skus") or []))
            signed = await self.agent.sign_cart(to_bytes(contents), audiences=["shopper", "wallet"])
            return {CART: json.loads(signed)}
        if payment := mandates.get(PAYMENT):
            return {"order": json.loads(payment.content)["payment_mandate_contents"]["payment_details_id"]}

        # v0.2: a list of books gets a checkout, and a closed mandate for that checkout is an order.
        if (closed := mandates.get(CHECKOUT_SD_JWT)) and closed.status == "accepted":
            order = json.loads(closed.content)["id"]
            return {"order": order, "checkout_receipt": await self.agent.confirm_order(json.loads(closed.body), order)}
        offer = await self.agent.sign_checkout(to_bytes(checkout(look_up(data.get("books", [])))))
        return {CHECKOUT: json.loads(offer.data)}


def look_up(skus: list[str]) -> list[Json]:
    if not skus or not all(sku in BOOKS for sku in skus):
        raise InvalidParamsError(f"name one or more of these books: {', '.join(BOOKS)}")
    return [BOOKS[sku] for sku in skus]


def cart(books: list[Json]) -> Json:
    def item(label: str, cents: int) -> Json:
        return {"label": label, "amount": {"currency": "USD", "value": cents / 100}}

    details = {
        "id": str(uuid4()),
        "display_items": [item(book["title"], book["price"]) for book in books],
        "total": item("Total", sum(book["price"] for book in books)),
    }
    return {
        "id": str(uuid4()),
        "merchant_name": NAME,
        "user_cart_confirmation_required": True,
        "cart_expiry": (datetime.now(UTC) + timedelta(minutes=15)).isoformat(),
        "payment_request": {"method_data": [{"supported_methods": "CARD"}], "details": details},
    }


def checkout(books: list[Json]) -> Json:
    total = sum(book["price"] for book in books)
    return {
        "id": str(uuid4()),
        "merchant": {"id": "merchant", "name": NAME},
        "status": "ready_for_complete",
        "currency": "USD",
        "line_items": [{"id": str(n), "item": book, "quantity": 1, "totals": []} for n, book in enumerate(books)],
        "totals": [{"type": "subtotal", "amount": total}, {"type": "total", "amount": total}],
        "links": [],
    }


def app() -> Starlette:
    agent = ca2ad.AsyncAgent()
    return ca2ad.a2a.create_app(Merchant(agent), capabilities=["buy"], plain=False, agent=agent)
