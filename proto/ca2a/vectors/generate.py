"""Prints extension.json. Every key and nonce comes from a label, so the output never changes."""

import hashlib
import hmac
import json
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from . import extension as ext
from .extension import PROFILE, URI, Json, digest, jcs, public, raw


def seed(label: str) -> bytes:
    return hashlib.sha256(f"ca2ad vectors: {label}".encode()).digest()


def signing_key(label: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(seed(label))


def channel_key(label: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(seed(label))


def issue(issuer: Ed25519PrivateKey, parent: Json | None, subject: Ed25519PrivateKey, scope: list[str]) -> Json:
    name = ext.bound_id(parent, seed(f"id {public(subject)} {scope}")[:16])
    return ext.credential(issuer, parent, name, public(subject), scope)


NOW = 1_800_000_000
ROOT, PLANNER, CALLER, CALLEE = map(signing_key, ("root", "planner", "caller", "callee"))
AUDIENCE = public(channel_key("callee_channel"))
CALLER_CHANNEL = channel_key("caller_channel")
HEAD = f"v1.{NOW + 60}.{seed('challenge')[:16].hex()}"
CHALLENGE = f"{HEAD}.{hmac.digest(seed('challenge secret'), HEAD.encode(), 'sha256').hex()}"
NODE: Json = {
    "log_id": seed("log")[:16].hex(),
    "log_key": public(signing_key("log key")),
    "boot_entry": digest(b"boot entry"),
    "config_digest": digest(b"config"),
    "receipts": True,
}
# These two sort one way by code point, and the other way by UTF-16 unit.
SCOPE = ["read", "write", "\uff5e", "\U0001f600"]
GRANT = issue(ROOT, None, PLANNER, ["admin", *SCOPE])
LEAF = issue(PLANNER, GRANT, CALLER, SCOPE)
ONWARD = issue(CALLER, LEAF, CALLEE, ["read"])


def chains() -> list[Json]:
    def under(parent: Json, name: str) -> list[Json]:
        return [parent, ext.credential(PLANNER, parent, name, public(CALLER), SCOPE)]

    reissued = ext.credential(ROOT, None, GRANT["credential_id"], public(PLANNER), SCOPE)
    cases = {
        "bound_ids": ("ok", [GRANT, LEAF, ONWARD]),
        "an_ordinary_id": ("ok", under(GRANT, "child")),
        "a_reissued_parent": ("BROKEN_DELEGATION_LINK", [reissued, LEAF]),
        "a_child_with_a_roots_id": ("BROKEN_DELEGATION_LINK", under(GRANT, ext.bound_id(None, bytes(16)))),
        "a_short_random_part": ("BROKEN_DELEGATION_LINK", under(GRANT, ext.bound_id(GRANT, bytes(15)))),
    }
    return [
        {"name": name, "expect": expect, "chain": chain, "digest": digest(jcs(chain))}
        for name, (expect, chain) in cases.items()
    ]


def offers() -> list[Json]:
    callee = ext.sign_offer(ext.software_offer(AUDIENCE, "a nonce, \u00e9", CHALLENGE), NODE, CALLEE)
    caller = ext.software_offer(public(CALLER_CHANNEL), CHALLENGE, None)
    cases = {
        "callee": ("ok", callee),
        "caller": ("ok", ext.sign_offer(caller, NODE | {"receipts": False}, CALLER)),
        "an_unknown_member": ("ok", callee | {URI: callee[URI] | {"later": 1}}),
        "another_challenge": ("ATTESTATION_FAILED", callee | {"challenge": "other"}),
        "the_promise_of_receipts_removed": ("ATTESTATION_FAILED", callee | {URI: callee[URI] | {"receipts": False}}),
        "a_short_log_id": ("TRANSPORT_ERROR", callee | {URI: callee[URI] | {"log_id": "00"}}),
    }
    return [
        {
            "name": name,
            "expect": expect,
            "offer": offer,
            "nonce": offer["attestation"]["nonce"],
            "role": offer["attestation"].get("role", "callee"),
            "signed_hex": ext.offer_bytes(offer, offer[URI]).hex(),
        }
        for name, (expect, offer) in cases.items()
    ]


def greetings() -> list[Json]:
    def case(name: str, said: Json, retention: Json) -> Json:
        fields = {"random_hex": seed(name)[:16].hex(), "time_ms": NOW * 1000} | said
        callee = public(CALLEE) if said["resumes"] else None
        nonce = ext.greeting(fields, CALLER, callee)
        offer = ext.software_offer(AUDIENCE, nonce, CHALLENGE)
        offer["attestation"] |= {"platform": "tdx", "measurement": f"sha384:{bytes(48).hex()}"}
        offer = ext.sign_offer(offer, NODE | retention, CALLEE)
        return {
            "name": name,
            "expect": "ok",
            "greeting": fields,
            "callee": callee,
            "nonce": nonce,
            "offer": offer,
            "node_digest": ext.node_digest(offer),
            "report_data_hex": ext.tdx_report_data(offer).hex(),
        }

    first = case("first", {"resumes": None, "renews": False, "caller_channel_key": None}, {})
    renewal = {"resumes": first["node_digest"], "renews": True, "caller_channel_key": public(CALLER_CHANNEL)}
    return [first, case("renewal", renewal, {"retention": {"lifetime": 3600, "remaining": 800}})]


@dataclass(frozen=True)
class Call:
    """An honest call, unless a field says otherwise."""

    name: str
    expect: str = "ok"
    content: bytes = b"\x01the task"
    capability: str = "read"
    continues: bool = False
    onward: Json | None = None
    offer_signer: Ed25519PrivateKey | None = None
    trace_signer: Ed25519PrivateKey = CALLER
    misstated: Json | None = None
    aad: bytes | None = None

    def statement(self) -> Json:
        return {
            "callee": public(CALLEE),
            "audience": AUDIENCE,
            "challenge": CHALLENGE,
            "chain": digest(jcs([GRANT, LEAF])),
            "requested_capability": self.capability,
            "record_id": f"record of {self.name}",
            "parent_record_hash": seed("parent link").hex() if self.continues else None,
            "caller_channel_key": public(CALLER_CHANNEL) if self.offer_signer else None,
            "onward_credential": ext.credential_digest(self.onward) if self.onward else None,
        } | (self.misstated or {})

    def request_digest(self) -> str:
        return digest(ext.tagged("ca2ad/request/v1", self.statement()))

    def trace(self) -> Json:
        reference = {
            "rel": "ca2ad-request",
            "id": self.statement()["record_id"],
            "resolver": f"urn:ca2ad:log:{NODE['log_id']}",
            "digest": self.request_digest(),
        }
        record: Json = {
            "eat_profile": "tag:agentrust-io.com,2026:trace-v0.2",
            "iat": NOW,
            "subject": "spiffe://example.org/caller",
            "model": {"provider": "example", "model_id": "model-1"},
            "runtime": {"platform": "software-only", "measurement": digest(b"image")},
            "policy": {"bundle_hash": digest(b"policy"), "enforcement_mode": "enforce"},
            "data_class": "internal",
            "build_provenance": {"slsa_level": 0, "digest": digest(b"image")},
            "appraisal": {"status": "none", "verifier": "urn:example:verifier"},
            "references": [reference],
        }
        if self.continues:
            record["delegation"] = {"parent_record_hash": digest(b"parent"), "credential_id": LEAF["credential_id"]}
        return ext.sign_trace(record, self.trace_signer)

    def associated_data(self) -> bytes:
        return self.aad or raw(self.request_digest()) + raw(digest(jcs(self.trace())))

    def box(self) -> ext.Box:
        return ext.task_box(AUDIENCE, channel_key(self.name), self.associated_data(), self.content)

    def link_record(self) -> Json:
        record = {
            **{name: self.statement()[name] for name in ("record_id", "parent_record_hash")},
            **{name: LEAF[name] for name in ("credential_id", "subject", "scope")},
            "caller_attestation": "software-only" if self.offer_signer else "not_offered",
        }
        return record | {"record_hash": raw(digest(jcs(record))).hex()}

    def message(self) -> Json:
        statement, sealed = self.statement(), self.box().sealed
        fields = ext.committed(statement, LEAF, sealed)
        signature = CALLER.sign(ext.proof_bytes(fields, AUDIENCE)).hex()
        keys = {
            "delegation_chain": [GRANT, LEAF],
            **{name: statement[name] for name in ("requested_capability", "record_id", "parent_record_hash")},
            "sealed_payload": ext.b64u(sealed),
            "holder_proof": {"challenge": CHALLENGE, "signature": signature},
        }
        if self.offer_signer:
            offer = ext.software_offer(public(CALLER_CHANNEL), CHALLENGE, None)
            keys["caller_offer"] = ext.sign_offer(offer, NODE, self.offer_signer)
            keys["caller_possession"] = ext.possession(fields, AUDIENCE, signature, CALLER_CHANNEL)
        metadata = {f"{PROFILE}/{name}": value for name, value in keys.items()} | {f"{URI}/trace_record": self.trace()}
        if self.onward:
            metadata[f"{URI}/onward_credential"] = self.onward
        return {"parts": [], "extensions": [PROFILE, URI], "metadata": metadata}

    def case(self) -> Json:
        case = {"name": self.name, "expect": self.expect, "message": self.message()}
        if self.expect != "ok":
            return case
        box, record = self.box(), self.link_record()
        return case | {
            "statement": self.statement(),
            "request_digest": self.request_digest(),
            "trace_hash": digest(jcs(self.trace())),
            "call_id": digest(ext.proof_bytes(ext.committed(self.statement(), LEAF, box.sealed), AUDIENCE)),
            "box": {
                "ephemeral_private_hex": seed(self.name).hex(),
                "aad_hex": self.associated_data().hex(),
                "secret_hex": box.secret.hex(),
            },
            "payload_hex": self.content[1:].hex() if self.content[0] else None,
            "verdict": {
                "accepted": True,
                "effective_scope": ["read", "\U0001f600"],
                "granted_capability": self.capability,
                "caller_attestation": record["caller_attestation"],
                "record": record,
            },
        }


FIRST = Call("a_first_call")
CALLS = [
    FIRST,
    Call("no_payload", content=b"\x00"),
    Call("an_empty_payload", content=b"\x01"),
    Call("every_member", capability="\U0001f600", continues=True, onward=ONWARD, offer_signer=CALLER),
    Call("for_another_callee", "TRACE_RECORD_INVALID", misstated={"callee": public(PLANNER)}),
    Call("for_another_chain", "TRACE_RECORD_INVALID", misstated={"chain": digest(jcs([GRANT]))}),
    Call("an_onward_credential_added", "TRACE_RECORD_INVALID", onward=ONWARD, misstated={"onward_credential": None}),
    Call("anothers_trace_record", "TRACE_RECORD_INVALID", trace_signer=PLANNER),
    Call("anothers_signature_on_the_caller_offer", "ATTESTATION_FAILED", offer_signer=PLANNER),
    Call("outside_the_policy", "SCOPE_NOT_PERMITTED", capability="write"),
    Call("an_onward_credential_for_another", "INVALID_CREDENTIAL", onward=issue(CALLER, LEAF, PLANNER, ["read"])),
    Call("a_wider_onward_credential", "SCOPE_ESCALATION", onward=issue(CALLER, LEAF, CALLEE, ["admin"])),
    Call("a_box_for_another_request", "SEALED_CHANNEL_ERROR", aad=FIRST.associated_data()),
    Call("content_after_no_payload", "SEALED_CHANNEL_ERROR", content=b"\x00more"),
]


def replies() -> list[Json]:
    nonce, record_hash = seed("reply nonce"), FIRST.link_record()["record_hash"]

    def case(
        name: str, pieces: list[tuple[bytes, bool]], sent: list[int], opened: int, bound: str = record_hash
    ) -> Json:
        chunks = ext.reply_chunks(FIRST.box(), bound, nonce, pieces)
        return {
            "name": name,
            "expect": "ok" if opened == len(sent) else "SEALED_CHANNEL_ERROR",
            "request": FIRST.name,
            "nonce_hex": nonce.hex(),
            "chunks_hex": [chunks[index].hex() for index in sent],
            "plaintexts_hex": [plaintext.hex() for plaintext, _ in pieces[:opened]],
            "complete": any(last for _, last in pieces[:opened]),
        }

    whole, stream = [(b"the answer", True)], [(b"one", False), (b"", False), (b"three", False), (b"four", True)]
    return [
        case("whole", whole, [0], 1),
        case("streamed", stream, [0, 1, 2, 3], 4),
        case("cut_short", stream, [0, 1], 2),
        case("a_chunk_skipped", stream, [0, 2], 1),
        case("a_chunk_repeated", stream, [0, 1, 1], 2),
        case("a_chunk_after_the_last", whole * 2, [0, 1], 1),
        case("for_another_link_record", whole, [0], 0, bound=seed("another record").hex()),
    ]


def data_boxes() -> list[Json]:
    def case(name: str, box: bytes, aad: bytes, plaintext: bytes | None) -> Json:
        return {
            "name": name,
            "expect": "SEALED_CHANNEL_ERROR" if plaintext is None else "ok",
            "box_hex": box.hex(),
            "aad_hex": aad.hex(),
            "plaintext_hex": None if plaintext is None else plaintext.hex(),
        }

    ephemeral = channel_key("data_box_ephemeral")
    box = ext.data_box(AUDIENCE, ephemeral, b"context", b"the data").sealed
    return [
        case("with_context", box, b"context", b"the data"),
        case("empty", ext.data_box(AUDIENCE, ephemeral, b"", b"").sealed, b"", b""),
        case("another_context", box, b"other", None),
        case("a_relabelled_task_box", b"\xcb" + FIRST.box().sealed[1:], FIRST.associated_data(), None),
    ]


def main() -> None:
    names = ("root", "planner", "caller", "callee", "caller_channel", "callee_channel", "data_box_ephemeral")
    vectors = {
        "keys": {f"{name}_hex": seed(name).hex() for name in names},
        "callee": {
            "trusted_roots": [public(ROOT)],
            "allow": ["read", "\U0001f600"],
            "now": NOW,
            "challenge_secret_hex": seed("challenge secret").hex(),
        },
        "chains": chains(),
        "offers": offers(),
        "greetings": greetings(),
        "requests": [call.case() for call in CALLS],
        "replies": replies(),
        "data_boxes": data_boxes(),
    }
    print(json.dumps(vectors, indent=1))


if __name__ == "__main__":
    main()
