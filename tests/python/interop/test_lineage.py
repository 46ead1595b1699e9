"""What live calls leave in the ledgers, read by the reference's and TRACE's verifiers."""

import asyncio
import copy
import json
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise

import agentrust_trace
import pytest
from ca2a_runtime.trace_binding import trace_record_hash
from ca2a_runtime.transport.client import send_task
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ca2ad import PeerRefused, TraceReference
from peers.reference import FACTS, Key, call, dump_chain, load_chain
from peers.tools import run, verify

SCOPE = ["archive", "query", "research"]
DELEGATION = {"to": ["*"], "scope": SCOPE, "max_lifetime": "1h"}
FULL_FACTS = replace(
    FACTS,
    model_version="2026-01 \U0001f600",
    transcript_hash="sha384:" + "5a" * 48,
    tool_call_count=3,
    references=[TraceReference("authorized-intent", "order-7", "https://example.com", "sha256:" + "a" * 64)],
)


@dataclass
class Ledgers:
    root: str
    chain: list
    links: list
    denial: dict
    traces: list
    # Each TRACE record of the run, with the identity key of the agent that should have signed it.
    signed: dict


def chain_of(daemon, entry):
    [document] = daemon.entries("document", document=entry["chain"])
    return document["content"]


@contextmanager
def working(agent, work):
    """Has the agent run `work` in each turn, while the turn's admission lasts."""

    async def in_thread(turn):
        await asyncio.to_thread(work, turn)
        return "done"

    agent.work = in_thread
    try:
        yield
    finally:
        agent.work = None


@pytest.fixture(scope="module")
def ledgers(shared_world):
    """planner → researcher → database → archive, each on its own daemon, with less scope at each hop."""
    names = ["planner", "researcher", "database", "archive"]
    nodes = [shared_world.callee(name, allow=SCOPE, delegation=DELEGATION, require_extension=True) for name in names]
    planner, researcher, database, archive = (node.daemon for node in nodes)
    for caller, callee in pairwise(nodes):
        peer = {"identity": callee.daemon.identity, "assurance": "software", "mutual": True}
        caller.daemon.configure(peers={"next": peer})
    planner.call("InstallChain", chain=dump_chain(shared_world.root.delegate([], planner.identity, SCOPE)))

    tasks = [
        {"capability": "research", "onward": ["archive", "query"]},
        {"capability": "query", "onward": ["archive"], "facts": FULL_FACTS, "authenticated": True},
        {"capability": "archive"},
    ]

    def make_hop(number):
        caller, callee, task = nodes[number].daemon, nodes[number + 1], tasks[number]
        accepted = call(caller, "next", callee.url, payload=str(number + 1).encode(), **task)
        assert accepted.receipt and b"done" in accepted.reply
        for daemon, facts in [(caller, FACTS), (callee.daemon, FULL_FACTS)]:
            daemon.agent.append_trace(accepted.call.call_id, facts)

    def pass_on(turn):
        if (number := int(turn.content)) < len(tasks):
            make_hop(number)
        if number == 2:
            archive.configure(allow=["query"])
            with pytest.raises(PeerRefused, match="SCOPE_NOT_PERMITTED"):
                make_hop(number)

    with working(nodes[0].agent, pass_on):
        make_hop(0)

    # From here on, only what a new run reads from the disk counts.
    signed = {}
    for daemon in (planner, researcher, database, archive):
        daemon.stop()
        daemon.start()
        for number, entry in enumerate(daemon.entries("trace")):
            signed[f"appended {number} of {daemon.name}"] = entry["record"], daemon.identity
    hops = [daemon.entries("admission")[0] for daemon in (researcher, database, archive)]
    for caller, hop in zip((planner, researcher, database), hops, strict=True):
        [made] = caller.entries("call", call_id=hop["call_id"])
        [outcome] = caller.entries("outcome", call_id=hop["call_id"])
        assert (made["trace"], outcome["link"]) == (hop["trace"], hop["link"])
        signed[f"hop of {caller.name}"] = hop["trace"]["record"], caller.identity
    assert len(signed) == 9
    [refusal] = archive.entries("refusal")
    return Ledgers(
        root=shared_world.root.public,
        chain=chain_of(archive, hops[-1]),
        links=[hop["link"]["record"] for hop in hops],
        denial=refusal["link"]["record"],
        traces=[hop["trace"]["record"] for hop in hops],
        signed=signed,
    )


