"""The HTML report: what the file holds."""

import numpy as np
import pytest

from resultstore import Image, ResultStoreError
from resultstore.dashboard import page, report
from resultstore.dashboard.routes import media
from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events
from tests.dashboard.browsing import data_of
from tests.support import cli


def board_of(path):
    return data_of(path)["parts"][0]["board"]


def test_sweep_goes_from_training_to_leaderboard_banded_plot_and_report(store, sweep, tmp_path):
    top = store.top("val/loss", "min", scope="best", over="seed", report=["test/acc"])
    assert top["n"].tolist() == [3] * 8
    assert top.loc[0, ["config/lr", "config/depth", "mean", "test/acc"]].tolist() == pytest.approx(
        [0.01, 2, 0.221, 0.29]
    )

    store.plot("val/loss", over="seed").save(tmp_path / "loss.svg")
    drawn = (tmp_path / "loss.svg").read_text(encoding="utf-8")
    assert (drawn.count('class="mark-area'), drawn.count('class="mark-line')) == (8, 8)

    seeds = data_of(store.report("report.html", "val/loss", "min", scope="best", report=["test/acc"]))["parts"][0][
        "seeds"
    ]
    assert seeds["config"][0] == "lr=0.01, depth=2"
    assert dict(seeds["figures"])["test/acc"] == top["test/acc"].tolist()


def test_report_ranks_as_top_does_and_does_not_name_the_store(store, url, sweep, tmp_path):
    done = cli("report", "test/acc", "--mode=min", "--max-step=2", '--where="config/depth" = 2', "-s", url)
    assert done.stdout == "Wrote report.html\n"
    data = board_of(tmp_path / "report.html")
    top = store.top("test/acc", "min", None, max_step=2, where={"config/depth": 2})
    assert data["trials"]["name"] == top["trial"].tolist()
    assert data["columns"][0]["values"] == top["test/acc"].tolist()
    assert data["columns"][0]["basis"] == "last up to step 2"
    assert [one["name"] for one in data["columns"] if one["kind"] == "config"] == ["lr", "seed"]
    assert url.rpartition("/")[2] not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_report_claims_no_ranking_where_the_direction_is_unknown(store, log):
    log("a", [{"energy": 1}])
    assert board_of(store.report())["trials"]["rank"] == [None]
    with pytest.raises(ResultStoreError, match="a mode of 'min' or 'max'"):
        store.report(scope="best")


def test_report_never_overwrites_a_file_that_is_no_page(store):
    with pytest.raises(ResultStoreError, match=r"end its name with \.html"):
        store.report("results.db")


@pytest.mark.sqlite_only
def test_thousand_trials_of_a_thousand_steps_fit_in_ten_megabytes(store, monkeypatch):
    """At a scale of 1 to 25: the trials, the budget of points and the bytes."""
    monkeypatch.setattr(report, "_POINTS", report._POINTS // 25)
    monkeypatch.setattr(report, "_LEADER_POINTS", report._LEADER_POINTS // 25)

    def stream():
        rng = np.random.default_rng(0)
        for trial in range(0, 1000, 25):
            attempt, at, values = events.new_attempt_id(), events.now(), rng.random(1000)
            values[trial] = 77
            started = events.Started(at, "big", f"t{trial}", {"lr": rng.random()})
            results = (events.Result(at, step, {"loss": value}) for step, value in enumerate(values.tolist()))
            for seq, event in enumerate([started, *results, events.Ended(at, "TERMINATED")], start=1):
                yield attempt, seq, event

    list(apply_stream(Applier(store._open.database), stream(), 60))
    path = store.report()
    front_end = len(page.dashboard())
    assert front_end + 25 * (path.stat().st_size - front_end) < 10**7
    data, trials = data_of(path), board_of(path)["trials"]
    assert "thinned to about" in data["notes"][0]
    spikes = [sum(gaps[: values.index(77) + 1]) for gaps, values, *_ in map(data["curves"]["loss"].get, trials["id"])]
    assert [f"t{step}" for step in spikes] == trials["name"]


def test_report_names_the_keys_that_did_not_fit(store, log, monkeypatch):
    for index in range(2):
        log(f"t{index}", [{f"m{key}": key for key in range(32)}], {f"c{key}": index for key in range(41)})
    assert data_of(store.report())["notes"] == ["Metrics: m30, m31."]
    assert board_of(store.report(metric="m1", metrics="m31"))["keys"] == ["m1", "m31"]
    monkeypatch.setattr(report, "_CONFIG_BYTES", 2600)
    assert data_of(store.report())["notes"][1].endswith("config/c40.")


def test_report_holds_last_media_first_and_says_what_did_not_fit(store, log, monkeypatch):
    noise = np.random.default_rng(0).random
    for name in "ab":
        log(name, [{"loss": 1, "x": Image(noise((40, 40)))} for _ in range(7)])
    held = data_of(store.report())["media"]
    assert [[one["step"] for one in steps] for steps in held["steps"]["x"].values()] == [[1, 2, 3, 5, 6, 7]] * 2
    assert held["notes"] == ["Steps: a trial has 6 of each key's, evenly spread up to its last."]
    assert data_of(store.report(metrics="loss"))["media"]["keys"] == []
    monkeypatch.setattr(media, "_REPORT_BYTES", 3 * len(next(iter(held["contents"].values()))))
    held = data_of(store.report())["media"]
    assert [[one["step"] for one in steps] for steps in held["steps"]["x"].values()] == [[7], [7]]
    assert len(held["contents"]) == 2 and held["notes"][1].startswith("10 values that did not fit")


def test_each_experiment_is_ranked_by_itself_and_a_last_part_pools_them(store, log):
    for seed in range(2):
        log(f"a{seed}", [{"loss": seed}], {"seed": seed}, experiment="vision")
        log(f"b{seed}", [{"reward": seed}], {"gamma": seed}, experiment="control")
    control, vision, pooled = data_of(store.report("r.html", "loss", "min", over="seed"))["parts"]
    assert (control["board"]["trials"]["name"], control["seeds"]) == (["b1", "b0"], None)
    assert control["board"]["ranking"]["metric"] == "reward"
    assert (vision["board"]["keys"], vision["seeds"]["config"]) == (["loss"], ["(one config)"])
    assert pooled["board"]["trials"]["rank"] == [1, 2, None, None]


def test_report_holds_the_default_comparison_and_importances_or_says_why_not(store, study, log, monkeypatch):
    (part,) = data_of(store.report("r.html", "test/acc", "max"))["parts"]
    wanted = store.compare("test/acc", "max", by="method", across="task", over="seed", select=("val/acc", "max"))
    rows = part["comparison"]["tables"][0]["rows"]
    assert [entry["value"] for _, row in rows for entry in row] == wanted.cells["mean"].tolist()
    assert [key for key, *_ in part["importance"]["bars"]] == ["method", "lr", "seed"]

    monkeypatch.setattr(report, "_WEIGHED_VALUES", 50)
    log("later", [{"reward": 1}], {"lr": 1, "seed": 0, "task": "cats", "method": "sgd"})
    (part,) = data_of(store.report("r.html", "reward", "max"))["parts"]
    assert "has a score for 'reward'" in part["comparison"]["problem"]
    assert "slow for 4 config keys and 25 trials" in part["importance"]["problem"]
