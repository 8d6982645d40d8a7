"""Export each trial to a folder of its own, as TensorBoard events or as Ray Tune's files."""

import bisect
import hashlib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import Row, Select, select

from resultstore.core import constants
from resultstore.core.cells import TEXT, from_json
from resultstore.core.masking import Masker
from resultstore.core.statuses import PENDING
from resultstore.core.values import flatten
from resultstore.db.permissions import Permissions
from resultstore.errors import InvalidValueError, warn
from resultstore.exporters import tables
from resultstore.exporters.tables import Chosen, json_line
from resultstore.loggers.files import with_files
from resultstore.query.secrets import masker_for
from resultstore.query.trials import current_configs, tag_values
from resultstore.storage.models import attempts, configs, experiments, log_entries, trials
from resultstore.storage.names import ERROR_FILE

# What some system forbids in a name, what hides a folder or leads out of one, and the escape itself.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*%\ud800-\udfff]|^[. ]|[. ]\Z')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)\b", re.IGNORECASE)
_NAME_BYTES = 200


def write(chosen: Chosen, destination: Path, format: str, permissions: Permissions) -> int:
    """To `<destination>/<experiment>/<trial>`. Returns the number of results."""
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InvalidValueError(f"{destination} exists and is not an empty folder. Export to a new one.")
    destination.mkdir(parents=True, exist_ok=True)
    permissions.narrow(destination)
    taken: defaultdict[Path, set[str]] = defaultdict(set)
    homes = {
        id: destination / _folder_name(name, taken[destination]) for id, name in chosen.selection.experiments.items()
    }
    count, folders = 0, defaultdict[Path, list[tuple[Row[Any], Path]]](list)
    for trial in chosen.trials:
        home = homes[trial.experiment_id]
        (folder := home / _folder_name(trial.name, taken[home])).mkdir(parents=True)
        count += WRITERS[format](chosen, trial, folder)
        folders[home].append((trial, folder))
    for home, trial_folders in folders.items() if format == "tune" else ():
        _write_state(chosen, home, trial_folders)
    return count


def _folder_name(name: str, taken: set[str]) -> str:
    """One part of a path that every system takes, and that none confuses with another in `taken`."""

    def escaped(text: str) -> str:
        return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))

    def folded(text: str) -> str:
        return unicodedata.normalize("NFD", text).casefold()

    safe = _UNSAFE.sub(lambda match: escaped(match[0]), name)
    if _DEVICE.match(safe):
        safe = escaped(safe[0]) + safe[1:]
    while len(safe.encode()) > _NAME_BYTES or folded(safe) in taken:
        digest = hashlib.sha256(safe.encode()).hexdigest()[:8]
        safe = f"{safe.encode()[: _NAME_BYTES - 9].decode(errors='ignore')}-{digest}"
    taken.add(folded(safe))
    return safe


def _config(chosen: Chosen, trial: Row[Any]) -> dict[str, Any]:
    return current_configs(chosen.selection.only([trial.id]))[trial.id]


def _write_events(chosen: Chosen, trial: Row[Any], folder: Path) -> int:
    # Imported here, as protobuf is slow to load.
    from resultstore.loggers.tensorboard.events import EventFile
    from resultstore.loggers.tensorboard.hparams import hparams_event

    count = 0
    with closing(EventFile(folder)) as file:
        for result, values in chosen.results(trial):
            left_out = file.write(values, result.step, result.logged_at / 1e6, with_text=True)
            if unshown := [one.media_type for one in left_out if one.kind != "file"]:
                warn(f"TensorBoard cannot show {unshown[0]}, so those values are left out. Save them with `files`.")
            count += 1
        if config := flatten(_config(chosen, trial)):
            file.append(hparams_event(config, trial.started_at / 1e6))
    return count


