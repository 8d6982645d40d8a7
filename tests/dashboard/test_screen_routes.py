"""What the Curves, Compare, Trial and Media screens are sent."""

import math
import re

import numpy as np
import pytest

from resultstore import Audio, File, Histogram, Image
from tests.dashboard.browsing import curves, data_of, ids


def worked_out(api, formula):
    (line,) = curves(api, "none", [[ids(api)["a"]]], formula=formula)
    return dict(zip(line["x"], line["y"], strict=True))


def test_expression_is_worked_out_at_the_steps_that_have_all_of_its_keys(log, api):
    results = [{"train/loss": n, "train": 8, "loss": 2, "top-1": 5, "a b": 3, "log": 7} for n in (1, 2, 3, 4)]
    results[1]["val/loss"], results[3]["val/loss"] = 5, math.nan
    log("a", results)
    assert worked_out(api, "train/loss-val/loss") == pytest.approx({2: -3, 4: math.nan}, nan_ok=True)
    for formula, first in {
        "train / loss": 4,
        "top-1 - 1": 4,
        '-"a b"^2 + 1e1': 1,
        "max(loss, 3) ** 2": 9,
        "log(log)": math.log(7),
        "loss / 0": math.inf,
    }.items():
        assert worked_out(api, formula)[1] == pytest.approx(first), formula


def test_expression_joins_an_evaluation_job_to_the_training(log, logger, api):
    log("a", [{"train/loss": n} for n in (1, 2, 3, 4)])
    with logger("a") as evaluation:
        evaluation.on_result({"val/loss": 10}, step=2), evaluation.on_result({"val/loss": 20}, step=4)
    assert worked_out(api, "val/loss - train/loss") == {2: 8, 4: 16}
    assert worked_out(api, "train/loss - val/loss") == {2: -8, 4: -16}


def test_exported_report_has_the_columns_that_were_added(log, api, tmp_path):
    log("a", [{"loss": 3}, {"loss": 1}])
    (tmp_path / "r.html").write_bytes(api.post("report", json={"columns": ["result/loss:max", ""]}).content)
    held = data_of(tmp_path / "r.html")["parts"][0]["board"]["columns"]
    assert {one["basis"]: one["values"] for one in held} == {"last": [1], "max": [3]}


def test_expression_that_cannot_be_used_says_why(log, api):
    log("a", [{"loss": 1}])
    for formula, reason in {
        "los + 1": "Closest: 'loss'",
        "loss +": "cannot be read",
        "loss.real": "No key 'real'|cannot be read",
        "abs(loss, loss)": "cannot be read",
        "loss < 1": "cannot be read",
        "1 + 1": "names no key",
        "-" * 600 + "loss": "longer than",
    }.items():
        answer = api.post("curves", json={"keys": [], "formula": formula, "subjects": [list(ids(api).values())]})
        assert answer.is_client_error and re.search(reason, answer.json()["error"]), formula


def test_line_marks_its_fork_and_its_resume_but_no_follow_up(log, api, store):
    log("a", [{"loss": 1, "lr": 1}] * 4)
    log("a", [{"loss": 2, "lr": 1}] * 3, resume_from=3)
    store.add_result("a", {"loss": 0}, step=9)
    log("b", [{"loss": 3}] * 2, fork_from=("a", 2))
    uids = ids(api)
    assert [line["marks"] for line in curves(api, "loss", [[uids["a"]], [uids["b"]]])] == [
        [[4, "resume"]],
        [[2, "fork"]],
    ]
    of_a, of_b = (api.get("trial", params={"id": uids[name]}).json() for name in "ab")
    assert (of_a["parent"], of_a["forks"]) == (None, [{"id": uids["b"], "experiment": "exp", "name": "b", "step": 2}])
    assert (of_b["parent"]["id"], of_b["parent"]["step"], of_b["forks"]) == (uids["a"], 2, [])


def test_line_along_a_time_has_its_steps_and_the_clock(log, api, store):
    log("a", [{"loss": 1}] * 3)
    (elapsed,), (clock,) = (curves(api, "loss", [[ids(api)["a"]]], x=x) for x in ("time", "clock"))
    logged = [at.timestamp() for at in store.progress()["logged_at"]]
    assert clock["x"] == pytest.approx(logged, abs=1e-3) == [elapsed["origin"] + x for x in elapsed["x"]]
    assert elapsed["steps"] == clock["steps"] == [1, 2, 3]


