"""An ASGI app that serves an executor only to the callers that the daemon admits."""

import logging
from collections.abc import Awaitable, Iterator, Sequence
from typing import cast
from urllib.parse import unquote, urlsplit

from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, RequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskStore
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route

from .. import errors
from .._agent import AsyncAgent
from .._context import PROCESS_SERVES
from .._payments import listed
from ._client import read_card
from ._executor import Guarded
from ._fault import Fault
from ._gate import Gate
from ._inner import Inner
from ._logs import redact_sdk_logs
from ._outer import Outer
from ._wire import CARD_PATH, CHANNEL_PATH, HTTP_JSON, JSONRPC

logger = logging.getLogger("ca2ad")


def create_app(
    executor: AgentExecutor,
    *,
    capabilities: Sequence[str],
    plain: bool,
    agent: AsyncAgent | None = None,
    task_store: TaskStore | None = None,
) -> Starlette:
    """Serves the agent's signed card, its handshake, and each HTTP interface that the card lists.

    Calls for `capabilities` reach `executor` as ordinary A2A, with `ca2ad.current_caller()` set. `plain` says whether
    requests without cA2A reach it too, with no caller; then so can anyone who was refused. `task_store` keeps the
    sealed tasks, and must keep users apart as the SDK's stores do.
    """
    if not (served := listed(capabilities)):
        raise errors.InvalidArgument("name the capabilities that the agent serves")
    if not isinstance(plain, bool):
        raise errors.InvalidArgument(f"plain must be True or False, not {plain!r}")
    daemon = agent or AsyncAgent()
    card = read_card(daemon._connection.start("GetCard", {"agent": daemon._name}).result().card)
    redact_sdk_logs()

    guarded = Guarded(executor)
    # Only sends are routed to it.
    outer = cast(RequestHandler, Outer(daemon, Inner(daemon, guarded, task_store or InMemoryTaskStore(), card)))
    strangers = DefaultRequestHandler(guarded, InMemoryTaskStore(), card) if plain else None

    def gates(binding: str, path: str) -> Iterator[Route]:
        routes_of = jsonrpc_routes if binding == JSONRPC else rest_routes
        sealed, plainly = routes_of(outer), routes_of(strangers) if strangers else None
        for index, route in enumerate(sealed):
            sends = route.path.endswith(("/message:send", "/message:stream"))
            gate = Gate(daemon, served, binding == JSONRPC, sends, route.app, plainly[index].app if plainly else None)
            yield Route(path if binding == JSONRPC else path.rstrip("/") + route.path, gate, methods=route.methods)

    def paths(binding: str) -> list[str]:
        urls = (interface.url for interface in card.supported_interfaces if interface.protocol_binding == binding)
        return sorted({unquote(urlsplit(url).path) or "/" for url in urls}, reverse=True)

    async def signed_card(_: Request) -> Response:
        return await document(daemon.card())

    async def offer(request: Request) -> Response:
        return await document(daemon.offer(request.query_params.get("nonce", "")))

    routes = [route for binding in (JSONRPC, HTTP_JSON) for path in paths(binding) for route in gates(binding, path)]
    if not routes:
        raise errors.InvalidCard(f"the agent's card lists no {JSONRPC} or {HTTP_JSON} interface")
    app = Starlette(
        routes=[Route(CARD_PATH, signed_card), Route(CHANNEL_PATH, offer), *routes],
        exception_handlers={404: no_such_route, 405: no_such_route},
    )
    app.router.redirect_slashes = False
    PROCESS_SERVES.set()
    return app


def jsonrpc_routes(handler: RequestHandler) -> list[Route]:
    return create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)


def rest_routes(handler: RequestHandler) -> list[Route]:
    """With those of tenants written out. The SDK mounts them, and a mount takes every path under it."""
    routes = []
    for route in create_rest_routes(handler, enable_v0_3_compat=True):
        prefix, leaves = (route.path, route.routes) if isinstance(route, Mount) else ("", [route])
        routes += [Route(prefix + leaf.path, leaf.endpoint, methods=leaf.methods) for leaf in cast(list[Route], leaves)]
    return routes


def no_such_route(request: Request, _: Exception) -> Response:
    fault = Fault(f"nothing is served for {request.method} at this path", -32601, "METHOD_NOT_FOUND", 404)
    return fault.response(False, None)


async def document(body: Awaitable[bytes]) -> Response:
    try:
        return Response(await body, media_type="application/json", headers={"Cache-Control": "no-store"})
    except errors.InvalidArgument as error:
        return JSONResponse({"error": {"code": "BAD_REQUEST", "message": error.args[0]}}, 400)
    except errors.Error as error:
        logger.error("cannot serve a card or an offer: %s", error)
        return JSONResponse({"error": {"code": error.code, "message": "the agent's daemon cannot answer now"}}, 503)
