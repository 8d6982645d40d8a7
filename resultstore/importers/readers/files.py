"""Read other tools' files as lines, JSON or YAML: within limits, and as data only."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec import convert

from resultstore.core.values import MAX_DEPTH, MAX_SIZE, plain_config
from resultstore.errors import ResultStoreError
from resultstore.importers.readers.remarks import BadFileError, Remarks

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


def lines(path: Path, remarks: Remarks) -> Iterator[str]:
    """With their ends, which are all `\\n`. Bytes that are not UTF-8 are left for `is_utf8` to find."""
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise BadFileError(
                    path, f"line {number} passes the limit of {MAX_LINE:,} characters, so reading stopped there."
                )
            remarks.advance(len(line))
            yield line


def is_utf8(line: str) -> bool:
    return line.isascii() or not _UNDECODED.search(line)


def first_line(path: Path) -> str:
    """The first that is not blank."""
    return next((line.strip() for line in lines(path, Remarks()) if line.strip()), "")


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


class _DataLoader(yaml.SafeLoader):
    """Reads what stands under a tag such as `!!python/object` as plain data. Nothing is imported or called."""

    def tagged(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node, deep=True)
            if tag.endswith("Path"):
                return "/".join(map(str, items)).replace("//", "/", 1)
            is_ordered = tag.endswith(":collections.OrderedDict") and items
            return dict(convert(items[0], list[tuple[str | int, Any]])) if is_ordered else items
        return node.value or tag.rpartition(":")[2]


_DataLoader.add_multi_constructor("", _DataLoader.tagged)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(text_of(path), _DataLoader)
    except RecursionError:
        raise BadFileError(path, TOO_DEEP) from None
    except yaml.YAMLError as error:
        raise BadFileError(path, f"not valid YAML ({' '.join(str(error).split()):.200}).") from None


def read_config(path: Path, remarks: Remarks) -> dict[str, Any]:
    """A JSON or YAML file's mapping; an empty one, with a remark, if it cannot be had."""
    with remarks.guarding(path):
        loaded = (read_json if path.suffix == ".json" else read_yaml)(path)
        try:
            return plain_config({} if loaded is None else loaded)
        except ResultStoreError as error:
            raise BadFileError(path, str(error)) from None
    return {}


def config_in(folder: Path, remarks: Remarks) -> dict[str, Any]:
    """From the first file there under a name that training tools give their config."""
    path = next((folder / name for name in _CONFIG_FILES if has_content(folder / name)), None)
    return read_config(path, remarks) if path else {}
