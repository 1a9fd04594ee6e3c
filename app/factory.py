"""Builds the ASGI app."""

import functools
from importlib.metadata import version

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from poolserve.app.api import openapi
from poolserve.app.api.oip import routes as oip
from poolserve.app.api.v1 import routes
from poolserve.app.http.middleware import Middleware
from poolserve.app.http.problems import Problem
from poolserve.app.http.reply import Reply
from poolserve.app.http.service import Service
from poolserve.app.playground import routes as playground
from poolserve.app.settings import Settings


def create_app(settings: Settings | None = None) -> FastAPI:
    service = Service(settings or Settings())
    app = FastAPIOffline(
        title="poolserve",
        version=version("poolserve"),
        summary="Max and average pooling, exactly as each framework defines it.",
        lifespan=service.running,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        static_url="/static/docs",
        exception_handlers={HTTPException: _pass_on, RequestValidationError: _pass_on},
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.add_middleware(Middleware, service=service)
    # Routes are tried in order, so the quickest requests come first.
    app.router.routes[:0] = [*routes.operator_routes, oip.fast_route, *routes.two_tensor_routes, _schema_route(app)]
    for router in (routes.router, oip.router, playground.router):
        app.include_router(router)
    app.mount("/static/playground", playground.files)
    app.openapi = functools.cache(functools.partial(openapi.describe, app))  # type: ignore[method-assign]
    return app


def _schema_route(app: FastAPI) -> APIRoute:
    """Serve /openapi.json from bytes that are encoded once. FastAPI's own route would encode it each time."""
    encoded = functools.cache(lambda: orjson.dumps(app.openapi()))

    async def schema(_: Request) -> Response:
        return Reply([memoryview(encoded())], "application/json")

    return APIRoute("/openapi.json", schema, include_in_schema=False)


async def _pass_on(request: Request, error: Exception) -> Response:
    """Leave the framework's own errors to the middleware, like all others."""
    if not isinstance(error, HTTPException):
        raise Problem(422, "the path, query or headers are not as /openapi.json describes them")
    details = {404: "nothing is served at this path; /docs lists what is", 405: "this path takes another method"}
    raise Problem(error.status_code, details.get(error.status_code, error.detail), error.headers)
