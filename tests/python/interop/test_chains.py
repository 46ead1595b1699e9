"""Credentials and revocations, signed on one side and judged on the other."""

import json
import time

import pytest
from ca2a_runtime.delegation import RevocationSnapshot, RevocationStatement, credential_digest, revoke
from ca2a_runtime.errors import CA2AError
from ca2a_runtime.transport.client import send_task

from ca2ad import errors
from peers.daemon import DaemonError
from peers.reference import Key, call, dump_chain, load_chain
from peers.tools import run, verify

# The last two sort one way by code point and the other way by UTF-16 unit.
SCOPE = ["read", "\uff5e", "\U0001f600"]


@pytest.fixture
def issuer(world):
    issuer = world.daemon("issuer", delegation={"to": ["*"], "scope": SCOPE, "max_lifetime": "1h"})
    issuer.call("InstallChain", chain=dump_chain(world.chain(issuer.identity, SCOPE)))
    return issuer


def verify_chain(world, chain, *flags):
    return verify("verify-chain", "--chain", world.file(chain), "--trusted-root-issuer", world.root.public, *flags)


def snapshot(*statements):
    return RevocationSnapshot(as_of=int(time.time()), statements=statements)


def outcome(callee, chain, holder):
    """The code that the reference's client gets."""
    try:
        send_task(callee.url, chain, "read", "task-1", holder_key=holder.private)
    except CA2AError as error:
        return error.code
    return "accepted"


def test_a_credential_of_ours_verifies_in_the_reference_until_it_expires(world, issuer):
    chain = issuer.call("Delegate", subject_key=Key().public, scope=SCOPE, lifetime_seconds=600).chain
    assert [credential_digest(credential) for credential in load_chain(chain.json)] == [
        credential.digest for credential in chain.credentials
    ]
    report = {"verified": True, "hops": 4, "leaf_scope": SCOPE, "revocation": "not_checked"}
    assert verify_chain(world, chain.json) == (0, report)
    assert verify_chain(world, chain.json, "--at-time", str(chain.expires_at)) == (0, report)
    expired = verify_chain(world, chain.json, "--at-time", str(chain.expires_at + 1))
    assert expired == (1, {"verified": False, "code": "CREDENTIAL_EXPIRED"})


def test_the_reference_can_extend_a_credential_of_ours_and_call_either_callee(world, issuer):
    middle, holder = Key(), Key()
    chain = load_chain(issuer.call("Delegate", subject_key=middle.public, scope=SCOPE).chain.json)
    chain = middle.delegate(chain, holder.public, ["read"])
    for callee in (world.reference(SCOPE), world.callee("callee", allow=SCOPE)):
        assert outcome(callee, chain, holder) == "accepted"