def _write_tune(chosen: Chosen, trial: Row[Any], folder: Path) -> int:
    masker = masker_for(chosen.selection.conn, trials.c.id == trial.id)
    about = _about(chosen, trial, masker)
    (folder / constants.EXPR_PARAM_FILE).write_text(json.dumps(json.loads(json_line(about["config"])), indent=2) + "\n")
    if about["failures"]:
        text = "".join((failure[3] or failure[2]).rstrip("\n") + "\n\n" for failure in about["failures"])
        (folder / ERROR_FILE).write_text(text, encoding="utf-8", errors="backslashreplace")
    history = chosen.selection.conn.execute(select(configs).where(configs.c.trial_id == trial.id)).all()
    history = sorted(history, key=lambda config: (config.attempt_id, config.event))
    places = [(config.attempt_id, config.event) for config in history]
    count, position, config = 0, -1, {}
    with open(folder / constants.EXPR_RESULT_FILE, "w") as results, open(folder / constants.EXTRAS_FILE, "w") as extras:
        extras.write(json_line(about))
        for result, values in chosen.results(trial):
            earlier, position = position, max(bisect.bisect_left(places, (result.attempt_id, result.event)) - 1, 0)
            if position != earlier:
                config = masker.config(from_json(history[position].json, history[position].exact))
            values = result.with_step(dict(with_files(values, folder)))
            for_tune = {"training_iteration": result.step, "timestamp": result.logged_at // 10**6, "config": config}
            added = {key: value for key, value in for_tune.items() if key not in values}
            results.write(json_line(values | added))
            changed = None if position == earlier else config
            extras.write(json_line([max(result.attempt - 1, 0), result.step, result.logged_at, list(added), changed]))
            count += 1
        messages = _entries(trial.id, "message")
        for one in chosen.selection.conn.execute(messages, execution_options={"yield_per": 1000}):
            place = {"at": one.logged_at, "step": one.step, "attempt": max(one.attempt - 1, 0)}
            extras.write(json_line({**place, "text": masker.text(one.message), "level": one.level}))
    if count:
        _write_progress(chosen, trial, folder / constants.EXPR_PROGRESS_FILE)
    return count


def _write_progress(chosen: Chosen, trial: Row[Any], path: Path) -> None:
    """The copy of the results that spreadsheets and older analysis code read."""
    only_this = Chosen(chosen.selection.only([trial.id]), [trial], chosen.keys, chosen.names)
    kinds, pages = tables.progress(only_this)
    ours = ("experiment", "trial", "attempt", "logged_at")
    columns = {"training_iteration": TEXT} | {name: held for name, held in kinds.items() if name not in ours}

    def for_tune(page: tables.Page) -> tables.Page:
        texts = (name for name in page if columns.get(name, 0) & TEXT and name in kinds)
        saved = {name: [with_files({name: one}, path.parent)[name] for one in page[name]] for name in texts}
        return {"training_iteration": page["step"], **page, **saved}

    with open(path, "wb") as file:
        tables.WRITERS["csv"](tables.Listing(columns, map(for_tune, pages)), file)


def _about(chosen: Chosen, trial: Row[Any], masker: Masker) -> dict[str, Any]:
    def masked(text: str | None) -> str | None:
        return text and masker.text(text)

    conn, c = chosen.selection.conn, attempts.c
    runs = select(c.started_at, c.ended_at, c.status, c.ended_by).where(c.trial_id == trial.id, c.kind != "note")
    errors = _entries(trial.id, "error")
    source_id, driver = conn.execute(
        select(trials.c.source_id, experiments.c.driver).join(experiments).where(trials.c.id == trial.id)
    ).one()
    return {
        "experiment": chosen.selection.experiments[trial.experiment_id],
        "trial": trial.name,
        "source_id": source_id,
        "config": _config(chosen, trial),
        "tags": {key: values[trial.id] for key, values in tag_values(chosen.selection.only([trial.id])).items()},
        "attempts": list(map(list, conn.execute(runs.order_by(c.number))))
        or [[trial.started_at, trial.started_at, PENDING, "close"]],
        "failures": [
            [one.logged_at, one.type, masked(one.message), masked(one.traceback), one.step, max(one.attempt - 1, 0)]
            for one in conn.execute(errors)
        ],
        "driver": driver and masker.config(from_json(driver, None)),
    }


def _write_state(chosen: Chosen, home: Path, trial_folders: list[tuple[Row[Any], Path]]) -> None:
    checkpoints = [
        {"trial_id": trial.name, "status": trial.status, "relative_logdir": folder.name, "logdir": str(folder)}
        | {"config": _config(chosen, trial), "start_time": trial.started_at / 1e6}
        for trial, folder in trial_folders
    ]
    stats = {
        "start_time": min(trial.started_at for trial, _ in trial_folders) / 1e6,
        "timestamp": max(trial.updated_at for trial, _ in trial_folders) / 1e6,
    }
    state = {"checkpoints": checkpoints, "runner_data": {}, "stats": stats}
    (home / "experiment_state.json").write_text(json_line(state))


WRITERS: dict[str, Callable[[Chosen, Row[Any], Path], int]] = {"tensorboard": _write_events, "tune": _write_tune}


def _entries(trial_id: int, kind: str) -> Select[Any]:
    c = log_entries.c
    return select(log_entries).where(c.trial_id == trial_id, c.kind == kind).order_by(c.id)
