"""W&B's run files, older folders and exports, and other tables that hold several runs."""

import json
import math
import random
import shutil
import struct
import zlib
from pathlib import Path

import pytest

from resultstore.errors import InvalidValueError
from tests.support import exact

RUN = "wandb/run-20240101_000000-abc/run-abc.wandb"
T = 1_700_000_000


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, data):
    data = data.encode() if isinstance(data, str) else data
    return varint(number << 3 | 2) + varint(len(data)) + data


def items(kind, values):
    return field(kind, b"".join(field(1, field(1, key) + field(16, json.dumps(one))) for key, one in values.items()))


def history(step, **values):
    return items(2, {**values, "_step": step, "_timestamp": T + step})


def framed(*records):
    data = b":W&B\xe1\xbe\0"
    for record in (field(17, field(1, "abc") + field(3, "p") + field(17, b"\x08" + varint(T))), *records):
        is_first = True
        while record:
            data += bytes(left if (left := -len(data) % 2**15) < 7 else 0)
            room = 2**15 - len(data) % 2**15 - 7
            piece, record = record[:room], record[room:]
            kind = (2 if record else 1) if is_first else (3 if record else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + piece), len(piece), kind) + piece
            is_first = False
    return data


EXIT = field(18, b"")


def curve(store, trial, key):
    return store.sql(f"SELECT step, value FROM metrics WHERE trial = '{trial}' AND key = '{key}'").values.tolist()


def test_run_file_gives_config_tags_steps_summary_and_rich_values(store, sample):
    folder = sample("wandb")
    report = store.import_logs(folder)
    trial = store.trial("brisk-sun-1", "faces")
    assert (report.trials, report.skipped, trial.trial_id, trial.status) == (3, [], "good1", "TERMINATED")
    assert trial.config == {"lr": 0.01, "net": {"depth": 2}, "value": 3, "late": True}
    goals = {"goal/loss": "min", "goal/val/acc": "max", "scope/loss": "best", "scope/val/acc": "best"}
    assert trial.tags == {"a": "", "b": "", "group": "base", "job_type": "train", "notes": "first try", **goals}
    first, second, summary, rich = store.results("brisk-sun-1")
    assert [first, second] == [{"loss": 1.5, "val/top": 1}, {"loss": 0.5, "val/acc": 0.75, "text": "NaN"}]
    assert summary == {"test/acc": 0.9}
    assert math.isnan(rich["loss"]) and rich["big"] == math.inf
    assert [step for step, _ in curve(store, "brisk-sun-1", "loss")] == [0, 1, 5]
    assert rich["img"].read() == next(folder.rglob("img_*.png")).read_bytes()
    assert [(one.kind, one.caption) for one in (rich["img"], *rich["imgs"])] == [("image", c) for c in ("cat", *"ab")]
    assert json.loads(rich["h"].read()) == {"edges": [0, 0.5, 1], "counts": [1, 3], "not_finite": 0}
    assert json.loads(rich["t"].read()) == {"columns": ["x", "y"], "data": [[1, "a"], [2, "b"]]}
    assert (rich["page"].kind, rich["page"].read()) == ("file", b"<b>x</b>")
    assert store.errors()[["trial", "type", "message"]].values.tolist() == [["bad1", "ValueError", "boom"]]
    assert store.trial("bad1").status == "ERROR"
    again = store.import_logs(folder.rename(folder.with_name("moved")))
    assert (again.new_trials, again.new_results) == (0, 0)


def test_resumed_run_is_one_trial_with_an_attempt_for_each_folder(store, sample, tmp_path):
    folder = sample("wandb")
    later = max(folder.glob("*res1"))
    later.rename(tmp_path / "elsewhere")
    store.import_logs(folder)
    assert store.trial("twice").status == "INTERRUPTED"
    (tmp_path / "elsewhere").rename(later)
    shutil.copytree(later, folder / "latest-run")
    (folder / "debug-internal.log").write_text('{"msg": "a", "pid": 1}\n' * 2)
    report = store.import_logs(folder)
    assert (report.trials, report.new_trials, report.new_results) == (3, 0, 3)
    assert curve(store, "twice", "loss") == [[step, step] for step in range(6)]
    assert list(store.attempts("twice")["status"]) == ["INTERRUPTED", "TERMINATED"]
    assert store.trial("twice").status == "TERMINATED"


