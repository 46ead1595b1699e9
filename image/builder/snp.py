"""The SEV-SNP launch digest of a kernel, initrd and command line that QEMU boots directly, with kernel-hashes=on.

Not of the unified kernel image: its stub appends SMBIOS strings to the command line unless it detects a confidential
guest, and under SEV-SNP no register would show that it had.
"""

import hashlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from uuid import UUID

from .failure import Failure
from .firmware import PAGE, Firmware, Kind

# CPUID's family, model and stepping, as a vCPU has them in RDX at reset. A model's versions share them.
_SIGNATURES = {"EPYC-v4": 0x800F12, "EPYC-Milan": 0xA00F11, "EPYC-Genoa": 0xA10F10, "EPYC-Turin": 0xB00F00}
_MAX_VCPUS = 1024
_RESET_VECTOR = 0xFFFF_FFF0
_VMSA_ADDRESS = 0xFFFF_FFFF_F000
_TABLE = UUID("9438d606-4f22-4cc9-b479-a793d411fd21")
_COMMAND_LINE = UUID("97d02dd8-bd20-4c94-aa78-e7714d36ab2a")
_INITRD = UUID("44baf731-3a2f-4bd7-9af1-41e29169781d")
_KERNEL = UUID("4de79437-abd2-427f-b835-d5b172d2045b")


class _PageType(IntEnum):
    NORMAL = 1
    VMSA = 2
    ZERO = 3
    SECRETS = 5
    CPUID = 6


@dataclass(frozen=True)
class Launch:
    """What the digest depends on, besides the image."""

    firmware: Firmware
    vcpus: int
    vcpu_type: str

    @classmethod
    def read(cls, firmware: Path, vcpus: int, vcpu_type: str) -> "Launch":
        if not 1 <= vcpus <= _MAX_VCPUS:
            raise Failure(f"`vcpus` must be from 1 to {_MAX_VCPUS}")
        if vcpu_type not in _SIGNATURES:
            raise Failure(f"`vcpu_type` is {vcpu_type!r}, and must be one of {', '.join(_SIGNATURES)}")
        return cls(Firmware.read(firmware), vcpus, vcpu_type)

    def digest(self, kernel: bytes, initrd: bytes, command_line: str) -> str:
        """Chains the PAGE_INFO of each page, as the secure processor does in SNP_LAUNCH_UPDATE."""
        digest = bytes(48)
        for kind, address, content in self._pages(_hash_table(kernel, initrd, command_line)):
            measured = hashlib.sha384(content).digest() if content else bytes(48)
            digest = hashlib.sha384(struct.pack("<48s48sHB5xQ", digest, measured, 0x70, kind, address)).digest()
        return digest.hex()

    def _pages(self, hash_table: bytes) -> Iterator[tuple[_PageType, int, bytes]]:
        content = self.firmware.content
        for offset in range(0, len(content), PAGE):
            yield _PageType.NORMAL, (1 << 32) - len(content) + offset, content[offset : offset + PAGE]
        for section in self.firmware.sections:
            match section.kind:
                case Kind.KERNEL_HASHES:
                    page = bytes(self.firmware.hash_table % PAGE) + hash_table
                    yield _PageType.NORMAL, section.address, page.ljust(PAGE, b"\0")
                case Kind.SECRETS:
                    yield _PageType.SECRETS, section.address, b""
                case Kind.CPUID:
                    yield _PageType.CPUID, section.address, b""
                case Kind.MEMORY | Kind.SVSM_CALLING_AREA:
                    for offset in range(0, section.size, PAGE):
                        yield _PageType.ZERO, section.address + offset, b""
        for vcpu in range(self.vcpus):
            entry = self.firmware.second_entry if vcpu else _RESET_VECTOR
            yield _PageType.VMSA, _VMSA_ADDRESS, _vmsa(entry, _SIGNATURES[self.vcpu_type])


def _hash_table(kernel: bytes, initrd: bytes, command_line: str) -> bytes:
    blobs = ((_COMMAND_LINE, command_line.encode() + b"\0"), (_INITRD, initrd), (_KERNEL, kernel))
    return _entry(_TABLE, b"".join(_entry(guid, hashlib.sha256(blob).digest()) for guid, blob in blobs))


def _entry(guid: UUID, body: bytes) -> bytes:
    return guid.bytes_le + struct.pack("<H", 18 + len(body)) + body


def _vmsa(entry: int, signature: int) -> bytes:
    """A vCPU's registers as QEMU and KVM reset them, in the layout of AMD's SEV-ES save area."""
    data = (0, 0x93, 0xFFFF, 0)
    segments = {
        "es": data,
        "cs": (0xF000, 0x9B, 0xFFFF, entry & 0xFFFF_0000),
        "ss": data,
        "ds": data,
        "fs": data,
        "gs": data,
        "gdtr": (0, 0, 0xFFFF, 0),
        "ldtr": (0, 0x82, 0xFFFF, 0),
        "idtr": (0, 0, 0xFFFF, 0),
        "tr": (0, 0x8B, 0xFFFF, 0),
    }
    registers = {
        "efer": (0x0D0, 0x1000),
        "cr4": (0x148, 0x40),
        "cr0": (0x158, 0x10),
        "dr7": (0x160, 0x400),
        "dr6": (0x168, 0xFFFF_0FF0),
        "rflags": (0x170, 0x2),
        "rip": (0x178, entry & 0xFFFF),
        "g_pat": (0x268, 0x0007_0406_0007_0406),
        "rdx": (0x310, signature),
        "sev_features": (0x3B0, 0x1),
        "xcr0": (0x3E8, 0x1),
        "mxcsr": (0x408, 0x1F80),
        "x87_fcw": (0x410, 0x37F),
    }
    page = bytearray(b"".join(struct.pack("<HHIQ", *segment) for segment in segments.values()).ljust(PAGE, b"\0"))
    for offset, value in registers.values():
        struct.pack_into("<Q", page, offset, value)
    return bytes(page)
