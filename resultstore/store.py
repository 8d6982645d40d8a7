"""`Store`: everything that can be asked of, or done to, a store."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from sqlalchemy import Engine

from resultstore.admin import (
    access,
    backup,
    deletion,
    edits,
    housekeeping,
    integrity,
    large_files,
    merge,
    redaction,
    union,
)
from resultstore.admin.open_store import OpenStore, Paths
from resultstore.core.attachments import reading_from
from resultstore.curves.figures import Style, figures_of
from resultstore.curves.labels import GivenLabels
from resultstore.dashboard import page
from resultstore.dashboard.ranked_trials import Findings, Question
from resultstore.dashboard.report import payload
from resultstore.db.database import store_timeout
from resultstore.db.location import DEFAULT_FILE, Location, StoreLocation, locate
from resultstore.errors import not_found, warn
from resultstore.ingest.background import recovery
from resultstore.query import failures, progress, usersql
from resultstore.query.filters import Where
from resultstore.query.overview import overview
from resultstore.query.selection import Names, as_names, find_experiments, find_metric
from resultstore.query.snapshot import Snapshot, streamed
from resultstore.query.trials import Trial, load_trials, name_columns, trial_columns, trial_names
from resultstore.render import frames, status
from resultstore.render.paper.comparison import Comparison
from resultstore.scoring import rankings, scores
from resultstore.scoring.comparison.cells import gather
from resultstore.scoring.comparison.design import Design
from resultstore.scoring.importance import importance
from resultstore.scoring.scores import Best, Rule
from resultstore.storage import views, wide
from resultstore.storage.files_folder import folder_of

if TYPE_CHECKING:
    import altair

    from resultstore.dashboard.server import Dashboard
    from resultstore.exporters.export import ExportReport
    from resultstore.importers.pipeline import ImportReport


class Store:
    """An existing store: a file, a folder that holds `results.db`, or a URL.

    The default is `RESULTSTORE_URL`, else `results.db`. A list, or a folder with stores below it, is read as one.
    Each call reads one consistent snapshot, and holds no writer up.
    """

    def __init__(self, location: StoreLocation | Sequence[StoreLocation] | None = None) -> None:
        self._open = OpenStore(location)

    @classmethod
    def create(cls, location: StoreLocation | None = None) -> "Store":
        """Create a store, or open the one that is there."""
        access.create(locate(location))
        return cls(location)

    @classmethod
    def upgrade(cls, location: StoreLocation | None) -> "Store":
        """Bring a store to this release's format, and open it. A SQLite file gets there with its next change."""
        access.upgrade(locate(location))
        return cls(location)

    @staticmethod
    def sync(location: StoreLocation | None) -> recovery.SyncReport:
        """Bring in every journal, creating the store if need be. Safe to repeat, and while jobs write."""
        return access.sync(locate(location))

    @classmethod
    def import_into(cls, location: StoreLocation | None, path: Paths, experiment: str | None = None) -> "ImportReport":
        """`import_logs`, creating the store if there is something to import."""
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
        self._open.readable.close()
        self._open.database.close()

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
        """The `experiments` view."""
        with self.snapshot() as now:
            return frames.of_view("experiments", *now.sql("SELECT * FROM experiments"))

    def trials(self, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """One row per trial: status, times, `config/<key>`, `tag/<key>` and each metric's last value."""
        with self.snapshot() as now:
            return frames.frame(trial_columns(now.select(experiment, where)))

    def trial(self, name: str, experiment: Names = None) -> Trial:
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
    ) -> pd.DataFrame:
        """One row per result, trial after trial, in logged order.

        `metrics` keeps those keys and the rows that have one. `max_points` thins each trial to at most
        that many rows, keeping its ends and its spikes.
        """
        with self.snapshot() as now:
            selection = now.select(experiment, where, trial)
            named, series = trial_names(selection), progress.progress(selection, metrics, superseded, max_points)
        return frames.of_series(series, name_columns(selection, named.values()), list(named), superseded)

    def results(self, trial: str, experiment: Names = None) -> Iterator[dict[str, Any]]:
        """The flattened dicts exactly as they were logged, streamed."""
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
        scope: str = "last",
        experiment: Names = None,
        where: Where = None,
        max_step: int | None = None,
        archived: bool = False,
    ) -> Best:
        """The trial with the lowest or highest score. `scope` is "last", "best", "avg" or "last-N-avg"."""
        rule = Rule.of(mode, scope, max_step)
        with self.snapshot() as now:
            return scores.best(now.select(experiment, where, archived=archived), metric, rule)

    def top(
        self,
        metric: str,
        mode: str,
        n: int | None = 10,
        *,
        scope: str = "last",
        experiment: Names = None,
        where: Where = None,
        max_step: int | None = None,
        over: Names = None,
        report: Names = None,
        report_at: str = "step",
        archived: bool = False,
    ) -> pd.DataFrame:
        """The ranking of `best`, with the config keys that vary.

        `over` ranks configs by their mean across those config keys, such as "seed". `report` adds other
        metrics as they were at the step that gave each score or, with `report_at="last"`, their last values.
        """
        rule = Rule.of(mode, scope, max_step)
        with self.snapshot() as now:
            found, ranked = rankings.top(
                now.select(experiment, where, archived=archived), metric, rule, n, over, report, report_at
            )
        frame = frames.frame(found)
        frame.attrs["ranked"] = ranked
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
        scope: str = "last",
        max_step: int | None = None,
        normalize: Mapping[Any, tuple[float, float]] | None = None,
        paired: bool = False,
        unfinished: bool = False,
        ignore: Names = None,
        experiment: Names = None,
        where: Where = None,
        archived: bool = False,
    ) -> Comparison:
        """Which method is better: a paper's table, its tests and its figures.

        `by` names the method and `across` the task, each as a config key, "tag/<key>" or "experiment". `over` names
        the seed. `select`, such as ("val/acc", "max"), picks each trial's step and each cell's config.
        """
        design = Design(metric, mode, by, across, over, select, scope, max_step, normalize, paired, unfinished, ignore)
        with self.snapshot() as now:
            study = gather(now.select(experiment, where, archived=archived), design)
        for message in study.warnings:
            warn(message)
        return Comparison(study, self.snapshot)

    def importance(
        self,
        metric: str,
        mode: str,
        *,
        scope: str = "last",
        within: Names = None,
        max_step: int | None = None,
        unfinished: bool = False,
        ignore: Names = None,
        experiment: Names = None,
        where: Where = None,
        archived: bool = False,
    ) -> pd.DataFrame:
        """The config keys that the score depends on, the most important first. Needs the `importance` extra.

        `within` names the task, whose own effect is removed.
        """
        rule = Rule.of(mode, scope, max_step)
        with self.snapshot() as now:
            selection = now.select(experiment, where, archived=archived)
            found = importance(selection, metric, rule, within, unfinished, ignore)
        for message in found.warnings:
            warn(message)
        frame = frames.frame(found.columns)
        frame.attrs.update(trials=found.trials, r2=found.r2, ignored=found.ignored)
        return frame

    def pareto(
        self,
        objectives: Mapping[str, str],
        *,
        scope: str = "last",
        experiment: Names = None,
        where: Where = None,
        max_step: int | None = None,
        archived: bool = False,
    ) -> pd.DataFrame:
        """The trials that no other beats on all of `objectives`, such as {"val/acc": "max", "latency": "min"}."""
        with self.snapshot() as now:
            return frames.frame(
                rankings.pareto(now.select(experiment, where, archived=archived), objectives, scope, max_step)
            )

    def diff(self, a: str | Trial | Best, b: str | Trial | Best, experiment: Names = None) -> pd.DataFrame:
        """The config keys in which two trials differ, then their statuses, last steps and last values."""
        with self.snapshot() as now:
            return frames.of_diff(*now.diff(_named(a), _named(b), experiment))

    def find(self, config: Any, experiment: Names = None, *, where: Where = None) -> list[Trial]:
        """The trials that have exactly this config, or started with it. An experiment need not exist yet."""
        with self.snapshot() as now:
            found = now.with_config(config, experiment, where)
            return list(load_trials(found).values()) if found.trial_ids else []

    def attempts(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """The `attempts` view."""
        return self._view("attempts", trial, experiment, where)

    def errors(
        self, trial: Names = None, experiment: Names = None, *, where: Where = None, group: bool = False
    ) -> pd.DataFrame:
        """The `errors` view or, with `group`, one row per cause, with the config values that its trials share."""
        if not group:
            return self._view("errors", trial, experiment, where)
        with self.snapshot() as now:
            found = failures.causes(now.select(experiment, where, trial))
        return frames.of_rows(failures.Cause._fields, found).rename(columns={"failures": "count"})

    def messages(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """The `messages` view."""
        return self._view("messages", trial, experiment, where)

    def attachments(
        self, trial: Names = None, *, key: Names = None, experiment: Names = None, where: Where = None
    ) -> pd.DataFrame:
        """The `attachments` view: one row per image, histogram, file or other rich value."""
        frame = self._view("attachments", trial, experiment, where)
        wanted, known = as_names(key, "key"), list(frame["key"].unique())
        if unknown := [name for name in wanted if name not in known]:
            raise not_found("attachment key", unknown[0], known, "the chosen trials")
        return frame[frame["key"].isin(wanted)].reset_index(drop=True) if wanted else frame

    def read_attachment(self, sha256: str) -> bytes:
        """The bytes of an attachment."""
        return self._open.attachment(sha256).read()

    def save_attachment(self, sha256: str, path: str | os.PathLike[str]) -> Path:
        """Write the bytes of an attachment to a file, in little memory whatever their size."""
        return self._open.attachment(sha256).save(path)

    @property
    def files_folder(self) -> Path:
        """Where the store keeps its files of over 32 MiB."""
        with self._open.readable.read() as conn:
            return folder_of(self._open.database.location, conn)

    def move_files(self, folder: str | os.PathLike[str]) -> int:
        """Name the folder for a PostgreSQL store's large files, and move them there. Returns how many moved."""
        with self._open.writable.translating():
            return large_files.move(self._open.database, folder)

    def system(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """The `system` view."""
        return self._view("system", trial, experiment, where)

    def console(self, trial: Names = None, experiment: Names = None, *, where: Where = None) -> pd.DataFrame:
        """The `console` view."""
        return self._view("console", trial, experiment, where)

    def status(
        self,
        experiment: Names = None,
        *,
        metrics: status.MetricColumns = None,
        max_rows: int | None = 20,
        fmt: str = "psql",
    ) -> str:
        """Counts by status, a fairly truncated table of trials, and their errors."""
        with self.snapshot() as now:
            selection = now.select(experiment)
            if metrics is not None:
                named = metrics if isinstance(metrics, Mapping) else {key: key for key in as_names(metrics, "metric")}
                metrics = {find_metric(selection, key).name: heading for key, heading in named.items()}
            shown = overview(selection, max_rows, max_rows)
        progress = status.stored_progress_str(shown, metrics, fmt) or "Number of trials: 0"
        return status.status_report(progress, status.stored_errors_str(shown, fmt), fmt)

    def watch(
        self,
        metric: str | None = None,
        mode: str | None = None,
        *,
        scope: str = "last",
        experiment: Names = None,
        interval: float = 2.0,
        once: bool = False,
        archived: bool = False,
    ) -> None:
        """Show the live status until Ctrl-C. With `once`, or into a pipe, print one screen."""
        from resultstore.render.watch import Screen, watch

        watch(self.snapshot, Screen(metric, mode, scope, experiment, archived), interval, once)

    def plot(
        self,
        metric: str | Sequence[str],
        *,
        trial: Names = None,
        experiment: Names = None,
        where: Where = None,
        x: str = "step",
        log: bool = False,
        smooth: float = 0.0,
        color: str | None = None,
        over: Names = None,
        band: str = "std",
        max_points: int | None = None,
        archived: bool = False,
        facet: str | None = None,
        labels: GivenLabels = None,
    ) -> "altair.LayerChart | altair.ConcatChart":
        """A metric's curves by "step", "time" or another key. Needs the `plot` extra.

        `color` is a config key. `over` draws each config's mean across those config keys, in a `band` of
        "std", "ci" or "range". Long curves are thinned to `max_points`, keeping their spikes.
        Each metric, and each value of `facet`, gets a panel. `labels` renames and orders what is shown.
        """
        from resultstore.render.altair_chart import chart

        style = Style(x, log, smooth, color, over, band, max_points, facet, labels)
        with self.snapshot() as now:
            return chart(*figures_of(now.select(experiment, where, trial, archived), metric, style))

    def report(
        self,
        path: str | os.PathLike[str] = "report.html",
        metric: str | None = None,
        mode: str | None = None,
        *,
        scope: str = "last",
        experiment: Names = None,
        where: Where = None,
        max_step: int | None = None,
        over: Names = None,
        report: Names = None,
        report_at: str = "step",
        metrics: Names = None,
        title: str | None = None,
        archived: bool = False,
    ) -> Path:
        """Write one self-contained HTML page, ranked as by `top`. `metrics` limits the other keys that it shows."""
        target = page.checked_path(path)
        asked = Question(metric, mode, scope, max_step, over, report, report_at, metrics)
        with self.snapshot(masked=True) as now:
            data = payload(Findings(now.select(experiment, where, archived=archived), asked))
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
        """Serve the dashboard in the background. The handle has `url` and `stop()`, and shows itself in a notebook."""
        from resultstore.dashboard.server import start

        return start(self._open, port, host, browser, read_only or self._open.union is not None, allow_hosts, follow)

    def saved_views(self) -> dict[str, str]:
        """The dashboard's saved states, by name."""
        with self.snapshot() as now:
            return now.saved_views()

    def save_view(self, name: str, state: str | None) -> None:
        """Save a state of the dashboard. None removes it."""
        edits.save_view(self._open.writable, name, state)

    def sql(self, query: str, params: usersql.Parameters = None) -> pd.DataFrame:
        """Run one read-only statement. `params` is a dict for `:name`, or a list for `?`."""
        with self.snapshot() as now:
            return frames.of_rows(*now.sql(query, params))

    def add_trial(self, name: str, config: Any, experiment: str | None = None) -> None:
        """Register a `PENDING` trial, which a logger of that name then runs."""
        if experiment is None:
            experiment = os.environ.get("RESULTSTORE_EXPERIMENT") or self._default_experiment()
        edits.add_trial(self._open.writable, experiment, name, config)

    def add_result(
        self, trial: str, result: Mapping[str, Any], step: int | None = None, experiment: Names = None
    ) -> None:
        """Add a late result, at the trial's last step unless told. Status and config stay."""
        edits.add_result(self._open.writable, trial, experiment, result, step)

    def tag(
        self,
        trial: Names = None,
        tags: Mapping[str, Any] | None = None,
        experiment: Names = None,
        *,
        where: Where = None,
    ) -> None:
        """Set free-text tags on the chosen trials. None removes one."""
        housekeeping.tag(self._open.writable, trial, experiment, where, tags)

    def note(self, trial: str, text: str | None, experiment: Names = None) -> None:
        """Set the tag `note`. None or empty text removes it."""
        self.tag([trial], {"note": text or None}, experiment)

    def rename(self, trial: str, name: str, experiment: Names = None) -> None:
        """Rename a trial, which may be running. A name that is taken is refused."""
        housekeeping.rename(self._open.writable, trial, experiment, name)

    def rename_experiment(self, old: str, new: str) -> None:
        """Rename an experiment, and its two wide views."""
        housekeeping.rename_experiment(self._open.writable, old, new)

    def move(self, trials: Names = None, to: str = "", experiment: Names = None, *, where: Where = None) -> int:
        """Move the chosen trials to another experiment, which is made if need be. Returns how many they are."""
        return housekeeping.move(self._open.writable, trials, experiment, where, to)

    def set_config(self, trial: str, changes: Any, experiment: Names = None) -> None:
        """Correct config values. Status and results stay, and `param_history` keeps the old values."""
        housekeeping.set_config(self._open.writable, trial, experiment, changes)

    def archive(self, trials: Names = None, experiment: Names = None, *, where: Where = None) -> int:
        """Keep the chosen trials out of picks, rankings and plots. Returns how many they are."""
        return housekeeping.archive(self._open.writable, trials, experiment, where, True)

    def unarchive(self, trials: Names = None, experiment: Names = None, *, where: Where = None) -> int:
        return housekeeping.archive(self._open.writable, trials, experiment, where, False)

    def import_logs(self, path: Paths, experiment: str | None = None) -> "ImportReport":
        """Make trials of the runs that other tools logged under a path. Repeating it adds only what is new."""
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
    ) -> "ExportReport":
        """Write "progress" or "trials" as csv, tsv, jsonl, json or parquet, or results as a tensorboard or tune folder.

        The format's default is the destination's suffix.
        """
        from resultstore.exporters.export import export

        with self.snapshot(masked=True) as now:
            return export(
                now, self.path, self._open.permissions, destination, what, format, trial, experiment, where, metrics
            )

    def create_views(self, experiment: Names = None) -> None:
        """Make the two wide views of an experiment, or of all, and any other view that is missing."""
        with self._open.writable.write(store_timeout()) as conn:
            problems = views.create_all(conn)
            for experiment_id in find_experiments(conn, experiment).experiments:
                problems += wide.refresh(conn, experiment_id)
        for problem in problems:
            warn(problem)

    def check(self) -> list[str]:
        """What is wrong with the store: nothing, if the list is empty. Reads every result and every large file."""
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
        """Write a consistent copy, or the chosen trials, to a new SQLite file, while others go on writing."""
        self._open.catch_up()
        source = merge.Source(self._open.readable, self._open.locations)
        if experiment is None and where is None:
            return backup.backup(source, destination)
        return backup.backup(source, destination, lambda conn: Snapshot(conn).select(experiment, where))

    def merge(self, *stores: "Store | StoreLocation | list[Store | StoreLocation]") -> merge.MergeReport:
        """Copy other stores in, whole, and leave them as they are. Repeating it, or another order, gives the same."""
        locations = merge_sources(stores)
        return merge.merge(self._open.writable, (merge.Source(access.source_at(one), [one]) for one in locations))

    def delete(self, trials: Names = None, experiment: Names = None, *, where: Where = None) -> int:
        """Delete the chosen trials or, given only an experiment, that, for good. Returns how many trials went."""
        return deletion.delete_trials(self._open.writable, trials, experiment, where)

    def snapshot(self, masked: bool = False) -> AbstractContextManager[Snapshot]:
        """For resultstore's own readers, and not a stable interface."""
        return self._open.snapshot(masked)

    def _view(self, view: str, trial: Names, experiment: Names, where: Where) -> pd.DataFrame:
        with self.snapshot() as now:
            return frames.of_view(view, *now.view(view, now.select(experiment, where, trial)))

    def _default_experiment(self) -> str:
        """The store's one experiment; else the one that a logger would use, given a logdir beside the file."""
        with self.snapshot() as now:
            names = list(now.select().experiments.values())
        path = self.path
        if len(names) == 1:
            return names[0]
        beside = path and path.name == DEFAULT_FILE and path.parent != Path.cwd()
        return (path and beside and path.parent.name) or "default"


def merge_sources(stores: "Sequence[Store | StoreLocation | list[Store | StoreLocation]]") -> list[Location]:
    """Raises for one that is no store, before anything is merged."""
    locations: list[Location] = []
    for one in (one for item in stores for one in (item if isinstance(item, list) else [item])):
        locations += one._open.locations if isinstance(one, Store) else union.stores_at([one]) or ()
    for location in locations:
        access.open_existing(location).close()
    return locations


def _named(trial: str | Trial | Best) -> str | tuple[str, str]:
    if isinstance(trial, Best):
        return trial.experiment, trial.trial
    return (trial.experiment, trial.name) if isinstance(trial, Trial) else trial