def verify_path(world, verb, records, chain, root):
    flags = ["--structural-only"] if verb == "verify-dag" else []
    return verify(
        verb, *flags, "--dag", world.file(records), "--chain", world.file(chain), "--trusted-root-issuer", root
    )


def failure(code):
    return 1, {"verified": False, "code": code}


def altered(documents, index, **members):
    documents = copy.deepcopy(documents)
    documents[index] |= members
    return documents


def test_verify_chain_accepts_the_chain_that_the_hops_built(world, ledgers):
    def check(chain):
        return verify("verify-chain", "--chain", world.file(chain), "--trusted-root-issuer", ledgers.root)

    assert check(ledgers.chain) == (
        0,
        {"verified": True, "hops": 3, "leaf_scope": ["archive"], "revocation": "not_checked"},
    )
    assert check(altered(ledgers.chain, 2, scope=["archive", "query"])) == failure("INVALID_CREDENTIAL")


def test_verify_dag_accepts_the_link_records(world, ledgers):
    assert verify_path(world, "verify-dag", ledgers.links, ledgers.chain, ledgers.root) == (
        0,
        {
            "verified": False,
            "verification": "structural_only",
            "structural_verified": True,
            "code": "UNAUTHENTICATED_LINEAGE",
            "records": 3,
            "leaf_scope": ["archive"],
            "leaf_caller_attestation": "software-only",
            "cross_checked": True,
            "revocation": "not_checked",
        },
    )


def test_verify_dag_exits_1_unless_structure_is_all_that_was_asked(world, ledgers):
    status, report = verify("verify-dag", "--dag", world.file({"records": ledgers.links}))
    assert (status, report["structural_verified"]) == (1, True)


def test_verify_dag_reads_our_refusal_as_the_end_of_a_path(world, ledgers):
    status, report = verify(
        "verify-dag", "--structural-only", "--dag", world.file([*ledgers.links[:2], ledgers.denial])
    )
    assert (status, report["outcome"], report["requested_capability"]) == (0, "denied", "archive")


@pytest.mark.parametrize(
    "tamper",
    [
        pytest.param(lambda links: altered(links, 1, scope=SCOPE), id="scope widened"),
        pytest.param(lambda links: altered(links, 2, subject=links[0]["subject"]), id="last subject changed"),
        pytest.param(lambda links: [links[0], links[2]], id="middle dropped"),
        pytest.param(lambda links: links[:2], id="last dropped"),
    ],
)
def test_verify_dag_refuses_tampered_link_records(world, ledgers, tamper):
    outcome = verify_path(world, "verify-dag", tamper(ledgers.links), ledgers.chain, ledgers.root)
    assert outcome == failure("PROVENANCE_LINK_BROKEN")


def test_verify_lineage_accepts_the_trace_records(world, ledgers):
    assert verify_path(world, "verify-lineage", ledgers.traces, ledgers.chain, ledgers.root) == (
        0,
        {
            "verified": True,
            "verification": "authenticated_lineage",
            "records": 3,
            "cross_checked": True,
            "revocation": "not_checked",
        },
    )


@pytest.mark.parametrize(
    ("tamper", "code"),
    [
        pytest.param(lambda path: altered(path, 2, data_class="public"), "TRACE_RECORD_INVALID", id="last changed"),
        pytest.param(lambda path: [path[0], path[2]], "PROVENANCE_LINK_BROKEN", id="middle dropped"),
        pytest.param(lambda path: path[:2], "PROVENANCE_LINK_BROKEN", id="last dropped"),
    ],
)
def test_verify_lineage_refuses_tampered_trace_records(world, ledgers, tamper, code):
    assert verify_path(world, "verify-lineage", tamper(ledgers.traces), ledgers.chain, ledgers.root) == failure(code)


