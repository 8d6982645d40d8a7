"""The status report, of a user's trial objects and of a store."""

import html
import re
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given, settings, strategies as st
from markdown_it import MarkdownIt

from resultstore import InvalidValueError, NotFoundError, memory_debug_str, trial_errors_str, trial_progress_str
from tests.support import cli


@dataclass
class TuneTrial:
    """All that a report may ask of a user's own trial object."""

    name: str
    status: str = "RUNNING"
    last_result: dict = field(default_factory=dict)
    evaluated_params: dict = field(default_factory=dict)
    start_time: float | None = None
    location: str = ""
    local_dir: str = "/runs"
    error_file: str | None = None
    num_failures: int = 0

    def __str__(self):
        return self.name


def table(text):
    """The cells of each row that the text has, headings first."""
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("| ")]


def test_report_has_tunes_layout():
    trials = [
        TuneTrial("a", "TERMINATED", {"mean_accuracy": 0.5, "training_iteration": 10}, {"lr": 0.1}, 1),
        TuneTrial("b", "TERMINATED", {"mean_accuracy": 0.875, "training_iteration": 10}, {"lr": 0.01}, 2),
        TuneTrial("c", "RUNNING", {"mean_accuracy": 0.25, "training_iteration": 3}, {"lr": 0.5}, 3, "host:7"),
    ]
    assert trial_progress_str(trials, None, max_rows=2).splitlines() == [
        "Result logdir: /runs",
        "Number of trials: 3 (1 RUNNING, 2 TERMINATED)",
        "Table truncated to 2 rows. 1 trials (0 RUNNING, 1 TERMINATED) not shown.",
        "+--------------+------------+--------+------+-------+--------+",
        "| Trial name   | status     | loc    |   lr |   acc |   iter |",
        "|--------------+------------+--------+------+-------+--------|",
        "| c            | RUNNING    | host:7 | 0.5  | 0.25  |      3 |",
        "| b            | TERMINATED |        | 0.01 | 0.875 |     10 |",
        "+--------------+------------+--------+------+-------+--------+",
    ]


def test_no_trials_and_no_errors_give_no_text(store):
    assert trial_progress_str([], ["x"]) == trial_errors_str([TuneTrial("a")]) == ""
    assert trial_progress_str(store, ["x"]) == trial_errors_str(store) == ""
    assert store.status().endswith("Number of trials: 0")


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["RUNNING", "PENDING", "ERROR", "TERMINATED", "ODD"]), min_size=1), st.integers(0, 12))
def test_truncation_is_fair_keeps_the_newest_and_adds_up(statuses, max_rows):
    trials = [TuneTrial(str(number), status, start_time=-number) for number, status in enumerate(statuses)]
    text = trial_progress_str(trials, [], max_rows=max_rows)
    rows = table(text)[1:]
    total, shown = Counter(statuses), Counter(row[1] for row in rows)
    assert len(rows) == min(max_rows or len(trials), len(trials))
    for status in total:
        assert shown[status] == total[status] or shown[status] >= max(shown.values()) - 1
        newest = [trial.name for trial in trials if trial.status == status][: shown[status]]
        assert {row[0] for row in rows if row[1] == status} == set(newest)
    hidden = re.search(r"(\d+) trials \((.*)\) not shown", text)
    assert bool(hidden) == (len(rows) < len(trials))
    if hidden:
        assert int(hidden[1]) == len(trials) - len(rows)
        assert set(hidden[2].split(", ")) == {f"{total[status] - shown[status]} {status}" for status in total}


def test_columns_are_nested_keys_under_their_headings_and_only_those_with_a_value():
    trial = TuneTrial("a", last_result={"info": {"kl": np.array([0.5])}, "zero": 0, "none": None})
    columns = {"info/kl": "kl", "missing": "m", "none": "n", "zero": "z"}
    assert [row[3:] for row in table(trial_progress_str([trial], columns))] == [["kl", "z"], ["0.5", "0"]]


