"""The page, and the routes under /api/v1/. Each takes its arguments as a JSON body or in the query string."""

import functools
import json
import re
import threading
import time
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from sqlalchemy import Connection
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from resultstore import errors
from resultstore.admin import edits, housekeeping
from resultstore.admin.open_store import OpenStore
from resultstore.core.masking import masked
from resultstore.dashboard import page, report
from resultstore.dashboard.guards import SESSION
from resultstore.dashboard.ranked_trials import Findings, Question
from resultstore.dashboard.routes import compare, curves, failures, media, trial
from resultstore.dashboard.trial_list_delta import Boards
from resultstore.query import trial_list
from resultstore.query.secrets import masked_content
from resultstore.query.selection import Selection

_PULSE_REST, _LONGEST_REST = 20, 0.3  # Times what it took, however many pages ask; and seconds.
_BODY_BYTES = 4 * 2**20
# Anything else, SVG included, is a download when opened by itself.
_SHOWN_TYPES = re.compile(r"image/(png|jpeg|gif|webp|bmp|avif)|(audio|video)/[\w.-]+")
_STATUSES = (
    ((errors.StoreUnavailableError, errors.StoreNotFoundError, errors.NotAStoreError), 503),
    ((errors.NotFoundError, errors.FileChangedError), 404),
    (PermissionError, 403),
    (Exception, 400),
)


