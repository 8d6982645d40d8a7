"""`wandb.Run`: one attempt at a trial, with W&B's way of counting steps."""

import copy
import fnmatch
import glob as globbing
import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace, TracebackType
from typing import IO, Any

from resultstore.core import redirection, values
from resultstore.core.masking import masked_config
from resultstore.core.statuses import CRASHED, ERROR, RUNNING, TERMINATED
from resultstore.errors import LoggerClosedError, NotFoundError, StoreUnavailableError
from resultstore.importers.formats.wandb.values import definition_tags, status_of
from resultstore.integrations import _exits
from resultstore.integrations._configs import storable
from resultstore.integrations.wandb import alerts, files, modules, opening, syncing, watching
from resultstore.integrations.wandb.attaching import SharedSteps
from resultstore.integrations.wandb.data_types import converted
from resultstore.integrations.wandb.definitions import Definitions
from resultstore.integrations.wandb.errors import UsageError, unavailable, warn_once
from resultstore.integrations.wandb.files import Artifact, SavedFiles
from resultstore.integrations.wandb.increments import Increments
from resultstore.integrations.wandb.mappings import Config, Summary, merge_into
from resultstore.integrations.wandb.opening import Settings
from resultstore.integrations.wandb.resuming import UnfinishedRuns, conflicts, look_up
from resultstore.journal import events
from resultstore.loggers.provenance import rank
from resultstore.loggers.sql import SQLLogger, add_final
from resultstore.storage.names import CODE_PREFIX, SUMMARY_PREFIX

_GOALS = {"minimize": "min", "maximize": "max", "min": "min", "max": "max"}
_FLUSH_SECONDS = 1.0
_SOURCE_NAMES = ("*.py", "requirements.txt", "Dockerfile*")
_step_lock = threading.RLock()  # Not a run's own, which could not be pickled.


