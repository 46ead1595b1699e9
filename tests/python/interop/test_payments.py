"""The package's payment methods and its a2a-sdk extra, on the agents of examples/bookshop."""

import json
from asyncio import run
from functools import partial

import httpx
import pytest
from a2a.client import ClientConfig
from a2a.helpers import new_message, new_task_from_user_message
from a2a.server.tasks import TaskUpdater
from a2a.types import GetTaskRequest, ListTasksRequest, Role, SendMessageRequest
from a2a.utils.errors import InternalError, TaskNotFoundError, UnsupportedOperationError

import ca2ad
import merchant
import town
from ca2ad import errors
from ca2ad.a2a import behind_gateway, create_client
from ca2ad.payments import CART, CHECKOUT, CHECKOUT_SD_JWT, PAYMENT_SD_JWT, Money
from common import FACTS, to_bytes, to_parts
from peers.agents import ordinary_app
from peers.bookshop import URI, changed, payment_entries, with_payments
from peers.servers import asgi, gateway

HEADERS = {"A2A-Version": "1.0", "A2A-Extensions": URI}


def connect(shop, peer, streaming=True):
    agent, config = shop.town.shopper.agent, ClientConfig(streaming)
    return create_client(shop.town.urls[peer], peer=peer, capability="buy", facts=FACTS, agent=agent, config=config)


def request(data, **members):
    return SendMessageRequest(message=new_message(to_parts(data), role=Role.ROLE_USER, **members))


def close(shop, allowance):
    """The data parts of a purchase that has not been sent."""
    jwt = run(shop.shopper.ask("merchant", {"books": ["knots"]}))[CHECKOUT]["checkout_jwt"]
    closed = run(shop.town.shopper.agent.close_mandates(**allowance, checkout_jwt=jwt, verifier="wallet"))
    return {CHECKOUT_SD_JWT: closed.checkout_mandate, PAYMENT_SD_JWT: closed.payment_mandate}


