"""The Views menu: the views that are saved in the store, and the current one as a report."""

from starlette.responses import HTMLResponse, Response

from resultstore.admin import edits
from resultstore.dashboard import page
from resultstore.dashboard.arguments import Exported, Nothing, SavedView
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.report import payload
from resultstore.dashboard.routes.compare import choices_of
from resultstore.dashboard.saved_views import migrated


def views(backend: Backend, _: Nothing) -> dict[str, str]:
    with backend.store.snapshot() as now:
        return {name: migrated(now, state) for name, state in now.saved_views().items()}


def save_view(backend: Backend, asked: SavedView) -> object:
    with backend.changing() as store:
        edits.save_view(store.writable, asked.name, asked.state)
    return {}


def report(backend: Backend, asked: Exported) -> Response:
    with backend.ranked(asked, asked.keys) as ranked:
        data = payload(ranked, asked.x, asked.view, choices_of(asked), asked.media_keys, asked.charts, asked.columns)
    return HTMLResponse(page.report(data, None), headers={"content-disposition": "attachment; filename=report.html"})
