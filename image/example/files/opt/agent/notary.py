"""A tiny A2A agent that knows nothing of cA2A. It answers a text with its HMAC under a delivered secret."""

import hmac
import json
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

KEY = Path("/run/agent/stamp-key").read_bytes()


def answer(request: dict[str, Any]) -> dict[str, Any]:
    if request["method"] != "SendMessage":
        return {"error": {"code": -32004, "message": "Only SendMessage is supported"}}
    asked = request["params"]["message"]
    text = "".join(part.get("text", "") for part in asked["parts"])
    message = {
        "messageId": str(uuid.uuid4()),
        "contextId": asked["contextId"],
        "role": "ROLE_AGENT",
        "parts": [{"text": hmac.digest(KEY, text.encode(), "sha256").hex()}],
    }
    return {"result": {"message": message}}


class Handler(BaseHTTPRequestHandler):
    # The gateway has validated the request and bounded its size.
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request)}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", 9999), Handler).serve_forever()
