"""A2A's own errors. The SDK's 0.3 layer could not write all of them."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from .. import errors

ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
A2A_DOMAIN, OUR_DOMAIN = "a2a-protocol.org", "ca2ad"
GRPC_STATUSES = {-32601: "NOT_FOUND", -32008: "FAILED_PRECONDITION", -32009: "FAILED_PRECONDITION", -32603: "INTERNAL"}


@dataclass
class Fault(Exception):
    message: str
    code: int = -32600
    reason: str = "INVALID_REQUEST"
    http_status: int = 400
    refusal: errors.Ap2Error | None = None

    def response(self, jsonrpc: bool, request_id: object) -> Response:
        details: list[object] = [{"@type": ERROR_INFO, "reason": self.reason, "domain": A2A_DOMAIN}]
        if refusal := self.refusal:
            receipts = {"receipt": refusal.receipt, "checkout_receipt": refusal.checkout_receipt}
            metadata = {key: receipt for key, receipt in receipts.items() if receipt}
            details.append({"@type": ERROR_INFO, "reason": refusal.code, "domain": OUR_DOMAIN, "metadata": metadata})
        if jsonrpc:
            error = {"code": self.code, "message": self.message, "data": details}
            body = {"jsonrpc": "2.0", "id": request_id if type(request_id) in (int, str) else None, "error": error}
        else:
            status = GRPC_STATUSES.get(self.code, "INVALID_ARGUMENT")
            body = {"error": {"code": self.http_status, "status": status, "message": self.message, "details": details}}
        return Response(json.dumps(body), 200 if jsonrpc else self.http_status, media_type="application/json")


def raise_fault(error: Any) -> None:
    """`error` is the daemon's A2aError, which is empty if all is well."""
    if error.code:
        raise Fault(error.message, error.code, error.reason, error.http_status)


@contextmanager
def hiding_failures(work: str) -> Iterator[None]:
    """A refused mandate is the caller's to know of. The text of any other error can name the socket."""
    try:
        yield
    except errors.Ap2Error as error:
        reason = "EXTENSION_SUPPORT_REQUIRED" if error.a2a_code == -32008 else "INVALID_PARAMS"
        raise Fault(error.args[0], error.a2a_code, reason, refusal=error) from None
    except errors.Error as error:
        logging.getLogger("ca2ad").error("cannot %s: %s", work, error)
        raise Fault(f"the agent's daemon cannot {work} now ({error.code})", -32603, "INTERNAL_ERROR", 503) from None
