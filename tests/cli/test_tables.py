"""Tables fit a terminal and say what they left out; into a pipe, and as CSV and JSON, they are whole."""

import json
import os
import random
import re
import shlex
import sys
from contextlib import suppress

import pytest
from rich.cells import cell_len

from resultstore.render.fitting import Layout, fitted
from resultstore.render.shortening import told_apart
from tests.support import cli, start_cli


def name(lr, seed):
    return f"train_function_with_a_long_name_lr={lr},data=digits,seed={seed}_2024-01-01_12-00-00"


@pytest.fixture
def run(url, log, logger, monkeypatch):
    """On a sweep with long names, a large config that hardly varies, and many keys."""
    fixed = {f"option_{index}": "値" * index for index in range(40)}
    for lr, seed in ((0.1, 0), (0.1, 1), (0.10000001, 0), (0.10000001, 1)):
        result = {f"learner/policy/stats/figure_{index}": seed + index / 7 for index in range(30)}
        result |= {"val/acc": 0.5 + seed / 10 + (lr > 0.1) / 4, "test/acc": 0.25 + seed / 2, "text\x1b[2J": "x\n" * 99}
        log(name(lr, seed), [result, result], {**fixed, "lr": lr, "seed": seed, "ignored": None})
    with pytest.raises(ValueError), logger(name(9, 0), {**fixed, "lr": 9, "seed": 0, "ignored": None}):
        raise ValueError("the loss went up and up \x1b]0;x\x07" * 30)

    def run(command, width=80):
        monkeypatch.setenv("COLUMNS", str(width or ""))
        done = cli(*shlex.split(command), "-s", url)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def rows(text):
    lines = text.partition("--\n")[2].partition("\n\n")[0]
    return [line.split() for line in lines.splitlines()]


def test_every_table_fits_and_holds_no_escape(run):
    pair = f"{name(0.1, 0)} {name(0.10000001, 1)}"
    commands = [
        "status",
        "experiments",
        "trials",
        "progress",
        "attempts",
        "messages",
        "errors",
        "errors --group",
        "views",
    ]
    commands += ["best val/acc --mode max", "top val/acc --mode max --report test/acc", f"diff {pair}"]
    commands += ["top val/acc --mode max --over seed --report test/acc", "pareto --max val/acc --min test/acc"]
    commands += ["sql 'SELECT * FROM exp_trials'", "sql 'SELECT trial, config, logdir FROM trials'", "trials -c '*'"]
    for command in commands:
        for width in (50, 80, 120):
            printed = run(command, width)
            # A name that stands alone on its line is never broken.
            assert max(cell_len(line) for line in printed.splitlines() if not re.fullmatch(r"  \S+", line)) <= width
            assert not set(printed) & set("\x1b\x07")


def test_trials_shows_what_differs_and_accounts_for_every_other_column(run):
    printed = run("trials")
    assert [row[1:4] for row in rows(printed)[1:3]] == [["TERMINATED", "0.1", "1"], ["TERMINATED", "0.10000001", "0"]]
    assert len({row[0] for row in rows(printed)}) == 5 and "val/acc" in printed.partition("--\n")[0]
    below = " ".join(printed.partition("\n\n")[2].split())
    assert below.startswith("In every row: experiment=exp, option_1=値,") and "--columns" in below
    counted = 0
    for part in below.partition(". Choose")[0].split(". "):
        named, _, more = part.removesuffix(" more").partition(" and ")
        counted += len(named.split(", ")) + int(more or 0)
    shown = len(next(line for line in printed.splitlines() if line.startswith("---")).split())
    assert shown + counted == len(json.loads(run("trials -f json"))[0])


def test_what_was_asked_for_comes_first(run):
    assert rows(run("""trials --where '"learner/policy/stats/figure_28" > 4.5'"""))[0][1] == "5"
    assert [row[1:] for row in rows(run("trials -c seed,test/* -c lr"))[:2]] == [
        ["0", "0.25", "0.1"],
        ["1", "0.75", "0.1"],
    ]
    assert run("trials -c 'test/*,seed' -f csv").splitlines()[:2] == ["test/acc,config/seed", "0.25,0"]
    assert rows(run(f"progress {name(0.1, 0)} -m learner/policy/stats/figure_7"))[0][:2] == ["1", "1"]


def test_unrelated_experiments_each_show_their_main_metric(url, log, monkeypatch):
    for index, metric in enumerate(("val/acc", "reward", "rmse")):
        config = {f"{metric}_option_{number}": number for number in range(9)}
        log("a", [{metric: index + 0.5, f"{metric}_std": 1, f"{metric}_max": 2}], config, experiment=f"e{index}")
    monkeypatch.setenv("COLUMNS", "50")
    shown = rows(cli("trials", "-s", url).stdout)
    assert [row[:2] for row in shown] == [["e0", "0.5"], ["e1", "1.5"], ["e2", "2.5"]]


