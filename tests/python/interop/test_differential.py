"""Mutated chains, messages and lineages go to ca2ad and to the reference. We accept nothing that it refuses.

DIFFERENTIAL_CASES sets the number of cases in each test, and DIFFERENTIAL_SEED the seed of the first.
"""

import copy
import hashlib
import json
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter
from contextlib import redirect_stdout, suppress
from io import StringIO
from random import Random

import pytest
from ca2a_runtime import cli
from ca2a_runtime.attestation import VerifiedPeer, caller_possession_transcript, prove_caller_possession, seal_to_peer
from ca2a_runtime.canonical import canonicalize
from ca2a_runtime.delegation.holder import proof_body
from ca2a_runtime.transport.constants import EXTENSION_URI
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from peers.mutation import mutate, rename, spell
from peers.tools import run

FIRST = int(os.environ.get("DIFFERENTIAL_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("DIFFERENTIAL_CASES", "200")))

NOW = 1_800_000_000
SCOPE = ["read", "write", "\uff5e", "\U0001f600"]
DIGEST = "sha256:" + "ab" * 32


def public(key):
    return key.public_key().public_bytes_raw().hex()


def b64u(raw):
    return urlsafe_b64encode(raw).decode().rstrip("=")


def digest(value):
    return hashlib.sha256(canonicalize(value)).hexdigest()


KEYS = {public(key): key for key in (Ed25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in range(3))}
ROOT, MIDDLE, LEAF = KEYS
CALLER = X25519PrivateKey.from_private_bytes(bytes(range(32)))


def unless_broken():
    """What a mutation has made impossible to sign stays unsigned."""
    return suppress(Exception)


def unsigned(document):
    return {name: value for name, value in document.items() if name != "signature"}


def new_chain():
    first = {"credential_id": "c0", "issuer": ROOT, "subject": MIDDLE, "depth": 0, "parent_id": None}
    second = {"credential_id": "c1", "issuer": MIDDLE, "subject": LEAF, "depth": 1, "parent_id": "c0"}
    return [first | {"scope": [*SCOPE, "admin"], "not_before": 1}, second | {"scope": [*SCOPE], "not_after": 2 * NOW}]


def sign_each(documents, signer):
    with unless_broken():
        for document in documents:
            with unless_broken():
                body = unsigned(document) | ({"scope": sorted(document["scope"])} if "scope" in document else {})
                document["signature"] = KEYS[document[signer]].sign(canonicalize(body)).hex()


def mutated(seed, document, sign):
    """Changes the document before it is signed, or after, or both. Returns the generator, and what was done."""
    random = Random(seed)
    before, after = random.choice([(0, 0), (0, 0), (1, 0), (1, 0), (1, 0), (1, 0), (2, 0), (0, 1)])
    changes = [rename(document, random)] if not before + after or random.random() < 0.2 else []
    changes += [mutate(document, random) for _ in range(before)]
    with unless_broken():
        sign(document)
    return random, changes + [f"once signed, {mutate(document, random)}" for _ in range(after)]


def compare(judge):
    """`judge` gives what ca2ad and the reference each made of a seed's case, `None` for a refusal, and the changes."""
    outcomes, faults = Counter(), []
    for seed in SEEDS:
        ours, theirs, changes = judge(seed)
        if ours is not None and ours != theirs:
            faults.append(f"seed {seed}, {changes}: ca2ad gave {ours}, and the reference {theirs or 'refused'}")
        if theirs and not ours:
            print(f"Stricter at seed {seed}: {changes}")
        outcomes["both" if ours else "only the reference" if theirs else "neither"] += 1
    print(f"Accepted by: {dict(outcomes)}")
    assert not faults, "\n".join(faults)
    assert min(outcomes["both"], outcomes["neither"]) >= len(SEEDS) // 5, outcomes


def new_message(seed, audience, challenge):
    keys = {
        "delegation_chain": new_chain(),
        "requested_capability": "read",
        "record_id": "task-1",
        "parent_record_hash": [None, "ab" * 32, DIGEST][seed % 3],
        "holder_proof": {"challenge": challenge},
    }
    if seed & 4:
        keys["sealed_payload"] = b64u(seal_to_peer(VerifiedPeer(audience, "none", ""), b"payload"))
    if seed & 8:
        claims = {"platform": "software-only", "measurement": "m", "public_key": public(CALLER), "role": "caller"}
        keys["caller_offer"] = {"channel_public_key": public(CALLER), "attestation": claims | {"nonce": challenge}}
    metadata = {f"{EXTENSION_URI}/{name}": value for name, value in keys.items()}
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}], "metadata": metadata}
    return {"jsonrpc": "2.0", "params": {"metadata": {}, "message": message}} if seed & 16 else message


