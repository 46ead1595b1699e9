"""The production image, where it must not serve."""

import shutil
import struct
import urllib.error
import urllib.request

import pytest

from .commands import PATIENCE_SECONDS
from .qemu import direct, new_state_disk


def test_without_a_tee_it_refuses_to_serve_and_says_why(qemu, production, tmp_path):
    with qemu.boot(tmp_path / "console", *direct(production), *new_state_disk(tmp_path / "state")) as guest:
        guest.says("check that this is a confidential guest")
        guest.says("listening on http")
        with pytest.raises(urllib.error.HTTPError) as refusal:
            urllib.request.urlopen(f"{guest.gateway}/.well-known/ca2a/channel?nonce=1", timeout=PATIENCE_SECONDS)
        assert refusal.value.code == 503


def test_a_changed_root_block_does_not_boot(qemu, production, tmp_path):
    disk = shutil.copy(production / "disk.raw", tmp_path)
    with (tmp_path / "disk.raw").open("r+b") as file:
        # The first sector of the GPT's second partition. EROFS ignores it, so only dm-verity can object.
        file.seek(2 * 512 + 128 + 32)
        file.seek(struct.unpack("<Q", file.read(8))[0] * 512)
        file.write(b"\x01")
    with qemu.boot(tmp_path / "console", *direct(production, disk), *new_state_disk(tmp_path / "state")) as guest:
        guest.until("its end", lambda: guest.process.poll() is not None or "ca2ad[" in guest.console())
        assert "data block 0 is corrupted" in guest.console()
        assert "Kernel panic" in guest.console()


def test_without_a_state_disk_it_says_so_and_powers_off(qemu, production, tmp_path):
    with qemu.boot(tmp_path / "console", *direct(production)) as guest:
        guest.says("no state disk")
        guest.ends()
