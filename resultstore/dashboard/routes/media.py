"""The data of the Media screen: rich values and text, from the store or fitted into a report."""

import base64
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, Row

from resultstore.dashboard.payloads import Gallery
from resultstore.dashboard.routes.trial import plain
from resultstore.errors import NotFoundError
from resultstore.query import trial_details, trial_list
from resultstore.query.dimensions import counted
from resultstore.query.secrets import masked_content
from resultstore.query.selection import Selection
from resultstore.query.trial_details import Named, Record
from resultstore.stats.thinning import evenly
from resultstore.storage import contents

PLAIN_TEXT = "plain"  # The kind of a key whose values are strings.

_HISTOGRAMS, _ITEMS, _TEXT_STEPS = 120, 64, 1_000
_REPORT_BYTES, _REPORT_KEYS, _REPORT_TRIALS, _REPORT_STEPS, _REPORT_HISTOGRAMS = 2_000_000, 30, 8, 6, 30


def keys(selection: Selection) -> list[dict[str, Any]]:
    """Those with rich values, then those with plain text."""
    found = _rich_keys(selection)
    texts: dict[str, dict[str, Any]] = {}
    for key, uid in trial_details.text_keys(selection):
        if key not in found:
            texts.setdefault(key, {"key": key, "kind": PLAIN_TEXT, "trials": []})["trials"].append(uid)
    return [some[key] for some in (found, texts) for key in sorted(some)]


def at_step(conn: Connection, uids: Sequence[str], key: str, step: int | None) -> dict[str, Any]:
    """The steps that have the key, and what each trial logged last up to `step`."""
    steps: set[int] = set()
    shown = []
    for uid, whose in _named(conn, uids).items():
        steps.update(own := trial_details.media_steps(conn, whose, key))
        reached = [one for one in own if step is None or one <= step]
        shown.append({"id": uid, **_items(conn, whose, key, reached[-1] if reached else None)})
    return {"steps": sorted(steps), "trials": shown}


def texts(conn: Connection, uids: Sequence[str], key: str, step: int | None) -> dict[str, Any]:
    """The steps at which the key's text changed, and each trial's last changes up to `step`, the latest first."""
    selection, rows = trial_list.by_uid(conn, uids)
    changes = dict(trial_details.text_changes(selection, key))
    shown = []
    for uid in filter(rows.__contains__, uids):
        reached = [one for one in changes.get(rows[uid].id, ()) if step is None or one[0] <= step]
        items = [{"step": at, "kind": PLAIN_TEXT, "text": text} for at, text in reversed(reached[-_ITEMS:])]
        shown.append({"id": uid, "items": plain(items), "more": len(reached) - len(items)})
    return {"steps": _spread(sorted({at for some in changes.values() for at, _ in some}), _TEXT_STEPS), "trials": shown}


def histograms(conn: Connection, uid: str, key: str, most: int = _HISTOGRAMS) -> dict[str, Any]:
    """Those of evenly spread steps, where there are many."""
    selection, row = trial_list.one_by_uid(conn, uid)
    whose = selection.experiments[row.experiment_id], row.name
    rest = "AND key = :key AND kind = 'histogram' ORDER BY step, attempt, position"
    found = trial_details.records(conn, "attachments", "step, sha256", whose, rest, key=key)
    shown = [{"step": one["step"], **json.loads(_content(conn, one["sha256"]))} for one in _spread(found, most)]
    return {"histograms": shown, "total": len(found)}


