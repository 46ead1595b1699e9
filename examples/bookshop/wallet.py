"""A credentials provider. A payment reaches it only once its daemon has accepted the mandate, which happens once."""

import json
from uuid import uuid4

from a2a.utils.errors import InvalidParamsError
from starlette.applications import Starlette

import ca2ad.a2a
from ca2ad.payments import PAYMENT, PAYMENT_SD_JWT, RECEIPT, Mandate
from common import Answering, Json


class Wallet(Answering):
    async def answer(self, data: Json, mandates: dict[str, Mandate]) -> Json:
        payment = mandates.get(PAYMENT) or mandates.get(PAYMENT_SD_JWT)
        if not payment or payment.status != "accepted":
            raise InvalidParamsError("send a payment mandate that is addressed to this wallet")

        # No money moves here. A real provider would now charge `payment.amount`, and get these ids from its processor.
        charge = str(uuid4())
        if payment.data_key == PAYMENT:
            return {"charge": charge}
        receipt = await self.agent.confirm_payment(
            json.loads(payment.body), payment_id=charge, psp_confirmation_id=charge, network_confirmation_id=charge
        )
        return {RECEIPT: receipt}


def app() -> Starlette:
    agent = ca2ad.AsyncAgent()
    return ca2ad.a2a.create_app(Wallet(agent), capabilities=["buy"], plain=False, agent=agent)
