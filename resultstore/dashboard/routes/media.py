"""The Media screen: rich values and text, from the store or fitted into a report."""

import base64
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from sqlalchemy import Connection
from starlette.responses import FileResponse, Response

from resultstore.core.wording import counted
from resultstore.dashboard.arguments import AtStep, Chosen, Content, OneKey, Stretch
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.listing.rows import trial_rows
from resultstore.dashboard.payloads import Gallery, Histograms, Item, Items, MediaKey, Shelf, Shown, TrialItems, plain
from resultstore.errors import NotFoundError
from resultstore.query import trial_details, trial_list
from resultstore.query.secrets import masked_content
from resultstore.query.selection import Selection
from resultstore.query.trial_details import Named
from resultstore.query.trial_list import TrialRow
from resultstore.stats.thinning import evenly
from resultstore.storage import contents

PLAIN_TEXT = "plain"  # The kind of a key whose values are strings.

# Anything else, SVG included, is a download when opened by itself.
_SHOWN_TYPES = re.compile(r"image/(png|jpeg|gif|webp|bmp|avif)|(audio|video)/[\w.-]+")
_HISTOGRAMS, _ITEMS, _TEXT_STEPS = 120, 64, 1_000
_REPORT_BYTES, _REPORT_KEYS, _REPORT_TRIALS, _REPORT_STEPS, _REPORT_HISTOGRAMS = 2_000_000, 30, 8, 6, 30


def media_keys(backend: Backend, asked: Chosen) -> list[MediaKey]:
    with backend.selected(asked) as selection:
        return _every_key(selection)


def shelves(backend: Backend, asked: Stretch) -> list[Shelf]:
    """Each key, with its first `count` trials."""
    with backend.listed(asked) as listed:
        held, made = listed.held, list[Shelf]()
        order = np.concatenate([listed.selected, listed.shown[~listed.is_selected[listed.shown]]])
        for about in held.derived("media", lambda: _every_key(held.selection)):
            having = order[np.isin(order, held.places_of(about["trials"]))]
            trials = trial_rows(listed, having[: asked.count].tolist())
            made.append({"key": about["key"], "kind": about["kind"], "having": len(having), "trials": trials})
        return made


def media(backend: Backend, asked: AtStep) -> Shown:
    """The steps that have the key, and what each trial logged last up to the step."""
    steps, shown = set[int](), list[TrialItems]()
    with backend.reading() as conn:
        for uid, whose in _named(conn, asked.trials).items():
            steps.update(own := trial_details.media_steps(conn, whose, asked.key, asked.kind))
            step = next((one for one in reversed(own) if asked.step is None or one <= asked.step), None)
            shown.append(
                {"id": uid, **_items(trial_details.media_at(conn, whose, asked.key, step, asked.kind), asked.first)}
            )
    return {"steps": sorted(steps), "trials": shown}


def texts(backend: Backend, asked: AtStep) -> Shown:
    """The steps at which the key's text changed, and each trial's last changes up to the step, the latest first."""
    with backend.reading() as conn:
        selection, rows = trial_list.by_uid(conn, asked.trials)
        changes, shown = dict(trial_details.text_changes(selection, asked.key)), list[TrialItems]()
    for uid in filter(rows.__contains__, asked.trials):
        reached = [one for one in changes.get(rows[uid].id, ()) if asked.step is None or one[0] <= asked.step]
        items = [{"step": at, "kind": PLAIN_TEXT, "text": text} for at, text in reversed(reached)]
        shown.append({"id": uid, **_items(items, asked.first)})
    return {"steps": _spread(sorted({at for some in changes.values() for at, _ in some}), _TEXT_STEPS), "trials": shown}


def histograms(backend: Backend, asked: OneKey) -> Histograms:
    with backend.reading() as conn:
        return _histograms(conn, asked.id, asked.key, _HISTOGRAMS)


def content(backend: Backend, asked: Content) -> Response:
    headers = {"content-security-policy": "default-src 'none'; sandbox", "cache-control": "private, max-age=86400"}
    headers["accept-ranges"] = "bytes"
    if not (shown := _SHOWN_TYPES.fullmatch(asked.type)):
        headers["content-disposition"] = "attachment"
    # An <img> shows an SVG without running it, and needs its type for that.
    media_type = asked.type if shown or asked.type == "image/svg+xml" else "application/octet-stream"
    source = backend.store.attachment(asked.sha256).source()
    if isinstance(source, Path):
        return FileResponse(source, headers=headers, media_type=media_type)
    with backend.reading() as conn:
        return Response(masked_content(conn, asked.sha256, source), headers=headers, media_type=media_type)


