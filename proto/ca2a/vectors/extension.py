"""docs/extension.md in Python, with as much of cA2A as it needs. For making vectors only."""

import base64
import hashlib
import hmac
import json
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

Json = dict[str, Any]

URI = "urn:ca2ad:a2a:v1"
PROFILE = "https://agentrust-io.com/extensions/ca2a/v0.1"
NODE_MEMBERS = ("identity", "log_id", "log_key", "boot_entry", "config_digest", "receipts")


def jcs(value: object) -> bytes:
    """RFC 8785, for values whose keys are ASCII and whose numbers are integers."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def tagged(tag: str, value: object) -> bytes:
    return tag.encode() + b"\0" + jcs(value)


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def raw(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("sha256:"))


def b64u(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def public(key: Ed25519PrivateKey | X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def extract(salt: bytes, material: bytes) -> bytes:
    return hmac.digest(salt, material, "sha256")


def expand(prk: bytes, info: bytes, length: int) -> bytes:
    return HKDFExpand(SHA256(), length, info).derive(prk)


def agree(own: X25519PrivateKey, peer: str) -> bytes:
    return own.exchange(X25519PublicKey.from_public_bytes(raw(peer)))


@dataclass(frozen=True)
class Labeled:
    """RFC 9180, section 4."""

    suite: bytes

    def extract(self, salt: bytes, label: bytes, material: bytes) -> bytes:
        return extract(salt, b"HPKE-v1" + self.suite + label + material)

    def expand(self, prk: bytes, label: bytes, info: bytes, length: int) -> bytes:
        return expand(prk, length.to_bytes(2, "big") + b"HPKE-v1" + self.suite + label + info, length)


KEM = Labeled(b"KEM\x00\x20")
SUITE = Labeled(b"HPKE\x00\x20\x00\x01\x00\x03")


@dataclass(frozen=True)
class Box:
    sealed: bytes
    enc: bytes
    secret: bytes


def hpke_box(first: int, info: bytes, recipient: str, ephemeral: X25519PrivateKey, aad: bytes, content: bytes) -> Box:
    """RFC 9180, sections 4.1 and 5. It is spelt out because vectors need a chosen ephemeral key."""
    enc = raw(public(ephemeral))
    shared = KEM.expand(
        KEM.extract(b"", b"eae_prk", agree(ephemeral, recipient)), b"shared_secret", enc + raw(recipient), 32
    )
    context = b"\0" + SUITE.extract(b"", b"psk_id_hash", b"") + SUITE.extract(b"", b"info_hash", info)
    schedule = SUITE.extract(shared, b"secret", b"")
    cipher = ChaCha20Poly1305(SUITE.expand(schedule, b"key", context, 32))
    ciphertext = cipher.encrypt(SUITE.expand(schedule, b"base_nonce", context, 12), content, aad)
    secret = SUITE.expand(SUITE.expand(schedule, b"exp", context, 32), b"sec", b"ca2ad/reply/v1", 32)
    return Box(bytes([first]) + enc + ciphertext, enc, secret)


def task_box(recipient: str, ephemeral: X25519PrivateKey, aad: bytes, content: bytes) -> Box:
    return hpke_box(0xCA, b"ca2ad/task/v1", recipient, ephemeral, aad, content)


def data_box(recipient: str, ephemeral: X25519PrivateKey, aad: bytes, plaintext: bytes) -> Box:
    return hpke_box(0xCB, b"ca2ad/data/v1", recipient, ephemeral, aad, plaintext)


def reply_chunks(box: Box, record_hash: str, nonce: bytes, pieces: list[tuple[bytes, bool]]) -> list[bytes]:
    prk = extract(box.enc + nonce, box.secret)
    cipher = ChaCha20Poly1305(expand(prk, b"key", 32))
    base = int.from_bytes(expand(prk, b"nonce", 12), "big")
    chunks = []
    for index, (plaintext, last) in enumerate(pieces):
        flag = bytes([last])
        sealed = cipher.encrypt((base ^ index).to_bytes(12, "big"), plaintext, flag + raw(record_hash))
        chunks.append(flag + (b"" if index else nonce) + sealed)
    return chunks


def credential_digest(credential: Json) -> str:
    return digest(jcs({name: value for name, value in credential.items() if name != "signature"}))


def bound_id(parent: Json | None, random: bytes) -> str:
    return f"ca2ad1.{raw(credential_digest(parent)).hex() if parent else 'root'}.{random.hex()}"


def credential(issuer: Ed25519PrivateKey, parent: Json | None, name: str, subject: str, scope: list[str]) -> Json:
    body = {
        "credential_id": name,
        "issuer": public(issuer),
        "subject": subject,
        "scope": sorted(scope),
        "depth": parent["depth"] + 1 if parent else 0,
        "parent_id": parent["credential_id"] if parent else None,
    }
    return body | {"signature": issuer.sign(jcs(body)).hex()}


def software_offer(channel_key: str, nonce: str, challenge: str | None) -> Json:
    """A callee's offer if it has a challenge, and otherwise a caller's."""
    claims = {
        "platform": "software-only",
        "measurement": "software-only-no-hardware-guarantee",
        "public_key": channel_key,
        "nonce": nonce,
    }
    if challenge is None:
        return {"channel_public_key": channel_key, "attestation": claims | {"role": "caller"}}
    return {"channel_public_key": channel_key, "attestation": claims, "challenge": challenge}


def offer_bytes(offer: Json, node: Json) -> bytes:
    claims = offer["attestation"]
    statement = {
        **{name: node[name] for name in (*NODE_MEMBERS, "retention") if name in node},
        **{name: claims[name] for name in ("platform", "measurement", "nonce")},
        "channel_public_key": offer["channel_public_key"],
        "role": claims.get("role", "callee"),
        "challenge": offer.get("challenge"),
    }
    return tagged("ca2ad/offer/v1", statement)


def sign_offer(offer: Json, node: Json, key: Ed25519PrivateKey) -> Json:
    node = {"identity": public(key), **node}
    return offer | {URI: node | {"signature": key.sign(offer_bytes(offer, node)).hex()}}


def node_digest(offer: Json) -> str:
    named = {name: offer[URI][name] for name in NODE_MEMBERS} | {"channel_public_key": offer["channel_public_key"]}
    return digest(tagged("ca2ad/node/v1", named))


def greeting(fields: Json, key: Ed25519PrivateKey, callee: str | None) -> str:
    body = b"".join(
        [
            bytes.fromhex(fields["random_hex"]),
            fields["time_ms"].to_bytes(8, "big"),
            raw(public(key)),
            raw(fields["resumes"]) if fields["resumes"] else bytes(32),
            bytes([fields["renews"]]),
            raw(fields["caller_channel_key"]) if fields["caller_channel_key"] else bytes(32),
        ]
    )
    return "ca2ad1." + b64u(body + key.sign(b"ca2ad/nonce/v1\0" + body + (raw(callee) if callee else bytes(32))))


def tdx_report_data(offer: Json) -> bytes:
    """For a callee's signed answer to a greeting."""
    texts = (offer["channel_public_key"].encode(), offer["attestation"]["nonce"].encode())
    binding = b"ca2a-tdx-v1|" + b"".join(len(text).to_bytes(4, "big") + text for text in texts)
    return hashlib.sha256(binding).digest() + raw(node_digest(offer))


