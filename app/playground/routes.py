"""The playground and the API reference, their files, and the calls that only the playground makes."""

import functools
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import RootModel

from poolserve.app.api.requests import read_model
from poolserve.app.http.exchange import Exchange
from poolserve.app.http.reply import as_json
from poolserve.app.playground import commands, counterparts, layouts
from poolserve.app.playground.draft import Draft
from poolserve.app.playground.operator_change import change_operator
from poolserve.core.answers.validation import validate
from poolserve.schemas.messages.tensors import TensorSpec
from poolserve.schemas.messages.validation import ValidateRequest, Verdict
from poolserve.schemas.operator.rules import Record, RuleError

_STATIC = Path(__file__).with_name("static")
_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

router = APIRouter(include_in_schema=False)
files = StaticFiles(directory=_STATIC)


class DraftReview(Record):
    verdict: Verdict
    input: TensorSpec | None = None
    offer: layouts.Rearranged | None = None
    curl: str | None = None
    python: str | None = None


class SwitchRequest(Record):
    draft: Draft
    layer: str


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> Response:
    return FileResponse(_STATIC / "index.html", headers={"content-security-policy": _POLICY})


@router.get("/docs")
async def reference() -> Response:
    """Serve our own page. FastAPI's has absolute links, which break behind a path prefix, and takes no plugin."""
    return FileResponse(_STATIC / "reference.html")


@router.post("/playground/review")
async def review(request: Request) -> Response:
    draft = await read_model(Exchange.of(request), Draft)
    try:
        x = draft.input
    except RuleError as error:
        return as_json(DraftReview(verdict=Verdict(valid=False, violations=error.violations, unchecked=[], notes=[])))
    question = ValidateRequest(params=draft.params, input=x, strict=draft.strict)
    verdict = validate(draft.operator, question, draft.notes_on_pasted())
    reply = DraftReview(verdict=verdict, input=x)
    if verdict.valid and x:
        gives_indices = verdict.indices is not None
        reply.curl = commands.curl(draft, x, gives_indices)
        reply.python = commands.python(draft, x, gives_indices)
    elif draft.sizes:
        reply.offer = layouts.offer(draft, draft.sizes)
    return as_json(reply)


@router.post("/playground/switch")
async def switch(request: Request) -> Response:
    exchange = Exchange.of(request)
    wanted = await read_model(exchange, SwitchRequest)
    return as_json(await exchange.search(functools.partial(change_operator, wanted.draft, wanted.layer)))


@router.post("/playground/counterparts")
async def list_counterparts(request: Request) -> Response:
    exchange = Exchange.of(request)
    draft = await read_model(exchange, Draft)
    ports = []
    if draft.input:
        find = functools.partial(counterparts.find, draft.operator, draft.params, draft.input, draft.strict)
        ports = await exchange.search(find, is_batch=True)
    return as_json(RootModel[list[counterparts.Counterpart]](ports))
