"""The example's life under real systemd, driven from outside. The simulator stands in for SEV-SNP."""

import hmac
import json
import os
import urllib.request
from contextlib import contextmanager

from .commands import attempt, background, ctl, run, until
from .operators import CONFIG, manifest, replace, simulated_root
from .qemu import direct, new_state_disk

SECRET = b"a secret that only the guest may see"
TEXT = "a text that only the agent may see"
SERVICES = ["ca2ad", "ca2a-gateway", "agent", "systemd-networkd", "systemd-resolved", "systemd-timesyncd"]


def test_a_guest_is_set_up_and_called_loses_power_and_passes_the_audit(operator, qemu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = build(operator, tmp_path)
    measurement = manifest(image)["sev-snp"]["measurement"]
    policy = tmp_path / "policy.toml"
    root = simulated_root(tmp_path / "simulator/sev-snp")
    policy.write_text(f'test_roots = ["{root}"]\n' + (image / "policy.toml").read_text())
    (tmp_path / "secret").write_bytes(SECRET)
    hardware = [
        *direct(image),
        *new_state_disk(tmp_path / "state.raw"),
        *("-smbios", f"type=1,serial={measurement}"),
        *("-smbios", "type=11,value=io.systemd.credential:from-smbios=1"),
        *("-smbios", "type=11,value=io.systemd.stub.kernel-cmdline-extra=from-smbios"),
    ]

    def admin(verb, guest, *arguments):
        return ctl("admin", verb, guest.gateway, "--key", operator.admin_key, "--policy", policy, *arguments)

    def ready(guest):
        """The guest passes the policy once its timer has fetched the CRL."""
        command = ["ca2actl", "admin", "status", guest.gateway, "--key", operator.admin_key, "--policy", policy]
        guest.says("listening on http")
        guest.until("it passed its policy", lambda: attempt(*command).returncode == 0)
        return admin("status", guest)

    def deliver_and_call(guest):
        admin("secret", guest, "--agent", "notary", "--name", "stamp-key", "--file", "secret")
        guest.until("the agent listened", lambda: probe(guest).get("agent_listens"))
        done = attempt("ca2actl", "call", guest.gateway, "--capability", "stamp", TEXT)
        assert done.stdout.strip() == hmac.digest(SECRET, TEXT.encode(), "sha256").hex(), done.stderr
        assert "simulated" in done.stderr

    with qemu.boot(tmp_path / "console-1", *hardware) as guest:
        status = ready(guest)
        assert status["config_digest"] == manifest(image)["config_digest"]
        notary = status["agents"][0]["identity_key"]
        issue(operator, notary, "chain.json")
        sign = ["admin", "sign", "--key", operator.admin_key, "--node", status["log_id"]]
        run("ca2actl", *sign, "--chain", "chain.json", "--out", "document.json")
        admin("apply", guest, "document.json")
        (chain,) = admin("status", guest)["agents"][0]["chains"]

        with caller(operator, tmp_path, notary, status["config_digest"], monkeypatch):
            deliver_and_call(guest)
            check_inside(guest)
            deliver_and_call(guest)
            guest.cut_power()

            with qemu.boot(tmp_path / "console-2", *hardware) as rebooted:
                after = ready(rebooted)
                assert after["log_id"] == status["log_id"]
                assert after["agents"][0]["identity_key"] == notary
                assert [kept["digest"] for kept in after["agents"][0]["chains"]] == [chain["digest"]]
                deliver_and_call(rebooted)
                admin("export", rebooted, "--out", "notary.bundle")
            run("ca2actl", "export", "--out", "caller.bundle")
            identity = run("ca2actl", "identity")

    # The caller's receipts would contradict a ledger that had lost a call with the power.
    (tmp_path / "audit.toml").write_text(f"""
        roots = ["{run("ca2actl", "root", "public", operator.root_key)}"]
        assurance = "software"
        evidence_policies = ["policy.toml"]
        identities = {{ notary = ["{notary}"], caller = ["{identity}"] }}
    """)
    report = ctl("audit", "notary.bundle", "caller.bundle", "--policy", "audit.toml")
    assert report["verified"]
    assert report["proved"]["receipts"] == 3
    runs = [(boot["assurance"], boot["measurement"]) for boot in report["bundles"][0]["ledger"]["runs"]]
    assert runs == 2 * [("simulated", f"sha384:{measurement}")]

    for name in ("state.raw", "console-1", "console-2"):
        seen_by_the_host = (tmp_path / name).read_bytes()
        assert SECRET not in seen_by_the_host
        assert TEXT.encode() not in seen_by_the_host


def build(operator, tmp_path):
    folder = operator.copy_example(tmp_path / "agent")
    operator.add_simulator(folder, "sev-snp", tmp_path / "simulator")
    # The simulator has no /dev/sev-guest to derive a key.
    replace(
        folder / CONFIG, 'source = "sev-snp"\non_change = "rotate"', 'source = "credential"\nname = "ca2ad.state-key"'
    )
    (folder / "files/etc/credstore").mkdir()
    (folder / "files/etc/credstore/ca2ad.state-key").write_text(os.urandom(32).hex())
    return operator.build(folder)


def issue(operator, subject, file):
    flags = ["--scope", "stamp", "--lifetime", "1d", "--out", file]
    run("ca2actl", "root", "issue", "--key", operator.root_key, "--to", subject, *flags)


@contextmanager
def caller(operator, tmp_path, notary, config_digest, monkeypatch):
    """A daemon outside, in software mode, that pins the guest."""
    (tmp_path / "caller.toml").write_text(f"""
        # The folder's own path may be too long for a socket.
        socket = "/proc/self/cwd/caller.sock"
        state_dir = "caller"
        state_key.source = "none"
        attestation.provider = "software"
        grants = [{{ uid = 0, agent = "caller", verbs = ["install", "call"] }}, {{ uid = 0, verbs = ["read-ledger"] }}]

        [agents.caller.peers.notary]
        identity = "{notary}"
        assurance = "simulated"
        evidence_policy = "policy.toml"
        config_digests = ["{config_digest}"]
    """)
    monkeypatch.setenv("CA2AD_SOCKET", "caller.sock")
    with background("ca2ad", "--config", "caller.toml", log=tmp_path / "caller.log") as daemon:
        until("the caller", lambda: attempt("ca2actl", "status").returncode == 0 or daemon.poll() is not None)
        issue(operator, run("ca2actl", "identity"), "caller.json")
        run("ca2actl", "install", "caller.json")
        yield


def probe(guest):
    try:
        with urllib.request.urlopen(guest.probe, timeout=60) as response:
            return json.load(response)
    except OSError:
        return {}


def check_inside(guest):
    guest.until("the clock was set from a server found by name", lambda: probe(guest).get("synchronized"))
    facts = guest.until("the probe answered", lambda: probe(guest))
    units = facts["units"]
    assert [name for name, state in units.items() if state == "failed"] == []
    running = {name for name, state in units.items() if state == "running" and name.endswith(".service")}
    expected = {f"{name}.service" for name in [*SERVICES, "systemd-journald", "probe", "simulator"]}
    assert running == expected
    assert facts["logins"] == []
    assert facts["credentials"] == []
    assert "from-smbios" not in facts["command_line"]
    assert facts["sysrq"] == "0"
    assert facts["has_gcm"], "sev_guest would not load"
    assert {"ro", "nosuid"} <= set(facts["daemon_mounts"]["/"])
    assert {"rw", "nosuid", "nodev", "noexec", "nosymfollow"} <= set(facts["daemon_mounts"]["/var/lib/ca2ad"])
