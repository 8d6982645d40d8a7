"""Import Optuna for the sampler and the pruner, and keep it quiet."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from resultstore.errors import MissingExtraError


def import_optuna() -> Any:
    try:
        import optuna
    except ImportError as error:
        raise MissingExtraError.of("A sweep with bayes or early_terminate", "sweeps") from error
    return optuna


@contextmanager
def quiet_optuna() -> Iterator[Any]:
    """Optuna, without its log lines. The program's own setting comes back afterwards."""
    optuna = import_optuna()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)