def sign_trace(record: Json, key: Ed25519PrivateKey) -> Json:
    record = record | {"cnf": {"jwk": {"kty": "OKP", "crv": "Ed25519", "x": b64u(raw(public(key)))}}}
    return record | {"signature": b64u(key.sign(jcs(record)))}


def committed(statement: Json, leaf: Json, box: bytes) -> Json:
    """What the profile's holder proof and proof of possession both cover."""
    shared = ("challenge", "requested_capability", "record_id", "parent_record_hash", "caller_channel_key")
    return {
        **{name: statement[name] for name in shared},
        "credential_id": leaf["credential_id"],
        "subject": leaf["subject"],
        "payload_sha256": hashlib.sha256(box).hexdigest(),
    }


def proof_bytes(fields: Json, audience: str) -> bytes:
    return jcs(fields | {"domain": "ca2a-holder-proof-v1", "audience": audience})


def possession(fields: Json, audience: str, proof_signature: str, channel: X25519PrivateKey) -> Json:
    version = "ca2a-caller-offer-v2"
    transcript = fields | {
        "version": version,
        "callee_channel_key": audience,
        "holder_proof_signature": proof_signature,
    }
    material = raw(public(channel)) + raw(audience) + agree(channel, audience)
    key = expand(extract(b"", material), b"ca2a/caller-possession/v2/key", 32)
    mac = hmac.digest(key, tagged("ca2a/caller-possession/v2/statement", transcript), "sha256")
    return {"version": version, "mac": mac.hex()}