class Nothing(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class Chosen(Nothing, frozen=True):
    experiment: tuple[str, ...] = ()  # None of them means all.
    archived: bool = False


class Ranked(Chosen, frozen=True):
    metric: str | None = None
    mode: str | None = None
    scope: str = "last"
    columns: tuple[Annotated[str, msgspec.Meta(pattern="^(last|min|max|mean):")], ...] = ()


class Listed(Ranked, frozen=True):
    since: str | None = None


class Filtered(Ranked, frozen=True):
    trials: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()


class Compared(Filtered, frozen=True):
    by: str | None = None
    across: str | None = None
    over: tuple[str, ...] | None = None
    select: str | None = None

    @property
    def choices(self) -> compare.Choices:
        over = self.over and tuple(filter(None, self.over))
        return compare.Choices(self.by, self.across, over, self.select, self.ignore)


class Weighed(Filtered, frozen=True):
    within: str = ""


class Exported(Compared, frozen=True):
    keys: tuple[str, ...] | None = None
    media_keys: tuple[str, ...] | None = None
    x: str = ""
    view: str = ""


class OneTrial(Nothing, frozen=True):
    id: str


class OneKey(OneTrial, frozen=True):
    key: str


class Media(Nothing, frozen=True):
    trials: Annotated[tuple[str, ...], msgspec.Meta(max_length=100)]
    key: str
    step: int | None = None


class Content(Nothing, frozen=True):
    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
    type: str = ""


class Query(Nothing, frozen=True):
    query: str
    format: Literal["json", "csv"] = "json"


class Edit(Nothing, frozen=True):
    trials: tuple[str, ...]
    name: str | None = None
    note: str | None = None
    tags: dict[str, str | None] | None = None
    archived: bool | None = None


class SavedView(Nothing, frozen=True):
    name: str
    state: str | None


class Api:
    """Each public method is a route."""

    def __init__(self, store: OpenStore, read_only: bool, following: Callable[[], str | None]) -> None:
        self._store, self._read_only, self._following = store, read_only, following
        self._lines = curves.Memory()
        self._pulses: tuple[float, list[trial_list.Pulse]] = 0.0, []
        self._pulsing, self._charting = threading.Lock(), threading.Lock()
        self._boards = Boards()
        self._board = functools.lru_cache(maxsize=8)(self._read_board)

    def experiments(self, _: Nothing) -> object:
        listed = [pulse._asdict() for pulse in self._pulse()]
        return {"experiments": listed, "read_only": self._read_only, "following": self._following()}

    def trials(self, asked: Listed) -> object:
        versions = tuple(one for one in self._pulse() if one.name in asked.experiment or not asked.experiment)
        return Response(self._board(asked, versions), media_type="application/json")

    def seeds(self, asked: Ranked) -> object:
        with self._selected(asked) as selection:
            return _findings(selection, asked).across_seeds()

    def comparison(self, asked: Compared) -> object:
        with self._filtered(asked) as found:
            return compare.comparison(found, asked.choices)

    def importance(self, asked: Weighed) -> object:
        with self._filtered(asked) as found:
            return compare.importances(found, asked.within, asked.ignore)

    def curves(self, asked: curves.Chart) -> object:
        # One at a time is quicker: threads that read rows hand the GIL back and forth for each.
        with self._charting, self._reading() as conn:
            return Response(curves.packed(conn, asked, self._lines), media_type="application/octet-stream")

    def trial(self, asked: OneTrial) -> object:
        with self._reading() as conn:
            return trial.trial(conn, asked.id)

    def failures(self, asked: Chosen) -> object:
        with self._selected(asked) as selection:
            return failures.by_cause(selection)

    def media_keys(self, asked: Chosen) -> object:
        with self._selected(asked) as selection:
            return media.keys(selection)

    def media(self, asked: Media) -> object:
        with self._reading() as conn:
            return media.at_step(conn, asked.trials, asked.key, asked.step)

    def texts(self, asked: Media) -> object:
        with self._reading() as conn:
            return media.texts(conn, asked.trials, asked.key, asked.step)

    def histograms(self, asked: OneKey) -> object:
        with self._reading() as conn:
            return media.histograms(conn, asked.id, asked.key)

    def content(self, asked: Content) -> object:
        headers = {"content-security-policy": "default-src 'none'; sandbox", "cache-control": "private, max-age=86400"}
        headers["accept-ranges"] = "bytes"
        if not (shown := _SHOWN_TYPES.fullmatch(asked.type)):
            headers["content-disposition"] = "attachment"
        # An <img> shows an SVG without running it, and needs its type for that.
        media_type = asked.type if shown or asked.type == "image/svg+xml" else "application/octet-stream"
        source = self._store.attachment(asked.sha256).source()
        if isinstance(source, Path):
            return FileResponse(source, headers=headers, media_type=media_type)
        with self._reading() as conn:
            return Response(masked_content(conn, asked.sha256, source), headers=headers, media_type=media_type)

    def schema(self, asked: Chosen) -> object:
        with self._reading() as conn:
            return trial.schema(conn, asked.experiment)

    def sql(self, asked: Query) -> object:
        with self._reading() as conn:
            if asked.format == "json":
                return trial.sql(conn, asked.query)
            headers = {"content-disposition": "attachment; filename=query.csv"}
            return Response(trial.sql_csv(conn, asked.query), headers=headers, media_type="text/csv")

    def report(self, asked: Exported) -> object:
        with self._selected(asked) as selection:
            if asked.trials is not None:
                selection = trial_list.by_uid(selection.conn, asked.trials)[0]
            found = _findings(selection, asked, asked.keys)
            data = report.payload(found, asked.x, asked.view, asked.choices, asked.media_keys)
        return HTMLResponse(
            page.report(data, None), headers={"content-disposition": "attachment; filename=report.html"}
        )

    def views(self, _: Nothing) -> object:
        with self._store.snapshot() as now:
            return now.saved_views()

    def save_view(self, asked: SavedView) -> object:
        with self._changing() as store:
            edits.save_view(store.writable, asked.name, asked.state)
        return {}

    def edit(self, asked: Edit) -> object:
        if asked.name is not None and len(asked.trials) != 1:
            raise errors.InvalidValueError("A name is for one trial. Give one id in `trials`.")
        tags = (asked.tags or {}) | ({} if asked.note is None else {"note": asked.note or None})
        with self._changing() as store:
            housekeeping.edit(store.writable, asked.trials, asked.name, tags, asked.archived)
        return {}

    def _pulse(self) -> list[trial_list.Pulse]:
        # Unlocked, an older reading could replace a newer one, and a page get an old board for a new version.
        with self._pulsing:
            good_until, found = self._pulses
            if time.monotonic() >= good_until:
                started = time.thread_time()
                with self._reading() as conn:
                    found = trial_list.pulses(conn)
                rest = min(_PULSE_REST * (time.thread_time() - started), _LONGEST_REST)
                self._pulses = time.monotonic() + rest, found
            return found

    def _read_board(self, asked: Listed, _versions: object) -> bytes:
        statistics = [(which, key) for which, _, key in (column.partition(":") for column in asked.columns)]
        question = Question(asked.metric, asked.mode, asked.scope)
        with self._selected(asked) as selection:
            return _json(self._boards.answer(selection, question, statistics, asked.since))

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        with self._store.snapshot(masked=True) as now:
            yield now.select(archived=True).conn

    @contextmanager
    def _selected(self, asked: Chosen) -> Iterator[Selection]:
        with self._store.snapshot(masked=True) as now:
            yield now.select(asked.experiment or None, archived=asked.archived)

    @contextmanager
    def _filtered(self, asked: Filtered) -> Iterator[Findings]:
        with self._selected(asked) as selection:
            if asked.trials is not None:
                wanted = set(asked.trials)
                selection = selection.only(row.id for row in trial_list.listed(selection) if row.uid in wanted)
            yield _findings(selection, asked, ())

    @contextmanager
    def _changing(self) -> Iterator[OpenStore]:
        if self._read_only:
            raise PermissionError("This dashboard was started with --read-only. Start it without, to make changes.")
        try:
            yield self._store
        finally:
            with self._pulsing:
                self._pulses = 0.0, []


def application(api: Api) -> Starlette:
    routes = [Route("/", lambda _: HTMLResponse(page.dashboard())), Route(SESSION, lambda _: Response())]
    for name in vars(Api):
        if not name.startswith("_"):
            methods = ["POST"] if name in ("edit", "save_view") else ["GET", "POST"]
            routes.append(Route(f"/api/v1/{name}", _endpoint(getattr(api, name)), methods=methods))
    return Starlette(routes=routes)


def _endpoint(method: Callable[[Any], object]) -> Callable[[Request], Any]:
    kind = next(iter(typing.get_type_hints(method).values()))
    fields = msgspec.structs.fields(kind)
    lists = {field.name for field in fields if "tuple[" in str(field.type) or "list[" in str(field.type)}

    def answer(given: object) -> Response:
        found = method(msgspec.convert(given, kind, strict=False))
        return found if isinstance(found, Response) else Response(_json(found), media_type="application/json")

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
            return Response(_json({"error": masked(str(error))}), status, media_type="application/json")
        except (json.JSONDecodeError, UnicodeError) as error:
            return Response(_json({"error": f"The body must be JSON: {error}"}), 400, media_type="application/json")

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


def _findings(selection: Selection, asked: Ranked, keys: tuple[str, ...] | None = None) -> Findings:
    return Findings(selection, Question(asked.metric, asked.mode, asked.scope, metrics=keys))


def _json(value: object) -> bytes:
    """In ASCII, since a name may hold a lone surrogate, which UTF-8 cannot."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