def test_parameter_is_the_results_config_else_the_evaluated_one_in_a_stable_order():
    trials = [
        TuneTrial("a", last_result={"config": {"opt": {"lr": 0.5}}}, evaluated_params={"opt/lr": 0.1, "act": "1e5"}),
        TuneTrial("b", evaluated_params={"act": None, "opt/lr": 0.2}, local_dir="/other"),
    ]
    text = trial_progress_str(trials, [])
    assert [row[3:] for row in table(text)] == [["act", "opt/lr"], ["1e5", "0.5"], ["None", "0.2"]]
    assert text.startswith("Result logdir: /other\nResult logdir: /runs\n")


def test_own_metrics_are_shown_only_when_no_standard_one_was_logged():
    own = {"pid": 1, "done": False, **dict.fromkeys("abcde", 1.0), "training_iteration": 2}
    assert table(trial_progress_str([TuneTrial("t", last_result=own)], None))[0][3:] == [*"abcd", "iter"]
    standard = TuneTrial("t", last_result={**own, "mean_loss": 1})
    assert table(trial_progress_str([standard], None))[0][3:] == ["loss", "iter"]


def test_long_text_is_shortened_and_control_characters_never_reach_the_terminal():
    trial = TuneTrial("a\x1b[2J\nb", "RUNNING", {"k" * 500: "v" * 500}, {"p\x07": "\r"}, local_dir="\x1b]0;x")
    text = trial_progress_str([trial], ["k" * 500])
    assert text.replace("\n", "").isprintable()
    assert len(table(text)) == 2
    assert max(map(len, text.splitlines())) < 200


@pytest.mark.parametrize("fmt", ["html", "unsafehtml"])
def test_html_escapes_users_text_and_joins_lines_with_br(fmt):
    mark = "<script>"
    trial = TuneTrial(mark, mark, {mark: mark}, {mark: mark}, 1, mark, mark, mark, 1)
    for text in (trial_progress_str([trial], [mark], fmt), trial_errors_str([trial], fmt)):
        assert mark not in text
        assert "&lt;script&gt;" in text
        assert "<br><table>" in text


def test_errors_are_listed_in_the_order_given_whatever_their_status():
    trials = [TuneTrial(name, error_file=f"/runs/{name}/error.txt", num_failures=2) for name in "cab"]
    text = trial_errors_str([TuneTrial("fine", "ERROR"), *trials], max_rows=2)
    assert text.startswith("Number of errored trials: 3\nTable truncated to 2 rows (1 overflow)\n")
    assert table(text) == [
        ["Trial name", "# failures", "error file"],
        ["c", "2", "/runs/c/error.txt"],
        ["a", "2", "/runs/a/error.txt"],
    ]
    assert len(table(trial_errors_str(trials, max_rows=0))) == 4


def test_bad_format_or_limit_is_named():
    with pytest.raises(NotFoundError, match="Closest: 'psql'"):
        trial_progress_str([TuneTrial("a")], [], fmt="psq")
    with pytest.raises(InvalidValueError, match="0 or more"):
        trial_progress_str([TuneTrial("a")], [], max_rows=-1)


@pytest.mark.parametrize(("available", "used", "is_low"), [(2, "8.0", False), (0.5, "9.5", True)])
def test_memory_line_warns_above_nine_tenths(monkeypatch, available, used, is_low):
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=10 * 2**30, available=available * 2**30)
    )
    assert memory_debug_str().startswith(f"Memory usage on this node: {used}/10.0 GiB")
    assert ("***LOW MEMORY***" in memory_debug_str()) == is_low


@pytest.fixture
def sweep(store, log, logger):
    for number in range(5):
        log(f"done{number}", [{"loss": 9.0}, {"loss": number / 2}], {"lr": number, "fixed": 1})
    with pytest.raises(ValueError), logger("failed", {"lr": 5, "fixed": 1}, logdir="runs/failed"):
        raise ValueError("diverged")
    logger("live", {"lr": 6, "fixed": 1}).flush()
    store.add_trial("waiting", {"lr": 7, "fixed": 1}, "exp")
    return store


