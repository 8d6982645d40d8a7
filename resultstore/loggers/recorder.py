"""One attempt that is open in this process. Loggers and adapters all record through it."""

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from resultstore.core import filecopies, values
from resultstore.core.attachments import Attachment
from resultstore.core.masking import Masker
from resultstore.core.statuses import ERROR, INTERRUPTED, TERMINATED
from resultstore.db.database import store_timeout
from resultstore.db.location import Location
from resultstore.db.mounts import Mount, clock_lead, mount_of
from resultstore.errors import StoreBusyError, StoreUnavailableError, TrialStoppedError, say
from resultstore.ingest.applier import Outcome
from resultstore.ingest.background.journal_cursor import JournalCursor
from resultstore.ingest.background.outage_warnings import where_results_wait
from resultstore.ingest.background.writer import Writer, writer_for
from resultstore.journal import events, records
from resultstore.journal.appender import Journal
from resultstore.journal.secrets import masked_event
from resultstore.loggers import supervision
from resultstore.loggers.provenance import provenance
from resultstore.storage import versions
from resultstore.storage.names import ERROR_FILE, PRUNED_TAG

TAKEN_OVER = "This worker was taken for dead, and another has claimed its trial."

_IDLE_CHILDREN = 8

_open: dict["Recorder", None] = {}
_unawaited: dict[Writer, "Recorder"] = {}  # Each store's latest attempt that has ended with nobody waiting for it.
_children: dict[str | None, "Recorder"] = {}  # By the attempt that they join.
_finalizer_pid: int | None = None
opening_lock = threading.RLock()

_Event = TypeVar("_Event", bound=events.Event)
# Chooses a trial for a new journal, starts the journal, and stores its attempt.
Grant = Callable[[Journal], Outcome | None]