def test_growing_run_file_gives_what_is_whole_and_each_result_once(store, write):
    texts = ["x" * size for size in (5, 32_600, 70_000, 3, 9)]
    rows = [history(step, text=text) for step, text in enumerate(texts)]
    whole = framed(*rows[:2], items(5, {"lr": 2}), items(3, {"best": 1}), *rows[2:], items(3, {"text": "own"}), EXIT)
    for size in [*sorted(random.Random(0).sample(range(60, len(whole)), 5)), len(whole) - 60, len(whole) - 3]:
        write(RUN, whole[:size])
        assert "cut off" in str(store.import_logs("logs"))
        found = [result["text"] for result in store.results("abc") if "text" in result]
        assert found == texts[: len(found)] and store.trial("abc").status == "CRASHED"
    write(RUN, whole)
    assert not store.import_logs("logs").skipped
    logged = [{"text": text} for text in texts]
    assert list(store.results("abc")) == [*logged[:2], {"best": 1}, *logged[2:], {"summary/text": "own"}]
    assert store.trials()[["status", "config/lr"]].values.tolist() == [["TERMINATED", 2]]


def test_summary_after_the_exit_adds_only_keys_that_the_history_lacks(store, write):
    write(RUN, framed(history(3, a=1), EXIT, items(3, {"a": 1, "test": 2, "_step": 3})))
    store.import_logs("logs")
    assert list(store.results("abc")) == [{"a": 1}, {"test": 2}]
    assert curve(store, "abc", "test") == [[3, 2]]


def test_system_metrics_and_printed_lines_are_stored_once_and_are_no_results(store, write):
    sample = field(7, field(3, field(1, "gpu.0.temp") + field(16, "42")))
    pieces = [field(13, b"\x08\x01" + field(3, text)) for text in ("hi\n 1%", "\r\x1b[1m50", "%\r", "\nend")]
    records = [history(0, a=1), sample, *pieces[:2], history(1, a=2), *pieces[2:], sample, EXIT]
    for count in (4, 6, 9):
        write(RUN, framed(*records[:count]))
        store.import_logs("logs")
    folder = write(RUN, b"", "a").parent
    assert store.import_logs(folder.rename(folder.with_name("run-20240101_000001-abc"))).new_trials == 0
    assert store.sql("SELECT key, value FROM system").values.tolist() == [["gpu/0/temp", 42]] * 2
    assert list(store.sql("SELECT line FROM console WHERE stream = 'stdout'")["line"]) == ["hi", "50%", "end"]
    assert list(store.results("abc")) == [{"a": 1}, {"a": 2}]


def test_values_in_typed_fields_and_text_that_is_not_utf8_are_read(store, write):
    typed = {"yes": b"\x20\1", "zero": b"\x28\0", "minus": b"\x28\3", "half": b"\x31" + struct.pack("<d", 0.5)}
    typed |= {"text": field(7, b"a\xff"), "list": field(8, "[1]"), "none": b"\x18\0"}
    logged = b"".join(field(1, field(2, "in") + field(2, key) + value) for key, value in typed.items())
    write(RUN, framed(field(2, logged + field(2, b"\x08\7")), EXIT))
    assert store.import_logs("logs").skipped == []
    values = {"yes": True, "zero": 0, "minus": -2, "half": 0.5, "text": "a\ufffd", "list": [1], "none": None}
    assert exact(list(store.results("abc"))) == exact([{f"in/{key}": value for key, value in values.items()}])
    assert curve(store, "abc", "in/half") == [[7, 0.5]]


