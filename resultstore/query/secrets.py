"""Mask the secrets that a store already holds, for the readers whose output gets passed on."""

import functools
from contextlib import suppress
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, select, true

from resultstore.core.cells import from_cell
from resultstore.core.masking import Masker, may_name_secret
from resultstore.storage.models import attachments, attempts, keys, param_changes, params, tags, trials
from resultstore.storage.names import CODE_PREFIX, CONFIG_PREFIX, TAG_PREFIX

_OPTION, _WITH_PASSWORD = "masks_secrets", "%://%:%@%"


def mask_on(conn: Connection) -> None:
    """Until the connection is given back, configs, tags, commands and logged text are read with masks."""
    conn.execution_options(**{_OPTION: True})


def is_masked(conn: Connection) -> bool:
    return bool(conn.get_execution_options().get(_OPTION))


def masker_for(conn: Connection, chosen: ColumnElement[bool] | None = None) -> Masker:
    """One that knows the secrets in the configs, tags and command lines of some trials, by default of all."""
    masker, chosen, c = Masker(), true() if chosen is None else chosen, param_changes.c
    its_keys = select(keys).where(
        keys.c.is_param, keys.c.experiment_id.in_(select(trials.c.experiment_id).where(chosen))
    )
    for key in conn.execute(its_keys).all():
        if may_name_secret(key.name):
            held = select(c.value, c.text, c.type).join(trials).where(c.position == key.position, c.type != "removed")
            for cell in conn.execute(held.where(chosen, trials.c.experiment_id == key.experiment_id).distinct()):
                masker.value(from_cell(*cell), key.name)
    for text in conn.scalars(select(c.text).join(trials).where(chosen, c.text.like(_WITH_PASSWORD)).distinct()):
        masker.text(text)
    for name, value in conn.execute(select(tags.c.key, tags.c.value).join(trials).where(chosen).distinct()):
        masker.value(value, name)
    for command in conn.scalars(select(attempts.c.command).join(trials).where(chosen).distinct()):
        masker.command(command or "")
    return masker


def keys_with_passwords(conn: Connection, chosen: ColumnElement[bool]) -> list[str]:
    """The config keys under which some of these trials may have a URL with a password."""
    its_key = keys.c.is_param, keys.c.experiment_id == trials.c.experiment_id, keys.c.position == params.c.position
    found = select(keys.c.name).where(chosen, params.c.trial_id == trials.c.id, *its_key)
    return list(conn.scalars(found.where(params.c.text.like(_WITH_PASSWORD)).distinct()))


def masked_columns(by_key: dict[str, dict[int, Any]]) -> dict[str, dict[int, Any]]:
    """Config values, by key and trial id. The keys of secrets and URLs go first, as others may repeat their values."""
    masker, made = Masker(), dict(by_key)
    distinct = {key: {one for one in values.values() if type(one) is str} for key, values in by_key.items()}
    for key in sorted(by_key, key=lambda key: (not may_name_secret(key), "://" not in "".join(distinct[key]))):
        values = by_key[key]
        if may_name_secret(key) or distinct[key] or list in map(type, values.values()):
            texts = {text: masker.value(text, key) for text in distinct[key]}
            made[key] = {id: texts[one] if type(one) is str else masker.value(one, key) for id, one in values.items()}
    return made


def masked_tags(by_key: dict[str, dict[int, Any]]) -> dict[str, dict[int, Any]]:
    """Tags' values, by key and trial id. Two keys may be masked to one."""
    masker, made = Masker(), dict[str, dict[int, Any]]()
    masked_tag = functools.cache(lambda key, value: masker.tags({key: value}).popitem())
    for key, values in by_key.items():
        for trial_id, value in values.items():
            masked_key, masked_value = masked_tag(key, value)
            made.setdefault(masked_key, {})[trial_id] = masked_value
    return made


def masked_content(conn: Connection, sha256: str, data: bytes) -> bytes:
    """The bytes of an attachment, which are masked if they are a trial's code."""
    c = attachments.c
    as_code = c.sha256 == sha256, c.key.startswith(CODE_PREFIX), c.seq.is_(None)
    if (key := conn.scalar(select(c.key).where(*as_code).limit(1))) is None:
        return data
    return masker_for(conn, exists().where(*as_code, c.trial_id == trials.c.id)).code(data, key)


def masked_rows(masker: Masker, names: list[str], rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """The answer to a user's query. A cell's name is that of its column, or the row's `key`."""
    key = names.index("key") if "key" in names else None
    text = functools.cache(masker.text)

    def masked(cell: Any, name: str, row: tuple[Any, ...]) -> Any:
        if type(cell) is bytes:  # The code is text. A file of weights is not, and stays as it is.
            with suppress(UnicodeDecodeError):
                return masker.text(cell.decode()).encode()
        if name in ("value", "text") and key is not None:
            name = str(row[key])
        if name.startswith((CONFIG_PREFIX, TAG_PREFIX)) or (key is not None and name == row[key]):
            cell = masker.value(cell, name)
        return text(cell) if type(cell) is str else cell

    return [tuple(masked(cell, name, row) for cell, name in zip(row, names, strict=True)) for row in rows]