def message(data):
    return {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": {key: body}} for key, body in data.items()]}


def buy_then_be_refused(shop):
    """A purchase is paid. The wallet refuses the next, whose amount its Error receipt then frees."""
    allowance = shop.user.allow()
    assert "order" in run(shop.shopper.buy(["atlas"], allowance))
    assert shop.seen("wallet") == [{CHECKOUT_SD_JWT: "verified", PAYMENT_SD_JWT: "accepted"}]
    [(_, payment)] = shop.agents["wallet"].turns
    assert payment.amount == Money(minor_units=1850, currency="USD")
    assert repr(json.loads(payment.content)["payment_amount"]["amount"]) == "1850"
    assert payment_entries(shop.town.wallet)[-1]["covered"]

    with with_payments(shop.town.wallet, user_keys=[]), pytest.raises(errors.Ap2UntrustedKey) as raised:
        run(shop.shopper.buy(["knots"], allowance))
    assert raised.value.by_peer and raised.value.receipt and len(shop.seen("wallet")) == 1
    assert shop.left(allowance) == 5000 - 1850


@pytest.mark.parametrize(
    ("card", "binding", "streaming"),
    [("card", "JSONRPC", True), ("card", "HTTP+JSON", False), ("old", "JSONRPC", False), ("old", "HTTP+JSON", True)],
)
def test_purchases_and_refusals_work_in_each_version_and_binding(shop, monkeypatch, card, binding, streaming):
    config = ClientConfig(streaming, supported_protocol_bindings=[binding])
    monkeypatch.setattr(ca2ad.a2a, "create_client", partial(create_client, config=config))
    with changed(shop.town.wallet) as settings:
        settings["card"] = f"{card}.json"
        shop.town.wallet.reload()
        buy_then_be_refused(shop)


def test_an_executor_behind_the_gateway_is_handed_the_same_mandates(shop, monkeypatch):
    with (
        asgi(ordinary_app(behind_gateway(shop.agents["wallet"]))) as backend,
        gateway(shop.town.wallet, backend, {"capabilities": ["buy"]}) as url,
    ):
        monkeypatch.setattr(shop.proxies["wallet"], "upstream", url)
        buy_then_be_refused(shop)


def test_a_merchant_that_refuses_gives_a_receipt_for_its_checkout(shop):
    mandates = close(shop, shop.user.allow())
    with with_payments(shop.town.merchant, user_keys=[]), pytest.raises(errors.Ap2UntrustedKey) as raised:
        run(shop.shopper.ask("merchant", mandates))
    receipt = raised.value.checkout_receipt or raised.value.receipt
    assert run(shop.town.shopper.agent.settle(mandates[CHECKOUT_SD_JWT], receipt)).error == "invalid_credential"


def test_a_merchant_checks_a_part_of_its_own_reply(shop):
    contents = merchant.cart(merchant.look_up(["atlas"]))
    with ca2ad.Agent(socket=shop.town.merchant.socket) as agent:
        signed = to_bytes({CART: json.loads(agent.sign_cart(to_bytes(contents), ["shopper"]))})
        agent.check_reply_part(signed, HEADERS)
        with pytest.raises(errors.Ap2MissingAuthorization):
            agent.check_reply_part(to_bytes({CART: {"contents": contents}}), HEADERS)
        with pytest.raises(errors.Ap2ExtensionRequired) as raised:
            agent.check_reply_part(signed, {})
    assert raised.value.a2a_code == -32008


def test_a_request_that_the_sdk_refuses_does_not_use_up_its_payment(shop):
    first, second = (close(shop, shop.user.allow()) for _ in range(2))

    async def main():
        async with await connect(shop, "wallet") as client:
            [done] = [event async for event in client.send_message(request(first))]
            for task_id, error in [("no-such-task", TaskNotFoundError), (done.task.id, UnsupportedOperationError)]:
                with pytest.raises(error):
                    await anext(client.send_message(request(second, task_id=task_id)))
        await shop.shopper.ask("wallet", second)
        with pytest.raises(errors.Ap2Replay) as raised:
            await shop.shopper.ask("wallet", second)
        assert raised.value.receipt is None

    run(main())
    assert len(shop.seen("wallet")) == 2


def test_a_bad_cart_is_refused_late_in_a_stream_and_when_its_task_is_read(shop, monkeypatch):
    async def execute(context, queue):
        await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await task.add_artifact(to_parts({CART: {"contents": merchant.cart(merchant.look_up(["atlas"]))}}))
        await task.complete()

    async def main():
        async with await connect(shop, "merchant") as client:
            events = client.send_message(request({"books": []}))
            task = (await anext(events)).task
            for read in (anext(events), client.get_task(GetTaskRequest(id=task.id))):
                with pytest.raises(errors.Ap2MissingAuthorization):
                    await read
            with pytest.raises(errors.Ap2MissingAuthorization):
                await client.list_tasks(ListTasksRequest(context_id=task.context_id, include_artifacts=True))

    monkeypatch.setattr(shop.agents["merchant"].executor, "execute", execute)
    run(main())


def test_a_plain_request_brings_no_mandate_in(shop):
    send, url = {"message": message(close(shop, shop.user.allow()))}, shop.town.urls["wallet"]
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": send}
    rpc = httpx.post(url, json=call, headers=HEADERS).json()["error"]
    rest = httpx.post(f"{url}/rest/message:send", json=send, headers=HEADERS).json()["error"]
    assert (rpc["code"], rest["code"]) == (-32602, 400) and rpc["data"] == rest["details"]
    reasons = [(detail["domain"], detail["reason"]) for detail in rpc["data"]]
    assert reasons == [("a2a-protocol.org", "INVALID_PARAMS"), ("ca2ad", "AP2_ROLE")]
    assert shop.seen("wallet") == []


def test_an_agent_that_may_not_check_mandates_is_handed_none(shop, monkeypatch):
    mandates = close(shop, shop.user.allow())
    with changed(shop.town.wallet), monkeypatch.context() as patch:
        patch.setattr(town, "VERBS", ["offer", "admit"])
        shop.town.wallet.reload()
        with pytest.raises(InternalError, match="NOT_GRANTED"):
            run(shop.shopper.ask("wallet", mandates))
    assert shop.seen("wallet") == []


def test_a_verifier_without_the_sdk_looks_first_and_declines(shop):
    allowance, certificate = shop.user.allow(), "sha256:" + "ab" * 32
    mandates = close(shop, allowance)
    body, payment = to_bytes(message(mandates)), mandates[PAYMENT_SD_JWT]
    with (
        changed(shop.town.wallet) as settings,
        ca2ad.Agent(socket=shop.town.wallet.socket) as wallet,
        ca2ad.Agent(socket=shop.town.shopper.socket) as shopper,
    ):
        settings["peers"]["shopper"]["client_certificates"] = [certificate]
        shop.town.wallet.reload()
        assert wallet.describe_payments().roles == ("credentials-provider",)
        assert set(shopper.check_send("wallet", body, HEADERS, card=wallet.card()).data_keys) == set(mandates)

        check = partial(wallet.check_request, body, HEADERS, client_certificate=certificate)
        checked = check(dry_run=True)
        assert (checked.peer_name, checked.covered, checked.mandates[1].status) == ("shopper", False, "verified")
        assert payment[:40] not in repr(checked)
        for wrong, error in [({"nonce": "other"}, errors.Ap2Nonce), ({"expected_keys": [CART]}, errors.Ap2DataKey)]:
            with pytest.raises(error):
                check(dry_run=True, **wrong)

        assert shop.left(allowance) == 5000 - 1199
        settled = shopper.settle(payment, wallet.decline(payment, "the card has expired"))
        assert (settled.error, settled.state, shop.left(allowance)) == ("invalid_mandate", "released", 5000)
        with pytest.raises(errors.Ap2Declined):
            check()
