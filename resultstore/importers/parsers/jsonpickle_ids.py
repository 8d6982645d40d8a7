"""Find what jsonpickle's `{"py/id": n}` stands for, in a file whose keys were sorted afterwards, as Sacred's are.

jsonpickle numbers lists, dicts and objects in the order that it meets them. Sorting has lost the order of each dict's
entries, so a number stands for any value that would have it in some order of them.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

_UNNUMBERED_ITEMS = ("py/tuple", "py/set")
_ARRAY_FIELDS = {"py/object", "dtype", "value", "values", "base", "shape", "strides", "offset", "order", "byteorder"}


@dataclass(eq=False)
class _Node:
    """A list or dict of the file."""

    value: Any
    parent: "_Node | None"
    index: int  # Among its parent's children.
    is_numbered: bool = False
    is_ordered: bool = True
    size: int = 0  # How many numbers it takes, with all below it.
    children: "list[_Node]" = field(default_factory=list)

    @cached_property
    def starts(self) -> list[int]:
        return list(accumulate((child.size for child in self.children), initial=0))

    @cached_property
    def references(self) -> "list[_Node]":
        return [child for child in self.children if is_reference(child.value)]


def is_reference(value: Any) -> bool:
    return type(value) is dict and type(value.get("py/id")) is int


def is_numpy(value: Any) -> bool:
    """Sacred drops `py/object` from the values that `metrics.json` had, each time that it adds more."""
    if type(value) is not dict:
        return False
    is_untagged = "py/object" not in value and value.keys() - {"writeable"} <= _ARRAY_FIELDS
    has_data = type(value.get("dtype")) is str and not value.keys().isdisjoint(("value", "values", "base"))
    return has_data and (is_untagged or str(value.get("py/object")).startswith("numpy."))


def _is_scalar(value: Any) -> bool:
    return is_numpy(value) and "value" in value


class Numbering:
    """`spend` is told of the work done, and raises to end it. jsonpickle numbers dicts since its version 2."""

    def __init__(self, root: Any, numbers_dicts: bool, spend: Callable[[int], None]) -> None:
        self._numbers_dicts, self._spend = numbers_dicts, spend
        self._nodes: dict[int, _Node] = {}
        self._is_known = True  # Whether the file holds only values whose count of numbers we know.
        self._root = self._node(root, None)
        self._repeats: dict[_Node, tuple[dict[int, Any], bool]] = {}

    def target(self, reference: dict[str, Any], fits: Callable[[Any], bool]) -> tuple[Any, bool]:
        """The value, and whether it is the only possible one. Raises if it cannot be told."""
        node = self._nodes.get(id(reference))
        if node and node.parent:
            if node.parent not in self._repeats:
                self._repeats[node.parent] = {}, False  # So that a search past the limit is not begun again.
                self._repeats[node.parent] = self._repeats_in(node.parent)
            targets, is_sure = self._repeats[node.parent]
            if targets:
                return targets[node.index], is_sure
            found = [one.value for one in self._candidates(node) if fits(one.value)]
            if found and all(value == found[0] for value in found):
                return found[0], True
        raise ValueError(reference)

    def _repeats_in(self, owner: _Node) -> tuple[dict[int, Any], bool]:
        """For a curve that repeats its own numbers, the value of each reference by its index."""
        if not owner.is_ordered or not all(is_reference(one.value) or _is_scalar(one.value) for one in owner.children):
            return {}, False
        items = {owner.starts[child.index]: child for child in owner.children if child.is_numbered}
        first, readings = owner.references[0], []
        for candidate in self._candidates(first, is_beside=True):
            self._spend(len(owner.references))
            shift, reading = first.value["py/id"] - owner.starts[candidate.index], {}
            for reference in owner.references:
                item = items.get(reference.value["py/id"] - shift)
                if item is None or item.index > reference.index:
                    break
                reading[reference.index] = item
            else:
                readings.append(reading)
        if len(readings) > 1:  # The likeliest is a value that was logged again until it changed.
            readings = [
                reading
                for reading in readings
                if all(owner.starts[item.index + 1] == owner.starts[index] for index, item in reading.items())
            ]
        targets = {index: item.value for reading in readings for index, item in reading.items()}
        return targets, bool(targets) and all(one.value == targets[first.index] for one in self._candidates(first))

    def _candidates(self, reference: _Node, is_beside: bool = False) -> Iterator[_Node]:
        """What can have the reference's number and come before it; if `is_beside`, only in its own list."""
        branches, node = {}, reference  # For each of its ancestors, the child that leads to it.
        while node.parent:
            branches[node.parent], node = node, node.parent

        def numbered(node: _Node, number: int) -> Iterator[_Node]:
            self._spend(1)
            if not 0 <= number < node.size:
                return
            if node.is_numbered and not number:
                yield node
                return
            number, last = number - node.is_numbered, branches.get(node)
            if node.is_ordered:
                index = bisect_right(node.starts, number) - 1
                if not last or index <= last.index:
                    yield from numbered(node.children[index], number - node.starts[index])
                return
            for child in [last] if is_beside and last else node.children:
                self._spend(len(node.children) * (1 + node.size // 2**16))
                sums = 1  # Bit n is set if the entries before this one can take n numbers.
                for other in node.children if child.size else ():
                    if other not in (child, last):
                        sums |= sums << other.size
                lowest = max(number - child.size + 1, 0)
                for bit in re.finditer("1", f"{sums >> lowest:b}"[::-1][: number + 1 - lowest]):
                    yield from numbered(child, number - lowest - bit.start())

        if self._is_known:
            found: Iterable[_Node] = numbered(self._root, reference.value["py/id"])
        else:
            found = reference.parent.children if is_beside and reference.parent else self._nodes.values()
        for one in found:
            self._spend(1)
            is_earlier_item = one.parent is reference.parent and one.index < reference.index
            if one.is_numbered and one not in branches and (is_earlier_item or not is_beside):
                yield one

    def _node(self, value: Any, parent: _Node | None) -> _Node:
        node = self._nodes[id(value)] = _Node(value, parent, len(parent.children) if parent else 0)
        items: Any = ()
        if type(value) is list:
            node.is_numbered, items = True, value
        elif tag := next((tag for tag in _UNNUMBERED_ITEMS if type(value.get(tag)) is list), None):
            items = value[tag]
        elif is_numpy(value):
            node.is_numbered, node.is_ordered, items = True, False, map(value.get, ("base", "value", "values"))
            # Versions differ on whether the values that are written out beside a view's base are numbered.
            self._is_known &= "py/object" in value and not {"base", "values"} <= value.keys()
        elif not value.keys() & {"py/id", "py/type", "py/function", "py/b64"}:
            node.is_numbered, node.is_ordered, items = self._numbers_dicts, False, value.values()
            self._is_known &= not any(key.startswith("py/") or '"py/object"' in key for key in value)
        for item in items:
            if type(item) in (list, dict):
                node.children.append(self._node(item, node))
        node.size = node.is_numbered + sum(child.size for child in node.children)
        return node
