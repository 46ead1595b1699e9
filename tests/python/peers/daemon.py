"""A ca2ad process with one agent, and that agent's view of it."""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import grpc
import tomli_w
from ca2ad.v1 import agent_pb2, callee_pb2, caller_pb2, ledger_pb2, node_pb2
from google.protobuf.message_factory import GetMessageClass
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

import ca2ad

Json = dict[str, Any]

PATIENCE_SECONDS = 60
AGENT_VERBS = ["verify", "install", "delegate", "revoke", "offer", "admit", "call", "append", "read"]
METHODS = {
    method.name: method
    for module in (agent_pb2, callee_pb2, caller_pb2, ledger_pb2, node_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class DaemonError(Exception):
    """A failed call. Its text starts with the stable code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


class Daemon:
    def __init__(self, folder: Path, name: str, attestation: Json | None = None, **settings: Any) -> None:
        self.folder, self.name, self.settings = folder, name, settings
        self.attestation = attestation or {"provider": "software"}
        folder.mkdir()
        self.socket = folder / "ca2ad.sock"
        state_key = folder / "state.key"
        state_key.touch(mode=0o600)
        state_key.write_text(os.urandom(32).hex())
        self._write_config()
        self.start()

    def start(self) -> None:
        socket, log = self.socket, self.folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(["ca2ad", "--config", self.folder / "ca2ad.toml"], stderr=output)
        options = [("grpc.default_authority", "localhost"), ("grpc.initial_reconnect_backoff_ms", 100)]
        self._channel = grpc.insecure_channel(f"unix:{socket}", options)
        self.agent = ca2ad.Agent(socket=socket)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                self.identity: str = self.call("Describe").agent.identity_key
                return
            except grpc.RpcError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self._process.kill()
                    raise RuntimeError(f"ca2ad did not start:\n{log.read_text()}") from None
                time.sleep(0.02)

    def stop(self) -> None:
        self._channel.close()
        self.agent.close()
        self._process.terminate()
        try:
            status = self._process.wait(PATIENCE_SECONDS)
        finally:
            self._process.kill()
        if status != 0:
            raise RuntimeError(f"ca2ad exited with {status}:\n{(self.folder / 'log').read_text()}")

    def configure(self, **settings: Any) -> None:
        """Changes keys of the agent's table, and reloads."""
        self.settings |= settings
        self._write_config()
        self.call("Reload")

    def call(self, name: str, /, **fields: Any) -> Any:
        """Calls the unary method of this name, in whichever service has it."""
        method = METHODS[name]
        request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        stub = self._channel.unary_unary(
            f"/{method.containing_service.full_name}/{name}", request.SerializeToString, response.FromString
        )
        try:
            return stub(request(**fields), timeout=PATIENCE_SECONDS)
        except grpc.RpcError as error:
            status, info = rpc_status.from_call(error), ErrorInfo()
            if status is not None and any(detail.Unpack(info) for detail in status.details):
                raise DaemonError(info.reason, status.message) from None
            raise

    def entries(self, kind: str, **matching: str) -> list[Json]:
        """The bodies of the agent's ledger entries of one kind, oldest first."""
        bodies: list[Json] = []
        token = ""
        while True:
            page = self.call("ListEntries", filter={"kinds": [kind], **matching}, page_token=token)
            bodies += [json.loads(entry.json)["body"] for entry in page.entries]
            if not (token := page.next_page_token):
                return bodies

    def ledger_size(self) -> int:
        return int(self.call("Status").checkpoint.size)

    def _write_config(self) -> None:
        config = {
            "socket": "ca2ad.sock",
            "state_dir": "state",
            "state_key": {"source": "file", "path": "state.key"},
            "attestation": self.attestation,
            "agents": {self.name: self.settings},
            "grants": [
                {"uid": os.getuid(), "agent": self.name, "verbs": AGENT_VERBS},
                {"uid": os.getuid(), "verbs": ["admin", "read-ledger"]},
            ],
        }
        (self.folder / "ca2ad.toml").write_text(tomli_w.dumps(config))
