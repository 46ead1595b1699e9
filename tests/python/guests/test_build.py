"""What image/build makes, and what it refuses."""

import hashlib
import os
import shutil
import tomllib

import pytest

from image.builder.snp import Launch

from .commands import run
from .operators import CONFIG, REPOSITORY, manifest, replace


def independent_digest(image, vcpus=2, vcpu_type="EPYC-Milan"):
    flags = ["--mode=snp", f"--vcpus={vcpus}", f"--vcpu-type={vcpu_type}", "--output-format=hex"]
    files = ["--ovmf=firmware.fd", "--kernel=vmlinuz", "--initrd=initrd"]
    return run("sev-snp-measure", *flags, *files, "--append", (image / "cmdline").read_text().strip(), cwd=image)


def pinned_digest(image):
    (measurement,) = tomllib.loads((image / "policy.toml").read_text())["sev-snp"]["measurements"]
    assert measurement == manifest(image)["sev-snp"]["measurement"]
    return measurement


def refusal(operator, folder, *flags):
    done = operator.try_build(folder, *flags)
    assert done.returncode == 1
    assert done.stderr.startswith("error: ")
    assert not list(folder.glob("out/*"))
    return done.stderr


@pytest.fixture
def folder(operator, production, tmp_path):
    return operator.copy_example(tmp_path / "agent")


def test_a_second_build_elsewhere_gives_the_same_bytes(operator, production, folder, tmp_path):
    # It shares only downloads with the first: the tools are unpacked and the packages installed again.
    cache = tmp_path / "another cache"
    cache.mkdir()
    for deb in operator.cache.glob("*.deb"):
        os.link(deb, cache / deb.name)
    builder = shutil.copytree(REPOSITORY / "image", tmp_path / "another checkout")
    run("chmod", "-R", "go=", folder, builder)
    run("chown", "-R", "1234:1234", folder, builder)
    run("find", folder, builder, "-exec", "touch", "-d", "2001-02-03", "{}", "+")
    env = {**os.environ, "TZ": "Asia/Tokyo", "SOURCE_DATE_EPOCH": "1"}

    run(builder / "build", "agent", "--deb", operator.deb, "--cache", cache, cwd=tmp_path, env=env, umask=0o077)

    assert manifest(folder / "out") == manifest(production)
    files = manifest(production)["files"]
    assert files.keys() == {"image.efi", "disk.raw", "vmlinuz", "initrd", "cmdline", "firmware.fd", "policy.toml"}
    for name, digest in files.items():
        assert hashlib.sha256((folder / "out" / name).read_bytes()).hexdigest() == digest


def test_the_launch_digest_is_that_of_sev_snp_measure(production):
    assert pinned_digest(production) == independent_digest(production)


@pytest.mark.parametrize(("vcpus", "vcpu_type"), [(1, "EPYC-v4"), (4, "EPYC-Genoa"), (64, "EPYC-Turin")])
def test_so_is_the_digest_for_other_vcpus(production, vcpus, vcpu_type):
    kernel, initrd = ((production / name).read_bytes() for name in ("vmlinuz", "initrd"))
    launch = Launch.read(production / "firmware.fd", vcpus, vcpu_type)
    ours = launch.digest(kernel, initrd, manifest(production)["command_line"])
    assert ours == independent_digest(production, vcpus, vcpu_type)


def test_one_byte_of_config_changes_the_digest(operator, production, folder):
    replace(folder / CONFIG, 'allow = ["stamp"]', 'allow = ["stomp"]')
    image = operator.build(folder)
    for fact in ("root_hash", "config_digest"):
        assert manifest(image)[fact] != manifest(production)[fact]
    assert pinned_digest(image) != pinned_digest(production)
    assert pinned_digest(image) == independent_digest(image)


def test_firmware_that_would_not_measure_the_image_is_refused(operator, qemu, folder):
    shutil.copy(qemu.firmware, folder / "OVMF.amdsev.fd")
    assert "would say nothing about the image" in refusal(operator, folder)


def test_a_package_that_differs_from_its_pin_is_refused(operator, production, folder):
    replace(folder / "image.lock", manifest(production)["packages"][0]["sha256"], "0" * 64)
    assert f"is pinned to the SHA-256 {'0' * 64}" in refusal(operator, folder)


def test_a_failed_build_leaves_no_earlier_policy(operator, production, folder):
    shutil.copytree(production, folder / "out")
    replace(folder / CONFIG, "allow =", "alow =")
    assert "alow" in refusal(operator, folder)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("image.toml", "version = 1", "version = 2", "reads only version 1"),
        ("image.toml", "packages =", "package =", "unknown key 'package'"),
        ("image.toml", '"python3"', '"python3", "curl"', "(curl): pin them again with --update"),
        ("image.toml", '"agent.service"', '"--now"', "is not a unit's full name"),
        ("image.toml", '"agent.service"', '"absent.service"', "absent.service does not exist"),
        ("image.toml", "units =", 'modules = ["absent"]\nunits =', "absent not found"),
        ("image.toml", "vcpus = 2", "vcpus = 0", "`vcpus` must be from 1"),
        ("image.toml", "EPYC-Milan", "host", "must be one of"),
        ("image.toml", "OVMF.amdsev.fd", "image.toml", "is not firmware"),
        ("files/etc/systemd/system/agent.service", "WantedBy=multi-user.target", "", "would never start"),
        ("files/etc/systemd/system/agent.service", "User=", "Usr=", "Usr"),
    ],
)
def test_a_mistake_is_named(operator, folder, file, old, new, cause):
    replace(folder / file, old, new)
    assert cause in refusal(operator, folder)