def test_the_reference_honours_what_our_offline_root_issues_and_revokes(world):
    def root(*arguments):
        done = run("ca2actl", "root", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    key, holder, known = world.folder / "root.pem", Key(), []
    theirs = world.reference(SCOPE, trusted_root_issuers=[root("new", key)], revocation_source=lambda: snapshot(*known))
    chain = root("issue", "--key", key, "--to", holder.public, "--scope", ",".join(SCOPE), "--lifetime", "1h").encode()
    assert outcome(theirs, load_chain(chain), holder) == "accepted"

    known.append(RevocationStatement.from_dict(json.loads(root("revoke", "--key", key, "--chain", world.file(chain)))))
    assert outcome(theirs, load_chain(chain), holder) == "CREDENTIAL_REVOKED"


def test_a_chain_of_the_references_verifies_in_ours(world):
    daemon, holder, now = world.daemon("verifier"), Key(), int(time.time())
    chain = holder.delegate(world.chain(holder.public, SCOPE), Key().public, SCOPE, not_before=0, not_after=now + 600)
    verified = daemon.call("VerifyChain", chain=dump_chain(chain)).chain
    assert [(each.id, each.digest, each.subject, each.scope) for each in verified.credentials] == [
        (each.credential_id, credential_digest(each), each.subject, sorted(each.scope)) for each in chain
    ]
    assert (verified.expires_at, load_chain(verified.json)) == (now + 600, chain)

    with pytest.raises(DaemonError, match=r"^INVALID_CREDENTIAL:"):
        daemon.call("VerifyChain", chain=dump_chain(chain).replace(b"%d" % (now + 600), b"%d" % (now + 601)))


def test_our_revocation_stops_a_chain_at_the_reference(world, issuer):
    holder, known = Key(), []
    theirs = world.reference(SCOPE, revocation_source=lambda: snapshot(*known))
    doomed, spared = (issuer.call("Delegate", subject_key=holder.public, scope=SCOPE).chain.json for _ in range(2))
    assert outcome(theirs, load_chain(doomed), holder) == "accepted"

    statement = json.loads(issuer.call("Revoke", chain=doomed).statement)
    known.append(RevocationStatement.from_dict(statement))
    assert outcome(theirs, load_chain(doomed), holder) == "CREDENTIAL_REVOKED"
    assert outcome(theirs, load_chain(spared), holder) == "accepted"

    revocations = ["--revocations", world.file(snapshot(*known).to_dict())]
    assert verify_chain(world, doomed, *revocations) == (1, {"verified": False, "code": "CREDENTIAL_REVOKED"})
    assert verify_chain(world, spared, *revocations)[1]["revocation"] == "not_revoked"
    assert [entry["statements"] for entry in issuer.entries("revocation")] == [[statement]]


@pytest.mark.parametrize("wrap", [lambda statement: statement, snapshot], ids=["statement", "snapshot"])
@pytest.mark.parametrize("hop", [0, 1, 2])
def test_the_references_revocation_stops_a_chain_at_our_callee_for_good(world, hop, wrap):
    ours, holder = world.callee("callee", allow=SCOPE), Key()
    doomed, spared = (world.chain(holder.public, SCOPE) for _ in range(2))
    assert outcome(ours, doomed, holder) == "accepted"

    revocations = json.dumps(wrap(revoke(doomed[hop], world.root.private)).to_dict()).encode()
    assert ours.daemon.call("ImportRevocations", revocations=revocations).added == 1
    assert outcome(ours, doomed, holder) == "CREDENTIAL_REVOKED"
    ours.daemon.stop()
    ours.daemon.start()
    assert outcome(ours, doomed, holder) == "CREDENTIAL_REVOKED"
    assert outcome(ours, spared, holder) == "accepted"


def test_a_revocation_by_a_key_without_authority_stops_nothing_on_either_side(world):
    holder = Key()
    chain = world.chain(holder.public, SCOPE)
    known = snapshot(revoke(chain[0], holder.private))
    ours, theirs = world.callee("callee", allow=SCOPE), world.reference(SCOPE, revocation_source=lambda: known)
    ours.daemon.call("ImportRevocations", revocations=json.dumps(known.to_dict()).encode())
    assert [outcome(callee, chain, holder) for callee in (ours, theirs)] == ["accepted", "accepted"]


def test_the_references_snapshot_meets_our_staleness_limit(world):
    ours, holder = world.callee("callee", allow=SCOPE, max_revocation_staleness="1h"), Key()
    chain = world.chain(holder.public, SCOPE)
    assert outcome(ours, chain, holder) == "REVOCATION_STATUS_UNKNOWN"
    ours.daemon.call("ImportRevocations", revocations=json.dumps(snapshot().to_dict()).encode())
    assert outcome(ours, chain, holder) == "accepted"


def test_our_caller_stops_using_a_chain_that_the_reference_revoked(world):
    theirs, caller = world.reference(SCOPE), world.daemon("caller", peers={"reference": {"assurance": "software"}})
    chain = world.chain(caller.identity, SCOPE)
    task = {"capability": "read", "under": dump_chain(chain)}
    call(caller, "reference", theirs.url, **task)

    caller.call("ImportRevocations", revocations=json.dumps(revoke(chain[1], world.root.private).to_dict()).encode())
    with pytest.raises(errors.CredentialRevoked):
        call(caller, "reference", theirs.url, **task)
