"""Import each folder of a corpus of real logs, twice, and compare the store with the corpus's expected.json.

Usage: python scripts/check_corpus.py CORPUS [FOLDER...]
"""

import json
import sys
import tempfile
from pathlib import Path

from resultstore import Store

# Where our rules give another answer than the corpus's: the reason, and what must hold instead.
DELIBERATE = {
    "keras-appended": (
        "388 rows have 5 cells under a header of 3. They are skipped and reported, not given wrong names.",
        lambda expected: {"rows_per_trial": {"logs/keras_log.csv": expected["rows_matching_header"]}},
    ),
}


def label(run, trial, root, wanted):
    """The corpus names a trial by its file, its folder, or `file#id`."""
    path = run.path.relative_to(root)
    number = trial.name.removeprefix("trial_") if run.format == "Optuna" else trial.trial_id
    names = [f"{path.as_posix()}#{number}", *(one.as_posix() for one in (path, *path.parents))]
    return next((name for name in names if name in wanted), names[1])


def differences(root, expected, store):
    before = {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}
    report = store.import_logs(root)
    trials = {(run.experiment, run.trial): store.trial(run.trial, run.experiment) for run in report.runs}
    wanted = expected["rows_per_trial"]
    labels = {key: label(run, trials[key], root, wanted) for key, run in zip(trials, report.runs, strict=True)}
    stored = store.sql("SELECT experiment, trial, num_results FROM trials").itertuples(index=False)
    rows = {labels[experiment, trial]: count for experiment, trial, count in stored}
    if len(trials) != expected["trials"]:
        yield f"{len(trials)} trials, expected {expected['trials']}"
    for name in sorted(rows.keys() | wanted.keys()):
        if rows.get(name) != wanted.get(name):
            yield f"{name}: {rows.get(name)} rows, expected {wanted.get(name)}"
    for (experiment, trial), name in labels.items():
        points = {**expected.get("scalar_points", {}), **expected.get("metric_points", {})}.get(name)
        if points is not None and points != (found := sum(map(len, store.results(trial, experiment)))):
            yield f"{name}: {found} values, expected {points}"
    failed = sorted(labels[key] for key, trial in trials.items() if trial.num_failures)
    if failed != sorted(expected.get("trials_with_error_txt", [])):
        yield f"errors stored for {failed}"
    if pick := expected["best"]:
        best = store.best(pick["metric"], pick["mode"])
        name = labels[best.experiment, best.trial]
        if best.value != pick["value"] or name not in (pick["trial"], *pick.get("tied_with", ())):
            yield f"best is {name} with {best.value!r}, expected {pick['trial']} with {pick['value']!r}"
    again = store.import_logs(root)
    if again.new_trials or again.new_results:
        yield f"a second import added {again.new_trials} trials and {again.new_results} results"
    if before != {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}:
        yield "the source was written to"
    yield from store.check()


def main(corpus, *folders):
    root = Path(corpus).resolve()
    expectations = json.loads((root / "expected.json").read_text(encoding="utf-8"))
    failures = 0
    for folder in folders or expectations:
        reason, instead = DELIBERATE.get(folder, (None, lambda _: {}))
        expected = expectations[folder] | instead(expectations[folder])
        with tempfile.TemporaryDirectory() as scratch, Store.create(scratch) as store:
            found = list(differences(root / folder, expected, store))
        failures += bool(found)
        print(f"{folder}: {'DIFFERS' if found else f'differs on purpose. {reason}' if reason else 'agrees'}")
        for difference in found:
            print(f"    {difference}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
