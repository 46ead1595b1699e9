"""The official SDK and the reference read our cards, and we verify the SDK's."""

import copy
import json
from typing import Any

import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.utils.signing import InvalidSignaturesError, create_agent_card_signer, create_signature_verifier
from ca2a_runtime.transport.a2a_sdk import inspect_agent_card
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.algorithms import get_default_algorithms

from peers.daemon import Json
from peers.tools import run

URL = "https://maps.example/a2a"
PLAIN: Json = {
    "name": "Atlas",
    "description": "Finds maps.",
    "version": "2.1.0",
    "capabilities": {"streaming": False},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "search", "name": "Search", "description": "By place.", "tags": ["maps"], "examples": []}],
}
OLD: Json = PLAIN | {
    "url": URL,
    "description": "",
    "additionalInterfaces": [{"url": f"{URL}/rest", "transport": "HTTP+JSON"}],
    "supportsAuthenticatedExtendedCard": True,
    "capabilities": {"extensions": [{"uri": "urn:x", "params": {"\uff5e": [2, 0.5, 1e-7, ""], "\U0001f600": "é"}}]},
    "securitySchemes": {
        "bearer": {"type": "http", "scheme": "Bearer"},
        "key": {"type": "apiKey", "in": "header", "name": "Key"},
        "tls": {"type": "mutualTLS"},
        "oauth": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": URL, "scopes": {"read": "Reads"}}}},
    },
    "security": [{"bearer": []}, {"oauth": ["read"]}],
}


def with_interfaces(*versions: str) -> Json:
    return PLAIN | {
        "supportedInterfaces": [{"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": v} for v in versions]
    }


@pytest.mark.parametrize("card", [with_interfaces("1.0"), with_interfaces("1.0", "0.3"), OLD])
def test_the_sdk_verifies_our_card_and_the_reference_reads_it_without_a_warning(world: Any, card: Json) -> None:
    daemon = world.daemon("atlas", card=str(world.file(card)), require_caller_attestation="any")
    served = parse_agent_card(json.loads(daemon.call("GetCard").card))
    keys: Json = {daemon.identity: ed25519.Ed25519PublicKey.from_public_bytes(bytes.fromhex(daemon.identity))}
    verify = create_signature_verifier(lambda kid, _: keys[str(kid)], ["EdDSA"])
    verify(served)
    discovery = inspect_agent_card(served)
    assert (discovery.warnings, discovery.require_caller_attestation) == ((), "any")

    # An SDK server parses the card and writes it again.
    assert run("ca2actl", "card", "verify", world.file(agent_card_to_dict(served)), "--key", daemon.identity).stdout
    served.supported_interfaces[0].url = "https://other.example"
    with pytest.raises(InvalidSignaturesError):
        verify(served)


@pytest.mark.parametrize("algorithm", ["EdDSA", "ES256", "RS256", "PS256"])
def test_we_verify_a_card_that_the_sdk_signed_and_served(world: Any, algorithm: str) -> None:
    key: Any
    match algorithm:
        case "EdDSA":
            key = ed25519.Ed25519PrivateKey.generate()
        case "ES256":
            key = ec.generate_private_key(ec.SECP256R1())
        case _:
            key = rsa.generate_private_key(65537, 2048)
    jwk = get_default_algorithms()[algorithm].to_jwk(key.public_key(), as_dict=True) | {"kid": "k1"}
    sign = create_agent_card_signer(key, {"alg": algorithm, "kid": "k1", "jku": None, "typ": "JOSE"})
    card = agent_card_to_dict(sign(parse_agent_card(copy.deepcopy(OLD))))

    def verify(card: Json) -> Any:
        keys = world.file({"keys": [jwk]})
        return json.loads(run("ca2actl", "card", "verify", world.file(card), "--keys", keys, "--json").stdout)

    report = verify(card)
    assert (report["form"], report["payload"]["name"]) == ("sdk-1", "Atlas")
    assert "url" in report["unsigned_members"]
    assert verify(card | {"name": "Another"})["error"]["code"] == "INVALID_CARD"
