"""`Store`: everything that can be asked of, or done to, a store."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from sqlalchemy import Engine

from resultstore.admin import (
    access,
    alerts,
    backup,
    deletion,
    edits,
    housekeeping,
    integrity,
    large_files,
    merge,
    redaction,
)
from resultstore.admin.open_store import OpenStore, Paths
from resultstore.admin.store_lists import stores_at
from resultstore.core.attachments import reading_from
from resultstore.core.pickling import public
from resultstore.curves.figures import Style, figures_of
from resultstore.curves.labels import GivenLabels
from resultstore.db.database import store_timeout
from resultstore.db.location import DEFAULT_FILE, Location, StoreLocation, locate
from resultstore.errors import InvalidValueError, StoreVersionError, not_found, warn
from resultstore.ingest import tables
from resultstore.ingest.background import recovery
from resultstore.loggers.monitors.system import DEFAULT_SECONDS
from resultstore.loggers.sql import SQLLogger
from resultstore.query import alerts as alert_listing, failures, progress, usersql
from resultstore.query.filters import Where
from resultstore.query.selection import Names, as_names, find_experiments, find_metric
from resultstore.query.snapshot import Snapshot, streamed
from resultstore.query.tables.finding import matching_keys
from resultstore.query.tables.listing import Asked, RowListing
from resultstore.query.trials import Columns, Trial, load_trials, name_columns, trial_columns, trial_names
from resultstore.render import frames, status
from resultstore.render.example_comparison import ExampleComparison
from resultstore.render.paper.comparison import Comparison
from resultstore.scoring import rankings
from resultstore.scoring.comparison.cells import study_of
from resultstore.scoring.comparison.design import Design
from resultstore.scoring.comparison.example_cells import study_of_examples
from resultstore.scoring.defaults import rule_for, scope_notes, scope_of
from resultstore.scoring.examples import two_tables
from resultstore.scoring.importance import importance
from resultstore.scoring.rankings import Best
from resultstore.storage import views, wide
from resultstore.storage.files_folder import folder_of
from resultstore.storage.models import has_format_0003
from resultstore.storage.names import DEFAULT_EXPERIMENT
from resultstore.storage.tables import views as table_views
from resultstore.storage.versions import check_has_sweeps_and_alerts

if TYPE_CHECKING:
    import altair

    from resultstore.dashboard.server import Dashboard
    from resultstore.exporters.export import ExportReport
    from resultstore.importers.pipeline import ImportReport

_Named = str | Trial | Best


@public
class Store:
    """An existing store. Each call reads one consistent snapshot, and holds no writer up.

    Methods choose trials by the same arguments. `trial` and `experiment` are a name or a list of names, and None means
    all. `where` is a SQL condition such as `"lr < 0.01 and status = ERROR"`, or a dict of values. `archived` includes
    archived trials in a pick or a plot. An unknown name raises `NotFoundError`, which suggests the closest; a bad
    `where` raises `QueryError`, and any other bad argument `InvalidValueError`. A method that changes the store raises
    `StoreBusyError` if it stays locked.

    Args:
        location: A file, a folder that holds `results.db`, or a URL. A list, or a folder with stores below it, is read
            as one. Default: `RESULTSTORE_URL`, else `results.db`.

    Raises:
        StoreNotFoundError: Nothing is at the location.
        NotAStoreError: It holds something else, or a store of a later release.
    """

    def __init__(self, location: StoreLocation | Sequence[StoreLocation] | None = None) -> None:
        self._open = OpenStore(location)

    @classmethod
    def create(cls, location: StoreLocation | None = None) -> "Store":
        """Create a store at `location`, or open the one that is there, and return it."""
        access.create(locate(location))
        return cls(location)

    @classmethod
    def upgrade(cls, location: StoreLocation | None) -> "Store":
        """Bring the store at `location` to this release's format, and return it open."""
        access.upgrade(locate(location))
        return cls(location)

    @staticmethod
    def sync(location: StoreLocation | None) -> recovery.SyncReport:
        """Bring every journal into the store at `location`, created if need be, and return a report. Safe to repeat."""
        return access.sync(locate(location))

    @classmethod
    def import_into(cls, location: StoreLocation | None, path: Paths, experiment: str | None = None) -> "ImportReport":
        """`import_logs` of `path` as `experiment`, creating the store at `location` if there is anything to import."""
        from resultstore.importers.pipeline import import_logs

        with ExitStack() as opened:
            return import_logs(lambda: opened.enter_context(cls.create(location))._open.writable, path, experiment)

    @property
    def path(self) -> Path | None:
        """The SQLite file; None for a server."""
        return self._open.database.location.path

    @property
    def engine(self) -> Engine:
        """For `pandas.read_sql` and the like."""
        return self._open.readable.engine

    @property
    def url(self) -> str:
        """The SQLAlchemy URL, with `***` for a password."""
        return f"sqlite:///{self.path}" if self.path else str(self._open.database.location)

    def close(self) -> None:
        """Close the connections to the store."""
        self._open.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = list(map(str, self._open.union.locations)) if self._open.union else str(self._open.database.location)
        return f"Store({where!r})"

    def _repr_html_(self) -> str:
        return self.status(fmt="html")

    def experiments(self) -> pd.DataFrame:
        """Return the `experiments` view."""
        with self.snapshot() as now:
            return frames.of_view("experiments", *now.sql("SELECT * FROM experiments"))

    def trials(self, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """Return a row for each trial that `experiment` and `where` choose.

        Its columns are the status, times, `config/<key>`, `tag/<key>`, each metric's last value, and `diverged`.
        """
        with self.snapshot() as now:
            return frames.frame(trial_columns(now.select(experiment, where)))

    def trial(self, name: str, experiment: Names = None) -> Trial:
        """Return the trial of this `name`. Give `experiment` if several have such a trial."""
        with self.snapshot() as now:
            return next(iter(load_trials(now.select(experiment, trial=[name])).values()))

    def progress(
        self,
        trial: Names = None,
        *,
        experiment: Names = None,
        metrics: Names = None,
        where: Where = None,
        superseded: bool = False,
        max_points: int | None = None,
        inherited: bool = False,
    ) -> pd.DataFrame:
        """Return a row for each result of the trials that `trial`, `experiment` and `where` choose, in logged order.

        Args:
            metrics: Keep only these keys, and the rows that have any of them.
            superseded: Include the results that a resume or a correction replaced.
            max_points: Thin each trial to at most this many rows, keeping its ends and its spikes.
            inherited: Start a fork with its ancestors' results as they were when it branched, under attempt 0.
        """
        with self.snapshot() as now:
            selection = now.select(experiment, where, trial)
            named = trial_names(selection)
            series = progress.progress(selection, metrics, superseded, max_points, inherited)
        return frames.of_series(series, name_columns(selection, named.values()), list(named), superseded)

    def results(self, trial: str, experiment: Names = None) -> Iterator[dict[str, Any]]:
        """Yield the flattened dicts of a `trial` in an `experiment`, exactly as they were logged."""
        with self.snapshot() as now:
            found = now.trial(trial, experiment)

        def stream() -> Iterator[dict[str, Any]]:
            with closing(streamed(self._open.readable, found)) as results:
                while True:
                    with reading_from(self._open.content):
                        result = next(results, None)
                    if result is None:
                        return
                    yield result

        return stream()

    def best(
        self,
        metric: str,
        mode: str,
        *,
        scope: str | None = None,
        experiment: Names = None,
        where: Where = None,
        max_step: int | None = None,
        archived: bool = False,
    ) -> Best:
        """Return the single trial with the best score, among those that `experiment`, `where` and `archived` choose.

        Args:
            metric: The key to rank by.
            mode: "min" or "max": whether less or more is better.
            scope: Which of a trial's values is its score: "last", "best", "avg" or such as "last-5-avg".
                Default: "last", unless `define_metric` has given the metric a summary.
            max_step: Score only the results up to this step.

        Raises:
            NotFoundError: No chosen trial has a score.
        """
        with self.snapshot() as now:
            selection = now.select(experiment, where, archived=archived)
            rule = rule_for(selection, metric, mode, scope, max_step)
            key = find_metric(selection, metric)
            _warn(rankings.lacking(selection, key, only_misspelt=True)[1])
            return rankings.best(selection, key, rule)

    def top(
        self,
        metric: str,
        mode: str,
        n: int | None = 10,
        *,
        scope: str | None = None,
        experiment: Names = None,
        where: Where = None,
        max_step: int | None = None,
        over: Names = None,
        report: Names = None,
        report_at: str = "step",
        unfinished: bool = False,
        archived: bool = False,
    ) -> pd.DataFrame:
        """Rank trials, or configs across seeds.

        Args:
            metric, mode, scope, max_step, experiment, where, archived: As for `best`.
            n: How many rows; None for all.
            over: Rank configs by their mean across these config keys, such as "seed".
            report: Other metrics to show beside each score.
            report_at: "step" takes them at the step that gave the score, and "last" takes their last values.
            unfinished: With `over`, count running and failed trials too.

        Returns:
            The best row first. `attrs["ranked"]` counts all rows, and `attrs["notes"]` says what was left out.
        """
        with self.snapshot() as now:
            selection = now.select(experiment, where, archived=archived)
            rule = rule_for(selection, metric, mode, scope, max_step)
            found = rankings.top(selection, metric, rule, n, over, report, report_at, unfinished)
        _warn(found.warnings)
        frame = frames.frame(found.columns)
        frame.attrs.update(ranked=found.ranked, notes=[*scope_notes(metric, rule, scope), *found.notes])
        return frame

    def compare(
        self,
        metric: str,
        mode: str,
        *,
        by: str,
        across: str | None = None,
        over: Names = None,
        select: tuple[str, str] | None = None,
        scope: str | None = None,
        max_step: int | None = None,
        normalize: Mapping[Any, tuple[float, float]] | None = None,
        paired: bool = False,
        unfinished: bool = False,
        ignore: Names = None,
        experiment: Names = None,
        where: Where = None,
        archived: bool = False,
        table: str | None = None,
    ) -> Comparison:
        """Return which method is better: a paper's table, its tests and its figures.

        Args:
            metric, mode, scope, max_step, experiment, where, archived: As for `best`.
            by, across: What names the method, and the task: a config key, "tag/<key>" or "experiment".
            over: What names the seed.
            select: A metric and its mode, such as ("val/acc", "max"), that picks each trial's step and cell's config.
            normalize: Each task's (low, high), to rescale its scores for the overall figures.
            paired: Test each seed against the same seed.
            unfinished: Count running and failed trials too.
            ignore: Config keys that change nothing.
            table: A logged table's key, or a pattern such as "samples/*". Each such table is then a task, `metric` is
                its column, and its examples take the place of seeds, paired by id.

        Raises:
            InvalidValueError: A cell's trials are not seeds of one config, or no trial counts.
        """
        asked = over, select, scope or "last", max_step, normalize, paired, unfinished, ignore, table
        design = Design(metric, mode, by, across, *asked)
        with self.snapshot() as now:
            selection = now.select(experiment, where, archived=archived)
            if table is None or select:
                design = replace(design, scope=scope_of(selection, *(select or (metric, mode)), scope))
            study = (study_of if table is None else study_of_examples)(selection, design)
        _warn(study.warnings)
        return Comparison(study, self.snapshot)

    def compare_examples(
        self,
        a: _Named | tuple[_Named, int | None],
        b: _Named | tuple[_Named, int | None],
        key: str,
        column: str,
        cluster: str | None = None,
        *,
        experiment: Names = None,
    ) -> ExampleComparison:
        """Return whether two trials of an `experiment` differ on the same examples, and on which.

        Args:
            a, b: A trial, or a trial and a step. Default: the step of its last table.
            key: The logged table, whose rows are paired by id. Rows with one id are averaged first.
            column: The table's column with each example's score.
            cluster: A column that related examples share, such as their passage. Errors are then clustered by it.

        Raises:
            InvalidValueError: The column holds text, or the tables are not of the same examples.
        """
        sides = [_with_step(a), _with_step(b)]
        with self.snapshot() as now:
            outcome = two_tables.compare(now.select().conn, sides, key, column, cluster, experiment)
        return ExampleComparison(outcome, self._differing_rows)

    def importance(
        self,
        metric: str,
        mode: str,
        *,
        scope: str | None = None,
        within: Names = None,
        max_step: int | None = None,
        unfinished: bool = False,
        ignore: Names = None,
        experiment: Names = None,
        where: Where = None,
        archived: bool = False,
    ) -> pd.DataFrame:
        """Return the config keys that the score depends on, the most important first. Needs the `importance` extra.

        Args:
            metric, mode, scope, max_step, unfinished, ignore, experiment, where, archived: As for `compare`.
            within: What names the task, whose own effect is removed.

        Raises:
            InvalidValueError: Under five trials count, or no key or score varies.
        """
        with self.snapshot() as now:
            selection = now.select(experiment, where, archived=archived)
            rule = rule_for(selection, metric, mode, scope, max_step)
            found = importance(selection, metric, rule, within, unfinished, ignore)
        _warn(found.warnings)
        frame = frames.frame(found.columns)
        frame.attrs.update(trials=found.trials, r2=found.r2, ignored=found.ignored)
        return frame

    def pareto(
        self,
        objectives: Mapping[str, str],
        *,
        scope: str | None = None,
        experiment: Names = None,
        where: Where = None,
        max_step: int | None = None,
        archived: bool = False,
    ) -> pd.DataFrame:
        """Return the trials that no other beats on all `objectives`, such as {"val/acc": "max", "latency": "min"}.

        `scope`, `max_step`, `experiment`, `where` and `archived` are as for `best`.
        """
        with self.snapshot() as now:
            return frames.frame(
                rankings.pareto(now.select(experiment, where, archived=archived), objectives, scope, max_step)
            )

    def diff(self, a: str | Trial | Best, b: str | Trial | Best, experiment: Names = None) -> pd.DataFrame:
        """Return how the trials `a` and `b` of an `experiment` differ: in config, status, last step and last values."""
        with self.snapshot() as now:
            return frames.of_diff(*now.diff(_named(a), _named(b), experiment))

    def find(self, config: Any, experiment: Names = None, *, where: Where = None) -> list[Trial]:
        """Return the trials that have exactly this `config`, or started with it.

        `experiment`, which need not exist yet, and `where` narrow the search.
        """
        with self.snapshot() as now:
            found = now.with_config(config, experiment, where)
            return list(load_trials(found).values()) if found.trial_ids else []

    def attempts(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """Return the `attempts` view, for the trials that `trial`, `experiment` and `where` choose."""
        return self._view("attempts", trial, experiment, where)

    def errors(
        self, trial: Names = None, experiment: Names = None, *, where: Where = None, group: bool = False
    ) -> pd.DataFrame:
        """Return the `errors` view, for the trials that `trial`, `experiment` and `where` choose.

        With `group`, return a row for each cause, divergence included, with the config values that its trials share.
        """
        if not group:
            return self._view("errors", trial, experiment, where)
        with self.snapshot() as now:
            return frames.of_causes(failures.causes(now.select(experiment, where, trial)))

    def messages(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """Return the `messages` view, for the trials that `trial`, `experiment` and `where` choose."""
        return self._view("messages", trial, experiment, where)

    def alerts(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """Return the alerts of the trials that `trial`, `experiment` and `where` choose, oldest first.

        They are those of the `alerts` view, and the stalls, rules and sweeps' ends that nobody has recorded yet.
        """
        with self.snapshot() as now:
            return frames.of_alerts(alert_listing.listed(now.select(experiment, where, trial)))

    def alert_rules(self, experiment: Names = None) -> pd.DataFrame:
        """Return the `experiment` and `condition` of each rule. One with no experiment holds for all."""
        with self.snapshot() as now:
            check_has_sweeps_and_alerts((selection := now.select(experiment)).conn)
            rules = [(id and selection.experiments[id], condition) for id, condition in alert_listing.rules(selection)]
        return frames.of_rows(["experiment", "condition"], rules)

    def add_alert_rule(self, when: str, experiment: Names = None) -> None:
        """Raise an alert, once, for each trial of an `experiment`, or of any, `when` it meets this SQL condition."""
        alerts.add_rule(self._open.writable, when, experiment)

    def remove_alert_rule(self, when: str, experiment: Names = None) -> None:
        """Remove the rule with the condition `when`, from an `experiment` or from all."""
        alerts.remove_rule(self._open.writable, when, experiment)

    def attachments(
        self, trial: Names = None, *, key: Names = None, experiment: Names = None, where: Where = None
    ) -> pd.DataFrame:
        """Return a row for each rich value under `key`, of the trials that `trial`, `experiment` and `where` choose."""
        frame = self._view("attachments", trial, experiment, where)
        wanted, known = as_names(key, "key"), list(frame["key"].unique())
        if unknown := [name for name in wanted if name not in known]:
            raise not_found("attachment key", unknown[0], known, "the chosen trials")
        return frame[frame["key"].isin(wanted)].reset_index(drop=True) if wanted else frame

    def table(
        self,
        key: str,
        trial: Names = None,
        step: int | str | None = None,
        *,
        experiment: Names = None,
        where: Where = None,
        columns: Names = None,
        order_by: Names = None,
        descending: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> pd.DataFrame:
        """Return the rows of a logged table, for the trials that `trial` and `experiment` choose.

        Args:
            key: The table's key, or a pattern such as "samples/*".
            step: A step, or "all". Default: each trial's last.
            where: Keep these rows. A name means a column of the table or, failing that, of `trials()`.
            columns: Keep only these columns of the table.
            order_by, descending: Sort by these columns, with empty cells last. Default: in logged order.
            limit, offset: Return at most `limit` rows, after skipping `offset`.

        Returns:
            `trial`, `step` and the table's columns; `experiment` too where they differ, and `key` for a pattern.
        """
        asked = Asked(key, step, where, columns, order_by, descending, limit, offset)
        with self.snapshot() as now:
            return frames.frame(RowListing(now.select(experiment, None, trial), asked).columns())

    def read_attachment(self, sha256: str) -> bytes:
        """Return the bytes that have this `sha256`. Raises `FileChangedError` if their file has changed or gone."""
        return self._open.attachment(sha256).read()

    def save_attachment(self, sha256: str, path: str | os.PathLike[str]) -> Path:
        """Write the bytes that have this `sha256` to `path`, in little memory, and return that path."""
        return self._open.attachment(sha256).save(path)

    @property
    def files_folder(self) -> Path:
        """Where the store keeps its files of over 32 MiB."""
        with self._open.readable.read() as conn:
            return folder_of(self._open.database.location, conn)

    def move_files(self, folder: str | os.PathLike[str]) -> int:
        """Move a PostgreSQL store's large files to `folder`, where later ones go too. Return how many moved."""
        with self._open.writable.translating():
            return large_files.move(self._open.database, folder)

    def system(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """Return the `system` view, for the trials that `trial`, `experiment` and `where` choose."""
        return self._view("system", trial, experiment, where)

    def console(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """Return the `console` view, for the trials that `trial`, `experiment` and `where` choose."""
        return self._view("console", trial, experiment, where)

    def status(
        self,
        experiment: Names = None,
        *,
        metrics: status.MetricColumns = None,
        max_rows: int | None = 20,
        fmt: str = "psql",
    ) -> str:
        """Return the counts by status, a table of trials and their errors, as text, for an `experiment` or for all.

        Args:
            metrics: The keys to show, or a dict of key to heading.
            max_rows: The most trials to show, shared fairly between statuses. None shows all.
            fmt: A format of the `tabulate` package.
        """
        with self.snapshot() as now:
            return status.stored_report(now.select(experiment), metrics, max_rows, fmt)

    def watch(
        self,
        metric: str | None = None,
        mode: str | None = None,
        *,
        scope: str | None = None,
        experiment: Names = None,
        interval: float = 2.0,
        once: bool = False,
        archived: bool = False,
    ) -> None:
        """Show the live status until Ctrl-C, every `interval` seconds. With `once`, or into a pipe, print one screen.

        `metric`, `mode`, `scope`, `experiment` and `archived` are as for `best`; the first two can be left out.
        """
        from resultstore.render.watch import Screen, watch

        watch(self.snapshot, Screen(metric, mode, scope, experiment, archived), interval, once)

    def plot(
        self,
        metric: str | Sequence[str],
        *,
        trial: Names = None,
        experiment: Names = None,
        where: Where = None,
        x: str | None = None,
        log: bool = False,
        smooth: float = 0.0,
        color: str | None = None,
        over: Names = None,
        band: str = "std",
        max_points: int | None = None,
        archived: bool = False,
        facet: str | None = None,
        labels: GivenLabels = None,
        unfinished: bool | None = None,
    ) -> "altair.LayerChart | altair.ConcatChart":
        """Return an Altair chart of the trials that `trial`, `experiment`, `where` and `archived` choose.

        Args:
            metric: A key, or a list of keys that get a panel each.
            x: "step", "time" or a key. Default: the key that an axis tag names, else the step.
            log: Put the metric on a log scale.
            smooth: The weight of an exponential moving average, from 0 to under 1.
            color: A config key to colour by.
            over: Draw each config's mean across these config keys.
            band: Around a mean: "std", "ci" or "range".
            max_points: Thin each line to this many points, keeping its spikes.
            facet: A config key, "tag/<key>" or "experiment", whose values get a panel each.
            labels: A dict that renames keys, values and trials, in the order to show them.
            unfinished: Whether running and failed trials count in a mean. Default: only while none has finished.

        Raises:
            NotFoundError: There is nothing to draw.
            MissingExtraError: The `plot` extra is not installed.
        """
        from resultstore.render.altair_chart import chart

        style = Style(x, log, smooth, color, over, band, max_points, facet, labels, unfinished)
        with self.snapshot() as now:
            return chart(*figures_of(now.select(experiment, where, trial, archived), metric, style))

    def report(
        self,
        path: str | os.PathLike[str] = "report.html",
        metric: str | None = None,
        mode: str | None = None,
        *,
        scope: str | None = None,
        experiment: Names = None,
        where: Where = None,
        max_step: int | None = None,
        over: Names = None,
        report: Names = None,
        report_at: str = "step",
        metrics: Names = None,
        title: str | None = None,
        unfinished: bool | None = None,
        archived: bool = False,
    ) -> Path:
        """Write one self-contained HTML page to `path`, which ends in .html, and return that path.

        Args:
            metric, mode: As for `best`. Default: by the trials' tags, else by the keys' names.
            scope, max_step, over, report, report_at, experiment, where, archived: As for `top`.
            metrics: The other keys to show. Default: all.
            title: The page's heading. Default: the experiments' names.
            unfinished: As for `plot`.
        """
        from resultstore.dashboard import page
        from resultstore.dashboard.ranked_trials import Question, RankedTrials
        from resultstore.dashboard.report import payload

        target = page.checked_path(path)
        asked = Question(metric, mode, scope, max_step, over, report, report_at, metrics, unfinished)
        with self.snapshot(masked=True) as now:
            data = payload(RankedTrials(now.select(experiment, where, archived=archived), asked))
        return page.write(target, data, title, self._open.permissions)

    def ui(
        self,
        port: int = 6060,
        *,
        host: str = "127.0.0.1",
        browser: bool = False,
        read_only: bool = False,
        allow_hosts: Sequence[str] = (),
        follow: Paths | None = None,
    ) -> "Dashboard":
        """Serve the dashboard in the background. The result has `url` and `stop()`, and shows itself in a notebook.

        Args:
            port, host: Where to listen. Port 0 takes a free one, and a port in use raises `InvalidValueError`.
            browser: Open the page.
            read_only: Refuse every change.
            allow_hosts: Other host names that the page may be reached under.
            follow: Paths of other tools' logs to keep importing.
        """
        from resultstore.dashboard.server import start

        return start(self._open, port, host, browser, read_only or self._open.union is not None, allow_hosts, follow)

    def saved_views(self) -> dict[str, str]:
        """Return the dashboard's saved states, by name."""
        with self.snapshot() as now:
            return now.saved_views()

    def save_view(self, name: str, state: str | None) -> None:
        """Save a `state` of the dashboard, which is its address after the `#`, under a `name`. None removes it."""
        edits.save_view(self._open.writable, name, state)

    def sql(self, query: str, params: usersql.Parameters = None) -> pd.DataFrame:
        """Return the rows of one read-only `query`, or raise `QueryError`. `params` fill in `:name` or `?`."""
        with self.snapshot() as now:
            return frames.of_rows(*now.sql(query, params))

    def add_trial(self, name: str, config: Any, experiment: str | None = None) -> None:
        """Register a `PENDING` trial with a `config` in an `experiment`, for `claim` or a logger of that `name`."""
        edits.add_trial(self._open.writable, self._experiment_or_default(experiment), name, config)

    def add_sweep(
        self,
        sweep: str | os.PathLike[str] | Mapping[str, Any],
        experiment: str | None = None,
        *,
        count: int | None = None,
    ) -> str:
        """Queue the configs of a `sweep` in W&B's format, as a file or a dict, and return its experiment's name.

        Args:
            experiment: Default: the sweep's `name`, else its file's stem. Configs that it has already are not added.
            count: The most trials that the sweep has in all. Default: its `run_cap`.
        """
        from resultstore.sweeps import planning
        from resultstore.sweeps.definition import parse_sweep, read_sweep

        defined = read_sweep(sweep) if isinstance(sweep, str | os.PathLike) else parse_sweep(sweep)
        if not (name := experiment or defined.name):
            raise InvalidValueError("The sweep has no `name`. Give it one, or pass `experiment`.")
        return planning.add(self._open.writable, defined, name, count).experiment

    def claim(
        self,
        experiment: str | None = None,
        *,
        where: Where = None,
        folder: str | os.PathLike[str] | None = None,
        tags: Mapping[str, Any] | None = None,
        system: float | bool = DEFAULT_SECONDS,
        console: bool | None = None,
        code: bool | None = None,
    ) -> SQLLogger | None:
        """Return an open logger on a waiting trial of an `experiment`, which no other worker gets; None if none waits.

        Its `config` is the trial's. Use it in a `with` block, which a trial that is stopped early leaves quietly.

        Args:
            where: Take only such trials.
            folder: The trial's `logdir` is the folder of its name in this one.
            tags, system, console, code: As for `SQLLogger`.
        """
        from resultstore.sweeps.queue import Queue

        queue = Queue(self._open, self._experiment_or_default(experiment), where)
        return queue.claim(folder, {"tags": tags, "system": system, "console": console, "code": code})

    def add_result(
        self, trial: str, result: Mapping[str, Any], step: int | None = None, experiment: Names = None
    ) -> None:
        """Add a late `result` to a `trial` of an `experiment`, at `step` or its last step.

        A value that the step has under the same key is replaced, and kept as superseded. Status and config stay.
        """
        edits.add_result(self._open.writable, trial, experiment, result, step)

    def tag(
        self,
        trial: Names = None,
        tags: Mapping[str, Any] | None = None,
        experiment: Names = None,
        *,
        where: Where = None,
    ) -> None:
        """Set `tags` on the trials that `trial`, `experiment` and `where` choose. A value is text; None removes it."""
        housekeeping.tag(self._open.writable, trial, experiment, where, tags)

    def note(self, trial: str, text: str | None, experiment: Names = None) -> None:
        """Set the tag `note` of a `trial` in an `experiment` to `text`. None or empty text removes it."""
        self.tag([trial], {"note": text or None}, experiment)

    def rename(self, trial: str, name: str, experiment: Names = None) -> None:
        """Give a `trial` of an `experiment`, running or not, a new `name`. One that is taken is refused."""
        housekeeping.rename(self._open.writable, trial, experiment, name)

    def rename_experiment(self, old: str, new: str) -> None:
        """Rename an experiment, and its two wide views, from `old` to `new`."""
        housekeeping.rename_experiment(self._open.writable, old, new)

    def move(self, trials: Names = None, to: str = "", experiment: Names = None, *, where: Where = None) -> int:
        """Move the `trials` that `experiment` and `where` choose into the experiment `to`. Return their number."""
        return housekeeping.move(self._open.writable, trials, experiment, where, to)

    def set_config(self, trial: str, changes: Any, experiment: Names = None) -> None:
        """Apply `changes` to the config of a `trial` in an `experiment`. `param_history` keeps the old values."""
        housekeeping.set_config(self._open.writable, trial, experiment, changes)

    def set_status(self, trial: str, status: str, experiment: Names = None) -> None:
        """Correct the `status` of a `trial` in an `experiment`. It holds until the trial trains again."""
        housekeeping.set_status(self._open.writable, trial, experiment, status)

    def archive(self, trials: Names = None, experiment: Names = None, *, where: Where = None) -> int:
        """Keep the `trials` that `experiment` and `where` choose out of picks and plots. Return their number."""
        return housekeeping.archive(self._open.writable, trials, experiment, where, True)

    def unarchive(self, trials: Names = None, experiment: Names = None, *, where: Where = None) -> int:
        """Undo `archive` for the `trials` that `experiment` and `where` choose. Return their number."""
        return housekeeping.archive(self._open.writable, trials, experiment, where, False)

    def import_logs(self, path: Paths, experiment: str | None = None) -> "ImportReport":
        """Make trials of the runs that other tools logged under `path`, and return a report of them.

        `experiment` names their experiment. Repeating an import adds only what is new.
        """
        from resultstore.importers.pipeline import import_logs

        return import_logs(self._open.writable, path, experiment)

    def export(
        self,
        destination: str | os.PathLike[str],
        *,
        what: str = "progress",
        format: str | None = None,
        trial: Names = None,
        experiment: Names = None,
        where: Where = None,
        metrics: Names = None,
        table: str | None = None,
        step: int | str | None = None,
    ) -> "ExportReport":
        """Write the trials that `trial`, `experiment` and `where` choose to `destination`, and return a report.

        Args:
            what: "progress", or "trials" for a row for each trial.
            format: csv, tsv, jsonl, json or parquet; or tensorboard or tune, for a folder. Default: by the suffix.
            metrics: Keep only these keys, or these columns of a table.
            table, step: Write this logged table's rows instead. `step` and `where` are then as for `Store.table`.
        """
        from resultstore.exporters.export import export

        with self.snapshot(masked=True) as now:
            asked = what, format, trial, experiment, where, metrics, table, step
            return export(now, self.path, self._open.permissions, destination, *asked)

    def create_views(self, experiment: Names = None) -> None:
        """Make the two wide views of an `experiment`, or of all, and any other view that is missing."""
        with self._open.writable.write(store_timeout()) as conn:
            problems = views.create_all(conn)
            for experiment_id in find_experiments(conn, experiment).experiments:
                problems += wide.refresh(conn, experiment_id)
        _warn(problems)

    def create_table_views(self, key: str) -> dict[str, str]:
        """Make the wide view of the logged table `key`, or of each that a pattern such as "samples/*" matches.

        Returns:
            Each view's name, by its table's key.
        """
        with self._open.writable.write(store_timeout()) as conn:
            if not has_format_0003(conn):
                raise StoreVersionError("This store has an older format, without rows. Run `resultstore upgrade`.")
            keys = matching_keys(find_experiments(conn, None), key)
        tables.backfill(self._open.database, store_timeout())
        with self._open.database.write(store_timeout()) as conn:
            problems = [problem for one in keys for problem in views.problems(table_views.refresh(conn, one))]
            names = table_views.named(conn)
        _warn(problems)
        return {one: names[one] for one in keys}

    def check(self) -> list[str]:
        """Return what is wrong with the store, or an empty list. Reads every result and every large file."""
        if self._open.union:
            found = (
                (one.location, integrity.problems(access.readable(one), one.location))
                for one in self._open.union.members
            )
            return [f"{location}: {problem}" for location, problems in found for problem in problems]
        return integrity.problems(self._open.readable, self._open.database.location)

    def redact(self) -> int:
        """Remove for good the secrets that an earlier release stored. Returns how many values were masked."""
        return redaction.redact(self._open.writable)

    def backup(self, destination: str | os.PathLike[str], experiment: Names = None, where: Where = None) -> Path:
        """Write a consistent copy to the new SQLite file `destination`, while jobs write, and return its path.

        With `experiment` or `where`, it holds only the chosen trials.
        """
        self._open.catch_up()
        source = merge.Source(self._open.readable, self._open.locations)
        if experiment is None and where is None:
            return backup.backup(source, destination)
        return backup.backup(source, destination, lambda conn: Snapshot(conn).select(experiment, where))

    def merge(self, *stores: "Store | StoreLocation | list[Store | StoreLocation]") -> merge.MergeReport:
        """Copy other `stores` in, which stay as they are, and return a report. Any order or repeat gives the same."""
        locations = merge_sources(stores)
        return merge.merge(self._open.writable, (merge.Source(access.source_at(one), [one]) for one in locations))

    def delete(self, trials: Names = None, experiment: Names = None, *, where: Where = None) -> int:
        """Delete for good the `trials` that `where` chooses, or a whole `experiment`. Return how many trials went."""
        return deletion.delete_trials(self._open.writable, trials, experiment, where)

    def snapshot(self, masked: bool = False) -> AbstractContextManager[Snapshot]:
        """For resultstore's own readers, and not a stable interface."""
        return self._open.snapshot(masked)

    def _differing_rows(self, outcome: two_tables.Outcome) -> Columns:
        with self.snapshot() as now:
            return two_tables.differing_rows(now.select().conn, outcome)

    def _view(self, view: str, trial: Names, experiment: Names, where: Where) -> pd.DataFrame:
        with self.snapshot() as now:
            return frames.of_view(view, *now.view(view, now.select(experiment, where, trial)))

    def _experiment_or_default(self, given: str | None) -> str:
        """The store's one experiment; else the one that a logger would use, given a logdir beside the file."""
        if given is not None or (given := os.environ.get("RESULTSTORE_EXPERIMENT")):
            return given
        with self.snapshot() as now:
            names = list(now.select().experiments.values())
        path = self.path
        if len(names) == 1:
            return names[0]
        beside = path and path.name == DEFAULT_FILE and path.parent != Path.cwd()
        return (path and beside and path.parent.name) or DEFAULT_EXPERIMENT


def merge_sources(stores: "Sequence[Store | StoreLocation | list[Store | StoreLocation]]") -> list[Location]:
    """Raises for one that is no store, before anything is merged."""
    locations: list[Location] = []
    for one in (one for item in stores for one in (item if isinstance(item, list) else [item])):
        locations += one._open.locations if isinstance(one, Store) else stores_at([one]) or ()
    for location in locations:
        access.open_existing(location).close()
    return locations


def _warn(messages: Sequence[str]) -> None:
    for message in messages:
        warn(message, 3)


def _named(trial: _Named) -> str | tuple[str, str]:
    if isinstance(trial, Best):
        return trial.experiment, trial.trial
    return (trial.experiment, trial.name) if isinstance(trial, Trial) else trial


def _with_step(given: Any) -> two_tables.Side:
    if isinstance(given, _Named) or not isinstance(given, tuple | list):
        return _named(given), None
    if len(given) != 2:
        raise InvalidValueError(f"Give a trial, or a trial and a step such as ('a', 200), not {given!r}.")
    return _named(given[0]), given[1]
