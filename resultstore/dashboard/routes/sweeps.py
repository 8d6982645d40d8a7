"""How far each sweep is, and the Alerts screen. A store of an older format has neither."""

from contextlib import suppress

from resultstore.core.text import printable, shortened
from resultstore.dashboard.arguments import Chosen
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.payloads import Alert, Alerts, Sweep
from resultstore.errors import StoreVersionError
from resultstore.query import trial_list
from resultstore.query.alerts import listed
from resultstore.query.selection import Selection
from resultstore.query.sweeps import progress

_ALERTS, _TITLE, _TEXT = 200, 300, 2_000


def sweeps(backend: Backend, asked: Chosen) -> list[Sweep]:
    with backend.selected(asked) as selection:
        return bars(selection)


def bars(selection: Selection) -> list[Sweep]:
    return [
        {
            "experiment": one.experiment,
            "method": one.method,
            "counts": one.counts,
            "segments": {name: getattr(one, name) for name in ("finished", "failed", "running", "waiting")},
        }
        for one in progress(selection)
    ]


def alerts(backend: Backend, asked: Chosen) -> Alerts:
    found = []
    with backend.selected(asked) as selection, suppress(StoreVersionError):
        found = listed(selection)
        rows = trial_list.listed(selection) if found else ()
        uids = {(selection.experiments[row.experiment_id], row.name): row.uid for row in rows}
    newest: list[Alert] = [
        {
            "experiment": one.experiment,
            "trial": one.trial,
            "id": uids.get((one.experiment, one.trial or "")),
            "at": one.logged_at // 10**6,
            "kind": one.kind,
            "level": one.level,
            "title": shortened(one.title, _TITLE),
            "text": printable(shortened(one.text, _TEXT).strip().replace("\r\n", "\n"), keep_lines=True),
            "sent": one.sent_at is not None,
        }
        for one in reversed(found[-_ALERTS:])
    ]
    return {"newest": newest, "total": len(found), "more": len(found) - len(newest)}
