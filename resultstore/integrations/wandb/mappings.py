"""`wandb.config` and `wandb.summary`: dicts whose keys are attributes too, and that tell their run of each change."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import Any

from resultstore.core.masking import MASK
from resultstore.core.values import MAX_DEPTH, flatten
from resultstore.integrations.wandb.errors import warn_once
from resultstore.integrations.wandb.opening import as_dict


class _Watched(MutableMapping[str, Any]):
    _items: dict[str, Any]
    _changed: Callable[[dict[str, Any]], object]

    def __init__(self, items: dict[str, Any] | None = None, changed: Callable[[dict[str, Any]], object] = len) -> None:
        vars(self).update(_items={} if items is None else items, _changed=changed)

    def as_dict(self) -> dict[str, Any]:
        return dict(self._items)

    _as_dict = as_dict

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key] if key in vars(self)["_items"] else vars(self)[key]
        except KeyError:
            raise AttributeError(f"The run's {type(self).__name__.lower()} has no key {key!r}.") from None

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as one in a checkpoint, holds the values and not the run."""
        return type(self), (self.as_dict(),)


class Config(_Watched):
    """A value may change, with or without `allow_val_change`: the store keeps the config's history."""

    _before: Callable[[dict[str, Any], bool], object] | None
    _lent: dict[str, Any]  # A copy of each dict and list that the script has read, and so may change in place.
    _on_lending: Callable[[], object]
    _written: set[str]
    _locked: dict[str, Any]  # A sweep's values, which win over the script's.

    def __init__(
        self,
        items: dict[str, Any] | None = None,
        changed: Callable[[dict[str, Any]], object] = len,
        before: Callable[[dict[str, Any], bool], object] | None = None,
        on_lending: Callable[[], object] = int,
        locked: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(items, changed)
        vars(self).update(_before=before, _lent={}, _written=set(), _on_lending=on_lending, _locked=locked or {})

    def _start_with(self, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Without telling the run."""
        self._items.clear()
        self._lent.clear()
        self._items.update({**stored, **_undashed(given)})
        self._lock()

    def _lock(self) -> None:
        merge_into(self._items, _copied(self._locked))

    def __getitem__(self, key: str) -> Any:
        if type(value := self._items[key]) in (dict, list):
            if key not in self._lent:
                self._lent[key] = _copied(value)
            self._on_lending()
        return value

    def _store_changes_in_place(self) -> None:
        with suppress(ValueError, RuntimeError):  # An array that was put in has no truth value.
            if all(self._items.get(key) == copy for key, copy in list(self._lent.items())):
                return
        self.persist()

    def update(self, d: Any = (), allow_val_change: bool | None = None, **more: Any) -> None:  # type: ignore[override]
        given = _undashed(as_dict(dict(d) if isinstance(d, list | tuple) else d) | more)
        if self._before:
            self._before(given, bool(allow_val_change))
        for key in self._written.intersection(flatten(given) if self._written else ()):
            self._items.pop(key, None)
        self._items.update(given)
        self._lock()
        self.persist()

    def _add_written(self, config: Mapping[str, Any]) -> None:
        """A writer's hparams are flat, and give way to the same keys in nested form."""
        nested = flatten(self._items).keys() - self._items.keys()
        self.setdefaults(new := {key: value for key, value in config.items() if key not in nested})
        self._written.update(key for key in new if "/" in key)

    def setdefaults(self, d: Any) -> None:
        self.update({key: value for key, value in as_dict(d).items() if self._lacks(key)})

    def _lacks(self, key: str) -> bool:
        """A resumed run has only the mask of a secret."""
        return type(held := self._items.get(key, MASK)) is str and held == MASK

    def persist(self) -> None:
        self._lent.update({key: _copied(self._items.get(key)) for key in self._lent})
        self._changed(self._items)

    def __delitem__(self, key: str) -> None:
        del self._items[key]
        self.persist()


def _undashed(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip("-") if type(key) is str else key: _copied(value) for key, value in config.items()}


def _copied(value: Any, depth: int = 0) -> Any:
    """Its dicts and lists only. What is nested too deeply is left for the logger to refuse."""
    if depth > MAX_DEPTH or type(value) not in (dict, list):
        return value
    if type(value) is list:
        return [_copied(item, depth + 1) for item in value]
    return {key: _copied(item, depth + 1) for key, item in value.items()}


class Summary(_Watched):
    """Reads give the latest value that was logged or set, or the statistics that `define_metric` asked for.

    A store has flattened keys, so after a resume `summary["val"]["acc"]` finds `val/acc`, and the reverse.
    """

    _statistics: Callable[[str], dict[str, Any] | None]

    def __init__(
        self,
        items: dict[str, Any] | None = None,
        changed: Callable[[dict[str, Any]], object] = len,
        statistics: Callable[[str], dict[str, Any] | None] = lambda key: None,
    ) -> None:
        super().__init__(items, changed)
        vars(self)["_statistics"] = statistics

    def as_dict(self) -> dict[str, Any]:
        return {key: value.as_dict() if isinstance(value, Summary) else value for key, value in self.items()}

    _as_dict = as_dict

    def update(self, d: Any = (), **more: Any) -> None:  # type: ignore[override]
        given = dict(d, **more)
        self._changed(given)
        self._items.update(_copied(given))

    def __getitem__(self, key: str) -> Any:
        if key in self._items:
            held = self._items[key]
        else:
            start = f"{key}/"
            held = {name.removeprefix(start): one for name, one in self._items.items() if str(name).startswith(start)}
            if not held:
                raise KeyError(key)
        if not isinstance(held, Mapping):
            return self._statistics(key) or held

        def changed(inner: dict[str, Any]) -> None:
            self._changed({key: inner})
            self._items[key] = held

        held = dict(held) if type(held) is not dict else held
        return Summary(held, changed, lambda inner: self._statistics(f"{key}/{inner}"))

    def __delitem__(self, key: str) -> None:
        del self._items[key]
        warn_once("A value that is deleted from the summary stays in the store, which never loses a result.")


def merge_into(held: dict[str, Any], data: Mapping[str, Any]) -> None:
    """As W&B's summary takes a logged dict: key by key at every depth."""
    for key, value in data.items():
        if type(value) is dict:
            if type(held.get(key)) is not dict:
                held[key] = {}
            merge_into(held[key], value)
        else:
            held[key] = value
