"""`wandb.config` and `wandb.summary`: dicts whose keys are attributes too, and that tell their run of each change."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from resultstore.core.masking import MASK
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
            return vars(self)["_items"][key]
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

    def __init__(
        self,
        items: dict[str, Any] | None = None,
        changed: Callable[[dict[str, Any]], object] = len,
        before: Callable[[dict[str, Any], bool], object] | None = None,
    ) -> None:
        super().__init__(items, changed)
        vars(self)["_before"] = before

    def _start_with(self, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Without telling the run."""
        self._items.clear()
        self._items.update({**stored, **_undashed(given)})

    def update(self, d: Any = (), allow_val_change: bool | None = None, **more: Any) -> None:  # type: ignore[override]
        given = _undashed(as_dict(dict(d) if isinstance(d, list | tuple) else d) | more)
        if self._before:
            self._before(given, bool(allow_val_change))
        self._items.update(given)
        self.persist()

    def setdefaults(self, d: Any) -> None:
        self.update({key: value for key, value in as_dict(d).items() if self._lacks(key)})

    def _lacks(self, key: str) -> bool:
        """A resumed run has only the mask of a secret."""
        return type(held := self._items.get(key, MASK)) is str and held == MASK

    def persist(self) -> None:
        self._changed(self._items)

    def __delitem__(self, key: str) -> None:
        del self._items[key]
        self.persist()


def _undashed(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip("-") if type(key) is str else key: value for key, value in config.items()}


class Summary(_Watched):
    """Reads give the latest value that was logged or set."""

    def update(self, d: Any = (), **more: Any) -> None:  # type: ignore[override]
        given = dict(d, **more)
        self._changed(given)
        self._items.update(given)

    def __getitem__(self, key: str) -> Any:
        held = self._items[key]
        if isinstance(held, Mapping):
            return Summary(dict(held), lambda inner: self.update({key: {**self._items[key], **inner}}))
        return held

    def __delitem__(self, key: str) -> None:
        del self._items[key]
        warn_once("A value that is deleted from the summary stays in the store, which never loses a result.")
