"""Turn what is written to a terminal into lines, so that a progress bar is one line however often it is drawn."""

import re
from dataclasses import dataclass

MAX_LINE = 10_000

_HELD_ROWS = 100
_CONTROL = re.compile(r"(\r*\n|\r|\x08+|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_UP = re.compile(r"\x1b\[(\d{0,3})[AF]")


@dataclass
class _Row:
    text: str = ""
    is_drawn: bool = False  # Written over, as bars are, and so perhaps again.


class Screen:
    """An ordinary line is given as soon as it ends. A bar is held while the cursor may still go back to it."""

    def __init__(self) -> None:
        self._rows = [_Row()]
        self._cursor = 0
        self._highest = 0  # The highest row that the cursor has been in since `settled` was last asked.
        self._returned = False

    def write(self, text: str) -> list[str]:
        lines: list[str] = []
        for index, part in enumerate(_CONTROL.split(text)):
            row = self._rows[self._cursor]
            if not part:
                continue
            if index % 2 == 0:
                if self._returned:
                    row.text, row.is_drawn, self._returned = "", True, False
                row.text += part[: MAX_LINE + 1 - len(row.text)]
            elif part[-1] == "\n":
                self._cursor, self._returned = self._cursor + 1, False
                if self._cursor == len(self._rows):
                    self._rows.append(_Row())
                if (row.text and not row.is_drawn) or self._cursor > _HELD_ROWS:
                    lines += self.above_cursor()
            elif part in ("\r", "\x1b[G", "\x1b[1G"):
                self._returned = True
            elif part[0] == "\b":
                row.text = row.text[: -len(part)]
            elif part == "\x1b[2K" or (self._returned and part in ("\x1b[K", "\x1b[0K")):
                row.text, row.is_drawn = "", True
            elif up := _UP.fullmatch(part):
                self._go_up(min(int(up[1] or 1), _HELD_ROWS))
        return lines

    def above_cursor(self) -> list[str]:
        return self._take(self._cursor)

    def settled(self) -> list[str]:
        """The rows that the cursor has stayed below since the last call."""
        lines = self._take(self._highest)
        self._highest = self._cursor
        return lines

    def rest(self) -> list[str]:
        """All that is held, the unfinished line too. It stays held, for those who go on listening."""
        lines = _lines(self._rows)
        return lines[:-1] if lines and not lines[-1] else lines

    def _go_up(self, count: int) -> None:
        missing = max(count - self._cursor, 0)
        self._rows[:0] = [_Row() for _ in range(missing)]
        del self._rows[2 * _HELD_ROWS :]
        for row in self._rows[self._cursor + missing - count : self._cursor + missing + 1]:
            row.is_drawn = True
        self._cursor += missing - count
        self._highest, self._returned = min(self._highest, self._cursor), True

    def _take(self, count: int) -> list[str]:
        taken, self._rows = self._rows[:count], self._rows[count:]
        self._cursor, self._highest = self._cursor - count, max(self._highest - count, 0)
        return _lines(taken)


def _lines(rows: list[_Row]) -> list[str]:
    """Without the bars that were wiped."""
    texts = [row.text.rstrip() if row.is_drawn else row.text for row in rows if row.text.strip() or not row.is_drawn]
    return [text if len(text) <= MAX_LINE else text[:MAX_LINE] + " [cut]" for text in texts]
