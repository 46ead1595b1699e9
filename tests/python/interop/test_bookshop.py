"""examples/bookshop as its page runs it, and then with one thing wrong at a time."""

import doctest
import json
import re
import subprocess
import sys
from asyncio import run

import pytest

import shopper
from ca2ad import errors
from ca2ad.payments import CART, INTENT, PAYMENT, PAYMENT_SD_JWT, MaySend
from peers.bookshop import URI, changed, payment_entries, with_payments
from peers.fleet import REPOSITORY
from run import BOOKS


@pytest.fixture
def careless(shop, monkeypatch):
    """Makes the shopper send without asking its daemon, so that the receiver's check is reached."""

    async def anything(*_, **__):
        return MaySend(uri=URI, data_keys=())

    return lambda: monkeypatch.setattr(shop.town.shopper.agent, "check_send", anything)


def test_one_command_buys_in_both_versions_and_prints_what_the_page_says(tmp_path):
    command = [sys.executable, "examples/bookshop/run.py", "--report", tmp_path / "report.html"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    [page] = re.findall(r"```text\n(AP2 v0.1.*?)```", (REPOSITORY / "docs/payments.md").read_text(), re.DOTALL)
    assert doctest.OutputChecker().check_output(page, done.stdout, doctest.ELLIPSIS), done.stdout
    for event, count in [("accepted 44.74 USD, PaymentMandate,", 2), ("paid", 3), ("AP2_REPLAY", 1)]:
        assert len(re.findall(f"(?m)ledger.bundle .*{event}", done.stdout)) == count, done.stdout
    assert "44.74 USD" in (tmp_path / "report.html").read_text()


def test_with_the_defaults_all_four_exchanges_are_accepted_and_the_order_is_placed(shop):
    cart = run(shop.user.ask(books=BOOKS))["cart"]
    answer = run(shop.user.ask(cart=cart, approval=shop.user.approve(cart)))
    assert answer == {"order": cart["contents"]["payment_request"]["details"]["id"]}
    assert shop.seen("merchant") == [{INTENT: "unsigned"}, {PAYMENT: "accepted"}]
    assert shop.seen("wallet") == [{CART: "verified", PAYMENT: "accepted"}]
    assert shop.agents["wallet"].turns[0][1].amount.minor_units == 1850 + 1199 + 1425

    assert payment_entries(shop.town.shopper)[-1]["data_key"] == CART
    for party in (shop.town.merchant, shop.town.wallet):
        entry = payment_entries(party)[-1]
        assert (entry["data_key"], entry["covered"], "admission" in entry) == (PAYMENT, True, True)


def test_without_activation_a_merchant_that_requires_ap2_refuses_the_first_message(shop):
    shop.proxies["merchant"].deactivate = URI
    shop.calls_never_judged += 1
    with pytest.raises(errors.PeerUnreachable, match="ExtensionSupportRequiredError"):
        run(shop.shopper.find_cart(BOOKS))
    [post] = shop.proxies["merchant"].posts
    error = json.loads(post.response)["error"]
    assert error["code"] == -32008 and URI in error["message"]
    assert shop.seen("merchant") == []


def test_without_activation_a_merchant_for_whom_ap2_is_optional_refuses_the_mandate(shop):
    with with_payments(shop.town.merchant, required=False), shop.restarted("merchant"):
        shop.proxies["merchant"].deactivate = URI
        with pytest.raises(errors.Ap2NotActivated) as raised:
            run(shop.shopper.find_cart(BOOKS))
    assert raised.value.by_peer and shop.seen("merchant") == []


def test_the_shopper_refuses_a_cart_without_merchant_authorization(shop, monkeypatch):
    async def unsigned(contents, audiences):
        return b'{"contents": %s}' % contents

    monkeypatch.setattr(shop.town.merchant.agent, "sign_cart", unsigned)
    assert run(shop.user.ask(books=BOOKS))["refused"] == "AP2_MISSING_AUTHORIZATION"
    assert payment_entries(shop.town.shopper)[-1]["code"] == "AP2_MISSING_AUTHORIZATION"


def test_a_merchant_whose_card_lists_only_shopper_is_sent_nothing(shop):
    with with_payments(shop.town.merchant, roles=["shopper"], relays_to=[]):
        answer = run(shop.user.ask(books=BOOKS))
    assert answer["refused"] == "AP2_ROLE" and "[shopper]" in answer["cause"]
    assert [exchange.path for exchange in shop.proxies["merchant"].exchanges] == ["/.well-known/agent-card.json"]


def test_a_key_without_its_prefix_is_refused_and_named_at_either_end(shop, monkeypatch, careless):
    monkeypatch.setattr(shopper, "INTENT", "IntentMandate")
    for by_peer in (False, True):
        with pytest.raises(errors.Ap2DataKey, match=r"not take \\?'IntentMandate") as raised:
            run(shop.shopper.find_cart(BOOKS))
        assert raised.value.by_peer == by_peer == bool(shop.proxies["merchant"].posts)
        careless()
    assert shop.seen("merchant") == []


def test_a_v02_key_at_a_v01_endpoint_is_refused_and_named(shop):
    with with_payments(shop.town.wallet, accepts={CART: ["shopper"], PAYMENT: ["shopper"]}):
        answer = run(shop.user.ask(books=["atlas"], allowance=shop.user.allow()))
    assert answer["refused"] == "AP2_DATA_KEY" and PAYMENT_SD_JWT in answer["cause"]
    assert shop.proxies["wallet"].posts and shop.seen("wallet") == []


def test_a_provider_without_ap2_is_stopped_by_its_card_or_else_noticed_by_the_missing_echo(shop, monkeypatch):
    async def nod(data, mandates):
        return {"charge": "none"}

    wallet, proxy = shop.town.wallet, shop.proxies["wallet"]
    cart, old_card = run(shop.shopper.find_cart(BOOKS))["cart"], run(wallet.agent.card())
    approval = shop.user.approve(cart)
    monkeypatch.setattr(shop.agents["wallet"].executor, "answer", nod)
    with changed(wallet) as settings:
        del settings["payments"]
        wallet.reload()
        with pytest.raises(errors.Ap2NotActivated, match="card does not declare"):
            run(shop.shopper.pay(cart, approval))
        assert proxy.posts == []

        proxy.tamper = lambda exchange: old_card if exchange.path.endswith("card.json") else exchange.response
        with pytest.raises(errors.Ap2NotActivated, match="echoes") as raised:
            run(shop.shopper.pay(cart, approval))
    assert raised.value.unknown_call and shop.seen("wallet") == [{}]
    assert shop.seen("merchant") == [{INTENT: "unsigned"}]
