"""What is known of a command once it has ended."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Finished:
    pid: int
    status: int = 0  # Negative for a signal.
    signals: set[int] = field(default_factory=set)  # Those that `run` was sent.
    news: list[list[Any]] = field(default_factory=list)  # What its loggers told, in order.
    latest: set[int] = field(default_factory=set)  # The logging processes that were there when the last attempt opened.
    output: list[tuple[str, str]] = field(default_factory=list)  # What no logger has taken.
    ran_out_of_memory: bool = False
