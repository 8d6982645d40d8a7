"""The logger that writes to a store."""

import copy
import hashlib
import logging
import os
import time
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

import msgspec

from resultstore.core import redirection, values
from resultstore.core.masking import Masker
from resultstore.core.pickling import pickle_under, public
from resultstore.core.rich.table import as_more_rows, rows_to_add
from resultstore.core.statuses import TERMINATED, checked_end_status
from resultstore.db.location import Location, StoreLocation, _unpickled, locate
from resultstore.errors import InvalidTypeError, InvalidValueError, LoggerClosedError, ResultStoreError, WarnOnce, warn
from resultstore.journal import events
from resultstore.journal.records import Framer, frame
from resultstore.journal.secrets import masked_event
from resultstore.loggers import claims, jobs, recorder as recording
from resultstore.loggers.base import Logger
from resultstore.loggers.config_watch import ConfigWatch
from resultstore.loggers.monitors import code as code_state, console as printing, system as sampling
from resultstore.loggers.provenance import provenance
from resultstore.loggers.recorder import Recorder
from resultstore.storage.names import DEFAULT_EXPERIMENT, RERUN_TAG

_Self = TypeVar("_Self", bound="SQLLogger")
_RESULT, _JOINED, _ATTACHED = map(events.KINDS.index, (events.Result, events.Joined, events.Attached))
_LATEST_TIME = 253_402_300_800  # The year 10000.
_LEVELS = {"INFO": logging.INFO, "WARN": logging.WARNING, "WARNING": logging.WARNING, "ERROR": logging.ERROR}
LONGEST_TITLE = 200
_PLAIN_STEPS = 2**30  # Smaller integers are the quickest to compare.
_frame_numbers = Framer().frame
_fingerprint = msgspec.msgpack.Encoder(enc_hook=values.plain_value).encode
_loggers: "weakref.WeakSet[SQLLogger]" = weakref.WeakSet()


