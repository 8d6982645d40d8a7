"""The file in which an exported trial keeps what Tune's own files have no place for.

Its first line describes the trial. Then comes `[attempt, step, time, keys added for Tune, new config]` for each
line of `result.json`, and then an object for each message.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import Struct, convert

from resultstore.core.constants import EXTRAS_FILE
from resultstore.core.statuses import WORST_FIRST
from resultstore.core.values import checked_step, flatten, plain_config
from resultstore.importers.parsers import files
from resultstore.importers.parsers.diagnostics import BadFileError, Diagnostics
from resultstore.importers.parsers.jsonlines import json_records
from resultstore.importers.parsers.runs import Bookmark, Failure, LogMessage, Row, Run, Span


class _About(Struct):
    trial: str
    experiment: str
    source_id: str | None
    config: dict[str, Any]
    attempts: list[Span]
    failures: list[Failure]
    tags: dict[str, str | None]
    driver: dict[str, Any] | None


def restored(run: Run) -> Run:
    """The run as it was in the store that it was exported from."""
    path = run.folder / EXTRAS_FILE
    about = convert(json.loads(files.first_line(path)), _About)
    if not about.attempts or not all(span.status in WORST_FIRST for span in about.attempts):
        raise BadFileError(path, "its list of attempts is damaged.")

    def entries(start: str) -> Iterator[Any]:
        return (json.loads(line) for at, line in enumerate(files.lines(path, Diagnostics())) if at and line[0] == start)

    def checked(item: Any) -> Any:
        for number in (field for field in item if type(field) is int):
            checked_step(number)
        if getattr(item, "attempt", 0) not in range(len(about.attempts)):
            raise BadFileError(path, "names an attempt that it does not list.")
        return item

    def rows(diagnostics: Diagnostics, _: Bookmark) -> Iterator[Row]:
        places = enumerate(entries("["), 1)
        for source in run.sources:
            for line, record in json_records(source, diagnostics):
                if (place := next((entry for number, entry in places if number == line), None)) is None:
                    raise BadFileError(source, f"has grown since its export. Delete {EXTRAS_FILE} to import all of it.")
                attempt, step, at, added, config = convert(place, tuple[int, int, int, list[str], Any])
                values = flatten({key: value for key, value in record.items() if key not in added})
                yield checked(Row(values, step, at, None if config is None else plain_config(config), attempt))

    run = replace(run, rows=rows, name=about.trial, experiment=about.experiment, source_id=about.source_id)
    run.config = run.last_config = plain_config(about.config)
    run.spans, run.failures = list(map(checked, about.attempts)), list(map(checked, about.failures))
    run.messages = lambda _: (
        checked(convert([*map(entry.get, LogMessage._fields)], LogMessage)) for entry in entries("{")
    )
    run.tags, run.driver = about.tags, about.driver and plain_config(about.driver)
    run.companions = [path]
    return run