class Run:
    """Made by `wandb.init`. A copy in another process logs to the same trial, and counts its own steps from there."""

    url = project_url = sweep_url = None
    offline = False
    on_log: Callable[[Mapping[str, Any], int], Mapping[str, Any]] | None = None
    _shared: SharedSteps | None = None
    _is_config_lent = False

    def __init__(self, settings: Settings, config: dict[str, Any], on_finish: Callable[["Run"], object]) -> None:
        self.settings = self._settings = settings
        self.disabled = settings.mode == "disabled"
        self.project: str = settings.project
        self.entity, self.group, self.job_type = settings.entity or "", settings.run_group, settings.run_job_type
        self.pid, self.start_time = os.getpid(), time.time()
        self._notes, self._tags = settings.run_notes, settings.run_tags
        self._on_finish, self._finished = on_finish, False
        self._last: dict[str, Any] = {}
        self._definitions = Definitions()
        self.sweep_id: str | None = settings.sweep_id
        self._alerted: dict[str, float] = {}
        self._hooks: dict[int, list[Any]] = {}
        self._given = dict(config)  # The part of the config that this launch has given.
        self.config = Config({}, self._configure, self._before_config, self._note_lending, settings.sweep_config)
        self.summary = Summary(self._last, self._summarize, self._definitions.summary_of)
        self._begin(opening.ResumePoint() if self.disabled else opening.earlier_run(settings, config))

    def _begin(self, earlier: opening.ResumePoint) -> None:
        settings, found, cut = self.settings, earlier.found, earlier.cut
        self.id: str = settings.run_id or opening.generate_id()
        is_requeued = settings.resume == "must" or earlier.is_guess or os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
        self.resumed = bool(found or (is_requeued and not earlier.is_sure))
        self._increments = Increments(self.resumed)
        self._name: str = settings.run_name or (found.trial.name if found else settings.claimed_trial or self.id)
        if settings.fork_from and not found:
            cut = opening.parse_run_and_step(settings.fork_from, "fork_from")[1]
        # The step that a call without one goes to, and the highest that has a result.
        self._latest: int | None = (found and found.highest_step) if cut is None else cut
        self.step = self.starting_step = 0 if self._latest is None else self._latest + 1
        # While set, the store settles the steps: this one follows the highest that it turns out to have.
        self._counts_from = None if earlier.is_sure or cut is not None else self.step
        self._may_go_back = self.resumed  # Until it has been given a step.
        self._guess = found.trial if found and earlier.is_guess else None  # Until something is logged.
        self._knows_config = earlier.is_sure
        self._last.clear()
        self._last |= found.trial.last_result if found else {}
        for key in [key for key in self._last if key.startswith(SUMMARY_PREFIX)]:
            self._last[key.removeprefix(SUMMARY_PREFIX)] = self._last.pop(key)
        self._resumed_with = dict(self._last)
        self._definitions.take(found)
        self._folder: str | None = None
        self._saved: SavedFiles | None = None
        self._logger: opening.RunLogger | None = None
        self.config._start_with(found.trial.config if found else {}, self._given)
        if self.disabled:
            return
        named = {"group": self.group, "job_type": self.job_type, "notes": self._notes, "fork_from": settings.fork_from}
        tags = dict.fromkeys(self._tags, "") | {key: text for key, text in named.items() if text}
        try:
            self._logger = opening.open_logger(settings, storable(self.config.as_dict()), earlier, tags)
        except NotFoundError as error:
            raise UsageError(str(error)) from None
        if settings.resume == "auto":
            UnfinishedRuns(settings.root_dir).add(self.id, self.project, settings.run_name, self._given)
        recorder = self._logger.recorder
        recorder.before_end.append(self.config._store_changes_in_place)
        _exits.follow(recorder)
        _exits.at_job_end(lambda error: self.__exit__(None, error, None))
        modules.watch_for_real_client(recorder)
        is_primary = settings.mode == "shared" and settings.x_primary is not False
        # A worker that was first to open the trial has given it this name, or the sweep that planned it.
        provisional = self.id if is_primary else None if rank() else settings.claimed_trial
        if settings.run_name and self._logger.trial == provisional:
            self.name = settings.run_name
        if settings.save_code and os.path.isfile(script := os.path.abspath(sys.argv[0])):
            self._files().store(files.named([script], os.path.dirname(script), CODE_PREFIX))
        if settings.code_dir:
            self.log_code(settings.code_dir)
        self._hear_writers()

    def log(
        self,
        data: Mapping[str, Any] | None = None,
        step: int | None = None,
        commit: bool | None = None,
        sync: object = None,
    ) -> None:
        """Calls at one step read back as one result. Each outlives the process once it has returned."""
        numbers = None if data is None else values.flat_numbers(data)
        data = numbers or ({} if data is None else converted(values.checked_result(data), leave_incremental=True))
        if self._is_config_lent:
            self._is_config_lent = False
            self.config._store_changes_in_place()
        with _step_lock:
            if self._shared:
                self._meet()
            is_open, is_counted = True, step is None
            if step is None:
                step, commit = self.step, commit is not False
            elif (step := values.checked_step(step)) >= self.step:
                self.step, self._counts_from = step, None
            elif self._may_go_back and data:  # To its checkpoint.
                self.step, self._counts_from, self._latest = step, None, None
            else:
                is_open = commit = False
            self._may_go_back &= is_counted or not data
            if commit:
                self.step += 1
            if data is not numbers:
                data = self._increments.new_rows(data, step, is_open)
        if self._definitions.has_axes and is_open:
            data = self._definitions.with_axes(data, self._last, data is numbers)
        given, data = data, self.on_log(data, step) if self.on_log else data
        if numbers and data is numbers and self._logger and (self._counts_from is None or not is_open):
            self._logger.add_checked(numbers, step, is_open, is_counted)  # They need no second look.
        elif data and is_counted:
            self._add_counted(data, step)
        elif data and self._logger:
            self._logger.add_to_step(data, step, overwrite=is_open)
        if given:
            self._remember(given, step, given is numbers)
        if self._shared:
            self._meet()

    def logged(self) -> tuple[dict[str, Any], int | None]:
        """The latest values of this launch, and its latest step."""
        earlier = self._resumed_with
        return {key: one for key, one in self._last.items() if earlier.get(key) is not one}, self._latest

    def take_logdir(self, folder: Path) -> None:
        """A writer's, so that an import of its event files knows that the store has them."""
        if self._logger and not (self._folder or self._finished):
            self._logger.recorder.log(events.Described(events.now(), logdir=str(folder)))

    def add(self, data: Mapping[str, Any], step: int, at: float | None) -> None:
        """A writer's values, which need no converting, and leave the count of steps as it is."""
        if self._logger:
            self._logger.add_to_step(data, step, at=at)
        self._remember(data, step)

    def add_final(self, scores: Mapping[str, Any], step: int | None) -> None:
        """The scores of a writer's `add_hparams`."""
        if self._logger:
            add_final(self._logger, scores, step)
        self._remember(scores, step or 0)

    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        goal: str | None = None,
        overwrite: bool | None = None,
    ) -> SimpleNamespace:
        """Sets the x axis, the direction and the summary of a key, or of keys such as `val/*`."""
        axis, goal = getattr(step_metric, "name", step_metric), _GOALS.get((goal or "").lower())
        asked = {word.strip().lower() for word in (summary or "").split(",")} - {""}
        self._definitions.define(name, None if step_sync is False else axis, asked, bool(overwrite))
        self._tag(definition_tags(name, axis, goal, asked))
        if asked and self._definitions.lack_statistics(values.flatten(self.logged()[0])):
            self._read_statistics()
        return SimpleNamespace(name=name, step_metric=axis, step_sync=step_sync, summary=summary, hidden=hidden)

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        status = status_of(exit_code or 0)
        if status == ERROR and self._logger and not (self._finished or self._logger.recorder.is_preempted):
            self._logger.on_error(sys.exc_info()[1] or f"The run ended with exit code {exit_code}.")
        self._end(status)

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = values.checked_name(name, "run")
        if self._logger:
            self._logger.recorder.log(events.Edited(events.now(), events.NAME, self._name))

    @property
    def notes(self) -> str | None:
        return self._notes or None

    @notes.setter
    def notes(self, notes: str | None) -> None:
        self._notes = notes
        self._tag({"notes": notes or None})

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self._tags)

    @tags.setter
    def tags(self, tags: Any) -> None:
        removed, self._tags = dict.fromkeys(self._tags), tuple(dict.fromkeys(map(str, tags)))
        self._tag(removed | dict.fromkeys(self._tags, ""))

    @property
    def path(self) -> str:
        return "/".join(filter(None, (self.entity, self.project, self.id)))

    @property
    def dir(self) -> str:
        """Made when it is first asked for. The files in it are saved when the run ends."""
        if self._folder is None and self._logger:
            folder = Path(self.settings.root_dir, "wandb", f"resultstore-{self.id.replace(os.sep, '-')}", "files")
            folder.mkdir(parents=True, exist_ok=True)
            self._folder = str(folder)
            if not self._finished:
                self._logger.recorder.log(events.Described(events.now(), logdir=self._folder))
                self._files().save(os.path.join(globbing.escape(self._folder), "**"), self._folder, "end")
        self._folder = self._folder or tempfile.mkdtemp()
        return self._folder

    def save(self, glob_str: Any = None, base_path: Any = None, policy: str = "live", glob: bool = True) -> list[str]:
        if policy not in ("live", "now", "end"):
            raise UsageError(f"policy must be 'live', 'now' or 'end', not {policy!r}.")
        if glob_str is None or not self._logger:
            return []
        pattern = os.path.abspath(given := os.fsdecode(glob_str))
        is_inside = not os.path.isabs(given) and not given.startswith(os.pardir)
        base = base_path or (os.curdir if is_inside else None)
        if self._folder and Path(pattern).is_relative_to(self._folder):
            base = self._folder
        return self._files().save(pattern if glob else globbing.escape(pattern), base and os.path.abspath(base), policy)

    def restore(
        self, name: str, run_path: str | None = None, replace: bool = False, root: str | None = None
    ) -> IO[str] | None:
        if not self._logger:
            return None
        self._logger.flush()
        # W&B gives each attempt a new folder, and ours may hold what an earlier one restored.
        return opening.restore_file(self.settings, run_path or self.path, name, replace, root or self.dir, not root)

    def log_code(self, root: Any = ".", name: object = None, include_fn: Any = None, exclude_fn: Any = None) -> None:
        def passes(test: Any, path: str) -> Any:
            return test(path, root) if test.__code__.co_argcount > 1 else test(path)

        def is_wanted(path: str) -> bool:
            is_source = any(fnmatch.fnmatch(os.path.basename(path), pattern) for pattern in _SOURCE_NAMES)
            return (passes(include_fn, path) if include_fn else is_source) and not (
                exclude_fn and passes(exclude_fn, path)
            )

        if self._logger:
            root = os.path.abspath(root)
            self._files().store(files.named(filter(is_wanted, files.source_files(root)), root, CODE_PREFIX))

    def log_artifact(
        self,
        artifact_or_path: Any,
        name: str | None = None,
        type: str | None = None,
        aliases: Any = None,
        tags: Any = None,
    ) -> Artifact:
        """Its files belong to the latest step, so `best.result` has those that were logged after it."""
        artifact = artifact_or_path
        if not isinstance(artifact, Artifact):
            artifact = Artifact(name or Path(artifact_or_path).name, type or "unspecified")
            (artifact.add_dir if os.path.isdir(artifact_or_path) else artifact.add_file)(artifact_or_path)
        artifact.aliases = [aliases] if isinstance(aliases, str) else list(aliases or ())
        self._meet()
        step, start = self._latest, self._counts_from
        if start is not None:
            step = -1 if step is None else step - start
        for key, attachment in artifact.attachments() if self._logger else ():
            self._open().recorder.log(events.Attached(events.now(), key, attachment, step, relative=start is not None))
        return artifact

    def log_model(self, path: Any, name: str | None = None, aliases: Any = None) -> Artifact:
        return self.log_artifact(path, name, "model", aliases)

    def link_model(
        self, path: Any, registered_model_name: str, name: str | None = None, aliases: Any = None
    ) -> Artifact:
        self.link_artifact()
        return self.log_model(path, name or registered_model_name, aliases)

    def link_artifact(self, *arguments: object, **options: object) -> None:
        warn_once("There is no registry to link an artifact to. It stays with the trial that logged it.")

    def use_artifact(self, artifact_or_name: Any, *arguments: Any, **options: Any) -> Artifact:
        if not isinstance(artifact_or_name, Artifact):
            unavailable("use_artifact", files.FETCH_INSTEAD)()
        return self.log_artifact(artifact_or_name)

    use_model = unavailable("use_model", files.FETCH_INSTEAD)

    def watch(
        self,
        models: Any,
        criterion: object = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> None:
        if log_graph:
            warn_once("watch keeps histograms, and not the model's graph.")
        first = len(self._hooks) if idx is None else idx
        for number, model in enumerate(models if isinstance(models, list | tuple) else [models], first):
            self.unwatch(model)
            handles = watching.hooks(model, log, log_freq, f"graph_{number}" if number else "", self._log_watched)
            self._hooks[id(model)] = list(handles) if self._logger else []

    def unwatch(self, models: Any = None) -> None:
        chosen = self._hooks if models is None else map(id, models if isinstance(models, list | tuple) else [models])
        for key in list(chosen):
            for handle in self._hooks.pop(key, ()):
                handle.remove()

    def sync_tensorboard(self) -> None:
        vars(self.settings)["sync_tensorboard"] = True
        self._hear_writers()

    def alert(self, title: str, text: str, level: Any = None, wait_duration: object = None) -> None:
        if self._logger:
            alerts.alert(self._logger, self._alerted, title, text, level, wait_duration)

    def mark_preempting(self) -> None:
        if self._logger:
            self._logger.recorder.is_preempted = True

    def project_name(self) -> str:
        return self.project

    def get_url(self, *arguments: object, **options: object) -> None:
        """Like the other calls that only have meaning on W&B's servers, it does nothing."""

    get_project_url = get_sweep_url = pin_config_keys = display = _label = get_url

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        is_open = error and self._logger and not self._finished
        self._end(self._open().recorder.status_after(error) if is_open else TERMINATED)

    def __repr__(self) -> str:
        return f"<wandb.Run {self.name!r}: {self._logger or 'disabled'}>"

    def __deepcopy__(self, memo: object) -> "Run":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_hooks": {}, "_saved": None, "_guess": None, "on_log": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.config = Config(
            self.config.as_dict(), self._configure, None, self._note_lending, self.settings.sweep_config
        )
        self.summary = Summary(self._last, self._summarize, self._definitions.summary_of)

    @property
    def _attach_id(self) -> bytes:
        """What Lightning gives the processes that it spawns. It may end up in a checkpoint, so it holds no secret."""
        self._shared = self._shared or SharedSteps()
        self._meet()
        twin = copy.copy(self)
        twin.config = Config(masked_config(storable(self.config.as_dict())))
        twin._logger = self._logger and self._logger.without_secrets()
        twin.settings = twin._settings = Settings(**{**vars(self.settings), "api_key": None})
        twin._given, twin._last, twin._resumed_with, twin.summary = {}, {}, {}, Summary()
        twin._increments = Increments(self.resumed)
        return pickle.dumps(twin)

    def _meet(self) -> None:
        if self._shared:
            self.step, self._latest = self._shared.meet(self.step, self._latest)

    def _hear_writers(self) -> None:
        if self._logger and (self.settings.sync_tensorboard or redirection.current()):
            syncing.start(self, self._logger.recorder, bool(self.settings.sync_tensorboard))

    def _note_lending(self) -> None:
        self._is_config_lent = True

    def _read_statistics(self) -> None:
        """For a summary that is defined after its key has been logged."""
        if self._logger:
            with suppress(StoreUnavailableError):
                self._logger.flush(_FLUSH_SECONDS)
            self._definitions.take(look_up(self._logger.recorder.location, self.project, self.id).found)

    def _open(self) -> SQLLogger:
        assert self._logger
        return self._logger

    def _files(self) -> SavedFiles:
        self._saved = self._saved or SavedFiles(self._open().recorder)
        return self._saved

    def _end(self, status: str) -> None:
        finished, self._finished = self._finished, True
        self.unwatch()
        self._on_finish(self)
        syncing.stop(self)
        if self._logger and not finished:
            with suppress(LoggerClosedError):
                self.config._store_changes_in_place()
            self._logger.close(status)
            if status == TERMINATED and self.settings.resume == "auto":
                UnfinishedRuns(self.settings.root_dir).remove(self.id)

    def _remember(self, data: Mapping[str, Any], step: int, is_flat: bool = False) -> None:
        self._guess = None
        if is_flat:
            self._last.update(data)
        else:
            merge_into(self._last, data)
        if self._definitions.has_summaries:
            self._definitions.count(data if is_flat else values.flatten(data), step)
        if self._latest is None or step > self._latest:
            self._latest = step

    def _tag(self, tags: Mapping[str, Any]) -> None:
        if self._logger and tags:
            self._logger.tag(tags)

    def _before_config(self, given: dict[str, Any], may_change: bool) -> None:
        """A config that comes after `init` can show that `resume="auto"` took another training's run."""
        if self._guess and self._logger and not may_change and conflicts(self._guess.config, given):
            syncing.stop(self)
            self._logger.close(CRASHED if self._guess.status == RUNNING else self._guess.status)
            vars(self.settings)["run_id"] = None
            self._given |= given
            self._begin(opening.earlier_run(self.settings, self._given))
        elif self._guess:
            self._given |= given

    def _configure(self, config: dict[str, Any]) -> None:
        if self._logger:
            (self._logger.update_config if self._knows_config else self._logger.add_config)(storable(config))

    def _add_counted(self, data: Mapping[str, Any], step: int, final: bool = False) -> None:
        """At a step of this run's own count."""
        if self._logger:
            start = self._counts_from
            self._logger.join(data, step - (start or 0), True, relative=start is not None, final=final, counted=True)

    def _summarize(self, given: dict[str, Any]) -> None:
        if scores := converted(given):
            self._definitions.overridden.update(values.flatten(scores))
            self._meet()
            self._guess, before_first = None, -1 if self._counts_from == 0 else 0
            self._add_counted(scores, before_first if self._latest is None else self._latest, final=True)

    def _log_watched(self, histograms: dict[str, Any]) -> None:
        self._add_counted(histograms, self.step)
        self._remember(histograms, self.step)


def _new_lock_in_child() -> None:
    global _step_lock
    _step_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock_in_child)