def test_store_status_shows_every_status_the_keys_that_vary_and_the_errors(sweep):
    text = sweep.status(max_rows=5)
    assert text.startswith("== Status ==\nMemory usage on this node: ")
    assert text.splitlines()[2:5] == [
        "Result logdir: runs",
        "Number of trials: 8 (1 RUNNING, 1 PENDING, 1 ERROR, 5 TERMINATED)",
        "Table truncated to 5 rows. 3 trials (0 RUNNING, 0 PENDING, 0 ERROR, 3 TERMINATED) not shown.",
    ]
    rows = table(text)
    assert [[row[0], *row[3:]] for row in rows[:6]] == [
        ["Trial name", "lr", "loss", "step"],
        ["live", "6", "", ""],
        ["waiting", "7", "", ""],
        ["failed", "5", "", ""],
        ["done3", "3", "1.5", "2"],
        ["done4", "4", "2", "2"],
    ]
    assert [cell.replace("\\", "/") for cell in rows[7]] == [
        "failed",
        "1",
        "runs/failed/error.txt",
        "ValueError: diverged",
    ]


@pytest.mark.parametrize("max_rows", [3, 5, None])
def test_store_and_a_list_of_its_trials_give_the_same_report(sweep, max_rows):
    trials = [sweep.trial(name) for name in sweep.trials()["trial"]]
    progress, errors = trial_progress_str(trials, None, max_rows=max_rows), trial_errors_str(trials)
    assert (trial_progress_str(sweep, None, max_rows=max_rows), trial_errors_str(sweep)) == (progress, errors)
    assert sweep.status(max_rows=max_rows).endswith(f"{progress}\n{errors}")


def test_another_process_prints_the_same_table(sweep, url):
    assert table(cli("status", "--store", url).stdout) == table(sweep.status())


def test_store_status_takes_metrics_and_names_an_unknown_one(sweep):
    assert table(sweep.status(metrics={"loss": "L"}))[0][3:] == ["lr", "L"]
    with pytest.raises(NotFoundError, match="Closest: 'loss'"):
        sweep.status(metrics=["los"])


def test_logged_step_has_one_column(store, log):
    log("a", [{"step": 100, "loss": 1.0}])
    assert [row[3:] for row in table(store.status())] == [["loss", "step"], ["1", "100"]]


def test_trials_of_several_experiments_are_told_apart(store, log):
    log("a", [], experiment="one")
    log("a", [], experiment="two")
    assert [row[0] for row in table(store.status())[1:]] == ["one/a", "two/a"]
    assert [row[0] for row in table(store.status("two"))[1:]] == ["a"]


def test_key_that_varies_in_one_experiment_shows_every_trials_value(store, url, log, capsys):
    for experiment, name, rate in (("one", "a", 0.125), ("two", "b", 0.25), ("two", "c", 0.5)):
        log(name, [{"loss": 1.0}], {"opt": {"lr": rate}}, experiment=experiment)
    store.watch(once=True)
    for shown in (capsys.readouterr().out, store.status(), cli("status", "--store", url).stdout):
        assert "0.125" in [line for line in shown.splitlines() if "one/a" in line][-1]


def test_stored_error_is_listed_without_a_folder_and_cut_at_its_end(store, logger):
    with logger("a") as one:
        one.on_error(RuntimeError("out of memory " + "x" * 500))
    name, failures, file, error = table(trial_errors_str(store))[1]
    assert (name, failures, file, len(error)) == ("a", "1", "", 80)
    assert error.startswith("RuntimeError: out of memory")


def test_markup_in_a_name_stays_text_in_a_markup_format(store, log):
    name = "a|b <img src=x> [c](d) **e** _f_ `g` val_loss \\"
    log(name, [{name: 1}], {"lr": 1})
    page = MarkdownIt("commonmark").enable("table").render(store.status(fmt="github").replace(")\n|", ")\n\n|"))
    assert re.findall(r"<t[dh]>(a\|.*?)</t[dh]>", page) == [html.escape(name)] * 2
    for fmt in ("mediawiki", "textile", "jira", "asciidoc", "moinmoin"):
        assert not re.search(r"a\|b|<img|\[c\]|\*\*e", store.status(fmt=fmt))
