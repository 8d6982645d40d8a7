"""Tie the checkpoints that a framework saves to the results that the same weights gave."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from resultstore.core.attachments import Attachment
from resultstore.core.rich.file import reference
from resultstore.journal import events
from resultstore.loggers.recorder import Recorder

KEY = "checkpoint"

_REMEMBERED = 4  # A save can show only after the next results have come.


@dataclass
class _Weights:
    """One state of the model."""

    steps: list[int] = field(default_factory=list)  # Of the results that it gave.
    file: Attachment | None = None
    is_recorded: bool = False


class Checkpoints:
    """One attempt's. A `moment` is a number that rises whenever the weights change; for most frameworks, the step.

    A checkpoint never makes a step of its own: with no result beside it, it is an attachment of the attempt.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._moments: dict[int, _Weights] = {}
        self._reused: dict[str, _Weights] = {}
        self._latest_step: int | None = None
        self._key_is_taken = False
        recorder.before_end.append(self._record_the_rest)

    def joined(self, result: Mapping[str, Any], step: int | None, moment: int | None) -> Mapping[str, Any]:
        """A result that is about to be logged, with its checkpoint if that was saved first."""
        self._key_is_taken |= KEY in result
        self._latest_step = step
        if step is None or moment is None:
            return result
        for earlier, weights in self._moments.items():
            if earlier < moment:
                self._record_alone(weights)
        if step in (weights := self._at(moment)).steps:
            return result
        weights.steps.append(step)
        if not weights.file or self._key_is_taken:
            return result
        weights.is_recorded = True
        return {**result, KEY: weights.file}

    def saved(self, path: str, moment: int, is_reused: bool = False) -> None:
        """A path that is written again and again is recorded at the end, with the results of its last save alone."""
        weights = self._at(moment)
        if is_reused:
            self._reused[path] = weights
        elif not weights.file:
            weights.file = reference(path)
            self._record(weights)

    def finish(self) -> None:
        """For a logger that stays open."""
        if self._record_the_rest():
            # So that the user's next result is counted on from the training's last step.
            self.recorder.log(events.Result(events.now(), self._latest_step, {}))
        self.recorder.before_end.remove(self._record_the_rest)

    def _at(self, moment: int) -> _Weights:
        weights = self._moments.setdefault(moment, _Weights())
        if len(self._moments) > _REMEMBERED:
            self._record_alone(self._moments.pop(next(iter(self._moments))))
        return weights

    def _record(self, weights: _Weights) -> None:
        for step in () if self._key_is_taken else weights.steps:
            self.recorder.log(events.Result(events.now(), step, {KEY: weights.file}))
            weights.is_recorded = True

    def _record_alone(self, weights: _Weights) -> None:
        if weights.file and not weights.is_recorded:
            self.recorder.attach(KEY, weights.file)
            weights.is_recorded = True

    def _record_the_rest(self) -> bool:
        """Returns whether that went back to an earlier step."""
        went_back = False
        reused, self._reused = self._reused, {}
        for path, weights in sorted(reused.items(), key=lambda item: item[1].steps):
            if not weights.file:
                weights.file = reference(path)
                self._record(weights)
                self._record_alone(weights)
                went_back = weights.steps[-1] != self._latest_step if weights.steps else went_back
        for weights in self._moments.values():
            self._record_alone(weights)
        return went_back
