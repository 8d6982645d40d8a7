"""What the list can have a column for, and which columns it starts with."""

from typing import NamedTuple

from resultstore.core.key_meanings import is_bookkeeping, mode_of
from resultstore.dashboard.payloads import Catalog, Field
from resultstore.query import launch_keys
from resultstore.query.equality import identity
from resultstore.query.key_tags import goals
from resultstore.query.selection import Selection
from resultstore.query.trial_list import earliest
from resultstore.query.trials import ByKey, fork_values
from resultstore.storage.names import AXIS_TAG, GOAL_TAG, OBJECTIVE_TAG, SCOPE_TAG

NOTE_TAGS = ("note", "notes")  # The second is W&B's.

_OWN = ("name", "status", "experiment", "rank", "step", "started", "duration", "tags", "parent")
_FIRST_CONFIG_KEYS, _CONFIG_KEYS, _METRICS, _SAMPLE = 8, 24, 8, 200


class Path(NamedTuple):
    kind: str  # `trial`, `config`, `tag` or `result`.
    name: str
    basis: str = ""  # For a result, which of a trial's values.

    @classmethod
    def of(cls, id: str) -> "Path":
        kind, _, name = id.partition("/")
        return cls(kind, *name.rpartition(":")[::2]) if kind == "result" else cls(kind, name)

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.name}" + (self.basis and f":{self.basis}")

    @property
    def field(self) -> Field:
        return {"id": self.id, "kind": self.kind, "name": self.name, "basis": self.basis}


def is_label(tag: str) -> bool:
    """Whether it says something of its trial. The others define a key's axis or direction, or are a note."""
    return not tag.startswith((AXIS_TAG, GOAL_TAG, SCOPE_TAG)) and tag not in (OBJECTIVE_TAG, *NOTE_TAGS)


def catalog(selection: Selection, keys: list[str], varying: list[str], constants: list[str], tags: ByKey) -> Catalog:
    """`keys` are the numeric ones, the most telling first."""
    sample = launch_keys.comparable_configs(earliest(selection, _SAMPLE))
    incidental = set(launch_keys.launch_keys(sample, filter(sample.__contains__, varying)))
    # A key that varies only in that some trials lack it tells them apart least.
    swept = sorted(varying, key=lambda key: len(set(map(identity, sample.get(key, {}).values()))) < 2)
    config = [Path("config", key) for key in swept if key not in incidental][:_CONFIG_KEYS]
    bookkeeping = dict.fromkeys(filter(is_bookkeeping, keys))
    metrics = [Path("result", key, "last") for key in keys if key not in bookkeeping][:_METRICS]
    defaults = [
        *(Path("tag", name) for name in NOTE_TAGS if name in tags),
        *config[:_FIRST_CONFIG_KEYS],
        *[Path("trial", "tags")] * any(map(is_label, tags)),
        *metrics,
        *[Path("trial", "parent")] * bool(fork_values(selection)),
        *(Path("trial", name) for name in ("status", "step", "duration", "started")),
        *config[_FIRST_CONFIG_KEYS:],
    ]
    modes = {key: mode_of(key) for key in keys} | goals(tags, keys)
    return {
        "keys": keys,
        "bookkeeping": list(bookkeeping),
        "modes": [(key, mode) for key, mode in modes.items() if mode],
        "own": list(_OWN),
        "varying": varying,
        "constants": constants,
        "tags": list(tags),
        "defaults": [path.id for path in defaults],
    }
