"""The route of a cloud's TDX guest: the firmware boots the disk, and the policy comes from a first boot."""

import tomllib

from .commands import attempt, ctl, run
from .operators import CONFIG, manifest, replace
from .qemu import new_state_disk


def test_the_firmware_boots_the_disk_and_the_first_quote_gives_a_policy(operator, qemu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = operator.copy_example(tmp_path / "agent")
    operator.add_simulator(folder, "tdx", tmp_path / "simulator")
    settings = folder / "image.toml"
    settings.write_text(settings.read_text().partition("[sev-snp]")[0])
    replace(settings, ', "ca2ad-collateral.timer"', "")
    replace(
        folder / CONFIG, 'provider = "sev-snp"', 'provider = "tdx"\nevent_log = "/var/lib/simulator/tdx/event-log.bin"'
    )
    replace(folder / CONFIG, 'source = "sev-snp"\non_change = "rotate"', 'source = "none"')
    image = operator.build(folder)
    assert not (image / "policy.toml").exists()
    assert "sev-snp" not in manifest(image)

    new_state_disk(tmp_path / "state.raw")
    hardware = [
        # OVMF saves its variables on the boot partition, and does not boot from one that refuses them.
        *("-drive", f"file={image / 'disk.raw'},format=raw,if=none,id=boot,snapshot=on"),
        *("-device", "nvme,drive=boot,serial=boot,bootindex=0"),
        *("-drive", "file=state.raw,format=raw,if=none,id=state"),
        *("-device", "virtio-scsi-pci", "-device", "scsi-hd,drive=state"),
        *("-smbios", f"type=1,serial={'7d' * 48}"),
    ]
    with qemu.boot(tmp_path / "console", *hardware) as guest:
        target = [guest.gateway, "--key", operator.admin_key]
        first = ["ca2actl", "admin", "evidence", *target, "--unattested", "--out", "quote", "--event-log-out", "events"]
        guest.until("it booted", lambda: "listening on http" in guest.console() or "Shell>" in guest.console())
        assert "Shell>" not in guest.console(), "the firmware did not boot the disk"
        guest.until("it gave a quote", lambda: attempt(*first).returncode == 0)
        assert (tmp_path / "events").read_bytes()

        collateral = ["--collateral", "simulator/tdx/collateral.json"]
        policy = tmp_path / "policy.toml"
        policy.write_text(run("ca2actl", "inspect", "quote", *collateral, "--policy-only"))
        replace(policy, "[tdx]\n", "[tdx]\nrequire_event_log = true\n")
        status = ["admin", "status", *target, *collateral, "--policy", policy]
        assert ctl(*status)["config_digest"] == manifest(image)["config_digest"]

        (pinned,) = tomllib.loads(policy.read_text())["tdx"]["images"]
        assert {"mrtd", "rtmr1", "rtmr2"} <= pinned.keys()
        replace(policy, pinned["rtmr1"], "1" * 96)
        refused = attempt("ca2actl", *status)
        assert refused.returncode == 1
        assert "rtmr" in refused.stderr.lower()