class Recorder:
    """Takes plain values, and masks their secrets.

    An attempt that nobody ends is ended when its loggers are dropped, or at exit.
    """

    def __init__(
        self,
        location: Location,
        started: events.Started,
        offline: bool,
        masker: Masker | None = None,
        grant: Grant | None = None,
    ) -> None:
        store_timeout()  # Raises for a bad setting now, not when closing.
        self.writer = writer_for(location)
        self.location = location
        self.ended = False
        self.stopped: str | None = None  # Why it takes no more results.
        self.is_preempted = False  # However it ends, it then counts as interrupted.
        # For a framework that does not always say when its training ends: while `in_training`, an end with no
        # exception counts as an interruption, unless `has_finished` says otherwise.
        self.in_training = False
        self.has_finished: Callable[[], bool] | None = None
        self.before_end: list[Callable[[], object]] = []  # They may run within the garbage collector.
        self.notice: str | None = None  # A warning about the trial's name, for the logger to give.
        self._users = 1
        self._dropped_reported = 0
        self._secrets_told: tuple[str, ...] = ()
        self._last_error: int | None = None
        self._earlier_exception = getattr(sys, "last_value", None)
        if location.path and not (offline or grant):
            offline = self._check_file(location)
        skew = clock_lead(location.journal_folders[0], create=True)
        attempt = events.new_attempt_id(skew)
        self.masker = masker or Masker.of_process()
        for password in location.passwords:
            self.masker.learn(password)
        started = masked_event(started._replace(skew=skew), self.masker)
        self.journal = Journal(location, attempt, started, offline)
        self.append: Callable[[bytes], None] = self.journal.append  # For results.
        self.keep = self.journal.keep
        filecopies.staging_folders[:] = location.journal_folders
        self._tell_secrets()
        self._start(grant)

    @property
    def trial(self) -> str:
        return self.cursor.trial

    @property
    def is_open_here(self) -> bool:
        """Not ended, and not a forked child's copy of its parent's."""
        return self in _open

    @property
    def is_idle(self) -> bool:
        """A worker's attempt, between two tasks."""
        return not self._users and not self.ended

    def log(self, event: _Event) -> _Event:
        """Returns the event as it is stored, with its secrets masked."""
        self.masker.learn_environment()
        event = masked_event(event, self.masker)
        self._tell_secrets()
        self.journal.append(records.encode(event, self.keep), droppable=not isinstance(event, events.Rewound))
        return event

    def configure(self, config: dict[str, Any], step: int | None = None) -> None:
        stored = self.log(events.Configured(events.now(), config, step))
        self.journal.amend(config=stored.config)

    def add_config(self, config: dict[str, Any]) -> None:
        """The store does the merging, since only it knows the config of a trial that was opened with none."""
        stored = self.log(events.Configured(events.now(), config, None, adds=True))
        if (whole := self.journal.started.config) is not None:
            self.journal.amend(config=events.merged(whole, stored.config))

    def tag(self, tags: Mapping[str, str | None]) -> None:
        self.log(events.Tagged(events.now(), {key: text and _cut(text) for key, text in tags.items()}))

    def identify(self, source_id: str) -> None:
        """Give the id that the trial has in the tool that runs it."""
        self.log(events.Described(events.now(), source_id))

    def message(self, text: str, level: int) -> None:
        self.log(events.Message(events.now(), _cut(text), level))

    def alert(self, title: str, text: str, level: int) -> None:
        self.log(events.Message(events.now(), _cut(title + events.AFTER_TITLE + text), level, title=title))

    def stop(self, reason: str) -> None:
        """From any thread. The training learns of it when it next logs a result."""

        def refuse(record: bytes) -> NoReturn:
            raise TrialStoppedError(reason)

        self.stopped, self.append = reason, refuse

    def sample(self, values: dict[str, float]) -> None:
        self.log(events.Sampled(events.now(), values))

    def print_lines(self, stream: str, lines: list[str]) -> None:
        self.log(events.Printed(events.now(), stream, lines))

    def attach(self, key: str, attachment: Attachment, step: int | None = None, instead_of: str | None = None) -> None:
        """Store an attachment that belongs to the attempt, or to a step, and to no result.

        `instead_of` is the SHA-256 of the key's latest attachment, which is then deleted.
        """
        self.log(events.Attached(events.now(), key, attachment, step, replaces=bool(instead_of)))
        if instead_of:
            self.journal.replaced.append(instead_of)

    def fail(self, error: BaseException | str) -> None:
        """Store a failure, and append it to `error.txt` in the logdir."""
        kind: str | None
        if isinstance(error, BaseException):
            summary = traceback.TracebackException.from_exception(error)
            kind, message, trace = type(error).__name__, str(summary), "".join(summary.format())
            self._last_error = _identity(error)
        else:
            trace = str(error)
            kind, message = values.failure_in(trace)
        trace = self.log(events.Failed(events.now(), kind, _cut(message), _cut(trace))).traceback or ""
        if logdir := self.journal.started.logdir:
            path = Path(logdir, ERROR_FILE)
            with suppress(OSError), open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(trace.rstrip("\n") + "\n")

    @property
    def has_failed(self) -> bool:
        return self._last_error is not None

    def has_stored(self, error: BaseException) -> bool:
        """Whether this error is the attempt's latest stored failure."""
        return _identity(error) == self._last_error

    def flush(self, timeout: float | None = None, ending: bool = False) -> None:
        try:
            if self.journal.offline:
                self._flush_offline(ending)
            else:
                self.writer.flush(store_timeout() if timeout is None else timeout, ending, self.cursor)
        except StoreBusyError as error:
            raise StoreBusyError(f"{error} {where_results_wait(self.journal, self.writer.database)}") from None
        finally:
            if (dropped := self.journal.dropped) > self._dropped_reported:
                self._dropped_reported = dropped
                say(f"{dropped:,} results of trial {self.trial!r} were dropped: neither disk nor memory had room.")

    def status_after(self, error: BaseException | None) -> str:
        """The status of an attempt that this exception, or none, ends. A failure is stored on the way."""
        if isinstance(error, TrialStoppedError) or (self.has_finished and self.has_finished()):
            return TERMINATED
        if isinstance(error, getattr(sys.modules.get("optuna"), "TrialPruned", ())):
            if not self.ended:
                self.tag(PRUNED_TAG)
            return TERMINATED
        if error is None or isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
            return INTERRUPTED if self.in_training else TERMINATED
        if isinstance(error, KeyboardInterrupt) or self.is_preempted:
            return INTERRUPTED
        if not self.ended and not self.has_stored(error):
            self.fail(error)
        return ERROR

    def end(self, status: str, ended_by: str = "close") -> None:
        """Does not wait for the store; `wait_for_end` does."""
        ended, self.ended = self.ended, True
        if ended:
            return
        status = INTERRUPTED if self.is_preempted else status
        _open.pop(self, None)
        _unawaited[self.writer] = self
        for finish in list(self.before_end):
            finish()
        self.before_end, self.has_finished = [], None  # They may hold a model.
        self.journal.seal(records.encode(events.Ended(events.now(), status, ended_by)))
        if self.journal.offline:
            with suppress(OSError):
                self.journal.sync()
        self.cursor.ending = True
        supervision.tell(supervision.ENDED, self.journal.attempt, events.now(), status, ended_by)

    def wait_for_end(self) -> None:
        """Warns and returns where `flush` would raise: training may have more to do, such as saving its model."""
        _unawaited.pop(self.writer, None)
        try:
            self.flush(ending=True)
        except StoreUnavailableError as error:
            say(str(error))

    def release(self, status: str | None = None) -> None:
        """One of its loggers is closed with this status, or dropped. Safe within the garbage collector."""
        with self.journal.appending:
            self._users -= 1
            if self._users or self.ended:
                return
            if status is None and self.journal.started.kind == events.CHILD:
                # The worker's next task goes on in this attempt. A pool kills its workers between tasks.
                self.log(events.Ended(events.now(), TERMINATED, events.IDLE))
            else:
                self.end(status or self.status_after(None), "close" if status else "drop")

    def _tell_secrets(self) -> None:
        """`run` stores what a killed process printed last, and must mask it as this attempt would."""
        if (known := self.masker.known) is not self._secrets_told:
            for secret in set(known).difference(self._secrets_told):
                supervision.tell(supervision.SECRET, secret)
            self._secrets_told = known

    def _share(self) -> bool:
        with self.journal.appending:
            if not self.ended:
                self._users += 1
                if self._users == 1:
                    self.log(events.Reopened(events.now()))
            return not self.ended

    def _start(self, grant: Grant | None) -> None:
        """Whatever interrupts this, the attempt has either ended or left no trace."""
        cursor = None
        try:
            granted = (grant or Journal.start)(self.journal)
            started, where = self.journal.started, (str(self.location), list(map(str, self.location.journal_folders)))
            about = started.at, started.experiment, started.trial, started.kind
            supervision.tell(
                supervision.OPENED, self.journal.attempt, os.getpid(), *where, self.journal.offline, *about
            )
            cursor = self.cursor = JournalCursor(self.journal)
            if granted:
                cursor.record_outcome(granted)
            if started.claim:
                cursor.on_takeover = lambda: self.stop(TAKEN_OVER)
            _end_attempts_with_this_process()
            self.writer.open(cursor)
            self.notice = cursor.stop_waiting()
            _open[self] = None
        except BaseException as error:
            if cursor and cursor in self.writer.cursors and not cursor.refusal:
                cursor.awaited = False
                self.end(self.status_after(error))
            else:
                supervision.tell(supervision.WITHDRAWN, self.journal.attempt)
                if not (cursor and cursor.refusal):
                    self.journal.erase()
            raise

    def _flush_offline(self, ending: bool) -> None:
        if ending or not self.journal.is_on_disk():
            with suppress(StoreBusyError):
                self.writer.flush(1.0)
        if not self.journal.is_on_disk():
            raise StoreBusyError("The results are not on disk.")
        if not ending:
            with self.writer.database.translating():
                self.journal.sync()

    def _check_file(self, location: Location) -> bool:
        """Raise for what is no store, before anything is put beside it. Returns whether to go offline."""
        if location.path and mount_of(location.path) is Mount.NETWORK_WITH_LOCAL_LOCKS:
            say(
                f"{location} is on a mount whose locks other nodes cannot see, so this logger is offline. "
                f"Bring its results in from one node with: resultstore sync --store {location}"
            )
            return True
        with suppress(StoreUnavailableError):
            versions.version_of(self.writer.database, wait=False)
        return False


