"""Reporters, which show a sweep's status again and again while it runs."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from resultstore.core.pickling import public
from resultstore.errors import InvalidValueError
from resultstore.query.overview import Overview, overview, row_limit
from resultstore.query.selection import Names
from resultstore.render import status
from resultstore.render.status import MetricColumns
from resultstore.store import Store

Trials = Store | Iterable[Any]


@public
class ProgressReporter:
    """The interface of every reporter. `trials` is a `Store`, or trial objects such as `Trial`s or Ray's."""

    def should_report(self, trials: Trials, done: bool = False) -> bool:
        """Return whether a report on `trials` is due. `done` says that the sweep has ended."""
        raise NotImplementedError(f"{type(self).__name__} must define should_report(trials, done).")

    def report(self, trials: Trials, *sys_info: object) -> None:
        """Show the status of `trials`, with a line for each of `sys_info`."""
        raise NotImplementedError(f"{type(self).__name__} must define report(trials, *sys_info).")


@public
class TuneReporterBase(ProgressReporter):
    """Decides when to report and which rows and columns. A subclass shows `_progress_str`.

    Args:
        metric_columns: A list of keys, or a dict of key to heading. Default: `DEFAULT_COLUMNS`.
        max_progress_rows: The most trials to show. 0 hides the table, and None shows all.
        max_error_rows: The same, for the table of failed trials.
        max_report_frequency: The fewest seconds between two reports.
        experiment: Chooses within a `Store`.
    """

    DEFAULT_COLUMNS: ClassVar[dict[str, str]] = status.DEFAULT_COLUMNS

    def __init__(
        self,
        metric_columns: MetricColumns = None,
        max_progress_rows: int | None = 20,
        max_error_rows: int | None = 20,
        max_report_frequency: float = 5,
        *,
        experiment: Names = None,
    ) -> None:
        row_limit(max_progress_rows)
        row_limit(max_error_rows)
        columns = self.DEFAULT_COLUMNS if metric_columns is None else metric_columns
        self._columns_were_chosen = columns is not status.DEFAULT_COLUMNS or metric_columns is not None
        self._metric_columns = dict(columns) if isinstance(columns, Mapping) else list(status.headings_of(columns))
        self._max_progress_rows = max_progress_rows
        self._max_error_rows = max_error_rows
        self._max_report_frequency = max_report_frequency
        self._experiment = experiment
        self._last_report = float("-inf")

    def should_report(self, trials: Trials, done: bool = False) -> bool:
        """True at most once per `max_report_frequency` seconds, and always when `done`."""
        now = time.monotonic()
        if now - self._last_report < self._max_report_frequency:
            return bool(done)
        self._last_report = now
        return True

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        """Add a column to this reporter.

        Args:
            metric: The column's key.
            representation: Its heading. Default: the key.

        Raises:
            InvalidValueError: The column exists, or has a heading of its own while `metric_columns` is a list.
        """
        if metric in self._metric_columns:
            raise InvalidValueError(f"The column {metric!r} already exists.")
        if isinstance(self._metric_columns, dict):
            self._metric_columns[metric] = representation or metric
        elif representation in (None, metric):
            self._metric_columns.append(metric)
        else:
            raise InvalidValueError(
                f"The column {metric!r} cannot be headed {representation!r} while metric_columns is a list. "
                "Pass a dict of key to heading."
            )
        self._columns_were_chosen = True

    def _progress_str(self, trials: Trials, *sys_info: object, fmt: str = "psql") -> str:
        columns = self._metric_columns if self._columns_were_chosen else None
        rows, error_rows = self._max_progress_rows, self._max_error_rows
        # Below, 0 means no limit. A hidden table is made with one row, and dropped.
        limit, error_limit = (1 if given == 0 else given for given in (rows, error_rows))
        if isinstance(trials, Store):
            seen = _overview(trials, self._experiment, limit, error_limit)
            progress, errors = status.stored_progress_str(seen, columns, fmt), status.stored_errors_str(seen, fmt)
        else:
            trials = list(trials)
            progress = status.trial_progress_str(trials, columns, fmt, limit)
            errors = status.trial_errors_str(trials, fmt, error_limit)
        return status.status_report("" if rows == 0 else progress, "" if error_rows == 0 else errors, fmt, sys_info)


@public
class CLIReporter(TuneReporterBase):
    """Prints the status. Takes the arguments of `TuneReporterBase`."""

    def report(self, trials: Trials, *sys_info: object) -> None:
        print(self._progress_str(trials, *sys_info), end="\n\n", flush=True)


@public
class JupyterNotebookReporter(TuneReporterBase):
    """Displays the status as HTML. After `overwrite`, it takes the arguments of `TuneReporterBase`.

    Args:
        overwrite: Whether each report replaces the cell's output.
    """

    def __init__(
        self,
        overwrite: bool,
        metric_columns: MetricColumns = None,
        max_progress_rows: int | None = 20,
        max_error_rows: int | None = 20,
        max_report_frequency: float = 5,
        *,
        experiment: Names = None,
    ) -> None:
        super().__init__(metric_columns, max_progress_rows, max_error_rows, max_report_frequency, experiment=experiment)
        self._overwrite = overwrite

    def report(self, trials: Trials, *sys_info: object) -> None:
        from IPython.display import HTML, clear_output, display

        page = HTML(self._progress_str(trials, *sys_info, fmt="html"))
        if self._overwrite:
            clear_output(wait=True)
        display(page)


def trial_progress_str(
    trials: Trials, metric_columns: MetricColumns = None, fmt: str = "psql", max_rows: int | None = None
) -> str:
    """Return the report from `Result logdir` through the table of trials; "" for no trials.

    Args:
        trials: A `Store`, or trial objects such as `Trial`s or Ray's.
        metric_columns: A list of keys, or a dict of key to heading. Default: `DEFAULT_COLUMNS`.
        fmt: A format of the `tabulate` package.
        max_rows: The most rows to show. None or 0 shows all.
    """
    if isinstance(trials, Store):
        return status.stored_progress_str(_overview(trials, None, max_rows, 1), metric_columns, fmt)
    return status.trial_progress_str(trials, metric_columns, fmt, max_rows)


def trial_errors_str(trials: Trials, fmt: str = "psql", max_rows: int | None = None) -> str:
    """Return the report's table of the trials that have failed; "" for none.

    Args:
        trials: A `Store`, or trial objects such as `Trial`s or Ray's.
        fmt: A format of the `tabulate` package.
        max_rows: The most rows to show. None or 0 shows all.
    """
    if isinstance(trials, Store):
        return status.stored_errors_str(_overview(trials, None, 1, max_rows), fmt)
    return status.trial_errors_str(trials, fmt, max_rows)


def _overview(store: Store, experiment: Names, max_rows: int | None, max_error_rows: int | None) -> Overview:
    with store.snapshot() as now:
        return overview(now.select(experiment), max_rows, max_error_rows)
