"""The HTTP side of `serve`: its routes, its limits, its token and its OpenAPI schema."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from everyclass.errors import InputError
from everyclass.web import server
from everyclass.web.answering import Answerer, Service
from everyclass.web.rows import MOST_ROWS, rows_in

MOST_BYTES = 16_000_000  # of one body
MOST_WAITING, MOST_WAITING_BYTES = 200, 8 * MOST_BYTES
_SECONDS_FOR_A_BODY = 60
_SWITCH = {"true": True, "1": True, "false": False, "0": False}


@dataclass
class _Queue:
    """Counts requests from their first byte to their answer, so that memory is bounded."""

    requests: int = 0
    size: int = 0

    @asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[bytes]:
        """Gives the body. Where the headers are enough to refuse it, it is not read."""
        body, declared = bytearray(), int(request.headers.get("content-length", 0))
        self.requests += 1
        try:
            self._check(declared, declared)
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for piece in request.stream():
                    body += piece
                    self.size += len(piece)
                    self._check(len(body), 0)
            yield bytes(body)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "The body did not arrive whole. Send it again.") from None
        finally:
            self.requests, self.size = self.requests - 1, self.size - len(body)

    def _check(self, size: int, to_come: int) -> None:
        if size > MOST_BYTES:
            raise HTTPException(413, f"A body may have {MOST_BYTES:,} bytes. Send fewer rows.")
        if self.requests > MOST_WAITING or self.size + to_come > MOST_WAITING_BYTES:
            raise HTTPException(503, "The queue is full. Try again soon.", {"Retry-After": "1"})


def serving_app(service: Service, token: str | None) -> FastAPI:
    """With a token, the server may go by any name, as behind a proxy."""
    app, queue = server.new_app(is_local=not token), _Queue()

    @asynccontextmanager
    async def following(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(service.follow())
        yield
        task.cancel()

    async def predict(request: Request) -> Response:
        _check_token(request, token)
        if (explain := _SWITCH.get(request.query_params.get("explain", "false").lower())) is None:
            raise InputError("?explain is true or false. Give one of those, or leave it out.")
        async with queue.admitted(request) as body:
            if len(rows := rows_in(body)) > MOST_ROWS:
                raise HTTPException(413, f"A request may have {MOST_ROWS:,} rows. Send fewer.")
            answers = msgspec.json.encode({"predictions": await service.predict(rows, explain)})
        return Response(answers, media_type="application/json")

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok", "version": service.version})

    async def monitor(request: Request) -> Response:
        _check_token(request, token)
        return JSONResponse(await service.monitor())

    async def openapi(request: Request) -> Response:
        _check_token(request, token)
        return JSONResponse(_schema(service.answerer, bool(token)))

    app.router.lifespan_context = following
    app.add_route("/predict", predict, ["POST"])
    app.add_route("/health", health)
    app.add_route("/monitor", monitor)
    app.add_route("/openapi.json", openapi)
    return app


def _check_token(request: Request, token: str | None) -> None:
    if not token:
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), token.encode()):
        message = "Send the server's token in the header `Authorization: Bearer TOKEN`."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _schema(answerer: Answerer, needs_token: bool) -> dict[str, Any]:
    """Made for each request, since a project's next version may have other columns."""

    def record(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": list(properties)}

    def body(description: str, schema: dict[str, Any]) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    def responses(description: str, schema: dict[str, Any]) -> dict[str, Any]:
        refusal = body("A refusal", record(error={"type": "string"}))
        return {"responses": {"200": body(description, schema), "default": refusal}}

    plan = answerer.fitted.plan
    by_class = {name: {"type": "number"} for name in plan.classes}
    answer = record(
        prediction={"enum": [*plan.typed_classes, None]},
        probabilities={"type": ["object", "null"], "properties": by_class},
        reason={"type": ["string", "null"]},
    )
    answer["properties"]["why"] = {"type": "string", "description": "With ?explain=true"}
    rows = record(rows={"type": "array", "items": answerer.reader.schema, "maxItems": MOST_ROWS})
    answers = record(predictions={"type": "array", "items": answer})
    health = record(status={"const": "ok"}, version={"type": ["integer", "null"]})
    request: dict[str, Any] = {
        "requestBody": body(f"At most {MOST_BYTES:,} bytes", rows) | {"required": True}
    }
    request["parameters"] = [{"name": "explain", "in": "query", "schema": {"type": "boolean"}}]
    return {
        "openapi": "3.1.0",
        "info": {"title": f"everyclass: {plan.label}", "version": version("everyclass")},
        "paths": {
            "/predict": {"post": request | responses("An answer for each row", answers)},
            "/health": {"get": responses("It is ready", health) | {"security": []}},
            "/monitor": {"get": responses("Drift in the rows served", {"type": "object"})},
        },
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] * needs_token,
    }
