"""Which config values are equal. Filters, groups of seeds, `find` and `diff` all go by this rule."""

from collections.abc import Hashable
from datetime import datetime
from typing import Any

from resultstore.core.cells import config_digest


def is_same(a: Any, b: Any) -> bool:
    """For cells of tables, in which 1 is also True."""
    return bool(a == b or identity(a) == identity(b))


def identity(value: Any) -> Hashable:
    """Equal where values count as equal: for NaN, for 1 and 1.0, but not for 1 and True."""
    kind = type(value)
    is_its_own = kind in (str, int, datetime) or (kind is float and value == value)  # A digest is slow.
    return value if is_its_own else (config_digest({"": value}),)