def test_damage_costs_only_its_block(store, write):
    data = bytearray(framed(*(history(step, a=step, pad="x" * 1000) for step in range(90)), b"\x12\x7f", EXIT))
    data[40_000] ^= 1
    write(RUN, bytes(data))
    report = store.import_logs("logs")
    steps = [result["a"] for result in store.results("abc")]
    assert steps[:35] == list(range(35)) and steps[-25:] == list(range(65, 90)) and len(steps) < 70
    assert "damaged in places" in str(report) and "not laid out" in str(report)


@pytest.mark.parametrize("seed", range(3))
def test_records_of_any_bytes_under_sound_checksums_are_read_or_skipped(store, write, seed):
    rng, records = random.Random(seed), []
    for step in range(200):
        record = bytearray(rng.choice([history(step, a=[step], b={"_type": "histogram"}), items(3, {"s": {"c": 1}})]))
        place = rng.randrange(len(record))
        record[place : place + rng.randint(0, 4)] = rng.choice([rng.randbytes(2), b"\xff" * 9, b"null", b"1e999"])
        records.append(bytes(record))
    write(RUN, framed(*records, history(999, last=1), EXIT))
    assert store.import_logs("logs").skipped
    assert (curve(store, "abc", "last"), store.check()) == ([[999, 1]], [])


def test_path_in_a_log_never_leads_out_of_the_runs_folder(store, write):
    secret = write("secret.png", "secret")
    files = write("wandb/run-20240101_000000-abc/files/ok.png", "fine").parent
    paths = {"up": "../../../secret.png", "whole": str(secret), "gone": "no.png", "nul": "a\0", "ok": "ok.png"}
    try:
        (files / "link.png").symlink_to(secret)
        paths["link"] = "link.png"
    except OSError:  # Windows needs a privilege for it.
        pass
    write(RUN, framed(history(0, a=1, **{key: {"_type": "image-file", "path": path} for key, path in paths.items()})))
    report = store.import_logs("logs")
    (result,) = store.results("abc")
    assert result.keys() == {"a", "ok"} and result["ok"].read() == b"fine"
    assert "outside the run's folder" in str(report) and "not there" in str(report)


@pytest.mark.parametrize(("data", "reason"), [(b"PK\3\4....", "does not begin"), (b":W&B\xe1\xbe\1", "version 1")])
def test_file_of_another_format_is_refused_with_the_cause(store, write, data, reason):
    with pytest.raises(InvalidValueError, match=reason):
        store.import_logs(write(RUN, data))


def test_older_folder_gives_unwrapped_config_and_no_trial_for_system_events(store, write):
    run = "wandb/dryrun-20200101_000000-old1/"
    write(run + "config.yaml", "wandb_version: 1\n_wandb:\n  value: {a: 1}\nlr:\n  desc: null\n  value: 0.5\n")
    write(run + "wandb-events.jsonl", [{"system.cpu": 5, "_timestamp": T}] * 2)
    write(run + "wandb-metadata.json", {"name": "calm-1", "project": "p", "state": "killed"})
    write(run + "wandb-history.jsonl", [{"loss": 2, "_step": 0, "_timestamp": T, "_runtime": 1}])
    write(run + "wandb-summary.json", [{"loss": 2, "best": 2, "_step": 0}])
    store.import_logs("logs")
    write(run + "wandb-history.jsonl", [{"loss": 1, "_step": 4, "_timestamp": T + 1}], "a")
    write(run + "wandb-summary.json", [{"loss": 1, "best": 1, "_step": 4}])
    store.import_logs("logs")
    assert store.trials()[["experiment", "trial", "status"]].values.tolist() == [["p", "calm-1", "INTERRUPTED"]]
    assert store.trial("calm-1").config == {"lr": 0.5}
    assert store.sql("SELECT key, value FROM system").values.tolist() == [["cpu", 5]] * 2
    assert curve(store, "calm-1", "loss") == curve(store, "calm-1", "best") == [[0, 2], [4, 1]]


