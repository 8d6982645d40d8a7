"""`resultstore agent`, with real commands."""

import os
import signal
import sys
from pathlib import Path

import pytest

from resultstore import Store
from tests.launch.commands import git
from tests.support import cli, cli_process, rows, run_forked, start_cli, start_forked, wait_until
from tests.sweeps.queues import grid, statuses, sweep_file

pytestmark = pytest.mark.posix

WAITS = 'echo $$ > "pid"; [ -e again ] || exec sleep 60'


def queue(url, definition, script, name="train.sh"):
    assert cli("sweep", sweep_file(definition, script, name), "-s", url).returncode == 0


def pid():
    wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
    return int(Path("pid").read_text())


@pytest.mark.slow
def test_values_reach_the_command_as_arguments_and_never_a_shell(store, url):
    values = ["a b", "$(touch hacked)", "; touch hacked", "${program}", "'\"\\"]
    queue(url, grid(v=values), 'printf "%s %s\\n" $# "$1" >> seen')
    done = cli_process("agent", "s", "-s", url, "--workers", 2)
    assert done.returncode == 0 and "Sweep s (grid): 5 of 5 done\n" in done.stderr
    assert sorted(Path("seen").read_text().splitlines()) == sorted(f"1 v={value}" for value in values)
    assert not Path("hacked").exists()


@pytest.mark.slow
def test_a_wandb_script_runs_unchanged_and_goes_on_after_a_kill(store, url):
    script = """
        import os, wandb
        run = wandb.init(project="p", name="mine", config={"opt": {"lr": 9, "wd": 1}}, resume="allow")
        wandb.config.update({"opt": {"lr": 8, "wd": 2}})
        for _ in range(2):
            wandb.log({"x": wandb.config.opt["lr"] * run.step})
        if not run.resumed:
            os.kill(os.getpid(), 9)
        assert run.sweep_id == "s"
    """
    definition = grid() | {"parameters": {"opt": {"parameters": {"lr": {"value": 10}}}}}
    queue(url, definition, script, "train.py")
    assert cli_process("agent", "s", "-s", url).returncode == 0
    assert statuses(store) == {"mine": "TERMINATED"} and store.trial("mine").config == {"opt": {"lr": 10, "wd": 2}}
    assert rows(store, "mine") == [{"step": step, "x": 10 * step} for step in range(4)]
    assert store.attempts()[["attempt", "status"]].values.tolist() == [[1, "CRASHED"], [2, "TERMINATED"]]
    assert not store.check()


@pytest.mark.slow
def test_a_scripts_own_logger_takes_the_trial_and_the_exit_code_has_the_last_word(store, url):
    script = """
        from resultstore import SQLLogger
        with SQLLogger(logdir="runs/mine", experiment="other") as log:
            log.log({"x": log.config["n"]})
        raise SystemExit(3)
    """
    queue(url, grid(n=[5]), script, "train.py")
    cli_process("agent", "s", "-s", url)
    assert statuses(store) == {"trial_0": "ERROR"} and rows(store, "trial_0") == [{"step": 1, "x": 5}]
    assert list(store.errors()["message"]) == ["The command ended with exit code 3."]


def test_an_agent_stops_after_five_failures_in_a_row_and_retry_queues_them_again(store, url):
    queue(url, grid(n=range(8)), '[ -e mended ] || [ "$1" = n=1 ] || { echo "no such flag" >&2; exit 2; }')
    done = cli_process("agent", "s", "-s", url)
    assert done.returncode == 1 and "stopped after 5 failures in a row" in done.stderr
    assert list(statuses(store).values()) == ["ERROR", "TERMINATED", *["ERROR"] * 5, "PENDING"]
    assert store.errors()["message"].str.endswith("exit code 2. It last printed: no such flag").all()
    Path("mended").touch()
    assert "Put 6 failed trials back" in cli_process("agent", "s", "-s", url, "--retry", "--count", 2).stderr
    assert "3 of 8 done, 5 waiting" in store.status()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_preempted_agent_leaves_its_trial_to_the_next(store, url, workers):
    queue(url, grid(n=[0]), "trap 'exit 0' TERM; echo $$ > pid; until [ -e again ]; do sleep 0.05; done")
    agent = start_cli("agent", "s", "-s", url, "--workers", workers)
    pid()
    agent.terminate()
    agent.communicate()
    assert agent.returncode == -signal.SIGTERM and statuses(store) == {"trial_0": "INTERRUPTED"}
    Path("again").touch()
    cli_process("agent", "s", "-s", url)
    assert statuses(store) == {"trial_0": "TERMINATED"}


def test_an_agent_that_is_stopped_while_it_waits_for_the_queue_uses_up_no_retry(store, url):
    queue(url, grid(n=[0]), "true")
    script = """
        import signal
        from resultstore.cli import main
        from resultstore.sweeps import planning
        lock_queue = planning.lock_queue
        planning.lock_queue = lambda *arguments: (signal.raise_signal(signal.SIGTERM), lock_queue(*arguments))
        sys.argv = ["resultstore", "agent", "s", "-s", sys.argv[1]]
        main()
    """
    assert run_forked(script, url).returncode == -signal.SIGTERM
    assert statuses(store) == {"trial_0": "PENDING"}


def test_a_training_that_outlives_its_agent_keeps_its_trial(store, url):
    queue(url, grid(n=[0]), WAITS)
    agent = start_cli("agent", "s", "-s", url)
    training = pid()
    agent.kill()
    agent.wait()
    try:
        assert store.claim("s") is None
    finally:
        os.kill(training, signal.SIGKILL)
    agent.communicate()
    store.claim("s").close()
    assert list(store.attempts()["status"]) == ["CRASHED", "TERMINATED"]


