"""What an OVMF file tells QEMU about launching it under SEV-SNP."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from uuid import UUID

from .failure import Failure

PAGE = 4096
_MAX_BYTES = 16 << 20
_MAX_SECTION_BYTES = 256 << 20
_FOOTER = UUID("96b582de-1fb2-45f7-baea-a366c55a082d")
_HASH_TABLE = UUID("7255371f-3a3b-4b04-927b-1da6efa8d454")
_RESET_BLOCK = UUID("00f771de-1a7e-4fcb-890e-68c77e2fb44e")
_METADATA = UUID("dc886566-984a-4798-a75e-5585a7bf67cc")
_TRAILER = struct.Struct("<H16s")


class Kind(IntEnum):
    MEMORY = 1
    SECRETS = 2
    CPUID = 3
    SVSM_CALLING_AREA = 4
    KERNEL_HASHES = 0x10


@dataclass(frozen=True)
class Section:
    address: int
    size: int
    kind: Kind


@dataclass(frozen=True)
class Firmware:
    content: bytes
    sections: list[Section]
    # Where it looks for the kernel's hashes.
    hash_table: int
    # Where every vCPU but the first starts.
    second_entry: int

    @classmethod
    def read(cls, path: Path) -> "Firmware":
        if not path.is_file():
            raise Failure(f"the firmware {path} is not a file")
        if (size := path.stat().st_size) > _MAX_BYTES or size % PAGE:
            raise Failure(f"{path} is not firmware, which is whole pages and at most {_MAX_BYTES >> 20} MiB")
        content = path.read_bytes()
        try:
            entries = _entries(content)
            sections = _sections(content[-_word(entries[_METADATA]) :])
            firmware = cls(content, sections, _word(entries[_HASH_TABLE]), _word(entries[_RESET_BLOCK]))
        except (KeyError, ValueError, struct.error) as error:
            raise Failure(f"{path} is not an OVMF with SEV-SNP metadata that this release can read") from error
        hashes = [(s.address, s.size) for s in sections if s.kind == Kind.KERNEL_HASHES]
        if hashes != [(firmware.hash_table // PAGE * PAGE, PAGE)]:
            raise Failure(
                f"{path} has no page for the kernel's hashes, so its launch digest would say nothing about the "
                "image: use OVMF's AmdSev build"
            )
        return firmware


def _word(entry: bytes) -> int:
    return int(struct.unpack_from("<I", entry)[0])


def _entries(content: bytes) -> dict[UUID, bytes]:
    """The table ends 32 bytes before the file does. It and each entry end with their length and GUID."""
    guid, table, _ = _last_entry(content[:-32])
    entries = {}
    while guid == _FOOTER and table:
        name, entry, table = _last_entry(table)
        entries[name] = entry
    return entries


def _last_entry(table: bytes) -> tuple[UUID, bytes, bytes]:
    length, guid = _TRAILER.unpack(table[-_TRAILER.size :])
    if not _TRAILER.size <= length <= len(table):
        raise ValueError("bad length")
    return UUID(bytes_le=guid), table[-length : -_TRAILER.size], table[:-length]


def _sections(metadata: bytes) -> list[Section]:
    signature, _, version, count = struct.unpack_from("<4sIII", metadata)
    if (signature, version) != (b"ASEV", 1):
        raise ValueError("bad header")
    rows = (struct.unpack_from("<III", metadata, 16 + 12 * index) for index in range(count))
    sections = [Section(address, size, Kind(kind)) for address, size, kind in rows]
    if sum(section.size for section in sections) > _MAX_SECTION_BYTES:
        raise ValueError("too large")
    return sections