def test_an_appended_record_cannot_stand_in_for_a_hop(world, ledgers):
    path = [*ledgers.traces[:2], ledgers.signed["appended 1 of database"][0]]
    assert verify_path(world, "verify-lineage", path, ledgers.chain, ledgers.root) == failure("PROVENANCE_LINK_BROKEN")


def test_neither_lineage_verifies_under_another_root(world, ledgers):
    for verb, records in [("verify-dag", ledgers.links), ("verify-lineage", ledgers.traces)]:
        assert verify_path(world, verb, records, ledgers.chain, Key().public) == failure("UNTRUSTED_DELEGATION_ROOT")


def test_trace_tests_passes_every_record_at_level_0(world, ledgers):
    def check(record):
        return run("trace-tests", "verify", "--level", "0", "--record", world.file(record))

    for name, (record, _) in ledgers.signed.items():
        passed, tampered = check(record), check(record | {"data_class": "public"})
        assert passed.returncode == 0, f"{name}: {passed.stdout}"
        assert tampered.returncode == 1, f"{name}: {tampered.stdout}"


def test_a_software_record_does_not_reach_level_1(world, ledgers):
    done = run(
        "trace-tests", "verify", "--level", "1", "--expected-nonce", "n", "--record", world.file(ledgers.traces[0])
    )
    assert done.returncode == 1
    assert "software-only" in done.stdout


def test_agentrust_trace_verifies_every_record_under_its_agents_key(ledgers):
    for record, identity in ledgers.signed.values():
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(identity))
        agentrust_trace.verify_record(record, key)
        with pytest.raises(InvalidSignature):
            agentrust_trace.verify_record(record | {"data_class": "public"}, key)


def test_a_path_through_a_reference_hop_keeps_its_link_records_and_shows_its_trace_gap(world):
    """planner (ca2ad) → middle (reference) → database (ca2ad) → archive (ca2ad)."""
    software = {"next": {"assurance": "software"}}
    planner = world.daemon("planner", peers=software, delegation=DELEGATION)
    middle, middle_key = world.reference(SCOPE), Key()
    database, archive = world.callee("database", allow=SCOPE, peers=software), world.callee("archive", allow=SCOPE)
    planner.call("InstallChain", chain=dump_chain(world.root.delegate([], planner.identity, SCOPE)))

    # The reference knows no onward credential, so each chain travels in the sealed payload.
    chain = planner.call("Delegate", subject_key=middle_key.public, scope=["archive", "query"]).chain.json
    call(planner, "next", middle.url, capability="research", payload=chain)

    [task] = middle.results
    chain = load_chain(task.payload)
    onward = dump_chain(middle_key.delegate(chain, database.daemon.identity, ["archive"]))
    parent = task.record.record_hash()

    def pass_on(turn):
        if turn.caller.capability == "query":
            call(database.daemon, "next", archive.url, capability="archive", under=turn.content)

    with working(database.agent, pass_on):
        send_task(
            database.url, chain, "query", "q", holder_key=middle_key.private, payload=onward, parent_record_hash=parent
        )

    [first] = planner.entries("outcome")
    [second] = database.daemon.entries("admission")
    [third] = archive.daemon.entries("admission")
    links, chain = [hop["link"]["record"] for hop in (first, second, third)], chain_of(archive.daemon, third)
    assert chain == json.loads(onward)
    status, report = verify_path(world, "verify-dag", links, chain, world.root.public)
    assert (status, report["records"], report["cross_checked"]) == (0, 3, True)

    assert "trace" not in second
    traces = [planner.entries("call")[0]["trace"], third["trace"]]
    assert [trace["hash"] for trace in traces] == [trace_record_hash(trace["record"]) for trace in traces]
    records = [trace["record"] for trace in traces]
    assert verify_path(world, "verify-lineage", records, chain, world.root.public) == failure("PROVENANCE_LINK_BROKEN")
