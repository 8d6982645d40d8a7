"""What the importers of evaluations share: the table of a task's samples, and the names of trials."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from resultstore.core.rich.table import Table
from resultstore.core.wording import counted
from resultstore.importers.parsers.diagnostics import Diagnostics

_COLUMNS = ("id", "input", "target", "answer")
_TAKEN = frozenset({*_COLUMNS, "epoch"})  # Inspect has a scorer named `answer`.
_LONGEST_FIELD = 100
_LONG = object()


class Sample(NamedTuple):
    id: int | str
    input: Any
    target: Any
    answer: Any
    scores: dict[str, Any]
    fields: dict[str, Any]  # Further columns. Those that are None in every row are left out.


class Part(Struct):
    type: str = "text"
    text: str | None = None


class Message(Struct):
    role: str = ""
    content: str | list[Part] | None = None

    def text(self) -> str:
        """Without the model's reasoning. An image or the like is only named."""
        if not isinstance(self.content, list):
            return self.content or ""
        parts = (part for part in self.content if part.type != "reasoning")
        return "\n".join(f"[{part.type}]" if part.text is None else part.text for part in parts)


def chat_text(messages: list[Message]) -> str:
    return "\n\n".join(f"{message.role}: {message.text()}" for message in messages)


def short_fields(prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Columns to filter and cluster on. One that has a long text, a list or a dict in any row is left out."""
    return {
        f"{prefix}/{key}": _LONG if isinstance(value, list | dict) or len(str(value)) > _LONGEST_FIELD else value
        for key, value in fields.items()
    }


def samples_table(samples: list[Sample]) -> Table:
    scores = dict.fromkeys(name for sample in samples for name in sample.scores)
    long = {name for sample in samples for name, value in sample.fields.items() if value is _LONG}
    filled = dict.fromkeys(name for sample in samples for name, value in sample.fields.items() if value is not None)
    fields = [name for name in filled if name not in long]
    rows = [[*sample[:4], *map(sample.scores.get, scores), *map(sample.fields.get, fields)] for sample in samples]
    return Table(rows, [*_COLUMNS, *(f"score/{name}" if name in _TAKEN else name for name in scores), *fields])


def check_count(path: Path, task: str, found: int, stated: int | None, diagnostics: Diagnostics) -> None:
    if stated is not None and found != stated:
        diagnostics.note(path, f"has {counted(found, 'sample')} of {task}, where the log states {stated:,}.")


def trial_name(model: str, *rest: str) -> str:
    """The model without its provider or folders, and what tells its runs apart."""
    return "_".join(filter(None, [model.replace("\\", "/").rstrip("/").rpartition("/")[2], *rest]))


def settings(config: dict[str, Any]) -> dict[str, Any]:
    """The entries that were set."""
    return {key: value for key, value in config.items() if value not in (None, "", {}, [])}