def sign_message(message, audience):
    metadata = (message["params"]["message"] if "params" in message else message)["metadata"]
    keys = {name.removeprefix(f"{EXTENSION_URI}/"): value for name, value in metadata.items()}
    sign_each(keys["delegation_chain"], "issuer")
    leaf, proof, sealed = keys["delegation_chain"][-1], keys["holder_proof"], keys.get("sealed_payload")
    committed = {
        "challenge": proof["challenge"],
        "sealed_payload": None if sealed is None else urlsafe_b64decode(sealed + "=="),
        "caller_channel_key": (keys.get("caller_offer") or {}).get("channel_public_key"),
        **{name: leaf[name] for name in ("credential_id", "subject")},
        **{name: keys.get(name) for name in ("requested_capability", "record_id", "parent_record_hash")},
    }
    proof["signature"] = KEYS[leaf["subject"]].sign(canonicalize(proof_body(audience=audience, **committed))).hex()
    if committed["caller_channel_key"]:
        transcript = caller_possession_transcript(
            callee_channel_key=audience, holder_proof_signature=proof["signature"], **committed
        )
        possession = prove_caller_possession(CALLER, callee_channel_key=audience, transcript=transcript)
        metadata[f"{EXTENSION_URI}/caller_possession"] = possession.to_dict()


def whole(text):
    number = float(text)
    return int(number) if number.is_integer() else number


@pytest.mark.parametrize("binding", ["BINDING_REFERENCE", "BINDING_A2A"])
def test_we_admit_no_message_that_the_reference_refuses(world, binding):
    daemon = world.daemon("callee", allow=SCOPE)
    daemon.configure(trusted_roots=[ROOT])
    audience = json.loads(daemon.call("Offer", nonce="nonce").offer)["channel_public_key"]
    reference = world.reference(SCOPE, trusted_root_issuers=[ROOT])

    def write(seed, audience, challenge):
        message = new_message(seed, audience, challenge)
        random, changes = mutated(f"{binding} {seed}", message, lambda message: sign_message(message, audience))
        return spell(message, random, changes), changes

    def judge(seed):
        ours = theirs = None
        message, changes = write(seed, audience, daemon.call("IssueChallenge").challenge)
        answer = daemon.call("Admit", binding=binding, message=message)
        if answer.HasField("admitted"):
            admitted = answer.admitted
            ours = admitted.capability, sorted(admitted.effective_scope), admitted.payload, admitted.caller

        message, _ = write(seed, reference.channel_public_key, reference.issue_challenge())
        # Its server answers anything but a result with an error, or drops the connection.
        with suppress(Exception):
            # The listed departure: A2A's SDKs write every integer as a double.
            result = reference.handle(json.loads(message, parse_float=whole if binding == "BINDING_A2A" else float))
            theirs = (
                result.granted_capability,
                sorted(result.effective_scope),
                result.payload or b"",
                result.record.subject,
            )
        return ours, theirs, changes

    compare(judge)


