"""The live status: one screen of it, and the real command in tmux."""

import itertools
import math
import os
import subprocess
import sys
import tempfile

import pytest
from rich.cells import cell_len

from resultstore import ResultStoreError, Store
from resultstore.render.watch import Screen
from tests.support import start_python, wait_until


@pytest.fixture
def screen(store, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "25")

    def draw(*arguments, **options):
        store.watch(*arguments, once=True, **options)
        return capsys.readouterr().out.splitlines()

    return draw


def test_screen_shows_the_best_the_settings_that_vary_and_sparklines(screen, log):
    log("up", [{"loss": 1, "val/acc": step / 10} for step in range(8)], {"lr": 0.1, "data": "digits"})
    log("spiky", [{"val/acc": 0.5 if step == 250 else 0.1} for step in range(600)], {"lr": 0.2, "data": "digits"})
    lines = screen()
    assert lines[:3] == [
        "exp: 2 trials (2 TERMINATED)",
        "Best val/acc: 0.7 at step 8 (higher is better, by its name)",
        "* up  lr=0.1",
    ]
    assert [line.split() for line in lines[4:7]] == [
        ["trial", "status", "lr", "step", "val/acc"],
        ["*", "up", "TERMINATED", "0.1", "8", "0.7", "▁▂▃▄▅▆▇█"],
        ["spiky", "TERMINATED", "0.2", "600", "0.1", "▁▁▁▁▁█▁▁▁▁▁▁"],
    ]
    assert screen("val/acc", "min")[1] == "Best val/acc: 0.1 at step 600 (lower is better)"


def test_sparkline_of_a_noisy_curve_shows_its_trend(screen, log):
    log("a", [{"reward": step + 25 * (step % 3)} for step in range(96)])
    bars = screen()[5].split()[-1]
    assert (bars[0], bars[-1], sorted(bars)) == ("▁", "█", list(bars))


def test_crowded_sweep_fits_the_terminal_and_says_what_is_not_shown(screen, log, logger):
    for index in range(26):
        config = {f"a_long_setting_{key}": f"値{index}" * key for key in range(1, 7)}
        log(f"a_sweep_of_{index}_{'名' * 40}", [{"loss": index}, {"loss": math.nan if index else 1e-9}], config)
    with pytest.raises(ValueError), logger("[bold]x\x1b[2J"):
        raise ValueError("no\n" * 50)
    lines = screen()
    assert len(lines) <= 24
    assert max(map(cell_len, lines)) <= 80
    assert all(line.endswith(("▅", "█▁", "▁█")) for line in lines if "TERMINATED " in line)
    shown = sum(" TERMINATED " in line or " ERROR " in line for line in lines[1:])
    assert lines[-4].startswith(f"Not shown: {27 - shown} trials; the config keys a_long_setting_")
    assert lines[-3] == "1 trial did not log 'loss'."
    assert lines[-1] == r"[bold]x\x1b[2J: ValueError: no"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (["epoch", "test/acc", "train/loss", "valid_loss"], "Best valid_loss: 1 at step 1 (lower"),
        (["episode_reward_max", "episode_reward_mean"], "Best episode_reward_mean: 1 at step 1 (higher"),
        (["epoch", "neg_loss"], "Give --mode min or max to see the best neg_loss."),
    ],
)
def test_metric_and_mode_are_chosen_only_where_the_names_say(screen, log, keys, said):
    log("a", [dict.fromkeys(keys, 1)])
    assert screen()[1].startswith(said)


def test_empty_store_has_a_screen_and_bad_arguments_an_error(screen):
    assert screen() == ["this store: 0 trials"]
    for options, message in [
        ({"mode": "up"}, "'min' or 'max'"),
        ({"interval": 0}, "above 0"),
        ({"metric": "x"}, "'x'"),
    ]:
        with pytest.raises(ResultStoreError, match=message):
            screen(**options)


def test_study_is_ranked_by_its_objective_with_pruned_trials_marked(screen, store, log):
    for name, last in {"low": {"ns:cost": 1}, "high": {"ns:cost": 2}, "cut": {"loss": 0}}.items():
        log(name, [{"intermediate_value": 5, "loss": 1}, last])
        store.tag(name, {"objective": "ns:cost:max", "pruned": "yes" if name == "cut" else None})
    lines = screen()
    assert lines[:2] == [
        "exp: 3 trials (2 TERMINATED, 1 PRUNED)",
        "Best ns:cost: 2 at step 2 (higher is better, by the objective tag)",
    ]
    assert lines[7].split()[:2] == ["cut", "PRUNED"]
    assert screen(None, "min")[1] == "Best ns:cost: 1 at step 2 (lower is better)"
    page = store.report().read_text(encoding="utf-8")
    assert '"name":["high","low","cut"]' in page and '"status":["TERMINATED","TERMINATED","PRUNED"]' in page
    store.tag("low", {"objective": "ns:cost:min"})
    assert screen()[1].startswith("Give --mode")


def test_screen_is_drawn_again_only_when_something_has_changed(store, log, logger):
    log("old", [{"loss": 1}])
    running, screen, drawn = logger("a", {"lr": 1}), Screen(None, None, "last", None), []
    for change in (
        lambda: running.on_result({"loss": 2}),
        lambda: running.update_config({"lr": 2}),
        lambda: running.close(),
        lambda: store.add_result("a", {"loss": 0}),
        lambda: store.tag("a", {"pruned": "yes"}),
        lambda: store.tag("a", {"pruned": None}),
        lambda: store.delete("old"),
    ):
        change()
        if len(drawn) < 2:
            running.flush()
        with store.snapshot() as now:
            drawn.append(screen.draw(now, 80, 24))
        with store.snapshot() as now:
            assert screen.draw(now, 80, 24) is drawn[-1]
            assert drawn[-1] == Screen(None, None, "last", None).draw(now, 80, 24)
    assert all(before != after for before, after in itertools.pairwise(drawn))


@pytest.mark.browser
def test_watch_waits_for_the_store_and_follows_a_trial_to_its_crash(url):
    # A socket's path must be shorter than pytest's folders are.
    with tempfile.TemporaryDirectory() as folder:

        def tmux(*arguments):
            command = ["tmux", "-u", "-f", os.devnull, "-S", f"{folder}/socket", *arguments]
            return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout

        def shows(*texts):
            wait_until(lambda: all(text in tmux("capture-pane", "-p") for text in texts))

        watch = [sys.executable, "-X", "utf8", "-m", "resultstore", "watch", "loss", "--interval=0.1", "-s", url]
        tmux("new-session", "-d", "-x80", "-y24", "sh", "-c", 'trap : INT; "$@"; echo "exit $?"; cat', "sh", *watch)
        script = """
            log = SQLLogger({}, store=sys.argv[1], trial="live")
            for line in sys.stdin:
                log.on_result({"loss": float(line)})
        """
        try:
            shows("Waiting. No store at")
            Store.create(url).close()
            shows("Waiting. No metric 'loss'")
            with start_python(script, url) as trial:
                print("3\n2", file=trial.stdin, flush=True)
                shows("1 RUNNING", "Best loss: 2 at step 2", "█▁")
                print("1", file=trial.stdin, flush=True)
                shows("Best loss: 1 at step 3", "█▅▁")
                trial.kill()
            shows("1 CRASHED", "live: CRASHED: The process vanished")
            tmux("send-keys", "C-c")
            shows("exit 0")
            assert tmux("capture-pane", "-p", "-S", "-").count("Best loss") == 1
        finally:
            tmux("kill-server")
