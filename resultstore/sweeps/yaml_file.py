"""Load a sweep's YAML or JSON file as plain data, within limits."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from resultstore.core.values import MAX_DEPTH, MAX_KEYS, whole_number
from resultstore.errors import InvalidValueError, LimitError

_MAX_BYTES = 2**20
_TOO_DEEP = f"It is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it."
# YAML 1.1 takes these for text, unless they have both a point and a signed exponent.
_EXPONENT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+\Z")


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_implicit_resolver("!exponent", _EXPONENT, list("+-.0123456789"))
_Loader.add_constructor("!exponent", lambda _, node: with_numbers(node.value))
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def load(path: Path) -> Any:
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidValueError(f"It cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > _MAX_BYTES:
        raise LimitError(f"It is larger than the limit of {_MAX_BYTES >> 20} MiB. Give ranges as min and max.")
    is_json = path.suffix.lower() == ".json"
    try:
        if is_json:
            return json.loads(content, object_pairs_hook=_json_object)
        _check_nodes(yaml.compose(content, _Loader))
        return yaml.load(content, _Loader)
    except InvalidValueError:
        raise
    except RecursionError:
        raise LimitError(_TOO_DEEP) from None
    except (yaml.YAMLError, ValueError, LookupError) as error:  # The last is PyYAML's answer to `!!bool maybe`.
        cause = " ".join(str(error).replace('in "<byte string>", ', "").split())
        raise InvalidValueError(f"It is not valid {'JSON' if is_json else 'YAML'} in UTF-8: {cause:.400}") from None


def with_numbers(value: Any) -> Any:
    """With each text such as `1e-4` as a number. `1e6` is an int, as W&B hands it over and `type=int` needs it."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item) for item in value]
    if isinstance(value, str) and _EXPONENT.match(value):
        return whole_number(float(value)) or float(value)
    return value


def _check_nodes(root: yaml.Node | None) -> None:
    """Follows the aliases, before anything is built from them."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise LimitError(_TOO_DEEP)
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"]
            _check_distinct(keys, f"the mapping at line {node.start_mark.line + 1}")
            children = [child for pair in node.value for child in pair]
        count += len(children)
        if count > MAX_KEYS:
            raise LimitError(f"With its aliases, it passes the limit of {MAX_KEYS:,} keys and values. Use fewer.")
        pending += [(child, depth + 1) for child in children]


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _check_distinct([key for key, _ in pairs], "one object")
    return dict(pairs)


def _check_distinct(keys: list[str], place: str) -> None:
    for key, count in Counter(keys).items():
        if count > 1:
            raise InvalidValueError(f"The key {key!r} is given {count} times in {place}. Keep one.")