def gallery(selection: Selection, rows: Sequence[Row[Any]], wanted: Collection[str] | None) -> Gallery:
    """For a report: the rich values of the first of `rows` that have each key, as far as they fit."""
    conn, found = selection.conn, _rich_keys(selection)
    chosen = []
    for key in sorted(found.keys() if wanted is None else found.keys() & wanted):
        having = set(found[key]["trials"])
        if uids := [row.uid for row in rows if row.uid in having]:
            chosen.append(found[key] | {"trials": uids})
    made: Gallery = {"keys": chosen[:_REPORT_KEYS], "steps": {}, "histograms": {}, "contents": {}, "notes": []}

    queue, logged = [], 0
    for about in made["keys"]:
        key, drawn = about["key"], about["kind"] == "histogram"
        for place, (uid, whose) in enumerate(_named(conn, about["trials"][:_REPORT_TRIALS]).items()):
            steps: Sequence[int | None] = [None] if drawn else trial_details.media_steps(conn, whose, key) or [None]
            logged += len(steps)
            # Every last value comes before any earlier one.
            for turn, step in enumerate(reversed(_spread(steps, _REPORT_STEPS))):
                queue.append((turn, place, key, drawn, uid, whose, step))
    room, held = _REPORT_BYTES, 0
    for _, _, key, drawn, uid, whose, step in sorted(queue, key=lambda one: one[:3]):
        entry = histograms(conn, uid, key, _REPORT_HISTOGRAMS) if drawn else _items(conn, whose, key, step)
        items = entry.get("items", ())
        sizes = {one["sha256"]: one["size"] for one in items if one["sha256"] and one["sha256"] not in made["contents"]}
        if (size := len(json.dumps(entry)) + sum(sizes.values()) * 4 // 3) > room:
            continue
        room, held = room - size, held + 1
        made["contents"] |= {
            sha256: base64.b64encode(masked_content(conn, sha256, _content(conn, sha256))).decode() for sha256 in sizes
        }
        for item in items:
            item["path"] = item["path"] and re.split(r"[/\\]", item["path"])[-1]  # Its folders may name the user.
        if drawn:
            made["histograms"].setdefault(key, {})[uid] = entry
        else:
            made["steps"].setdefault(key, {}).setdefault(uid, []).insert(0, {"step": step, **entry})

    if past := chosen[_REPORT_KEYS:]:
        made["notes"].append(f"{counted(len(past), 'key')} with media, past the first {_REPORT_KEYS}.")
    if any(len(about["trials"]) > _REPORT_TRIALS for about in made["keys"]):
        made["notes"].append(f"Each key's trials past the top {_REPORT_TRIALS}.")
    if logged > len(queue):
        made["notes"].append(f"Steps: a trial has {_REPORT_STEPS} of each key's, evenly spread up to its last.")
    if held < len(queue):
        made["notes"].append(f"{counted(len(queue) - held, 'value')} that did not fit in {_REPORT_BYTES // 10**6} MB.")
    return made


def _content(conn: Connection, sha256: str) -> bytes:
    if (data := contents.read(conn, sha256)) is None:
        raise NotFoundError(f"This store has no content {sha256!r}. Run `resultstore check`.")
    return data


def _rich_keys(selection: Selection) -> dict[str, dict[str, Any]]:
    listed = trial_details.media_keys(selection.conn, list(selection.experiments.values()))
    rows = trial_list.listed(selection) if listed else ()
    uids = {(selection.experiments[row.experiment_id], row.name): row.uid for row in rows}
    found: dict[str, dict[str, Any]] = {}
    for key, kind, *whose in listed:
        if uid := uids.get((whose[0], whose[1])):
            found.setdefault(key, {"key": key, "kind": kind, "trials": []})["trials"].append(uid)
    return found


def _items(conn: Connection, whose: Named, key: str, step: int | None) -> Record:
    items = trial_details.media_at(conn, whose, key, step)
    return {"items": plain(items[:_ITEMS]), "more": max(len(items) - _ITEMS, 0)}


def _spread(items: Sequence[Any], most: int) -> list[Any]:
    return [items[place] for place in evenly(len(items), most)]


def _named(conn: Connection, uids: Sequence[str]) -> dict[str, Named]:
    selection, rows = trial_list.by_uid(conn, uids)
    return {uid: (selection.experiments[rows[uid].experiment_id], rows[uid].name) for uid in uids if uid in rows}