def chart(x, columns, *rows):
    header = [x, *(column + end for column in columns for end in ("", "__MIN", "__MAX"))]
    cells = [
        [row[0], *(part for one in row[1:] for part in (one if type(one) is tuple else [one] * 3))] for row in rows
    ]
    return "\n".join(",".join(f'"{cell}"' for cell in line) for line in (header, *cells))


def test_chart_export_gives_a_trial_for_each_run(store, write):
    write(
        "c.csv", chart("Step", ["a - b - val/acc", "z - val/acc", "z - val/acc"], (0, 0.9, "", 0.3), (5, "", 0.1, ""))
    )
    assert store.import_logs("logs").notes == []
    found = {name: curve(store, name, "val/acc") for name in store.trials()["trial"]}
    assert found == {"a - b": [[0, 0.9]], "z": [[5, 0.1]], "z (2)": [[0, 0.3]]}
    assert list(store.results("z")) == [{"val/acc": 0.1}]
    assert store.import_logs("logs").new_results == 0


def test_chart_whose_columns_were_moved_or_deleted_is_still_split(store, write):
    write("c.csv", "a - x,a - x__MIN,b - x,Step\n1,1,2,7\n")
    store.import_logs("logs")
    assert (list(store.results("a")), curve(store, "b", "x")) == ([{"x": 1}], [[7, 2]])


def test_chart_whose_columns_name_no_run_is_refused_or_questioned(store, write):
    write("c.csv", chart("Step", ["adam", "sgd"], (0, 0.9, 0.3)))
    write("other/wandb_export_2024.csv", "Step,loss,acc\n0,2,0.5\n")
    said = str(store.import_logs("logs"))
    assert "lines (adam, sgd) may be runs or keys. Name each column" in said
    assert "was read as one run" in said
    assert store.sql("SELECT key FROM metrics WHERE key <> 'Step' ORDER BY key")["key"].tolist() == ["acc", "loss"]


def test_chart_of_groups_over_time_keeps_its_bounds_and_says_so(store, write):
    write("c.csv", chart("Relative Time (Process)", ["g: x - _step", "g: x - a - b"], (2, 7, (2, 1, 3))))
    assert "means of several runs" in str(store.import_logs("logs"))
    assert list(store.results("g: x")) == [{"a - b": 2, "a - b__MIN": 1, "a - b__MAX": 3, "Relative Time (Process)": 2}]
    assert curve(store, "g: x", "a - b") == [[7, 2]]


def test_runs_table_gives_a_trial_for_each_row(store, write):
    write(
        "t.csv",
        '"Name","State","Notes","Tags","Created","Runtime","ID","lr","opt","acc","loss"\n'
        '"good","finished","-","a, b","2023-11-14T22:13:20.000Z","60","1e5","0.1","sgd","0.9","0.2"\n'
        '"bad","failed","oom","","2023-11-14T23:00:00.000Z","5","x2","1","adam","0.1",""',
    )
    assert "These are the config: lr, opt." in str(store.import_logs("logs"))
    good, bad = store.trial("good"), store.trial("bad")
    assert store.best("acc", "max").trial == "good"
    assert (good.config, good.tags, good.trial_id) == ({"lr": 0.1, "opt": "sgd"}, {"a": "", "b": ""}, "1e5")
    assert (bad.status, bad.tags) == ("ERROR", {"notes": "oom"})
    assert store.attempts("good")["ended_at"][0].timestamp() == T + 60


def test_row_of_totals_under_a_runs_table_is_no_trial(store, write):
    write("t.csv", "Name,State,Runtime,acc\na,finished,5,0.5\nb,failed,5,0.75\nTotal,,10,1.25\n")
    assert "line 4: no run" in str(store.import_logs("logs"))
    assert list(store.trials()["trial"]) == ["a", "b"]


