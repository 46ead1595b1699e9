"""What a build leaves: the image, its manifest, and the policy that pins it."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .debian import sha256
from .lock import Lock
from .snp import Launch

_NAMES = ("manifest.json", "policy.toml", "firmware.fd", "vmlinuz", "initrd", "cmdline", "image.efi", "disk.raw")


def clear(out: Path) -> None:
    """So that no earlier build's policy lies beside this build's image, or outlives its failure."""
    out.mkdir(parents=True, exist_ok=True)
    for name in _NAMES:
        (out / name).unlink(missing_ok=True)


def publish(made: Path, out: Path, deb: Path, lock: Lock, launch: Launch | None) -> dict[str, Any]:
    """Returns the manifest, which is written last."""
    manifest: dict[str, Any] = {"version": 1}
    for fact in ("root_hash", "config_digest", "kernel"):
        manifest[fact] = (made / fact).read_text().strip()
    manifest["command_line"] = command_line = (made / "cmdline").read_text().strip()
    if launch:
        measurement = launch.digest((made / "vmlinuz").read_bytes(), (made / "initrd").read_bytes(), command_line)
        manifest["sev-snp"] = {"measurement": measurement, "vcpus": launch.vcpus, "vcpu_type": launch.vcpu_type}
        (made / "firmware.fd").write_bytes(launch.firmware.content)
        (made / "policy.toml").write_text(
            "# firmware.fd, vmlinuz, initrd and cmdline, "
            f"under QEMU with kernel-hashes=on and {launch.vcpus} x {launch.vcpu_type}.\n"
            "# Add [[sev-snp.floors]] from AMD's bulletins: without them, old firmware passes.\n"
            f'[sev-snp]\nmeasurements = ["{measurement}"]\n'
        )
    names = [name for name in _NAMES if (made / name).exists()]
    manifest["files"] = {name: sha256(made / name) for name in names}
    manifest["ca2ad_package"] = sha256(deb)
    manifest["packages"] = [asdict(package) for package in lock.root]
    manifest["tools"] = [asdict(package) for package in lock.tools]
    for name in names:
        shutil.move(made / name, out / name)
    (out / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    return manifest
