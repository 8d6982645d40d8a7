"""Following a tool's files as they grow ends with the store that one import of the final files gives."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from resultstore import Store
from resultstore.errors import InvalidValueError
from resultstore.importers.following import follow
from resultstore.loggers.tensorboard.events import framed
from tests.logs import scalar
from tests.support import exact

T = 1_700_000_000


def cut(*paths):
    """Files that are only appended to, each caught at some share of its bytes."""
    whole = {path: path.read_bytes() for path in paths}

    def grow(share):
        for path, data in whole.items():
            path.write_bytes(data[: int(len(data) * share)])

    return grow


def wandb(sample, write):
    return cut(*sample("wandb").glob("*[gb]??*1/*.wandb"))


def old_wandb(sample, write):
    run = "wandb/run-20200101_000000-old1/"
    write(run + "config.yaml", "lr:\n  value: 0.5\n")
    write(run + "wandb-metadata.json", {"name": "calm-1", "project": "p", "state": "finished"})
    history = [{"loss": 1 / (step + 3), "_step": step, "_timestamp": T + step} for step in range(5)]
    samples = [{"system.cpu": step, "_timestamp": T + step} for step in range(5)]
    return cut(write(run + "wandb-history.jsonl", history), write(run + "wandb-events.jsonl", samples))


def quoted(*lines):
    return "\n".join(",".join(f'"{cell}"' for cell in line) for line in lines)


def chart_export(sample, write):
    header = ["Step", *(f"{run} - loss{end}" for run in "ab" for end in ("", "__MIN", "__MAX"))]
    rows = [[step, *[1 / (step + 3)] * 3, *[step + 0.125 if step > 2 else ""] * 3] for step in range(6)]
    return cut(write("wandb_export.csv", quoted(header, *rows)))


def runs_table(sample, write):
    header = ["Name", "State", "Created", "Runtime", "ID", "lr", "opt", "acc"]
    rows = [[f"run-{n}", "finished", "2023-11-14T22:13:20.000Z", 60, f"id{n}", n / 8, "sgd", n / 7] for n in range(4)]
    return cut(write("wandb_export.csv", quoted(header, *rows)))


def sacred(sample, write):
    """It writes its files anew, with the points so far, and its result and status at the end."""
    run = sample("sacred") / "1"
    metrics, about = (json.loads((run / name).read_text()) for name in ("metrics.json", "run.json"))
    running = {**about, "status": "RUNNING", "stop_time": None, "result": None, "artifacts": []}
    info, output = (run / "info.json").read_text(), cut(run / "cout.txt")

    def grow(share):
        counts = {key: sum(step < 25 * share for step in metric["steps"]) for key, metric in metrics.items()}
        so_far = {key: {part: its[: counts[key]] for part, its in metrics[key].items()} for key in metrics}
        (run / "metrics.json").write_text(json.dumps(so_far, indent=2))
        (run / "run.json").write_text(json.dumps(about if share == 1 else running))
        (run / "info.json").write_text(info if share == 1 else "{}")
        output(share)

    return grow


def dvclive(sample, write):
    """Its keys are logged in turn, so a pass can come between two of one step."""
    write("dvclive/params.yaml", "lr: 0.5\n")
    calls = [(key, step) for step in range(4) for key in ("acc", "train/loss")]

    def grow(share):
        done = calls[: int(len(calls) * share)]
        for key in dict(done):
            rows = "".join(f"{step}\t{step / 3}\n" for its, step in done if its == key)
            write(f"dvclive/plots/metrics/{key}.tsv", f"step\t{Path(key).name}\n{rows}")
        write("dvclive/metrics.json", {key: step / 3 for key, step in done} | ({"best": 2} if share == 1 else {}))

    return grow


def trackio(sample, write):
    folder = sample("trackio")
    with closing(sqlite3.connect(folder / "faces.db")) as conn:
        conn.executescript((folder / "faces.sql").read_text() + "CREATE TABLE later AS SELECT * FROM metrics;")

    def grow(share):
        with closing(sqlite3.connect(folder / "faces.db")) as conn:
            conn.executescript(f"DELETE FROM metrics; INSERT INTO metrics SELECT * FROM later LIMIT {int(5 * share)};")

    return grow


def mmengine(sample, write):
    (run,) = (sample("mmengine") / "net").iterdir()
    (run / "vis_data/config.txt").rename(run / "vis_data/config.py")
    return cut(*(run / "vis_data").glob("*.json"))


def cleanrl(sample, write):
    (path,) = sample("cleanrl").iterdir()
    with open(path, "ab") as file:
        for step in (10, 20, 30):
            file.writelines(framed(scalar(key, step, step)) for key in ("losses/value", "losses/policy", "charts/SPS"))
    return cut(path)


QUERIES = [
    "SELECT experiment, trial, attempt, status FROM attempts ORDER BY 1, 2, 3",
    "SELECT trial, key, step, sha256 FROM attachments ORDER BY 1, 2, 3, 4",
    "SELECT trial, key, value FROM system ORDER BY trial, key, logged_at",
    "SELECT trial, stream, line FROM console ORDER BY 1, 2, 3",
    "SELECT trial, type, message FROM errors ORDER BY 1",
]


def contents(store):
    found = {query: store.sql(query).values.tolist() for query in QUERIES}
    for name in store.trials()["trial"]:
        trial = store.trial(name)
        results = [{key: repr(value) for key, value in result.items()} for result in store.results(name)]
        found[name] = exact(trial.config), trial.tags, trial.status, list(store.progress(name)["step"]), results
    return found


FORMATS = [wandb, old_wandb, chart_export, runs_table, sacred, dvclive, trackio, mmengine, cleanrl]


@pytest.mark.parametrize("files", FORMATS)
def test_passes_over_growing_files_give_the_store_of_one_import(store, new_url, sample, write, files):
    grow, counts = files(sample, write), []
    never_rests = mock.Mock(**{"is_set.return_value": False})
    rounds = follow(lambda: store.import_logs("logs"), never_rests)
    for share in (0, 0.4, 0.65, 0.9, 1):
        grow(share)
        report = next(rounds)
        counts.append(0 if isinstance(report, InvalidValueError) else report.results)
    with Store.create(new_url()) as whole:
        assert (counts[-1], report.skipped) == (whole.import_logs("logs").results, [])
        assert contents(store) == contents(whole)
    assert any(0 < count < counts[-1] for count in counts)
