"""SEV-SNP offers between the reference and a daemon, both on the simulator.

This needs FUSE, so its name keeps pytest from finding it, and tests/attestation names it.
"""

import hashlib
import subprocess

import pytest
from ca2a_runtime.errors import AttestationFailed, CA2AError
from ca2a_runtime.tee import sev_snp, tsm
from ca2a_runtime.transport.client import send_task
from ca2a_verify.sev_snp import sev_snp_verifier
from cryptography import x509

from ca2ad import errors
from peers.daemon import PATIENCE_SECONDS
from peers.reference import Endpoint, Key, dump_chain

SECRET = b"the launch is on a Thursday"
MEASUREMENT = hashlib.sha384(b"ca2ad-sim").digest()
OTHER_MEASUREMENT = bytes(48)


class Guest:
    """A simulator that the reference's provider reads too."""

    def __init__(self, folder):
        self.folder = folder
        self.attestation = {"provider": "sev-snp", "tsm_dir": str(folder / "report"), "report_interval": "1ms"}

    def policy(self, measurement=MEASUREMENT):
        path = self.folder / f"{measurement.hex()[:8]}.toml"
        path.write_text((self.folder / "policy.toml").read_text().replace(MEASUREMENT.hex(), measurement.hex()))
        return str(path)

    def verifier(self, measurement=MEASUREMENT):
        return sev_snp_verifier(
            trusted_roots=x509.load_pem_x509_certificates((self.folder / "root.pem").read_bytes()),
            vcek_chain=x509.load_pem_x509_certificates((self.folder / "certificates.pem").read_bytes()),
            expected_measurement=measurement,
            min_guest_svn=0,
            require_platform=set(),
            forbid_platform=set(),
        )

    def supply(self, daemon):
        """The reference sends no certificates."""
        for name in ("certificates.pem", "crl.der"):
            daemon.call("AddCollateral", collateral=(self.folder / name).read_bytes())


@pytest.fixture(scope="module")
def simulator(shared_world):
    command = ["ca2ad-sim", "sev-snp", "--dir", shared_world.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"ready")
            yield Guest(shared_world.folder / "sev-snp")
        finally:
            process.terminate()
            process.wait(PATIENCE_SECONDS)


@pytest.fixture
def guest(simulator, monkeypatch):
    monkeypatch.setattr(tsm, "TSM_REPORT_DIR", str(simulator.folder / "report"))
    # The reference only checks that this exists.
    monkeypatch.setattr(sev_snp, "SEV_GUEST_DEVICE", str(simulator.folder))
    return simulator


def call(world, callee, **options):
    key = Key()
    chain = world.chain(key.public, ["read"])
    return send_task(callee.url, chain, "read", "task-1", holder_key=key.private, payload=SECRET, **options)


def start_caller(world, guest, measurement=MEASUREMENT):
    peer = {"assurance": "simulated", "evidence_policy": guest.policy(measurement), "mutual": True}
    caller = world.daemon("caller", attestation=guest.attestation, peers={"reference": peer})
    caller.call("InstallChain", chain=dump_chain(world.chain(caller.identity, ["read"])))
    return caller


def test_the_references_verifier_accepts_our_offer(world, guest):
    ours = world.callee("callee", attestation=guest.attestation, allow=["read"])
    with pytest.raises(AttestationFailed, match="measurement"):
        call(world, ours, verifier=guest.verifier(OTHER_MEASUREMENT), require_hardware=True)
    call(world, ours, verifier=guest.verifier(), require_hardware=True, require_authenticated_response=True)
    assert [turn.content for turn in ours.turns] == [SECRET]


def test_we_appraise_the_reference_as_a_caller(world, guest):
    ours = world.callee(
        "callee", allow=["read"], require_caller_attestation="simulated", caller_evidence_policy=guest.policy()
    )
    guest.supply(ours.daemon)
    call(world, ours, caller_provider=sev_snp.SevSnpProvider())
    assert [(turn.content, turn.caller.assurance) for turn in ours.turns] == [(SECRET, "simulated")]

    ours.daemon.configure(caller_evidence_policy=guest.policy(OTHER_MEASUREMENT))
    with pytest.raises(CA2AError, match="the measurement check failed"):
        call(world, ours, caller_provider=sev_snp.SevSnpProvider())


def test_we_and_the_references_callee_attest_each_other(world, guest):
    theirs = world.reference(
        ["read"],
        provider=sev_snp.SevSnpProvider(),
        require_caller_attestation="hardware",
        caller_verifier=guest.verifier(),
    )
    caller = start_caller(world, guest)
    with pytest.raises(errors.AttestationFailed, match="the collateral_missing check failed"):
        Endpoint(theirs.url).appraise(caller, "reference")
    guest.supply(caller)
    endpoint = Endpoint(theirs.url, authenticated=True)
    for _ in range(2):
        accepted = caller.agent.call("reference", endpoint.task("read", payload=SECRET), endpoint)
        assert b"urn:ca2ad:a2a" not in accepted.call.message
    assert [result.payload for result in theirs.results] == [SECRET, SECRET]
    assert [entry["assurance"] for entry in caller.entries("appraisal")] == ["simulated", "simulated"]


def test_we_refuse_the_references_callee_on_another_image(world, guest):
    theirs = world.reference(["read"], provider=sev_snp.SevSnpProvider())
    caller = start_caller(world, guest, OTHER_MEASUREMENT)
    guest.supply(caller)
    with pytest.raises(errors.AttestationFailed, match="the measurement check failed"):
        Endpoint(theirs.url).appraise(caller, "reference")