@public
class SQLLogger(Logger):
    """Logs one attempt at a trial. Safe to share between threads.

    A call appends to a journal on disk and returns; a background thread carries the journal into the store.
    A logging call raises only `InvalidValueError`, for bad input, which leaves the logger usable, or
    `LoggerClosedError`, after `close`. An exception that leaves the `with` block is stored and sets the status.

    Args:
        config: A mapping, or an object with fields, such as a dataclass. None keeps an existing trial's config.
        logdir: The trial's folder, which is created.
        store: A path or URL. Default: `RESULTSTORE_URL`, else `results.db` beside `logdir`, or in the working folder.
        experiment: Its name. Default: `RESULTSTORE_EXPERIMENT`, else the name of `logdir`'s parent, else "default".
        trial: Its name. Default: the name of `logdir`, else a new unique name.
        if_exists: For a name that is taken: "append", "replace", "new", "error", or "auto" to decide by what is logged.
        resume_from: The loaded checkpoint's step, or a step for each pattern of keys. Later results are superseded.
        fork_from: A trial's name and a step, to branch from. Steps go on after that one.
        offline: Write only the journal, for `resultstore sync` to bring in later.
        tags: Free text by key, set on the trial.
        system: The seconds between samples of system metrics, or False for none.
        console: Store what the process prints. Default: only under `resultstore run`.
        code: Store the uncommitted git diff and the installed packages' versions. The same default.

    Raises:
        InvalidValueError: An argument cannot be used.
        TrialExistsError: The name is taken, and `if_exists` is "error".
        NotFoundError: The store has no trial that `fork_from` could name.
        NotAStoreError: The location holds something else, or a store that this release cannot write.
    """

    # `__del__` and `config` read these even if `__init__` has not run or has raised.
    _live: Recorder | None = None
    _watch: ConfigWatch | None = None
    _given_config: Any = None
    _closed = False
    _has_own_name = True  # False where a subclass has made up the name that it passes.
    _stated: Mapping[str, Any] = {}  # Fields of its `Started` that no argument gives.

    def __init__(
        self,
        config: Any = None,
        logdir: str | os.PathLike[str] | None = None,
        *,
        store: StoreLocation | None = None,
        experiment: str | None = None,
        trial: str | None = None,
        if_exists: str = "auto",
        resume_from: int | Mapping[str, int] | None = None,
        fork_from: tuple[str, int] | None = None,
        offline: bool = False,
        tags: Mapping[str, Any] | None = None,
        system: float | bool = sampling.DEFAULT_SECONDS,
        console: bool | None = None,
        code: bool | None = None,
    ) -> None:
        if if_exists not in events.IF_EXISTS:
            raise InvalidValueError(
                f"if_exists must be one of {', '.join(map(repr, events.IF_EXISTS))}, not {if_exists!r}."
            )
        if not isinstance(logdir, str | os.PathLike | None):
            raise InvalidTypeError(f"logdir must be a path, not {type(logdir).__name__}. The config comes first.")
        config, logdir, store, experiment, trial = jobs.filled(config, logdir, store, experiment, trial)
        self._folder = folder = None if logdir is None else Path(os.path.abspath(os.path.expanduser(logdir)))
        self._location = locate(store, folder.parent if folder else None)
        if folder and self._location.path in (folder, *folder.parents):  # A folder that is yet to be made.
            self._location = locate(f"{self._location.path}{os.sep}")
        if experiment is None:
            experiment = (
                os.environ.get("RESULTSTORE_EXPERIMENT") or (folder and folder.parent.name) or DEFAULT_EXPERIMENT
            )
        has_own_name = self._has_own_name and (trial is not None or folder is not None)
        if trial is None:
            trial = (folder and folder.name) or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
        experiment, trial = values.checked_name(experiment, "experiment"), values.checked_name(trial, "trial")
        if claim := self._claim_for(experiment, trial):
            experiment, trial = claim.experiment, claim.trial
            if_exists = if_exists if if_exists in ("append", "replace") else "auto"
        if config is None and (claim or (redirection.current() or redirection.Launch()).rerun_of):
            config = claims.sweep_values()
        masker = Masker.of_process()
        self._stored_config = None if config is None else values.plain_config(config, masker)
        self._started = events.Started(
            at=events.now(),
            experiment=experiment,
            trial=trial,
            config=self._stored_config,
            logdir=str(folder) if folder else None,
            if_exists=if_exists,
            resume_from=None if resume_from is None else events.checked_cut(resume_from, "resume_from"),
            provenance=provenance(),
            fork_from=None if fork_from is None else events.checked_fork(fork_from),
            settled=claim and (claim.trial_uid, claim.trial),
            claim=claim and claim.uid,
        )
        first_tags = None if tags is None else events.checked_tags(tags)
        interval = sampling.checked_interval(system)
        console, code = (redirection.current() is not None if given is None else given for given in (console, code))
        self._offline, self._keeps_console = offline, bool(console)
        self._config_fingerprint: bytes | None = None
        self._warn_once = WarnOnce()
        self._id_columns: dict[str, object] = {}
        self._name = self._started.trial
        super().__init__(config, logdir)
        try:
            recorder = self._open(masker)
            jobs.note_opened(recorder, has_own_name)
            claims.opened += [recorder] if claim else []
            if jobs.current:
                jobs.current.opened.append((weakref.ref(self), recorder))
            if first_tags:
                recorder.tag(first_tags)
            if interval:
                sampling.Sampler(recorder, interval).start()
            if code:
                code_state.keep(recorder)
        except BaseException as error:
            if self._live:
                self._live.end(self._live.status_after(error))
            raise

    @property
    def experiment(self) -> str:
        """The experiment's name."""
        return self._started.experiment

    @property
    def trial(self) -> str:
        """The trial's name. If the store could not be written at opening, it is final after `flush()`."""
        return self._live.trial if self._live else self._name

    @property
    def config(self) -> Any:
        """The object that was last given. Changing it stores nothing: `add_config` does."""
        if self._live and not self._watch:
            self._watch = ConfigWatch(self._given_config)
            self._live.before_end.append(self._watch.check)
        return self._given_config

    @config.setter
    def config(self, config: Any) -> None:
        if self._live and self.config is not config and self._watch:
            self._watch.config = config
        self._given_config = config

    @property
    def recorder(self) -> Recorder:
        """What adapters record through, for more than a training loop needs. It may change between releases."""
        return self._open()

    def on_result(self, result: Mapping[str, Any], step: int | None = None) -> None:
        """Store one result. Once this returns, the result outlives the process.

        Args:
            result: Values by key; nested keys are joined with `/`. A mapping under "config" is the trial's config.
            step: Default: the result's "step", else its "training_iteration", else the previous step plus 1.
        """
        live = self._live if self._live and not self._closed else self._open()
        if step is not None and not (type(step) is int and 0 <= step < _PLAIN_STEPS):
            step = values.checked_step(step)
        if type(result) is dict and (record := _frame_numbers(result, step)):
            live.append(record)
            return
        config = None
        if type(result) is not dict or "config" in result:
            result, config = values.split_config(values.checked_result(result))
        notices: dict[str, str] = {}
        flat = values.flatten(result, notices)
        record = frame((_RESULT, time.time_ns() // 1000, step, flat), live.keep)
        if config is not None:
            self._on_result_config(config, values.own_step(flat) if step is None else step)
        live.append(record)
        if notices:
            self._warn_of(notices)

    def log(self, result: Mapping[str, Any], step: int | None = None) -> None:
        """Another name for `on_result`, which explains `result` and `step`."""
        if step is None:
            self.on_result(result)  # A subclass's may take no step.
        else:
            self.on_result(result, step)

    def add_to_step(
        self, result: Mapping[str, Any], step: int, *, overwrite: bool = False, at: float | None = None
    ) -> None:
        """Add values to this logger's latest result at a step. Once this returns, they outlive the process.

        Args:
            result: Values by key. If the step's result has any of these keys, they start another result.
            step: The step to add to.
            overwrite: Replace the values of such keys instead, and keep the old values as superseded.
            at: The time of a new result, in seconds since 1970. Default: now.
        """
        live = self._live if self._live and not self._closed else self._open()
        notices: dict[str, str] = {}
        flat = values.flatten(result if type(result) is dict else values.checked_result(result), notices)
        if at is not None and not 0 <= at < _LATEST_TIME:
            raise InvalidValueError(f"The time {at!r} is not in seconds since 1970. Pass time.time(), or none.")
        moment = time.time_ns() // 1000 if at is None else round(float(at) * 1e6)
        live.append(frame((_JOINED, moment, values.checked_step(step), flat, bool(overwrite)), live.keep))
        if notices:
            self._warn_of(notices)

    def add_rows(
        self,
        key: str,
        rows: Any,
        step: int | None = None,
        *,
        columns: Iterable[object] | None = None,
        id: object = None,
    ) -> None:
        """Append rows to a table. Once this returns, they outlive the process.

        Args:
            key: The table's name.
            rows: What `Table` takes, a `Table`, or one row as a dict.
            step: Add to this step's table. Default: add to the key's latest table, at the latest step.
            columns, id: As for `Table`. This logger's later rows for the key keep that `id`.
        """
        live, key = self._open(), values.checked_name(key, "table")
        step = None if step is None else values.checked_step(step)
        if table := rows_to_add(key, rows, columns, id, self._id_columns):
            table = as_more_rows(table) if step is None else table
            live.append(frame((_ATTACHED, time.time_ns() // 1000, key, table, step), live.keep))

    def _add_checked(self, flat: dict[str, Any], step: int, overwrite: bool, counted: bool) -> None:
        """`add_to_step`, for a subclass whose caller has flattened the values and checked the step."""
        live = self._live if self._live and not self._closed else self._open()
        live.append(frame((_JOINED, time.time_ns() // 1000, step, flat, overwrite, False, False, counted)))

    def _join(
        self,
        result: Mapping[str, Any],
        step: int,
        overwrite: bool,
        *,
        relative: bool = False,
        final: bool = False,
        counted: bool = False,
    ) -> None:
        """`add_to_step`, with the other flags of `events.Joined`."""
        live = self._live if self._live and not self._closed else self._open()
        notices: dict[str, str] = {}
        flat = values.flatten(result, notices)
        live.append(
            frame((_JOINED, time.time_ns() // 1000, step, flat, overwrite, relative, final, counted), live.keep)
        )
        if notices:
            self._warn_of(notices)

    def update_config(self, config: Any) -> None:
        """Replace the trial's config with `config`, from the next step on."""
        self._configure(config, None)
        self._config_fingerprint = None

    def add_config(self, config: Any) -> None:
        """Merge `config` into the trial's, from the next step on. Nested mappings are merged key by key."""
        added = values.plain_config(config, self._open().masker)
        self._open().add_config(added)
        if self._watch:
            self._watch.check(added)
        self._take_config(events.merged(self._stored_config or {}, added))
        self._stored_config, self._config_fingerprint = self._given_config, None

    def tag(self, tags: Mapping[str, Any]) -> None:
        """Set `tags`, free text by key, on the trial. A value of None removes that tag."""
        self._open().tag(events.checked_tags(tags))

    def rewind(self, step: int | Mapping[str, int]) -> None:
        """Supersede the results after a checkpoint's `step`, which may be a step for each pattern of keys."""
        self._open().log(events.Rewound(events.now(), events.checked_cut(step, "step")))

    def on_error(self, exception_or_text: BaseException | str) -> None:
        """Store a failure, given as `exception_or_text`, also in `logdir/error.txt`. The status does not change."""
        self._open().fail(exception_or_text)

    def on_message(self, text: str, level: int = 20) -> None:
        """Store a line of `text`, at a `level` of the `logging` module."""
        if not isinstance(level, int) or abs(level) >= 2**31:
            raise InvalidTypeError(f"level must be a number such as logging.INFO (20), not {level!r}.")
        self._open().message(values.plain_value(str(text)), int(level))

    def alert(self, title: str, text: str = "", level: int | str = "WARN") -> None:
        """Raise an alert, with a short `title` and any `text`. This sends nothing, and waits for nothing.

        Args:
            level: "INFO", "WARN" or "ERROR", or a number of the `logging` module.
        """
        self._open().alert(*checked_alert(title, text, level))

    def flush(self, timeout: float | None = None) -> None:
        """Return once every earlier call is visible to any SQL client; if offline, once it is on disk.

        Args:
            timeout: The seconds to wait without progress. Default: `RESULTSTORE_TIMEOUT`, else 30.

        Raises:
            StoreBusyError: The time ran out. The results stay in the journal.
        """
        if self._live and not self._closed:
            if self._watch:
                self._watch.check()
            self._live.flush(timeout)

    def close(self, status: str | None = None) -> None:
        """Flush and end the attempt. If the store cannot be written, it warns, saying where the results are.

        Args:
            status: Any status but "RUNNING"; others raise `InvalidValueError`. Default: "TERMINATED".
        """
        if status is not None:
            checked_end_status(status)
        closed, self._closed = self._closed, True
        if self._live and not closed:
            try:
                code_state.wait(self._live)
            finally:
                self._live.release(status or TERMINATED)
            self._live.wait_for_end()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close(self._live.status_after(error) if self._live else None)

    def __del__(self) -> None:
        if self._live and not self._closed:
            self._live.release()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.experiment!r}/{self.trial!r} in {self._location}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process logs to the same trial, as a forked child does."""
        state, masker = {**vars(self), **self._as_child()}, Masker.of_process()
        stored = self._stored_config and masker.config(self._stored_config)
        started = masked_event(state["_started"], masker)
        return state | {"_started": started, "_stored_config": stored, "_config_fingerprint": None}

    def without_secrets(self: _Self) -> _Self:
        """A copy for an adapter's pickle, whose `config` is the stored one and not the caller's own object."""
        twin = copy.copy(self)
        twin._given_config = twin._stored_config
        return twin

    def _init(self) -> None:
        if self._folder:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)

    def _open(self, masker: Masker | None = None) -> Recorder:
        if self._closed:
            raise LoggerClosedError(
                f"The logger of trial {self.trial!r} is closed. Open a new SQLLogger, or use Store.add_result."
            )
        if self._live is None:
            if self._started.kind == events.CHILD:
                with recording.opening_lock:  # Several threads may be the first to use it.
                    self._live = self._live or recording.child_recorder(self._location, self._started, self._offline)
                with suppress(ResultStoreError):  # So that it knows the config's secrets in other text.
                    self._live.masker.config(values.plain_config(self._given_config, self._live.masker))
            else:
                self._live = self._first_recorder(self._start_event(self._started), masker)
            _loggers.add(self)
            if self._keeps_console:
                with recording.opening_lock:
                    printing.capture(self._live)
            notice, self._live.notice = self._live.notice, None
            if notice:
                warn(notice, stacklevel=3)
        return self._live

    def _claim_for(self, experiment: str, trial: str) -> claims.Claim | None:
        return claims.taken_by(self._location, experiment, trial)

    def _first_recorder(self, started: events.Started, masker: Masker | None) -> Recorder:
        """Under `rerun`, whatever would go on in a stored trial gets a new one, the same for all ranks and openings."""
        if not ((launch := redirection.current()) and launch.rerun_of):
            return Recorder(self._location, started, self._offline, masker)
        if not started.joins and started.if_exists != "new":
            uid = hashlib.sha256(repr((launch.id, started.experiment, started.trial)).encode()).hexdigest()[:32]
            if_exists = "append" if started.if_exists == "replace" else started.if_exists
            started = started._replace(settled=(uid, started.trial), if_exists=if_exists)
        recorder = Recorder(self._location, started, self._offline, masker)
        recorder.tag({RERUN_TAG: launch.rerun_of})
        return recorder

    def _start_event(self, started: events.Started) -> events.Started:
        """For a subclass that knows more of its trial than a name."""
        return started._replace(**self._stated)

    def _as_child(self) -> dict[str, Any]:
        """The state in which this logger opens an attempt of its own when it is first used."""
        if self._live is None:
            return {}
        own = self._live.journal.started
        started = self._started._replace(
            trial=self.trial,
            config=None,
            if_exists="append",
            resume_from=None,
            fork_from=None,
            kind=events.CHILD,
            joins=self._started.joins or self._live.journal.attempt,
            settled=own.settled,
            claim=own.claim,
            parent=None if own.settled else own.parent or tuple(own),
        )
        return {"_live": None, "_watch": None, "_started": started, "_name": self.trial}

    def _on_result_config(self, config: Mapping[str, Any], step: int | None) -> None:
        if self._config_fingerprint is None:
            values.plain_config(config)  # Refuses what is past the limits, which `_fingerprint` knows nothing of.
        try:
            current = _fingerprint(config)
        except Exception:
            current = None
        if current is None or current != self._config_fingerprint:
            self._configure(config, step)
            self._config_fingerprint = current

    def _configure(self, config: Any, step: int | None) -> None:
        live = self._open()
        plain = values.plain_config(config, live.masker)
        live.configure(plain, step)
        self._stored_config = plain
        self._take_config(config)

    def _take_config(self, config: Any) -> None:
        self._given_config = config
        if self._watch and self._live:
            self._live.before_end.remove(self._watch.check)
            self._watch = None

    def _warn_of(self, notices: dict[str, str]) -> None:
        for key, notice in notices.items():
            self._warn_once(notice, key, stacklevel=3)


def checked_alert(title: object, text: object, level: object) -> tuple[str, str, int]:
    """`level` may be one of W&B's `AlertLevel`."""
    if not (title := values.plain_value(str(title)).strip()) or len(title) > LONGEST_TITLE:
        raise InvalidValueError(
            f"An alert's title must have 1 to {LONGEST_TITLE} characters. Put the rest in its text."
        )
    word = getattr(level, "value", level)
    number = _LEVELS.get(word.upper()) if isinstance(word, str) else word
    if not isinstance(number, int) or abs(number) >= 2**31:
        raise InvalidValueError(f"An alert's level must be INFO, WARN or ERROR, not {level!r}.")
    return title, values.plain_value(str(text)), int(number)


def open_in_launch(joins: str | None, role: str | None, **options: Any) -> SQLLogger:
    """For an adapter or writer. `joins` is an attempt that it opened earlier, and `role` what it knows of this one."""
    logger = SQLLogger.__new__(SQLLogger)
    logger._stated = {"joins": joins, "role": role}
    SQLLogger.__init__(logger, **options)
    return logger


def add_final(logger: SQLLogger, scores: Mapping[str, Any], step: int | None) -> None:
    """Store final scores, which stay off curves. With no step they are at step 0, and replace earlier ones."""
    logger._join(scores, values.checked_step(step or 0), step is None, final=True)


pickle_under(SQLLogger, _Location=Location, _unsealed_location=_unpickled, _Started=events.Started)


def _leave_attempts_to_parent() -> None:
    for logger in list(_loggers):
        vars(logger).update(logger._as_child())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_attempts_to_parent)
