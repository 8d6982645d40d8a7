"""A column's cells as text, each distinct one read once, for searching and sorting."""

import json
from typing import Any

import numpy as np

from resultstore.core.attachments import Attachment
from resultstore.core.text import as_text
from resultstore.query.tables.rows import Indexes, TableRows
from resultstore.storage.tables import reading

_AT_ONCE = 4096


def cell_text(value: Any) -> str:
    """Lists and dicts as JSON, and a rich value as its caption."""
    if isinstance(value, Attachment):
        return value.caption or f"<{value.kind}>"
    if type(value) is str:
        return value
    return as_text(value, lambda plain: json.dumps(plain, ensure_ascii=False, default=cell_text))


def column_texts(rows: TableRows, name: str, chosen: Indexes, fold_case: bool) -> tuple[list[str | None], Indexes]:
    """Texts, and for each chosen row the index of its own. That is None for a number and for an empty cell."""
    ids = np.nan_to_num(rows.text_ids(name)[chosen]).astype(np.intp)
    distinct, codes = np.unique(np.append(ids, 0), return_inverse=True)
    texts: list[str | None] = [None]
    for start in range(1, len(distinct), _AT_ONCE):
        values = reading.texts(rows.conn, distinct[start : start + _AT_ONCE].tolist())
        if set(map(type, values)) != {str}:
            values = [None if isinstance(value, int | float) else cell_text(value) for value in values]
        texts += [text and text.casefold() for text in values] if fold_case else values
    return texts, codes[:-1]
