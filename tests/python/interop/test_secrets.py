"""An agent reads what the administrator delivered through a gateway."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ca2ad import AsyncAgent, errors
from peers.daemon import PATIENCE_SECONDS
from peers.servers import process

VALUE = b"sk-the-model-key\n\xff"


@pytest.fixture
def deliver(ca2ad_dev):
    folder = ca2ad_dev.folder
    key = ca2ad_dev.ctl("admin", "new", folder / "admin.key").strip()
    with (folder / "ca2ad.toml").open("a") as config:
        config.write(f'[administrator]\nkey = "{key}"\n')
        config.write(f'[[grants]]\nuid = {os.getuid()}\nverbs = ["relay"]\n')
        config.write(f'[[grants]]\nuid = {os.getuid()}\nagent = "dev"\nverbs = ["secret"]\n')
    ca2ad_dev.ctl("reload")
    (folder / "value").write_bytes(VALUE)
    (folder / "gateway.toml").write_text('listen = "127.0.0.1:0"\nsocket = "ca2ad.sock"\n[administration]\n')
    command = ["ca2a-gateway", "--config", folder / "gateway.toml"]
    with process(command, folder / "gateway.log", r"listening on (http://[0-9.]+:[0-9]+)\s") as listening:
        flags = ["--key", folder / "admin.key", "--unattested", "--agent", "dev", "--file", folder / "value"]
        yield lambda name: ca2ad_dev.ctl("admin", "secret", listening[1], "--name", name, *flags)


def test_a_blocking_agent_waits_for_its_secret(ca2ad_dev, deliver):
    for wait in (0, 0.01):
        with pytest.raises(errors.NotFound):
            ca2ad_dev.agent.secret("model-key", wait=wait)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ca2ad_dev.agent.secret, "model-key", wait=PATIENCE_SECONDS)
        deliver("model-key")
        assert waiting.result() == VALUE


def test_waiting_leaves_the_event_loop_free(ca2ad_dev, deliver):
    async def main():
        async with AsyncAgent("dev") as agent:
            waiting = asyncio.create_task(agent.secret("model-key", wait=PATIENCE_SECONDS))
            await asyncio.to_thread(deliver, "another")
            assert not waiting.done()
            await asyncio.to_thread(deliver, "model-key")
            return await waiting

    assert asyncio.run(main()) == VALUE


def test_waiting_does_not_hide_a_missing_grant(ca2ad_dev):
    with pytest.raises(errors.NotGranted):
        ca2ad_dev.agent.secret("model-key", wait=10 * PATIENCE_SECONDS)
