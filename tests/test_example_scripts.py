"""The digits sweep and the evolution strategies example, run as a user runs them."""

import shlex
from pathlib import Path

import pytest

from resultstore import Store
from tests.demo import demo as demo, run_example
from tests.support import cli

pytestmark = pytest.mark.slow


def test_digits_sweep_trains_reports_and_replaces_its_earlier_run(demo):
    printed = demo
    with Store("runs/digits") as store:
        assert store.trials()["status"].value_counts().to_dict() == {"TERMINATED": 24, "ERROR": 1}
        assert "non-finite" in store.errors()["message"].item()
        best = store.best("val/acc", "max", scope="best")
        assert 0.95 < best.value <= 1
        assert set(best.result) >= {"loss", "val/loss", "val/acc", "test/acc"}
        assert set(store.attachments()["kind"]) == {"image", "histogram", "table", "audio", "video", "file"}
        assert store.console(best.trial)["line"].item().startswith(f"{best.trial} ends with")
        assert f"Best config: {store.best('val/acc', 'max').config}" in printed
    assert "PENDING" in printed
    assert "lr0.1-h64-s0" in Path("runs/digits/report.html").read_text(encoding="utf-8")
    assert "Table truncated to 8 rows" in printed
    suggested = [line.rpartition("resultstore ")[2] for line in printed.partition("Try next:")[2].splitlines()]
    outcomes = [cli(*shlex.split(command)).returncode for command in suggested if "--store" in command]
    assert set(outcomes) == {0}


def test_evolution_strategies_learns_to_balance_and_can_be_run_twice():
    run_example("evolution_strategies.py")
    assert "| EvalEpLenMean" in run_example("evolution_strategies.py")
    with Store("runs/es/cartpole") as store:
        lengths = list(store.progress()["EpLenMean"])
    assert len(lengths) == 15
    assert lengths[0] < 100 < 250 < lengths[-1]


def test_digits_evaluation_gives_a_verdict_and_can_be_run_twice():
    first = run_example("digits_evaluation.py")
    assert run_example("digits_evaluation.py") == first
    assert "shifted: augmented has the best mean, and beats base." in first
    with Store("runs/evaluation") as store:
        rows = store.table("samples/clean", "base")
        assert len(rows) == 600 and rows["correct"].mean() == store.trial("base").last_result["acc/clean"]
        assert rows["image"][0].load().size == (8, 8)
    assert cli(*shlex.split(first.rpartition("resultstore ")[2])).returncode == 0
