"""Find the stored configs that equal a given one, though a store may hold them with their secrets."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from resultstore.core.cells import config_digest, from_json, to_cell
from resultstore.core.masking import MASK, Masker
from resultstore.storage.models import configs, trials


def masked_digest(config: dict[str, Any]) -> str:
    return config_digest(Masker().config(config))


def equal_to(conn: Connection, masked: dict[str, Any], among: ColumnElement[bool]) -> ColumnElement[bool]:
    """A condition on `configs`, which is right for the trials that `among` chooses."""
    digests = {wanted := config_digest(masked)}
    if MASK in (to_cell(masked).text or ""):
        stored = select(configs.c.digest, configs.c.json, configs.c.exact).join(trials).where(among).distinct()
        for digest, text, exact in conn.execute(stored.where(~configs.c.json.contains(f'"{MASK}"'))):
            if masked_digest(from_json(text, exact)) == wanted:
                digests.add(digest)
    return configs.c.digest.in_(digests)
