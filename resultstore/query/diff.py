"""Two trials side by side."""

from contextlib import suppress

from sqlalchemy import Connection

from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.query.equality import identity
from resultstore.query.selection import Names, TrialRef, find_trial, selection_of
from resultstore.query.tables.finding import table_keys
from resultstore.query.trials import ByKey, config_values, last_values, load_trials
from resultstore.storage.names import CONFIG_PREFIX, frame_columns

Named = str | tuple[str, str]  # A name, or an experiment and a name.


def side_by_side(conn: Connection, a: Named, b: Named, experiment: Names) -> tuple[dict[str, int], ByKey]:
    """Each trial's id by its heading, and the rows."""
    pair = [find_named(conn, given, experiment) for given in (a, b)]
    if pair[0] == pair[1]:
        raise InvalidValueError(f"Both names mean the trial {pair[0].name!r}. Name two different trials.")
    selection = selection_of(conn, pair)
    loaded = load_trials(selection)
    rows: ByKey = {
        CONFIG_PREFIX + key: values
        for key, values in config_values(selection).items()
        if len(values) < 2 or len(set(map(identity, values.values()))) > 1
    }
    rows["status"] = {id: trial.status for id, trial in loaded.items()}
    rows["step"] = {id: trial.last_step for id, trial in loaded.items() if trial.last_step is not None}
    last = last_values(selection)
    rows |= {name: last[key] for key, name in frame_columns(last, rows).items()}
    qualified = len({"key", *(one.name for one in pair)}) < 3
    return {f"{one.experiment}/{one.name}" if qualified else one.name: one.id for one in pair}, rows


def find_named(conn: Connection, given: Named, experiment: Names) -> TrialRef:
    """Text is a trial's name or, failing that, `experiment/trial`."""
    if isinstance(given, tuple):
        return find_trial(conn, given[1], given[0])
    try:
        return find_trial(conn, given, experiment)
    except NotFoundError:
        parts = str(given).split("/")
        for cut in range(1, len(parts)):
            with suppress(NotFoundError):
                return find_trial(conn, "/".join(parts[cut:]), "/".join(parts[:cut]))
        raise


def tables_of_both(conn: Connection, a: Named, b: Named, experiment: Names) -> list[str]:
    of_a, of_b = (table_keys(selection_of(conn, [find_named(conn, given, experiment)])) for given in (a, b))
    return [key for key in of_a if key in of_b]