def _histograms(conn: Connection, uid: str, key: str, most: int) -> Histograms:
    """Those of evenly spread steps, where there are many."""
    selection, row = trial_list.one_by_uid(conn, uid)
    whose = selection.experiments[row.experiment_id], row.name
    rest = "AND key = :key AND kind = 'histogram' ORDER BY step, attempt, position"
    found = trial_details.records(conn, "attachments", "step, sha256", whose, rest, key=key)
    shown: list[Any] = [
        {"step": one["step"], **json.loads(_content(conn, one["sha256"]))} for one in _spread(found, most)
    ]
    return {"histograms": shown, "total": len(found)}


def gallery(selection: Selection, rows: Sequence[TrialRow], wanted: Collection[str] | None) -> Gallery:
    """For a report: the rich values of the first of `rows` that have each key, as far as they fit."""
    conn, chosen = selection.conn, list[MediaKey]()
    for about in _rich_keys(selection):
        having = set(about["trials"] if wanted is None or about["key"] in wanted else ())
        if uids := [row.uid for row in rows if row.uid in having]:
            chosen.append({**about, "trials": uids})
    made: Gallery = {"keys": chosen[:_REPORT_KEYS], "steps": {}, "histograms": {}, "contents": {}, "notes": []}

    queue, logged = [], 0
    for about in (one for one in made["keys"] if one["kind"] != "table"):
        key, kind, drawn = about["key"], about["kind"], about["kind"] == "histogram"
        for place, (uid, whose) in enumerate(_named(conn, about["trials"][:_REPORT_TRIALS]).items()):
            steps: Sequence[int | None] = (
                [None] if drawn else trial_details.media_steps(conn, whose, key, kind) or [None]
            )
            logged += len(steps)
            # Every last value comes before any earlier one.
            for turn, step in enumerate(reversed(_spread(steps, _REPORT_STEPS))):
                queue.append((turn, place, key, kind, uid, whose, step))
    room, held = _REPORT_BYTES, 0
    for _, _, key, kind, uid, whose, step in sorted(queue, key=lambda one: one[:3]):
        entry: Any
        if drawn := kind == "histogram":
            entry = _histograms(conn, uid, key, _REPORT_HISTOGRAMS)
        else:
            entry = _items(trial_details.media_at(conn, whose, key, step, kind))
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
            made["steps"].setdefault(key, {}).setdefault(uid, []).insert(0, entry | {"step": step})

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


def _every_key(selection: Selection) -> list[MediaKey]:
    """Those with rich values, then those with plain text."""
    with_text = dict[str, MediaKey]()
    for key, uid in sorted(trial_details.text_keys(selection)):
        with_text.setdefault(key, {"key": key, "kind": PLAIN_TEXT, "trials": []})["trials"].append(uid)
    return [*_rich_keys(selection), *with_text.values()]


def _rich_keys(selection: Selection) -> list[MediaKey]:
    """A key is there once for each kind of value that it has."""
    listed = trial_details.media_keys(selection.conn, list(selection.experiments.values()))
    rows = trial_list.listed(selection) if listed else ()
    uids = {(selection.experiments[row.experiment_id], row.name): row.uid for row in rows}
    found: dict[tuple[str, str], MediaKey] = {}
    for key, kind, *whose in listed:
        if uid := uids.get((whose[0], whose[1])):
            found.setdefault((key, kind), {"key": key, "kind": kind, "trials": []})["trials"].append(uid)
    return [found[both] for both in sorted(found)]


def _items(every: list[dict[str, Any]], first: int = 0) -> Items:
    return {
        "items": cast(list[Item], plain(every[first : first + _ITEMS])),
        "more": max(len(every) - first - _ITEMS, 0),
    }


def _spread(items: Sequence[Any], most: int) -> list[Any]:
    return [items[place] for place in evenly(len(items), most)]


def _named(conn: Connection, uids: Sequence[str]) -> dict[str, Named]:
    selection, rows = trial_list.by_uid(conn, uids)
    return {uid: (selection.experiments[rows[uid].experiment_id], rows[uid].name) for uid in uids if uid in rows}