def child_recorder(location: Location, started: events.Started, offline: bool) -> Recorder:
    """The process's one attempt for all its copies of another process's logger."""
    with opening_lock:
        recorder = _children.pop(started.joins, None)
        if recorder is None or not recorder._share():
            recorder = Recorder(location, started._replace(at=events.now(), provenance=provenance()), offline)
        for joins in [joins for joins, other in _children.items() if not other._users][:-_IDLE_CHILDREN]:
            _children.pop(joins).end(TERMINATED, "drop")
        _children[started.joins] = recorder
        return recorder


def open_under(claim: str) -> list[Recorder]:
    return [recorder for recorder in list(_open) if recorder.journal.started.claim == claim]


def open_logdirs() -> set[str | None]:
    return {recorder.journal.started.logdir for recorder in list(_open)}


def _cut(text: str) -> str:
    return text if len(text) <= values.MAX_SIZE else f"{text[: values.MAX_SIZE // 2]}\n[cut]\n{text[-1000:]}"


def _identity(error: BaseException) -> int:
    """Tells one exception from another without keeping its frames, and their tensors, alive."""
    return hash((id(error), type(error), values.as_text(error)))


def _end_all() -> None:
    # In a child of multiprocessing the exception is still being handled; elsewhere it has been printed.
    error = sys.exc_info()[1]
    printed = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for recorder in list(_open):
        cause = error or (printed if printed is not recorder._earlier_exception else None)
        recorder.end(recorder.status_after(cause if recorder._users else None), "exit")
    for recorder in list(_unawaited.values()):
        recorder.wait_for_end()


def _end_attempts_with_this_process() -> None:
    """A child of multiprocessing skips `atexit`, but runs that module's finalizers."""
    global _finalizer_pid
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and _finalizer_pid != os.getpid():
        from multiprocessing.util import Finalize

        Finalize(None, _end_all, exitpriority=0)
        _finalizer_pid = os.getpid()


def _leave_attempts_to_parent() -> None:
    global opening_lock
    opening_lock = threading.RLock()
    for registry in (_open, _unawaited, _children):
        registry.clear()


atexit.register(_end_all)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_attempts_to_parent)