def test_runs_table_made_with_the_api_keeps_config_and_summary_apart(store, write):
    write("t.csv", ",summary,config,name\n0,\"{'acc': 0.5, '_step': 9}\",{'lr': 1},a\n1,{'acc': 0.75},{'lr': 2},b\n")
    store.import_logs("logs")
    assert (store.trial("b").config, curve(store, "a", "acc")) == ({"lr": 2}, [[9, 0.5]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run,step,acc\na,0,1\nb,0,2\na,1,3\n", {"a": [1, 3], "b": [2]}),
        ("seed,epoch,acc\n1,0,1\n1,1,2\n2,0,3\n", {"seed=1": [1, 2], "seed=2": [3]}),
        ("model,acc\nbig,1\nsmall,2\n", {"model=big": [1], "model=small": [2]}),
        ("seed,episode,acc\n7,0,1\n8,1,2\n", {"all": [1, 2]}),
        ("run_id,step,acc\nx,0,1\nx,1,2\n", {"all": [1, 2]}),
    ],
)
def test_table_of_several_runs_is_split(store, write, text, expected):
    write("all.csv", text)
    store.import_logs("logs")
    assert exact({name: [one["acc"] for one in store.results(name)] for name in store.trials()["trial"]}) == exact(
        expected
    )


def test_run_appended_to_a_table_leaves_the_first_as_it_is(store, write):
    write("all.jsonl", [{"run": "a", "step": 0, "acc": 1}])
    store.import_logs("logs")
    write("all.jsonl", [{"run": "b", "step": 0, "acc": 2}], "a")
    report = store.import_logs("logs")
    assert (report.new_trials, report.new_results, len(store.trials())) == (1, 1, 2)


def test_runs_that_share_a_name_are_numbered_and_a_lone_summary_has_no_project(store, write):
    for number, id in enumerate(("x", "y")):
        named = field(17, field(1, id) + field(3, "p") + field(8, "same"))
        write(f"wandb/run-20260101_00000{number}-{id}/run-{id}.wandb", framed(named, history(0, n=number), EXIT))
    write("wandb/run-20260101_000002-z/files/wandb-summary.json", [{"n": 2}])
    store.import_logs("logs")
    found = sorted(store.trials()[["n", "experiment", "trial"]].values.tolist())
    assert found == [[0, "p", "same"], [1, "p", "same-2"], [2, "uncategorized", "z"]]


def test_incremental_table_grows_across_imports_and_media_that_are_gone_are_reported(store, write):
    def part(number):
        write(str(Path(RUN).parent / f"files/{number}.json"), {"columns": ["n", "i"], "data": [[number, "Image"]]})
        paths = [f"wandb-client-artifact://{one}/t.json" for one in range(number + 1)]
        about = {"_type": "incremental-table-file", "path": f"{number}.json", "artifact_path": paths.pop()}
        media = field(12, field(4, field(1, "media/images/a.png") + field(2, "AAAA") + field(6, __file__)))
        artifact = field(8, field(4, "run_table") + media + field(15, str(number)))
        return artifact, history(number, t=about | {"previous_increments_paths": paths})

    for count in (1, 3):
        write(RUN, framed(*(record for number in range(count) for record in part(number))))
        assert "only on W&B's servers" in str(store.import_logs("logs"))
    tables = [store.table("t", step=step) for step in (0, 1, None)]
    assert [table["n"].tolist() for table in tables] == [[0], [0, 1], [0, 1, 2]] and tables[2]["i"].isna().all()


def test_synced_run_that_an_earlier_release_read_by_its_own_steps_stays_one_trial(store, write):
    logged = [history(0, loss=2, global_step=100), history(1, loss=1, global_step=200), EXIT]
    write(RUN, framed(*logged))
    store.import_logs("logs")
    write(RUN, framed(field(9, field(1, "runs")), *logged))
    assert store.import_logs("logs").new_results == 0 and len(store.trials()) == 1
    store.delete("abc"), store.import_logs("logs")
    assert curve(store, "abc", "loss") == [[100, 2], [200, 1]] and not curve(store, "abc", "global_step")
