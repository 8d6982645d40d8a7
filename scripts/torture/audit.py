"""Compare a store with the model."""

import hashlib
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import pandas as pd
from model import Trial, attached, logged, parts, table_rows
from processes import connect, is_server

from resultstore import Store
from resultstore.core import attachments

KINDS = (
    "lost",
    "doubled",
    "changed",
    "in another trial",
    "wrongly superseded",
    "wrongly live",
    "out of order",
    "unseen after a flush",
    "wrong trials",
    "wrong statuses",
    "wrong configs",
    "wrong scores",
    "wrong inheritance",
    "damage",
    "failed calls",
)


class Fault(NamedTuple):
    kind: str
    detail: str


class Row(NamedTuple):
    trial: str
    step: int
    live: bool
    place: int


class Auditor:
    def __init__(self, store: str, trials: list[Trial]) -> None:
        self._location, self._trials = store, trials

    def file_faults(self) -> list[Fault]:
        if is_server(self._location):
            return []
        with closing(connect(self._location)) as connection:
            found = connection.execute("PRAGMA integrity_check").fetchall()
        return [] if found == [("ok",)] else [Fault("damage", f"integrity_check: {found[0][0]}")]

    def store_faults(self) -> list[Fault]:
        with Store(self._location) as store:
            return [
                *self._trial_faults(store),
                *self._result_faults(store),
                *(Fault("damage", p) for p in store.check()),
                *self._folder_faults(store),
            ]

    def _folder_faults(self, store: Store) -> Iterator[Fault]:
        """Every large file has left its journal's side for the store's folder."""
        listed = store.attachments().query("kind != 'table'")
        for sha256 in set(listed[listed["size"] > attachments.MAX_BYTES]["sha256"]):
            if not (store.files_folder / sha256).exists():
                yield Fault("lost", f"{sha256} is not in the store's folder")

    def _trial_faults(self, store: Store) -> Iterator[Fault]:
        statuses = dict(store.sql("SELECT trial, status FROM trials").values)
        for name in statuses.keys() - {trial.name for trial in self._trials}:
            yield Fault("wrong trials", f"{name} should not exist")
        for trial in self._trials:
            if trial.name not in statuses:
                if any(result.acknowledged for result in trial.results):
                    yield Fault("wrong trials", f"{trial.name} is missing")
                continue
            if statuses[trial.name] not in trial.statuses:
                yield Fault("wrong statuses", f"{trial.name} is {statuses[trial.name]}, not {trial.statuses}")
            if (config := store.trial(trial.name).config) != trial.configs[-1]:
                yield Fault("wrong configs", f"{trial.name} has {config}, not {trial.configs[-1]}")
            if trial.parent:
                yield from self._inheritance_faults(store, trial)
            expected, unsure = [], {result.number for result in trial.results if not result.acknowledged}
            for result in (result for result in store.results(trial.name) if "score" not in result):
                number, files, table = result["n"], result.pop("files", []), result.pop("table", None)
                if number in unsure and result in itertools.accumulate(parts(number)[:-1], operator.or_):
                    continue  # Its writer was killed between its calls.
                if result != logged(number):
                    yield Fault("changed", f"result {number} of {trial.name}")
                if [file.read() for file in files] != attached(number):
                    yield Fault("changed", f"the files of result {number} of {trial.name}")
                if (table.load().values.tolist() if table else []) != table_rows(number):
                    yield Fault("changed", f"the table of result {number} of {trial.name}")
                expected += [(str(number), hashlib.sha256(data).hexdigest()) for data in attached(number)]
            listed = store.attachments(trial.name).query("kind != 'table'")[["caption", "sha256"]]
            if sorted(map(tuple, listed.values)) != sorted(expected):
                yield Fault("changed", f"the attachments view of {trial.name}")

    def _inheritance_faults(self, store: Store, trial: Trial) -> Iterator[Fault]:
        rows = store.progress(trial.name, metrics="n", inherited=True)
        found = sorted(rows[rows["attempt"] == 0]["n"])
        expected = sorted(result.number for result in trial.inherited if result.acknowledged or result.number in found)
        if (store.trial(trial.name).parent, found) != (trial.parent, expected):
            yield Fault("wrong inheritance", f"{trial.name} differs in {sorted(set(found) ^ set(expected))}")

    def _result_faults(self, store: Store) -> Iterator[Fault]:
        stored, scores, written_over = defaultdict(list), defaultdict(list), Counter()
        for place, row in enumerate(store.progress(superseded=True).itertuples()):
            if pd.notna(getattr(row, "score", None)):
                scores[int(row.score)].append((row.trial, row.step, not row.superseded))
            elif pd.isna(row.n):
                written_over[row.trial, row.step, row.loss, row.superseded] += 1
            else:
                stored[int(row.n)].append(Row(row.trial, row.step, not row.superseded, place))
        for trial in self._trials:
            for score in trial.scores:
                if (found := scores.pop(score.number, [])) != [(trial.name, score.step, score.live)]:
                    yield Fault("wrong scores", f"{score} of {trial.name} is stored as {found}")
            last_place = defaultdict(int)
            for result in trial.results:
                about = f"result {result.number} of {trial.name}, at step {result.step}"
                rows = stored.pop(result.number, [])
                if len(calls := parts(result.number)) > 1:
                    kept = written_over.pop((trial.name, result.step, calls[1]["loss"], True), 0)
                    if kept > 1 or (result.acknowledged and not kept):
                        yield Fault("doubled" if kept else "lost", f"the value that was written over in {about}")
                if not rows:
                    yield from [Fault("lost", about)] if result.acknowledged else []
                    continue
                row, *copies = rows
                yield from (Fault("doubled", about) for _ in copies)
                if row.trial != trial.name:
                    yield Fault("in another trial", f"{about}, is in {row.trial}")
                    continue
                if row.step != result.step:
                    yield Fault("changed", f"{about}, has step {row.step}")
                if row.live != result.live:
                    yield Fault("wrongly live" if row.live else "wrongly superseded", about)
                if row.place < last_place[result.child]:
                    yield Fault("out of order", about)
                last_place[result.child] = row.place
        for number in (*stored, *scores):
            yield Fault("changed", f"result {number} was never logged")
        for trial, step, *_ in written_over:
            yield Fault("changed", f"{trial} has part of a result at step {step}")