def new_trace_record(subject):
    uri = "https://a.example:8/b?c#d"
    return {
        "eat_profile": "tag:agentrust-io.com,2026:trace-v0.2",
        "iat": 1_750_000_000,
        "subject": "spiffe://a.example/b" if subject == LEAF else "did:web:a.example",
        "model": {"provider": "a", "model_id": "b", "version": "1", "aibom_uri": uri},
        "runtime": {"platform": "software-only", "measurement": DIGEST, "nonce": "n"},
        "policy": {"bundle_hash": DIGEST, "enforcement_mode": "enforce"},
        "data_class": "internal",
        "build_provenance": {"slsa_level": 0, "digest": DIGEST},
        "appraisal": {"status": "none", "verifier": "urn:a:b", "timestamp": 1},
        "tool_transcript": {"hash": DIGEST, "call_count": 1},
        "references": [{"rel": "authorized-intent", "id": "i", "resolver": uri, "retention": "P1Y2DT3H"}],
        "origin": {"kind": "self", "producer": "p"},
        "cnf": {"jwk": {"kty": "OKP", "crv": "Ed25519", "x": b64u(bytes.fromhex(subject))}},
    }


def new_files(verb):
    """What each flag's file holds. An empty parent hash is filled in when it is signed."""
    files = {"chain": new_chain()}
    if verb == "verify-chain":
        # Neither counts: the first is by the credential's own subject, and the second comes later.
        revoked = "sha256:" + digest(files["chain"][1] | {"scope": sorted(SCOPE)})
        statement = {"type": "ca2a.delegation-revocation.v1", "revoked_digest": revoked}
        statements = [
            statement | {"revoker": LEAF, "issued_at": 1},
            statement | {"revoker": ROOT, "issued_at": NOW + 1},
        ]
        files["revocations"] = {"as_of": NOW, "revocations": statements}
    elif verb == "verify-dag":
        named = [{name: hop[name] for name in ("credential_id", "subject", "scope")} for hop in new_chain()]
        files["dag"] = [
            hop | {"record_id": f"r{n}", "parent_record_hash": "" if n else None, "caller_attestation": "not_offered"}
            for n, hop in enumerate(named)
        ]
    else:
        link = {"delegation": {"parent_record_hash": "", "credential_id": "c1"}}
        files["dag"] = [new_trace_record(MIDDLE), new_trace_record(LEAF) | link]
    return files


def sign_files(files):
    sign_each(files["chain"], "issuer")
    sign_each(files.get("revocations", {}).get("revocations"), "revoker")
    parent = None
    for record in files.get("dag", []):
        if record.get("parent_record_hash") == "":
            record["parent_record_hash"] = digest(parent | {"scope": sorted(parent["scope"])})
        if record.get("delegation", {}).get("parent_record_hash") == "":
            record["delegation"]["parent_record_hash"] = "sha256:" + digest(parent)
        if "cnf" in record:
            key = KEYS[urlsafe_b64decode(record["cnf"]["jwk"]["x"] + "==").hex()]
            record["signature"] = b64u(key.sign(canonicalize(unsigned(record))))
        parent = copy.deepcopy(record)


@pytest.mark.parametrize("verb", ["verify-chain", "verify-dag", "verify-lineage"])
def test_we_verify_no_file_that_the_reference_refuses(world, verb):
    def judge(seed):
        files = new_files(verb)
        random, changes = mutated(f"{verb} {seed}", files, sign_files)
        arguments = [verb, "--trusted-root-issuer", ROOT, "--at-time", str(NOW)]
        arguments += ["--structural-only"] * (verb == "verify-dag")
        for flag in new_files(verb):
            (world.folder / flag).write_bytes(spell(files.get(flag), random, changes))
            arguments += [f"--{flag}", str(world.folder / flag)]

        done, status = run("ca2actl", *arguments), None
        assert done.returncode in (0, 1), f"seed {seed}, {changes}: {done.stderr}"
        with suppress(Exception), redirect_stdout(printed := StringIO()):
            status = cli.main(arguments)
        return done.stdout if done.returncode == 0 else None, printed.getvalue() if status == 0 else None, changes

    compare(judge)
