"""Starts the bookshop, buys three books in AP2 v0.1 and again in v0.2, and audits the ledgers."""

import argparse
import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from common import Json
from town import ROLES, Party, Town
from user import User

BOOKS = ["atlas", "knots", "stars"]


def serve(stack: ExitStack, party: Party, listener: socket.socket, urls: dict[str, str]) -> None:
    """Each agent is a process, which is told only its own daemon's socket and where the others are."""
    uvicorn = [sys.executable, "-m", "uvicorn", "--log-level", "warning", "--app-dir", str(Path(__file__).parent)]
    command = [*uvicorn, "--factory", f"{party.name}:app", "--fd", str(listener.fileno())]
    places = {"CA2AD_SOCKET": str(party.socket), "MERCHANT_URL": urls["merchant"], "WALLET_URL": urls["wallet"]}
    with listener:
        server = stack.enter_context(subprocess.Popen(command, env=os.environ | places, pass_fds=[listener.fileno()]))
    stack.callback(server.terminate)


def outcome(answer: Json) -> str:
    return f"ordered as {answer['order']}" if "order" in answer else f"{answer['refused']}: {answer['cause']}"


async def shop(user: User) -> None:
    print("AP2 v0.1: the user approves one cart.")
    cart = (await user.ask(books=BOOKS))["cart"]
    details = cart["contents"]["payment_request"]["details"]
    for item in [*details["display_items"], details["total"]]:
        print(f"  {item['label']:24}{item['amount']['value']:6.2f} USD")
    approval = user.approve(cart)
    print("  paying:", outcome(await user.ask(cart=cart, approval=approval)))
    print("  paying again:", outcome(await user.ask(cart=cart, approval=approval)))

    print("\nAP2 v0.2: the user allows 50.00 USD, and the shopper buys on its own.")
    allowance = user.allow()
    for book in [*BOOKS, "atlas"]:
        print(f"  {book}:", outcome(await user.ask(books=[book], allowance=allowance)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, metavar="FILE", help="write the audit's report here, as HTML")
    report = parser.parse_args().report
    if missing := [program for program in ("ca2ad", "ca2actl") if not shutil.which(program)]:
        sys.exit(f"{' and '.join(missing)} must be on PATH: see docs/tutorial.md")

    with ExitStack() as stack:
        listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in ROLES}
        urls = {name: f"http://127.0.0.1:{listener.getsockname()[1]}" for name, listener in listeners.items()}
        town = Town(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bookshop-"))), urls)
        for party in (town.shopper, town.merchant, town.wallet):
            serve(stack, party, listeners[party.name], urls)

        asyncio.run(shop(User(town)))
        print("\nWhat is left of the budget:", town.shopper.ctl("payments", "budget"), sep="\n")
        print("\nThe audit:", town.audit(*(["--html", report] if report else [])), sep="\n")


if __name__ == "__main__":
    main()
