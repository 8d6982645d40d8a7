"""The environment in which `import wandb` finds the stand-in, and TensorBoard's writers are stored too."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

SITE = str(Path(__file__).resolve().parent.parent / "site")  # It goes first on Python's path.

_SITE, _LAUNCH = "RESULTSTORE_SITE", "RESULTSTORE_LAUNCH"


class Launch(NamedTuple):
    """What `run` or `env` tells every process below it."""

    experiment: str | None = None  # It wins over a script's own W&B project.
    id: str | None = None  # This field and those below are `run`'s.
    command: str | None = None
    folder: str | None = None  # Where it was started.
    pipes: str | None = None  # The folder of the pipes to and from `run`.
    streams: list[list[int]] | None = None  # The device and inode of the output that `run` gave the command.
    rerun_of: str | None = None


def variables(store: str, launch: Launch) -> dict[str, str]:
    """What to add to this process's environment."""
    others = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder != SITE]
    added = {
        "PYTHONPATH": os.pathsep.join([SITE, *others] if others != [""] else [SITE]),
        _SITE: SITE,
        _LAUNCH: json.dumps({name: value for name, value in launch._asdict().items() if value is not None}),
        "RESULTSTORE_URL": store,
    }
    return added | ({"RESULTSTORE_EXPERIMENT": launch.experiment} if launch.experiment else {})


def current() -> Launch | None:
    """None where nothing is redirected. The launcher may be of another release."""
    if not (text := os.environ.get(_LAUNCH)):
        return None
    return Launch(**{name: value for name, value in json.loads(text).items() if name in Launch._fields})


def shared_store(given: str | None) -> str:
    """The store, named so that it is the same from any folder. `locate` would import SQLAlchemy, which takes long."""
    given = given or os.environ.get("RESULTSTORE_URL") or os.curdir
    scheme = found[0] if (found := re.match(r"sqlite[+\w]*:///", given)) else ""
    if "://" in given and not scheme:
        return given
    path = os.path.expanduser(given.removeprefix(scheme))
    return scheme + os.path.abspath(path) + os.sep * path.endswith(("/", os.sep))
