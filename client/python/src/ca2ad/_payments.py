"""The payment calls of an agent whose config has a `payments` table."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, Literal

from . import errors
from ._types import Admission, read
from .payments import (
    CHECKOUT_SD_JWT,
    PAYMENT_SD_JWT,
    Budget,
    Checked,
    Closed,
    Description,
    MaySend,
    Settlement,
    SignedCheckout,
)

Headers = Mapping[str, str] | Iterable[tuple[str, str]]
ReplyKind = Literal["send", "task", "task_list", "message", "artifact"]

A2A_HEADERS = ("a2a-version", "a2a-extensions", "x-a2a-extensions")


class Payments(ABC):
    """Whatever is wrong with a mandate raises an `errors.Ap2Error`, and spends nothing."""

    @abstractmethod
    async def _ask(self, method: str, /, **fields: Any) -> Any: ...

    async def describe_payments(self) -> Description:
        """The agent's payment key and settings. Raises `ConfigError` if it has none."""
        return read(Description, await self._ask("DescribePayments"))

    async def budgets(self, open_payment: str = "") -> AsyncIterator[Budget]:
        """What is left of one open payment chain, or of every one in use."""
        token = ""
        while True:
            page = await self._ask("ListBudgets", open_payment=open_payment, page_token=token)
            for budget in page.budgets:
                yield read(Budget, budget)
            if not (token := page.next_page_token):
                return

    # Messages.

    async def check_send(self, peer: str, message: bytes, headers: Headers, *, card: bytes = b"") -> MaySend:
        """Holds a request's mandates to the peer's card before it leaves: the fetched `card`, or the config's."""
        fields = {"peer_name": peer, "card": card, "message": message, "a2a": {"headers": a2a_headers(headers)}}
        return read(MaySend, passed(await self._ask("CheckSend", **fields)))

    async def check_request(
        self,
        message: bytes,
        headers: Headers,
        *,
        admission: Admission | None = None,
        client_certificate: str | None = None,
        expected_keys: Sequence[str] = (),
        nonce: str = "",
        open_checkout_hash: str = "",
        dry_run: bool = False,
    ) -> Checked:
        """The six receiver checks. A payment passes once, so call it once for each request.

        No mandate passes without a sender. With an `admission`, give its payload exactly as it was opened.
        """
        if admission and client_certificate is not None:
            raise errors.InvalidArgument("give an admission or a client certificate, not both")
        answer = await self._ask(
            "CheckRequest",
            message=message,
            a2a={"headers": a2a_headers(headers)},
            admission=admission and admission.admission,
            client_certificate=client_certificate,
            expected_keys=listed(expected_keys),
            nonce=nonce,
            open_checkout_hash=open_checkout_hash,
            dry_run=dry_run,
        )
        return read(Checked, passed(answer))

    async def check_reply(
        self,
        peer: str,
        message: bytes,
        request_headers: Headers,
        response_headers: Headers,
        *,
        card: bytes = b"",
        kind: ReplyKind = "send",
        http_json: bool = False,
        require_echo: bool = False,
        echoed_earlier: bool = False,
        expected_keys: Sequence[str] = (),
    ) -> Checked:
        """The echo, and the receiver's checks on the carts, checkouts and receipts of a reply or a stream's item."""
        answer = await self._ask(
            "CheckReply",
            peer_name=peer,
            card=card,
            message=message,
            kind=None if kind == "send" else f"REPLY_KIND_{kind.upper()}",
            http_json=http_json,
            a2a={"headers": a2a_headers(request_headers)},
            response_headers=a2a_headers(response_headers),
            require_echo=require_echo,
            echoed_earlier=echoed_earlier,
            expected_keys=listed(expected_keys),
        )
        return read(Checked, passed(answer))

    async def check_reply_part(self, data: bytes, request_headers: Headers) -> None:
        """Checks the JSON of one data part of the agent's own reply, before it leaves. Records nothing."""
        answer = await self._ask("CheckReplyPart", data=data, a2a={"headers": a2a_headers(request_headers)})
        if answer.HasField("refused"):
            raise error_of(answer.refused)

    # A merchant.

    async def sign_cart(self, contents: bytes, audiences: Sequence[str]) -> bytes:
        """Signs a v0.1 CartContents for the parties that will verify it, and returns the JSON of the CartMandate."""
        return bytes((await self._ask("SignCart", contents=contents, audiences=listed(audiences))).mandate)

    async def sign_checkout(self, checkout: bytes) -> SignedCheckout:
        """Signs the JSON of a UCP Checkout. It replaces any earlier one with the same `id`."""
        return read(SignedCheckout, await self._ask("SignCheckout", checkout=checkout))

    # A shopper.

    async def close_mandates(
        self,
        open_checkout: str,
        open_payment: str,
        checkout_jwt: str,
        verifier: str,
        *,
        details: bytes = b"",
        checkout_nonce: str = "",
        payment_nonce: str = "",
    ) -> Closed:
        """Reserves a checkout's total and closes both mandates on it, if the open ones allow that. Safe to retry."""
        answer = await self._ask(
            "CloseMandates",
            open_checkout=open_checkout,
            open_payment=open_payment,
            checkout_jwt=checkout_jwt,
            verifier=verifier,
            details=details,
            checkout_nonce=checkout_nonce,
            payment_nonce=payment_nonce,
        )
        return read(Closed, answer)

    async def settle(self, mandate: str, receipt: str) -> Settlement:
        """Verifies the receipt for a mandate of `Closed`. A final Error from its verifier releases the reservation."""
        return read(Settlement, await self._ask("Settle", mandate=mandate, receipt=receipt))

    # A verifier. Each returns a receipt.

    async def confirm_order(self, mandate: str, order_id: str) -> str:
        """Signs Success for a checkout mandate that this agent accepted."""
        return str((await self._ask("SignReceipt", mandate=mandate, order_id=order_id)).receipt)

    async def confirm_payment(
        self, mandate: str, *, payment_id: str, psp_confirmation_id: str, network_confirmation_id: str
    ) -> str:
        """Signs Success for a payment mandate that this agent accepted."""
        payment = {
            "payment_id": payment_id,
            "psp_confirmation_id": psp_confirmation_id,
            "network_confirmation_id": network_confirmation_id,
        }
        return str((await self._ask("SignReceipt", mandate=mandate, payment=payment)).receipt)

    async def decline(self, mandate: str, description: str) -> str:
        """Signs an Error for a closed mandate that this agent has not accepted, and now never will."""
        return str((await self._ask("SignReceipt", mandate=mandate, decline=description)).receipt)


def passed(answer: Any) -> Any:
    if not answer.HasField("passed"):
        raise error_of(answer.refused)
    return answer.passed


def error_of(refusal: Any) -> errors.Error:
    error = errors._of_code(refusal.code, refusal.message)
    if isinstance(error, errors.Ap2Error):
        receipts = {answered.data_key: answered.receipt for answered in refusal.receipts}
        payment, checkout = receipts.get(PAYMENT_SD_JWT), receipts.get(CHECKOUT_SD_JWT)
        error.receipt, error.checkout_receipt = payment or checkout, payment and checkout
        error.a2a_code = refusal.a2a_error.code
    return error


def a2a_headers(headers: Headers) -> list[dict[str, str]]:
    """The daemon reads no others, and they may hold secrets."""
    lines = headers.items() if isinstance(headers, Mapping) else headers
    return [{"name": name, "value": value} for name, value in lines if name.lower() in A2A_HEADERS]


def listed(items: Sequence[str]) -> list[str]:
    # A string is a sequence of strings too, so no type checker catches this.
    if isinstance(items, str):
        raise errors.InvalidArgument(f"several may be given, so they go in a list, as in [{items!r}]")
    return list(items)
