"""What every server of the product shares: its port, its errors, and whom it answers."""

from __future__ import annotations

import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everyclass.errors import InputError

LOOPBACK = "127.0.0.1"
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def new_app(is_local: bool = True) -> FastAPI:
    """Bad input gets a 4xx with `{"error"}`, and no other site's page gets an answer.

    If `is_local`, the Host must be a name of the loopback address: a site that has pointed its own
    name there would pass for the same origin.
    """
    app = FastAPI(openapi_url=None)  # its /docs would load scripts from the network
    app.add_middleware(_Guard, is_local=is_local)

    @app.exception_handler(InputError)
    async def bad_input(_: Request, error: InputError) -> Response:
        return _error(400, str(error))

    @app.exception_handler(RequestValidationError)
    async def bad_request(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _error(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    return app


@dataclass
class _Guard:
    """Plain ASGI, as `app.middleware` would start a task for each request."""

    app: ASGIApp
    is_local: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = scope["type"] == "http" and _refusal(Request(scope), self.is_local)
        await (_error(403, refusal) if refusal else self.app)(scope, receive, with_headers)


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


def _refusal(request: Request, is_local: bool) -> str | None:
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if is_local and not _LOOPBACK_HOST.fullmatch(host):
        return f"This server answers only as {LOOPBACK} or localhost."
    # Images and scripts are fetched without an Origin. A link to the server may stand anywhere.
    is_embedded = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    is_embedded &= request.headers.get("sec-fetch-dest") != "document"
    if is_embedded or origin not in (None, f"http://{host}", f"https://{host}"):
        return "This server answers no other site's page."
    return None


def listen(port: int, host: str = LOOPBACK) -> socket.socket:
    """Port 0 is any free one. Requests wait on the socket until `run` takes them."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else str(error).rstrip(".")
        raise InputError(
            f"Cannot listen on port {port} of {host}: {cause}. Choose another with --port."
        ) from error
    # Or each answer's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket) -> None:
    """Until Ctrl-C, which is the ordinary way to end."""
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
