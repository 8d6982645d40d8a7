"""Tie the checkpoints that a framework saves to the steps of the results that the same weights gave."""

from dataclasses import dataclass, field

from resultstore.core.attachments import Attachment
from resultstore.core.rich.file import reference
from resultstore.loggers.recorder import Recorder

KEY = "checkpoint"

_REMEMBERED = 4  # A save can show only after the next results have come.


@dataclass
class _Weights:
    """One state of the model."""

    steps: list[int] = field(default_factory=list)  # Of the results that these weights gave.
    file: Attachment | None = None
    is_recorded: bool = False


class Checkpoints:
    """One attempt's checkpoints. A `version` rises whenever the weights change; for most frameworks it is the step.

    A checkpoint is an attachment and no result, so it changes no count and no DataFrame. With no result beside it,
    it has no step.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._versions: dict[int, _Weights] = {}
        self._reused: dict[str, _Weights] = {}
        recorder.before_end.append(self._record_the_rest)

    def logged(self, step: int, version: int) -> None:
        for earlier, weights in self._versions.items():
            if earlier < version:
                self._record_alone(weights)
        if step not in (weights := self._at(version)).steps:
            weights.steps.append(step)
            self._record(weights, [step])

    def saved(self, path: str, version: int, is_reused: bool = False) -> None:
        """A path that is written again and again is recorded at the end, with the results of its last save alone."""
        weights = self._at(version)
        if is_reused:
            self._reused[path] = weights
        elif not weights.file:
            weights.file = reference(path)
            self._record(weights, weights.steps)

    def finish(self) -> None:
        """Record what remains, for a logger that stays open after the training."""
        self._record_the_rest()
        self.recorder.before_end.remove(self._record_the_rest)

    def _at(self, version: int) -> _Weights:
        weights = self._versions.setdefault(version, _Weights())
        if len(self._versions) > _REMEMBERED:
            self._record_alone(self._versions.pop(next(iter(self._versions))))
        return weights

    def _record(self, weights: _Weights, steps: list[int] | list[None]) -> None:
        for step in steps:
            if weights.file:
                self.recorder.attach(KEY, weights.file, step)
                weights.is_recorded = True

    def _record_alone(self, weights: _Weights) -> None:
        if not weights.is_recorded:
            self._record(weights, [None])

    def _record_the_rest(self) -> None:
        reused, self._reused = self._reused, {}
        for path, weights in reused.items():
            if not weights.file:
                weights.file = reference(path)
                self._record(weights, weights.steps or [None])
        for weights in self._versions.values():
            self._record_alone(weights)
