"""The logger that writes `result.json` and the config's two files."""

import json
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from resultstore.core import values
from resultstore.core.constants import EXPR_PARAM_FILE, EXPR_PARAM_PICKLE_FILE, EXPR_RESULT_FILE
from resultstore.core.filecopies import replacing
from resultstore.core.masking import Masker
from resultstore.core.pickling import public
from resultstore.errors import warn
from resultstore.loggers.files import FileLogger, append, encoded, move_torn_tail, with_files


@public
class JsonLogger(FileLogger):
    """Appends one JSON object a line to `result.json`, and keeps the config in `params.json` and `params.pkl`.

    Args:
        config: The trial's config. None keeps the config that the folder has.
        logdir: The folder for the files, which is created.
    """

    def _init(self) -> None:
        super()._init()
        self._masker = Masker.of_process()
        self._path = self._folder / EXPR_RESULT_FILE
        # As for the store, a run that is reopened with no config keeps the one that it has.
        if self.config is not None or not (self._folder / EXPR_PARAM_FILE).exists():
            self._write_config({} if self.config is None else self.config)
        append(self._path, b"")
        _finish_last_line(self._path)

    def on_result(self, result: Mapping[str, Any]) -> None:
        plain = values.plain_value(with_files(values.checked_result(result), self._folder))
        if type(plain.get("config")) is dict:
            plain["config"] = self._masker.config(plain["config"])
        self.write(json.dumps(plain) + "\n")

    def write(self, text: str) -> None:
        """Append `text` to `result.json` as it is."""
        append(self._path, encoded(text))

    def update_config(self, config: Any) -> None:
        self._write_config(config)
        self.config = config

    def __getstate__(self) -> dict[str, Any]:
        """The masker remembers secrets, so it stays out of a pickle."""
        return {**vars(self), "_masker": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _masker=Masker.of_process())

    def _write_config(self, config: Any) -> None:
        given = values.plain_config(config)
        if (plain := self._masker.config(given)) is not given:
            # The pickle keeps the objects of the keys that hold no secret.
            own = config if type(config) is dict else {}
            config = {key: own.get(key, value) if value == given[key] else value for key, value in plain.items()}
        with replacing(self._folder / EXPR_PARAM_FILE) as file:
            file.write(json.dumps(plain, indent=2, sort_keys=True).encode())
        try:
            pickled = cloudpickle.dumps(config)
        except Exception as error:
            pickled = cloudpickle.dumps(plain)
            warn(f"The config cannot be pickled ({error}), so {EXPR_PARAM_PICKLE_FILE} holds its objects as text.")
        with replacing(self._folder / EXPR_PARAM_PICKLE_FILE) as file:
            file.write(pickled)


def _finish_last_line(path: Path) -> None:
    if not path.stat().st_size:
        return
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        tail = content[content.rfind(b"\n") + 1 :]
    if not tail:
        return
    try:
        if tail.startswith(b"{"):  # Anything else is text from `write`.
            json.loads(tail)
    except ValueError:
        move_torn_tail(path, tail)
    else:
        append(path, b"\n")
