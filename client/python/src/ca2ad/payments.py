"""AP2's data keys, and what the payment methods of `Agent` return. Fields mean what payment.proto says.

Mandates are left out of every `repr`, since they hold personal data.
"""

from dataclasses import dataclass, field
from typing import Literal

INTENT = "ap2.mandates.IntentMandate"
CART = "ap2.mandates.CartMandate"
PAYMENT = "ap2.mandates.PaymentMandate"
CHECKOUT = "ap2.checkout"
CHECKOUT_SD_JWT = "ap2.mandates.CheckoutMandateSdJwt"
PAYMENT_SD_JWT = "ap2.mandates.PaymentMandateSdJwt"
RECEIPT = "ap2.PaymentReceipt"


@dataclass(frozen=True, kw_only=True)
class Money:
    minor_units: int
    currency: str


@dataclass(frozen=True, kw_only=True)
class Description:
    key: bytes
    """A public JWK. Users name it in open mandates, and peers pin it."""
    custody: Literal["memory", "operator_visible", "private", "none"]
    id: str
    audience: str
    roles: tuple[str, ...]
    uri: str
    required: bool
    accepted_keys: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class MaySend:
    uri: str
    """List it in the request's extensions header."""
    data_keys: tuple[str, ...]
    """If there are any, give `require_echo` to `check_reply`."""


@dataclass(frozen=True, kw_only=True)
class Mandate:
    """One data part that passed."""

    data_key: str
    status: Literal["unsigned", "verified", "accepted", "none"]
    """Only "accepted" means that it was addressed to this agent, which will never take it again."""
    body: bytes = field(repr=False)
    """The JSON under the key."""
    content: bytes = field(repr=False)
    """The JSON that was verified: a checkout, a closed payment's content, a receipt's claims, or else the body."""
    amount: Money | None
    id: str


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A message that passed. Act only on these mandates."""

    mandates: tuple[Mandate, ...]
    peer_name: str
    covered: bool
    risk_data: bytes = field(repr=False)
    echoed: bool
    entry_index: int | None


@dataclass(frozen=True, kw_only=True)
class SignedCheckout:
    checkout_jwt: str = field(repr=False)
    checkout_hash: str
    data: bytes = field(repr=False)
    """The JSON for `CHECKOUT`."""


@dataclass(frozen=True, kw_only=True)
class Closed:
    """The two closed mandates of a purchase whose amount is reserved."""

    checkout_mandate: str = field(repr=False)
    payment_mandate: str = field(repr=False)
    id: str
    amount: Money
    entry_index: int | None
    """`None` if the request repeated an earlier one."""


@dataclass(frozen=True, kw_only=True)
class Settlement:
    error: str | None
    """`None` for a Success receipt."""
    state: Literal["held", "paid", "released", "none"]
    """Of the reservation. A checkout mandate has none."""
    entry_index: int | None


@dataclass(frozen=True, kw_only=True)
class Budget:
    id: str
    limit: Money | None
    left: Money | None
    spent: Money | None
    uses: int
    max_uses: int | None
    last_used_at: int | None
    expires_at: int | None