def test_unknown_column_is_refused_with_the_closest(run, url):
    done = cli("trials", "-c", "val_acc", "-s", url)
    assert done.returncode == 1 and "No column 'val_acc'" in done.stderr and "'val/acc'" in done.stderr


def test_mean_and_spread_share_a_cell_and_a_note_is_never_cut(run):
    printed = run("top val/acc --mode max --over seed --report test/acc")
    assert rows(printed)[0] == ["exp", "0.8000", "±", "0.0707", "0.5000", "±", "0.3536", "2", "0.10000001"]
    assert "  seed=0: ERROR; seed=1: no trial\n" in printed


def test_diff_sets_aside_what_is_the_same(run):
    printed = run(f"diff {name(0.1, 0)} {name(0.10000001, 0)}")
    assert [row[0] for row in rows(printed)[:4]] == ["config/lr", "status", "step", "val/acc"]
    assert rows(printed)[0][1:] == ["0.1", "0.10000001"] and "Same in both: learner/" in printed


def test_best_keeps_the_config_that_varies_and_the_telling_results(run):
    printed = run("best test/acc --mode max")
    keys = [row[0] for row in rows(printed)]
    assert [key for key in keys if key.startswith("config/")] == ["config/lr", "config/seed"]
    assert {"result/val/acc", "result/test/acc"} < set(keys)
    assert "Same in every trial: config/option_0," in printed and "Not shown: result/learner/" in printed


def test_pipe_and_wide_give_every_column_and_csv_ignores_the_width(run):
    headings = list(json.loads(run("trials -f json"))[0])
    piped, wide = run("trials", None), run("trials --wide")
    assert piped.splitlines()[1].count("|") == wide.splitlines()[1].count("|") == len(headings) + 1
    assert name(0.1, 0) in wide and piped.endswith("-+\n")
    assert run("trials -f csv") == run("trials -f csv", None)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_table_takes_its_width_from_the_terminal(run, url):
    import fcntl
    import struct
    import termios

    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 97, 0, 0))
    shown = b""
    with start_cli("trials", "-s", url, stdout=theirs):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while read := terminal.read(4096):
                shown += read
    assert shown.decode().splitlines() == run("trials", 97).splitlines()


@pytest.mark.parametrize(
    "pattern",
    [
        "{}_{}_{}_and_then_the_same_long_ending_for_all",
        "the_same_long_beginning_for_all_of_them_{}_{}_{}",
        "a_long_beginning_{}_a_long_stretch_between_{}_and_another_one_{}_and_a_long_ending",
        "同じ長い名前の始まり_{}_同じ長い名前の途中_{}_{}",
    ],
)
def test_names_are_cut_where_they_agree(pattern):
    names = [pattern.format(a, b, c) for a in "xy" for b in (0.1, 0.01) for c in range(3)]
    cut = told_apart(names, 16)
    assert len(set(cut)) == len(names) and max(map(cell_len, cut)) <= 16


def test_text_is_never_read_as_markup_and_gets_no_colour(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    headings = ["[b]", "val/loss", "text"]
    values = [["[red]a[/]", ":smile:"], [1.5, 10.25], ["[/] the path /some/long/path/to/a/file.py", "\x1b[31mok"]]
    assert fitted(headings, values, 38, Layout([], headings, prose=["text"])).splitlines() == [
        "[b]        val/loss  text",
        "---------  --------  -----------------",
        "[red]a[/]      1.5   [/] the path /",
        "                     some/long/path/",
        "                     to/a/file.py",
        ":smile:       10.25  ok",
    ]


def test_any_table_fits_any_width():
    chance = random.Random(0)

    def text():
        return "".join(chance.choices("ab_/ .値\n1", k=chance.choice([1, 5, 30, 200])))

    makers = [text, chance.random, lambda: 10 ** chance.randrange(60), lambda: chance.choice([None, 1e300, [1], True])]
    for _ in range(200):
        headings, height = [text() for _ in range(chance.randint(1, 12))], chance.randint(1, 5)
        values = [[make() for _ in range(height)] for make in chance.choices(makers, k=len(headings))]
        some = [chance.sample(headings, chance.randint(0, len(headings))) for _ in range(4)]
        width = chance.randint(30, 130)
        printed = fitted(headings, values, width, Layout(some[0], some[1], [some[2]], some[3]))
        assert max(map(cell_len, printed.splitlines())) <= width, printed
