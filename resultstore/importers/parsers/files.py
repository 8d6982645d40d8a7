"""Read other tools' files as lines, JSON or YAML: within limits, and as data only."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from resultstore.core.values import MAX_DEPTH, MAX_SIZE, plain_config
from resultstore.errors import ResultStoreError
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.pyobjects import load_yaml
from resultstore.importers.parsers.runs import Position

MAX_LINE = MAX_SIZE
MAX_JSON_BYTES = 512 * 2**20
MAX_TEXT_BYTES = 4 * 2**20

NOT_UTF8 = "not UTF-8 text. Save the file as UTF-8."
TORN = "cut off before its end, as a killed or running writer leaves it."
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels."

_UNDECODED = re.compile("[\udc80-\udcff]")
_CONFIG_FILES = (
    *("params.json", "hparams.yaml", "args.yaml", "opt.yaml", "config.json", "config.yaml", "config.yml"),
    *("variant.json", "args.json", "hparams.json", "args.yml", ".hydra/config.yaml"),
)


def lines(path: Path, diagnostics: Diagnostics, position: Position | None = None) -> Iterator[str]:
    """The file's lines, ending in `\\n`. Bytes that are not UTF-8 are left for `is_utf8` to find.

    They begin at `position`, which is moved past the last line that has an end.
    """
    position = position or Position()
    position.is_exact, torn = False, ""
    with open(path, "rb") as raw, io.TextIOWrapper(raw, "utf-8-sig", "surrogateescape") as file:
        raw.seek(position.offset)
        while not torn and (line := file.readline(MAX_LINE + 1)):
            if len(line) > MAX_LINE:
                limit = f"the limit of {MAX_LINE:,} characters"
                raise BadFileError(path, f"line {position.line + 1} passes {limit}, so reading stopped there.")
            if line[-1] == "\n":
                position.line += 1
            else:
                torn = line  # What a writer adds meanwhile is the rest of this line, and no new one.
            diagnostics.advance(len(line))
            yield line
        position.offset = raw.tell() - len(torn.encode(errors="surrogateescape"))
    position.is_exact = not torn or (path, TORN) in diagnostics.skipped


def is_utf8(line: str) -> bool:
    return line.isascii() or not _UNDECODED.search(line)


def first_line(path: Path) -> str:
    """The first line that is not blank."""
    return next((line.strip() for line in lines(path, Diagnostics()) if line.strip()), "")


def begins_with(path: Path, pattern: re.Pattern[str]) -> bool:
    """Whether the pattern matches in the first 4 KiB. A file that cannot be read is left for others to report."""
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return bool(pattern.match(file.read(4096)))
    return False


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def modified_at(path: Path) -> int:
    return path.stat().st_mtime_ns // 1000


def text_of(path: Path, limit: int = MAX_TEXT_BYTES, errors: str = "strict") -> str:
    if not path.is_file():
        raise BadFileError(path, "not a regular file.")
    if path.stat().st_size > limit:
        raise BadFileError(path, f"larger than the limit of {limit // 2**20} MiB for such a file.")
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError:
        raise BadFileError(path, NOT_UTF8) from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(text_of(path, MAX_JSON_BYTES))
    except RecursionError:
        raise BadFileError(path, TOO_DEEP) from None
    except ValueError as error:
        raise BadFileError(path, f"not valid JSON ({error}).") from None


def read_yaml(path: Path) -> Any:
    try:
        return load_yaml(text_of(path))
    except RecursionError:
        raise BadFileError(path, TOO_DEEP) from None
    except yaml.YAMLError as error:
        raise BadFileError(path, f"not valid YAML ({' '.join(str(error).split()):.200}).") from None


def read_config(path: Path, diagnostics: Diagnostics) -> dict[str, Any]:
    """A JSON or YAML file's mapping; empty, with a diagnostic, if the file cannot be read."""
    with diagnostics.guarding(path):
        loaded = (read_json if path.suffix == ".json" else read_yaml)(path)
        try:
            return plain_config({} if loaded is None else loaded)
        except ResultStoreError as error:
            raise BadFileError(path, str(error)) from None
    return {}


def config_in(folder: Path, diagnostics: Diagnostics) -> dict[str, Any]:
    """The config in the folder's first file with one of the names that training tools use."""
    path = next((folder / name for name in _CONFIG_FILES if has_content(folder / name)), None)
    return read_config(path, diagnostics) if path else {}
