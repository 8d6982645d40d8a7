"""The page, and its routes. Each takes its arguments as a JSON body or in the query string."""

import json
import re
import typing
from collections.abc import Callable
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from resultstore import errors
from resultstore.dashboard import page
from resultstore.dashboard.backend import Backend, as_json
from resultstore.dashboard.guards import SESSION
from resultstore.dashboard.rewording import for_the_page
from resultstore.dashboard.routes import (
    compare,
    curves,
    failures,
    listing,
    media,
    sql,
    sweeps,
    tables,
    trial,
    trials,
    views,
)

_DOCUMENTED: list[Callable[[Backend, Any], object]] = [
    *(trials.experiments, trials.trials, trials.edit, curves.curves, trial.trial, failures.failures),
    *(compare.seeds, compare.comparison, compare.importance, sql.schema, sql.sql),
    *(media.media_keys, media.media, media.texts, media.histograms, media.content),
    *(views.views, views.save_view, views.report),
]
ROUTES = {f"/api/v1/{function.__name__}": function for function in _DOCUMENTED}
# Only the page may rely on these.
_PRIVATE: list[Callable[[Backend, Any], object]] = [
    *(listing.listing, listing.rows, listing.points, listing.side_by_side, listing.members, listing.offers),
    *(trials.change, trials.progress, trials.undo, media.shelves, sweeps.sweeps, sweeps.alerts),
    *(tables.table_rows, tables.table_verdicts, tables.table_file, sql.cancel),
]
ROUTES |= {f"/api/page/{function.__name__}": function for function in _PRIVATE}
_CHANGING = trials.edit, trials.change, trials.undo, views.save_view, sql.cancel

_BODY_BYTES = 4 * 2**20
_STATUSES = (
    ((errors.StoreUnavailableError, errors.StoreNotFoundError, errors.NotAStoreError), 503),
    ((errors.NotFoundError, errors.FileChangedError), 404),
    (PermissionError, 403),
    (Exception, 400),
)


def application(backend: Backend) -> Starlette:
    routes = [Route("/", lambda _: HTMLResponse(page.dashboard())), Route(SESSION, lambda _: Response())]
    for path, function in ROUTES.items():
        methods = ["POST"] if function in _CHANGING else ["GET", "POST"]
        routes.append(Route(path, _endpoint(backend, function), methods=methods))
    return Starlette(routes=routes)


def _endpoint(backend: Backend, function: Callable[[Backend, Any], object]) -> Callable[[Request], Any]:
    kind = list(typing.get_type_hints(function).values())[1]
    fields = msgspec.structs.fields(kind)
    lists = {field.name for field in fields if "tuple[" in str(field.type) or "list[" in str(field.type)}

    def answer(given: object) -> Response:
        found = function(backend, msgspec.convert(given, kind, strict=False))
        return found if isinstance(found, Response) else Response(as_json(found), media_type="application/json")

    async def endpoint(request: Request) -> Response:
        query = request.query_params
        try:
            if request.method == "POST":
                given = json.loads(await _body(request) or "{}")
            else:
                given = {
                    name: query.getlist(name) if name in lists else query[name] for name in query.keys() - {"token"}
                }
            return _part(await run_in_threadpool(answer, given), request.headers.get("range", ""))
        except (errors.ResultStoreError, PermissionError, msgspec.ValidationError, ClientDisconnect) as error:
            status = next(status for kinds, status in _STATUSES if isinstance(error, kinds))
            return Response(as_json({"error": for_the_page(str(error))}), status, media_type="application/json")
        except (json.JSONDecodeError, UnicodeError) as error:
            return Response(as_json({"error": f"The body must be JSON: {error}"}), 400, media_type="application/json")

    return endpoint


def _part(whole: Response, wanted: str) -> Response:
    """A browser seeks in a sound or a video only if it can ask for a range of its bytes."""
    if isinstance(whole, FileResponse):
        return whole  # It answers ranges itself.
    if "accept-ranges" not in whole.headers or not (ends := re.fullmatch(r"bytes=(\d{1,18})-(\d{0,18})", wanted)):
        return whole
    size, first = len(whole.body), int(ends[1])
    last = min(int(ends[2] or size), size - 1)
    if first > last:
        return Response(status_code=416, headers={"content-range": f"bytes */{size}"})
    headers = {name: value for name, value in whole.headers.items() if name != "content-length"}
    return Response(whole.body[first : last + 1], 206, headers | {"content-range": f"bytes {first}-{last}/{size}"})


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _BODY_BYTES:
            raise errors.LimitError(f"The request is larger than {_BODY_BYTES >> 20} MiB. Ask for fewer trials.")
    return bytes(body)
