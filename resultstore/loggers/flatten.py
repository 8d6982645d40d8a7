"""A result in other shapes: flat, nested, and as YAML."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from resultstore.core import values


def pretty_print(result: Mapping[str, Any]) -> str:
    """Return `result` as block-style YAML, without `config` and without top-level None values."""
    shown = {
        key: value for key, value in values.checked_result(result).items() if key != "config" and value is not None
    }
    return yaml.safe_dump(values.plain_value(shown), default_flow_style=False, allow_unicode=True)


def flatten_dict(d: Mapping[Any, Any], delimiter: str = "/") -> dict[Any, Any]:
    """Flatten nested mappings. Unlike a logger, this leaves the values as they are.

    Args:
        d: The mapping. Anything else raises `InvalidTypeError`.
        delimiter: What joins nested keys.

    Returns:
        A new dict. Where two paths give one key, the less nested keeps it and the other becomes `key (2)`.
    """
    leaves = list(_leaves(values.checked_result(d), (), (id(d),)))
    keys = [path[0] if len(path) == 1 else delimiter.join(map(str, path)) for path, _ in leaves]
    by_depth = sorted(range(len(keys)), key=lambda index: len(leaves[index][0]))
    names = dict(zip(by_depth, values.distinct_keys([keys[index] for index in by_depth]), strict=True))
    return {names[index]: value for index, (_, value) in enumerate(leaves)}


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Split keys at `/` into nested dicts. A key stays joined from where it would displace a value."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        parts, level, depth = key.split("/"), nested, 1
        while depth < len(parts) and "/".join(parts[:depth]) not in flat:
            level = level.setdefault(parts[depth - 1], {})
            depth += 1
        level["/".join(parts[depth - 1 :])] = value
    return nested


def _leaves(
    mapping: Mapping[Any, Any], path: tuple[Any, ...], within: tuple[int, ...]
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value and id(value) not in within:
            yield from _leaves(value, (*path, key), (*within, id(value)))
        else:
            yield (*path, key), value
