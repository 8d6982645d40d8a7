"""Find the rich values in a result, with those that need no wrapper: PIL images, figures and DataFrames."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from resultstore.core.attachments import Attachment
from resultstore.core.rich.image import Image, is_figure, is_picture
from resultstore.core.rich.table import Table, is_frame

_MAX_DEPTH = 64
_PLAIN = frozenset({float, int, bool, str, type(None)})


def as_attachment(value: object) -> Attachment | None:
    """None if the value is not rich. Raises if it is rich and cannot be stored."""
    if isinstance(value, Attachment):
        return value
    if is_picture(value) or is_figure(value):
        return Image(value)
    return Table(value) if is_frame(value) else None


def replace_attachments(result: Mapping[Any, Any], replace: Callable[[Attachment], Any]) -> Mapping[Any, Any]:
    """The result with `replace` applied to each rich value outside its config. Other parts are not copied."""

    def walk(value: Any, within: tuple[int, ...]) -> Any:
        if type(value) in _PLAIN or id(value) in within or len(within) > _MAX_DEPTH:
            return value
        if not isinstance(value, dict | list | tuple):
            found = None
            with suppress(Exception):  # It is stored as its text then.
                found = as_attachment(value)
            return value if found is None else replace(found)
        before = list(value.values() if isinstance(value, dict) else value)
        if _PLAIN.issuperset(map(type, before)):
            return value
        after = [walk(item, (*within, id(value))) for item in before]
        if all(old is new for old, new in zip(before, after, strict=True)):
            return value
        return dict(zip(value, after, strict=True)) if isinstance(value, dict) else after

    try:
        entries = [(key, value) for key, value in result.items() if type(value) not in _PLAIN and key != "config"]
    except Exception:  # `flatten` warns of which entry cannot be read.
        return result
    changed = {key: new for key, value in entries if (new := walk(value, (id(result),))) is not value}
    return {**result, **changed} if changed else result
