"""The file in which an exported trial keeps what Tune's own files have no place for.

Its first line describes the trial. Then comes `[attempt, step, time, keys added for Tune, new config]` for each
line of `result.json`, and then an object for each message.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from resultstore.core import constants
from resultstore.core.statuses import WORST_FIRST
from resultstore.core.values import checked_step, flatten, plain_config
from resultstore.importers.readers import files
from resultstore.importers.readers.jsonlines import json_records
from resultstore.importers.readers.remarks import BadFileError, Remarks
from resultstore.importers.readers.runs import Failure, Row, Run, Said, Span

FILE = constants.EXTRAS_FILE


def restored(run: Run) -> Run:
    """The run as it was in the store that it was exported from."""
    path = run.folder / FILE
    about = json.loads(files.first_line(path))
    spans = [
        Span(checked_step(start), end and checked_step(end), status, by and str(by))
        for start, end, status, by in about["attempts"]
    ]
    if not spans or not all(span.status in WORST_FIRST for span in spans):
        raise BadFileError(path, "its list of attempts is damaged.")

    def entries(start: str) -> Iterator[Any]:
        lines = files.lines(path, Remarks())
        next(lines)
        return (json.loads(line) for line in lines if line.startswith(start))

    def attempt(number: int) -> int:
        return range(len(spans))[number]

    def rows(remarks: Remarks) -> Iterator[Row]:
        places = enumerate(entries("["), 1)
        for source in run.sources:
            for line, record in json_records(source, remarks):
                place = next((entry for number, entry in places if number == line), None)
                if place is None:
                    raise BadFileError(source, f"has grown since its export. Delete {FILE} to import all of it.")
                number, step, at, added, config = place
                values = flatten({key: value for key, value in record.items() if key not in added})
                changed = None if config is None else plain_config(config)
                yield Row(values, checked_step(step), checked_step(at), changed, attempt(number))

    def messages(_: Remarks) -> Iterator[Said]:
        for said in entries("{"):
            at, level, step = checked_step(said["at"]), checked_step(said["level"]), said["step"]
            yield Said(at, str(said["text"]), level, step and checked_step(step), attempt(said["attempt"]))

    def failure(at: int, kind: str | None, message: str, trace: str | None, step: int | None, number: int) -> Failure:
        texts = kind and str(kind), str(message), trace and str(trace)
        return Failure(checked_step(at), *texts, step and checked_step(step), attempt(number))

    config = plain_config(about["config"])
    return replace(
        run,
        rows=rows,
        name=str(about["trial"]),
        experiment=str(about["experiment"]),
        source_id=about["source_id"] and str(about["source_id"]),
        config=config,
        last_config=config,
        spans=spans,
        failures=[failure(*fields) for fields in about["failures"]],
        messages=messages,
        tags={str(key): str(value) for key, value in about["tags"].items()},
        driver=about["driver"] and plain_config(about["driver"]),
    )