def test_exported_report_holds_the_charts_with_an_x_or_an_expression_of_their_own(log, api, tmp_path):
    log("a", [{"loss": n, "tokens": 10 * n} for n in (1, 2)])
    charts = [["loss", "result/tokens", False], ["tokens / loss", "step", True], ["nothing +", "step", True]]
    (tmp_path / "r.html").write_bytes(api.post("report", json={"charts": charts}).raise_for_status().content)
    held = {name: lines[ids(api)["a"]][:2] for name, lines in data_of(tmp_path / "r.html")["own_curves"].items()}
    assert held == {"result/tokens loss": [[10, 10], [1, 2]], "step tokens / loss": [[1, 1], [10, 10]]}


def test_trial_says_why_it_ended_and_a_later_job_does_not_hide_that(logger, log, api):
    def endings(name):
        return [
            (one["title"], one["message"]) for one in api.get("trial", params={"id": ids(api)[name]}).json()["endings"]
        ]

    with pytest.raises(MemoryError), logger("a") as one:
        one.on_result({"loss": math.nan})
        raise MemoryError("out of memory")
    log("b", [{"loss": 1}])
    for name in "ab":
        with pytest.raises(KeyError), logger(name) as one:
            one.on_result({"test/acc": 1})
            raise KeyError("split")
    logger("c").close("CRASHED")
    later = "A follow-up job failed: KeyError", "'split'"
    assert endings("a") == [
        ("Failed: MemoryError", "out of memory"),
        ("Diverged", "loss ended in NaN or an infinity."),
        later,
    ]
    assert endings("b") == [later]
    assert endings("c") == [("Crashed", "The process vanished: it was killed, ran out of memory or lost its machine.")]


def test_trial_has_the_checkpoint_of_a_step_or_else_the_one_before(log, api, tmp_path):
    for step in (1, 3):
        (tmp_path / f"{step}.pt").write_text(str(step))
    log("a", [{"checkpoint": File(tmp_path / "1.pt")}, {"loss": 1}, {"checkpoint": File(tmp_path / "3.pt")}])
    for step, wanted in {3: [3], 2: [1], 0: []}.items():
        details = api.get("trial", params={"id": ids(api)["a"], "step": step}).json()
        assert [one["step"] for one in details["checkpoints"]] == wanted and len(details["files"]) == 2


def test_key_of_several_kinds_has_each_and_every_item_of_a_step_is_reached(log, api):
    images = [Image(np.full((2, 2), number, dtype=np.uint8)) for number in range(70)]
    log("a", [{"x": images}, {"x": Histogram([1, 2])}, {"x": Audio(np.zeros(80), 8000)}])
    assert [(one["kind"], one["having"]) for one in api.post("../page/shelves").json()] == [
        ("audio", 1),
        ("histogram", 1),
        ("image", 1),
    ]
    asked = {"trials": list(ids(api).values()), "key": "x", "kind": "image"}
    pages = [api.post("media", json=asked | {"first": first}).json()["trials"][0] for first in (0, 64)]
    assert [page["more"] for page in pages] == [6, 0]
    assert len({item["sha256"] for page in pages for item in page["items"]}) == 70


def test_no_message_of_the_compare_screen_names_an_argument(log, logger, api):
    def said(route, **asked):
        answer = api.post(route, json=asked).json()
        return " ".join([answer.get("error", ""), answer.get("problem", ""), *answer.get("notes", ())]).strip()

    for number in range(12):
        config = {"method": "ab"[number % 2], "task": "xy"[number // 6], "seed": number % 3, "label": f"run {number}"}
        log(f"t{number}", [{"acc": (number % 5 + 1) * 100 ** (number // 6)}], config | {"lr": number // 2 % 3})
    for method in "ab":
        (running := logger(method, {"method": method}, experiment="running")).on_result({"acc": 1})
        running.flush()
    done, waiting = {"experiment": ["exp"]}, {"experiment": ["running"], "unfinished": False}
    messages = [
        said("comparison", **done, select=""),
        said("comparison", **done, select="", over=[], across=""),
        said("comparison", **done, over=[]),
        said("comparison", **done, ignore=["label", "lr"]),
        said("comparison", **done, by="config/task", across="config/task"),
        said("comparison", **waiting),
        said("importance", **waiting),
        said("importance", **done),
        said("../page/listing", mode="up"),
        said("../page/listing", scope="most"),
    ]
    assert all(messages)
    for message in messages:
        assert not re.search(
            r"\b(over|ignore|unfinished|scope|mode)=|`(select|where|over|ignore|within)`|normalize|--\w", message
        )
        assert not re.search(r"\b(select chose|by, across|to over|(mode|scope) must)", message)
