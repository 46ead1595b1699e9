import json
import os
from pathlib import Path

import pytest

from image.builder.debian import Cache, Index, Mirrors

from .commands import run
from .operators import REPOSITORY, Operator
from .qemu import Qemu


@pytest.fixture(scope="session")
def cache():
    return Path(os.environ["CA2AD_IMAGE_CACHE"])


@pytest.fixture(scope="session")
def qemu(cache):
    packages = Cache(cache, Mirrors())
    with packages.scratch() as scratch:
        return Qemu(packages.unpack(Index(scratch, Mirrors()).resolve(["qemu-system-x86", "ovmf"])))


@pytest.fixture(scope="session")
def firmware(qemu):
    """For measuring only. Debian 13 has no AmdSev build, so its OVMF gets the last page of one, from the sev crate."""
    crates = json.loads(run("cargo", "metadata", "--locked", "--format-version=1", cwd=REPOSITORY))["packages"]
    sev = Path(next(crate["manifest_path"] for crate in crates if crate["name"] == "sev")).parent
    last_page = (sev / "tests/measurement/ovmf_AmdSev_suffix.bin").read_bytes()
    return qemu.firmware.read_bytes()[: -len(last_page)] + last_page


@pytest.fixture(scope="session")
def operator(tmp_path_factory, cache, firmware):
    return Operator.set_up(tmp_path_factory.mktemp("operator"), cache, firmware)


@pytest.fixture(scope="session")
def production(operator):
    return operator.build(operator.example)
