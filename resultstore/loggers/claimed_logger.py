"""The logger whose trial a queue chooses as it opens."""

import os
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

from resultstore.core.masking import Masker
from resultstore.db.location import Location
from resultstore.errors import TrialStoppedError, say
from resultstore.ingest.applier import Outcome
from resultstore.journal import events
from resultstore.journal.appender import Journal
from resultstore.loggers.claims import Claim
from resultstore.loggers.recorder import TAKEN_OVER, Recorder, open_under
from resultstore.loggers.sql import SQLLogger


class NothingToClaim(Exception):
    pass


class ClaimedLogger(SQLLogger):
    """`grant` calls `take`, and starts the journal. A trial that is stopped leaves its `with` block quietly."""

    claim: Claim

    def __init__(
        self,
        grant: Callable[[Journal, "ClaimedLogger"], Outcome | None],
        location: Location,
        experiment: str,
        folder: str | os.PathLike[str] | None,
        offline: bool,
        **options: Any,
    ) -> None:
        self._grant: Any = grant
        self._parent = None if folder is None else Path(os.path.abspath(os.path.expanduser(folder)))
        super().__init__(
            None, None, store=location, experiment=experiment, trial="unclaimed", offline=offline, **options
        )
        self._init()

    def take(self, journal: Journal, uid: str, name: str, config: dict[str, Any]) -> None:
        self.claim = Claim(journal.attempt, str(self._location), self.experiment, name, uid)
        self._folder = self.logdir = self._parent and self._parent / name
        logdir = self._folder and str(self._folder)
        journal.amend(at=events.now(), trial=name, settled=(uid, name), claim=journal.attempt, logdir=logdir)
        self._started, self._given_config, self._stored_config = journal.started, config, dict(config)

    def stop(self, reason: str) -> None:
        """Also the loggers that a training has opened under this claim, in this process."""
        for recorder in open_under(self.claim.uid):
            recorder.stop(reason)

    def __exit__(  # type: ignore[override]
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        super().__exit__(kind, error, traceback)
        if self._live and self._live.stopped == TAKEN_OVER:
            say(f"Trial {self.trial!r}: {TAKEN_OVER} What it has logged since is kept as superseded.")
        return isinstance(error, TrialStoppedError)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process is a plain logger on the same trial."""
        state = {
            name: value for name, value in self.__getstate__().items() if name not in ("claim", "_grant", "_parent")
        }
        return SQLLogger.__new__, (SQLLogger,), state

    def _claim_for(self, experiment: str, trial: str) -> None:
        return None

    def _first_recorder(self, started: events.Started, masker: Masker | None) -> Recorder:
        grant, self._grant = self._grant, None
        started = started._replace(config=None, logdir=None)  # A launcher's job may have filled them in.
        return Recorder(self._location, started, self._offline, masker, lambda journal: grant(journal, self))
