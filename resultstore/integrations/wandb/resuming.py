"""Find the trial that `wandb.init` resumes: by its id, or as the unfinished run of the same config."""

import json
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from resultstore.core.cells import config_digest
from resultstore.core.filecopies import replacing
from resultstore.core.masking import masked_config
from resultstore.core.statuses import TERMINATED
from resultstore.core.values import flatten
from resultstore.db.backends import database_at
from resultstore.db.location import Location
from resultstore.errors import StoreUnavailableError
from resultstore.integrations._configs import storable
from resultstore.journal.waiting_journals import abandoned_journals, waiting_journals
from resultstore.storage import versions

if TYPE_CHECKING:
    from resultstore.query.trials import Identified

_LONGEST_WAIT, _LOCK_WAIT = 5.0, 1.0


class Lookup(NamedTuple):
    found: "Identified | None"
    is_sure: bool  # If not, the store could not be asked, or lacks what a dead job had logged.


def look_up(location: Location, project: str, id: str) -> Lookup:
    """Waits a few seconds at most, and never raises for a store that is locked or down."""
    from resultstore.admin import access
    from resultstore.query.selection import find_experiments
    from resultstore.query.trials import identified

    answers: list[Lookup | Exception] = [Lookup(None, False)]

    def ask() -> None:
        with closing(database_at(location)) as database:
            if versions.version_of(database, wait=False) is None:
                answers.append(Lookup(None, not waiting_journals(location)))
                return
        with closing(access.open_existing(location)) as database:
            for has_recovered in (False, True):
                if has_recovered:
                    access.recover(database, _LOCK_WAIT)
                with access.readable(database).read() as conn:
                    found = identified(find_experiments(conn, None), project, id)
                answers.append(Lookup(found, is_sure := not abandoned_journals(location)))
                if is_sure:
                    return

    def run() -> None:
        try:
            with suppress(StoreUnavailableError):
                ask()
        except Exception as error:
            answers.append(error)

    thread = threading.Thread(target=run, name="resultstore resume", daemon=True)
    thread.start()
    thread.join(_LONGEST_WAIT)
    if isinstance(answer := answers[-1], Exception):
        raise answer
    return answer


class UnfinishedRuns:
    """The runs of a folder that `resume="auto"` may go on with, a line for each: its id, and what it was given."""

    def __init__(self, root: str) -> None:
        self._path = Path(root, "wandb", "resultstore-resume.txt")

    def latest(
        self, location: Location, project: str, name: str | None, config: dict[str, Any]
    ) -> tuple[str, Lookup] | None:
        """The newest matching run. The name and the config are compared only if both launches gave them."""
        wanted = _given(project, name, config)
        for id, given in reversed(self._read().items()):
            if all(given[key] == wanted[key] for key in given.keys() & wanted.keys()):
                found, _ = answer = look_up(location, project, id)
                if found and found.trial.status == TERMINATED:
                    self.remove(id)
                elif not (found and "config" not in given and conflicts(found.trial.config, config)):
                    return id, answer
        return None

    def add(self, id: str, project: str, name: str | None, config: dict[str, Any]) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + _line(id, _given(project, name, config)))

    def remove(self, id: str) -> None:
        with suppress(OSError):
            if lines := [_line(other, given) for other, given in self._read().items() if other != id]:
                with replacing(self._path) as file:
                    file.write("\n".join(lines).encode())
            else:
                self._path.unlink()

    def _read(self) -> dict[str, dict[str, str]]:
        runs: dict[str, dict[str, str]] = {}
        with suppress(OSError):
            for line in filter(None, self._path.read_text(encoding="utf-8", errors="replace").splitlines()):
                id, _, given = line.partition("\t")
                with suppress(ValueError, TypeError):
                    runs[id] = dict(json.loads(given or "{}")) | runs.pop(id, {})
        return runs


def conflicts(stored: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Whether a key has another value, so that the two are different trainings."""
    before, now = _settings(stored), _settings(given)
    return any(config_digest({"": before[key]}) != config_digest({"": now[key]}) for key in before.keys() & now.keys())


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the keys that only say how a run was launched, such as its output folder or its checkpoint."""
    from resultstore.query.launch_keys import launch_keys

    flat = flatten(masked_config(storable(config)))
    launch = set(launch_keys({key: {0: value} for key, value in flat.items()}, flat))
    return {key: value for key, value in flat.items() if key not in launch}


def _given(project: str, name: str | None, config: dict[str, Any]) -> dict[str, str]:
    given = {"project": project, "name": name, "config": config and config_digest(_settings(config))}
    return {key: str(value) for key, value in given.items() if value}


def _line(id: str, given: dict[str, str]) -> str:
    return f"{id}\t{json.dumps(given)}"
