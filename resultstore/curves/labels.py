"""The names that a user wants shown in a table or a figure, and their order."""

from collections.abc import Mapping, Sequence
from typing import Any

from resultstore.core.text import printable
from resultstore.errors import InvalidTypeError, InvalidValueError
from resultstore.query.configs import brief, described
from resultstore.query.dimensions import Level
from resultstore.storage.names import CONFIG_PREFIX, TAG_PREFIX

GivenLabels = Mapping[Any, str] | Sequence[Any] | None


class Labels:
    """A dict renames and orders, and a list only orders. A value is found by its text, so "0.1" finds 0.1."""

    def __init__(self, given: GivenLabels) -> None:
        if isinstance(given, str) or not isinstance(given, Mapping | Sequence | None):
            raise InvalidTypeError(f"labels must be a dict such as {{'sgd': 'SGD'}}, or a list, not {given!r}.")
        pairs = given.items() if isinstance(given, Mapping) else [(name, _text(name)) for name in given or ()]
        self._shown = {_text(name): printable(str(label)) for name, label in pairs}
        for name, label in list(self._shown.items()):
            self._shown.setdefault(name.removeprefix(CONFIG_PREFIX).removeprefix(TAG_PREFIX), label)
        self.renamed = {label for name, label in self._shown.items() if label != printable(name)}
        self._places = {name: place for place, name in enumerate(self._shown)}

    def has(self, value: Any) -> bool:
        return _text(value) in self._shown

    def of(self, value: Any, otherwise: str | None = None) -> str:
        return self._shown.get(_text(value), printable(_text(value) if otherwise is None else otherwise))

    def place(self, value: Any) -> int:
        """What has no label comes last."""
        return self._places.get(_text(value), len(self._places))

    def of_config(self, config: Mapping[str, Any], digits: int) -> str:
        """A value's label stands for its key too, unless the value is a number, which alone says nothing."""
        if self.has(whole := described(config, digits)):
            return self.of(whole)
        return ", ".join(
            self.of(value)
            if self.has(value) and isinstance(value, str)
            else f"{self.of(key)}={self.of(value, brief(value, digits))}"
            for key, value in config.items()
        )

    def arranged(self, levels: Sequence[Level]) -> dict[int, str]:
        """Each level's label by its index, in the order to show them."""
        order = sorted(range(len(levels)), key=lambda index: self.place(levels[index].name))
        shown = {index: self.of(levels[index].name) for index in order}
        for label in shown.values():
            if len(alike := [levels[index].name for index in order if shown[index] == label]) > 1:
                raise InvalidValueError(f"labels shows {alike[0]!r} and {alike[1]!r} both as {label!r}. Change one.")
        return shown


def _text(value: Any) -> str:
    return brief(value, 15)