def test_what_a_killed_command_leaves_behind_is_ended_before_the_next_claim(store, url):
    queue(
        url, grid(n=[0]), "exec 9> lock; flock -n 9 || exit 7; [ -e again ] && exit; touch again; sleep 60 & kill -9 $$"
    )
    cli_process("agent", "s", "-s", url)
    assert list(store.attempts()["status"]) == ["CRASHED", "TERMINATED"]


@pytest.mark.slow
def test_an_agent_ends_the_command_of_a_trial_that_is_stopped_early(store, url):
    pytest.importorskip("optuna")
    script = """
        import time, wandb
        wandb.init()
        wandb.log({"loss": 9})
        time.sleep(60)
    """
    stopping = {"early_terminate": {"type": "hyperband", "min_iter": 1}, "metric": {"name": "loss"}}
    queue(url, grid(n=[0, 1]) | stopping, script, "train.py")
    with store.claim("s") as log:
        log.log({"loss": 1})
    assert "trial_1: stopped early, loss 9" in cli_process("agent", "s", "-s", url).stderr
    assert (store.trial("trial_1").status, store.trial("trial_1").tags["pruned"]) == ("TERMINATED", "yes")
    assert list(store.alerts()["kind"]) == ["sweep"]


def test_index_runs_that_config_and_only_once(store, url):
    queue(url, grid(n=[5, 6]), 'echo "$1" >> seen')
    for _ in range(2):
        assert cli_process("agent", "s", "-s", url, "--index", 1).returncode == 0
    assert Path("seen").read_text() == "n=6\n"
    assert "from 0 to 1" in cli("agent", "s", "-s", url, "--index", 2).stderr


@pytest.mark.slow
@pytest.mark.sqlite_only
def test_index_logs_offline_where_locks_do_not_reach_between_nodes(store, url):
    local_locks = "from resultstore.db import mounts; mounts._LOCAL, mounts._LOCAL_LOCK_OPTIONS = set(), {'rw'}\n"
    queue(url, grid(n=[5, 6]), local_locks + "import wandb; wandb.init(); wandb.log({'x': wandb.config.n})", "train.py")
    store.close()
    agent = local_locks + "from resultstore.cli import main; main()"
    assert "--index N" in run_forked(agent, "agent", "s", "-s", url).stderr
    before = Path(url).read_bytes()
    assert "resultstore sync" in run_forked(agent, "agent", "s", "-s", url, "--index", 1, check=True).stderr
    assert Path(url).read_bytes() == before
    Store.sync(url)
    assert statuses(store) == {"trial_0": "PENDING", "trial_1": "TERMINATED"}
    assert rows(store, "trial_1") == [{"step": 0, "x": 6}] and len(store.attempts()) == 1


@pytest.mark.sqlite_only
def test_an_agent_claims_nothing_that_it_cannot_start(store, url):
    queue(url, grid(n=[0]), "", "train.py")
    Path("train.py").unlink()
    assert "train.py, is not in" in cli("agent", "s", "-s", url).stderr
    store.add_sweep(grid(n=[0]) | {"command": ["${env}", "A=1", "no-such-launcher", "${args}"]})
    assert "'no-such-launcher' was not found" in cli("agent", "s", "-s", url).stderr
    store.add_trial("a", {}, "plain")
    assert "is no sweep" in cli("agent", "plain", "-s", url).stderr
    assert set(statuses(store).values()) == {"PENDING"}


@pytest.mark.slow
@pytest.mark.sqlite_only
def test_rerun_gives_a_sweeps_trial_the_sweeps_values(store, url):
    queue(url, grid(n=[5]), "import wandb; wandb.init(config={'n': 1}); wandb.log({'x': wandb.config.n})", "train.py")
    for step in (["init"], ["add", "train.py"], ["commit", "-m", "first"]):
        git(*step)
    cli_process("agent", "s", "-s", url)
    cli_process("rerun", "trial_0", "-s", url, "--yes", "--into", "again")
    assert list(store.trials()["x"]) == [5, 5]
    store.add_trial("a", {}, "plain")
    store.claim("plain").close()
    assert "would take other trials" in cli("rerun", "a", "-s", url, "--yes").stderr


@pytest.mark.slow
@pytest.mark.sqlite_only
@pytest.mark.parametrize("to_group", [False, True])
def test_a_training_below_a_wrapper_is_asked_once_and_gets_time_to_save(store, url, to_group):
    saves = "trap 'echo asked >> saved; sleep 1.3; echo whole >> saved; exit' TERM; echo $$ > pid"
    Path("inner.sh").write_text(f"{saves}; while :; do sleep 0.05; done")
    queue(url, grid(n=[0]), "sh inner.sh; echo after")
    agent = start_forked("os.setsid(); from resultstore.cli import main; main()", "agent", "s", "-s", url)
    pid()
    (os.killpg if to_group else os.kill)(agent.pid, signal.SIGTERM)
    agent.communicate()
    assert Path("saved").read_text() == "asked\nwhole\n" and statuses(store) == {"trial_0": "INTERRUPTED"}


@pytest.mark.slow
@pytest.mark.sqlite_only
def test_a_script_with_an_agent_of_its_own_works_under_run(store, url):
    script = """if 1:
        import wandb
        sweep_id = wandb.sweep({"method": "random", "parameters": {"a": {"min": 0.0, "max": 1.0}}})
        wandb.agent(sweep_id, lambda: wandb.init().log({"x": 1}), count=2)
    """
    done = cli_process("run", "-s", url, sys.executable, "-c", script)
    assert done.returncode == 0 and "Stored 2 trials" in done.stderr and list(store.trials()["x"]) == [1, 1]
