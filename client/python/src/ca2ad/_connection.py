"""gRPC to the daemon. Its messages live in a private pool, and go no further than `_types.read`."""

import asyncio
import time
from collections.abc import Callable
from concurrent import futures
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2

from . import errors

PATIENCE_SECONDS = 30
PAUSE_SECONDS = 0.2
MAX_MESSAGE_BYTES = 8 << 20
OPTIONS = [
    # grpcio would send the socket's path, which is no valid authority.
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # By default, a daemon that has restarted can go unnoticed for two minutes, even by a new channel.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
]


def load_methods() -> dict[str, Any]:
    pool = DescriptorPool()
    methods: dict[str, Any] = {}
    for file in FileDescriptorSet.FromString(files("ca2ad").joinpath("_api.binpb").read_bytes()).file:
        for service in pool.AddSerializedFile(file.SerializeToString()).services_by_name.values():
            methods |= dict(service.methods_by_name)
    return methods


METHODS = load_methods()


class Connection:
    """Serves any thread and any event loop. If `blocking`, `ask` never suspends, and so needs no loop."""

    def __init__(self, socket: Path) -> None:
        self.socket, self.blocking, self.closed = socket.absolute(), False, False
        self.cleanups: set[futures.Future[Any]] = set()
        self.channel = grpc.insecure_channel(f"unix:{quote(bytes(self.socket))}", OPTIONS)

    def close(self) -> None:
        """Lets releases and outcomes that are on their way arrive first."""
        futures.wait(self.cleanups.copy())
        self.closed = True
        self.channel.close()

    async def ask(self, name: str, fields: dict[str, Any], abandon: Callable[[Any], object] | None = None) -> Any:
        """If the caller is cancelled, the request runs on and its answer goes to `abandon`."""
        answer = self.start(name, fields)
        if self.blocking:
            return answer.result()
        try:
            return await asyncio.wrap_future(answer)
        except asyncio.CancelledError:
            if abandon:
                answer.add_done_callback(lambda done: done.exception() or abandon(done.result()))
            raise

    async def ask_until_found(self, name: str, fields: dict[str, Any], seconds: float) -> Any:
        """Asks again for that long while the daemon, or what is asked for, is absent."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return await self.ask(name, fields)
            except (errors.NotFound, errors.DaemonUnreachable, errors.ShuttingDown):
                if self.closed or time.monotonic() >= deadline:
                    raise
            if self.blocking:
                time.sleep(PAUSE_SECONDS)
            else:
                await asyncio.sleep(PAUSE_SECONDS)

    def start(self, name: str, fields: dict[str, Any], *, cleanup: bool = False) -> futures.Future[Any]:
        if self.closed:
            raise errors.DaemonUnreachable("this agent has been closed")
        method = METHODS[name]
        try:
            request = GetMessageClass(method.input_type)(**fields).SerializeToString()
        except ValueError as cause:
            raise errors.InvalidArgument(f"the request cannot be encoded: {cause}") from None
        # gRPC's own refusal would carry no code.
        if len(request) > MAX_MESSAGE_BYTES:
            raise errors.InvalidArgument(f"the request is {len(request)} bytes, over the limit of {MAX_MESSAGE_BYTES}")

        answer: futures.Future[Any] = futures.Future()
        answer.set_running_or_notify_cancel()
        if cleanup:
            self.cleanups.add(answer)
            answer.add_done_callback(self.cleanups.discard)

        def settle(call: Any) -> None:
            if call.code() == grpc.StatusCode.OK:
                answer.set_result(call.result())
            else:
                answer.set_exception(self.error_of(call))

        path, read = f"/{method.containing_service.full_name}/{name}", GetMessageClass(method.output_type).FromString
        stub: grpc.UnaryUnaryMultiCallable[bytes, Any] = self.channel.unary_unary(path, None, read)
        stub.future(request, timeout=PATIENCE_SECONDS).add_done_callback(settle)
        return answer

    def error_of(self, call: Any) -> errors.Error:
        trailers, info = dict(call.trailing_metadata() or ()), error_details_pb2.ErrorInfo()
        status = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b""))
        if any(detail.Unpack(info) for detail in status.details) and info.domain == "ca2ad":
            return errors._of_code(info.reason, status.message)
        if call.code().name not in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"):
            return errors.UnexpectedAnswer(f"{self.socket} answered {call.code().name}: {call.details()!r}")
        return errors.DaemonUnreachable(
            f"cannot reach ca2ad at {self.socket}; start it, or set CA2AD_SOCKET to where it listens ({call.details()})"
        )
