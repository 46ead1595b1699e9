"""A guest under emulation. It can reach nothing, and only forwarded loopback ports reach it."""

import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .commands import Word, background, run, until

T = TypeVar("T")


@dataclass(frozen=True)
class Guest:
    process: subprocess.Popen[bytes]
    log: Path
    gateway: str
    probe: str

    def console(self) -> str:
        return self.log.read_text(errors="replace")

    def until(self, what: str, check: Callable[[], T | None]) -> T:
        def while_running() -> T | None:
            has_ended = self.process.poll() is not None
            result = check()
            assert result or not has_ended, f"the guest ended before {what}"
            return result

        return until(what, while_running)

    def says(self, text: str) -> None:
        self.until(f"the console said {text!r}", lambda: text in self.console())

    def ends(self) -> None:
        until("the guest's end", lambda: self.process.poll() is not None)

    def cut_power(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass(frozen=True)
class Qemu:
    """Debian 13's, unpacked in `tree` and run on that tree's libraries."""

    tree: Path

    @property
    def firmware(self) -> Path:
        return self.tree / "usr/share/ovmf/OVMF.fd"

    @contextmanager
    def boot(self, log: Path, *hardware: Word) -> Iterator[Guest]:
        gateway, probe = _free_ports(2)
        forwards = f"hostfwd=tcp:127.0.0.1:{gateway}-:8443,hostfwd=tcp:127.0.0.1:{probe}-:7000"
        libraries = self.tree / "usr/lib/x86_64-linux-gnu"
        command: list[Word] = [
            *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
            *(self.tree / "usr/bin/qemu-system-x86_64", "-L", self.tree / "usr/share/qemu", "-bios", self.firmware),
            *("-accel", "tcg", "-machine", "q35", "-cpu", "max", "-m", "1024", "-nodefaults", "-no-reboot"),
            *("-display", "none", "-serial", "stdio"),
            *("-netdev", f"user,id=net,restrict=on,{forwards}", "-device", "virtio-net-pci,netdev=net,romfile="),
        ]
        with background(*command, *hardware, log=log) as process:
            guest = Guest(process, log, f"http://127.0.0.1:{gateway}", f"http://127.0.0.1:{probe}")
            try:
                yield guest
            finally:
                # pytest shows this if the test fails.
                print(ascii(guest.console()).replace("\\r", "").replace("\\n", "\n"))


def direct(image: Path, disk: Path | None = None) -> list[Word]:
    """As an SEV-SNP guest is launched."""
    return [
        *("-kernel", image / "vmlinuz", "-initrd", image / "initrd"),
        *("-append", (image / "cmdline").read_text().strip()),
        *("-drive", f"file={disk or image / 'disk.raw'},format=raw,if=virtio,readonly=on"),
    ]


def new_state_disk(path: Path) -> list[Word]:
    run("mkfs.ext4", "-q", "-L", "ca2ad-state", path, "256M")
    return ["-drive", f"file={path},format=raw,if=virtio"]


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
