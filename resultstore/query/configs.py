"""The config values that tell trials apart, and the trials that have a given config."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, exists, select

from resultstore.core.masking import masked_config
from resultstore.core.text import as_text
from resultstore.core.values import plain_config
from resultstore.errors import not_found
from resultstore.query.filters import Where, narrowed
from resultstore.query.selection import Names, Selection, all_keys, as_names, find_experiments
from resultstore.query.trials import ByKey, as_columns, config_values, varying_keys
from resultstore.storage.equal_configs import equal_to
from resultstore.storage.models import configs, edits, trials
from resultstore.storage.names import CONFIG_PREFIX


def config_keys(selection: Selection, given: Names) -> list[str]:
    """Each may be written with or without `config/`."""
    known = list(all_keys(selection, of_config=True).values())
    found = [name if name in known else name.removeprefix(CONFIG_PREFIX) for name in as_names(given, "config key")]
    for name in found:
        if name not in known:
            raise not_found("config key", name, known, selection.place)
    return list(dict.fromkeys(found))


def varying_values(selection: Selection) -> ByKey:
    values = config_values(selection)
    return {key: values[key] for key in varying_keys(selection)}


def varying_columns(selection: Selection, trial_ids: Sequence[int]) -> dict[str, Any]:
    """`config/<key>` columns for some of the selection's trials."""
    values = config_values(selection.only(trial_ids))
    return as_columns({key: values.get(key, {}) for key in varying_keys(selection)}, trial_ids, CONFIG_PREFIX)


def of_trial(values: ByKey, trial_id: int, keys: Iterable[str] | None = None) -> dict[str, Any]:
    return {key: values[key][trial_id] for key in (values if keys is None else keys) if trial_id in values.get(key, ())}


def is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and value.bit_length() < 1000)


def brief(value: Any, digits: int = 4) -> str:
    if type(value) is float:
        return f"{value:.{digits}g}" if not 10**digits <= abs(value) < 1e7 else f"{value:.0f}"
    return f"<{value.bit_length()}-bit integer>" if type(value) is int and not is_number(value) else as_text(value)


def described(config: Mapping[str, Any], digits: int = 4) -> str:
    return ", ".join(f"{key}={brief(value, digits)}" for key, value in config.items())


def digits_for(configs: Sequence[Mapping[str, Any]]) -> int:
    """4, unless configs that differ would then be described alike."""
    return 4 if len(set(map(described, configs))) == len({described(config, 15) for config in configs}) else 15


def with_config(conn: Connection, config: object, experiment: Names, where: Where) -> Selection:
    """The trials that have this config, or started with it."""
    selection = find_experiments(conn, None)
    if experiment is not None:
        # A sweep asks before its first trial, when its experiment does not exist yet.
        wanted = as_names(experiment, "experiment")
        selection = Selection(conn, {id: name for id, name in selection.experiments.items() if name in wanted})
    corrected = exists().where(edits.c.trial_id == trials.c.id, edits.c.field.startswith(CONFIG_PREFIX))
    first_or_current = ((configs.c.number == 1) & ~corrected) | (configs.c.number == trials.c.config_number)
    is_equal = equal_to(conn, masked_config(plain_config(config)), selection.condition)
    query = select(trials.c.id).join(configs).where(is_equal)
    found = selection.only(conn.scalars(query.where(selection.condition, first_or_current).distinct()))
    return narrowed(found, where) if found.trial_ids else found
