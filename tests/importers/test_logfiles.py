"""The folders of the tools that log to a table or to JSON Lines."""

import json
from pathlib import Path

import pytest

MONITOR = '#{"t_start": %d, "env_id": "Acrobot-v1"}\r\nr,l,t\r\r\n%s'
BOXES = """Logging to /tmp/run
---------------------------------
| rollout/           |          |
|    ep_rew_mean     | -1.2e+03 |
| time/              |          |
|    total_timesteps | 2048     |
---------------------------------
Saving the model
-----------------------
| a_long_... | 1      |
| a_long_... | 2      |
-----------------------
-----------------------
| torn       | 3      |
"""


@pytest.mark.parametrize(
    ("name", "text", "steps"),
    [
        ("metrics.csv", "epoch,step,train,val\n0,49,0.5,\n0,49,,0.6\n1,99,0.4,\n", [49, 49, 99]),
        ("progress.csv", "nupdates,total_timesteps\n1,512\n2,1024\n", [512, 1024]),
        ("progress.csv", "eval/reward,time/total_timesteps\n1,64\n2,\n", [64, 64]),
        ("progress.txt", "Epoch\tAverage Ep Ret\tTotalEnvInteracts\n1\t0.5\t4000\n", [1]),
        ("results.csv", "     epoch,   mAP50(B)\n         0,       0.5\n", [0]),
        ("training.log", "epoch,loss\n0,0.5\n1,0.4\n", [0, 1]),
        ("log.txt", '{"epoch": 4, "loss": 0.5}\n', [4]),
        ("history.tsv", "loss\tacc\n0.5\t0.1\n0.4\t0.2\n", [1, 2]),
    ],
)
def test_folder_is_the_trial_and_the_step_is_the_formats_own(store, write, name, text, steps):
    write(f"sweep/run/{name}", text)
    store.import_logs("logs")
    assert store.progress("run", experiment="sweep")["step"].tolist() == steps


def test_step_that_starts_over_begins_an_attempt(store, write):
    store.import_logs(write("a.csv", "epoch,loss\n0,0.9\n1,0.1\n2,0.05\n0,0.8\n1,0.3\n"))
    assert store.progress("a")["attempt"].tolist() == [1, 1, 1, 2, 2]
    assert (store.best("loss", "min").value, store.trial("a").status) == (0.3, "TERMINATED")


def test_run_in_several_formats_is_read_once_and_the_others_are_named(store, write):
    write("run/progress.json", [{"x": 0.123456789}])
    write("run/progress.csv", "x\n0.1234\n")
    write("run/log.txt", BOXES)
    others = {write("run/0.monitor.csv", MONITOR % (10**9, "1,2,3\n")), write("run/renamed.csv", "x\n0.1234\n")}
    report = store.import_logs("logs")
    assert (report.trials, list(store.results("run"))) == (1, [{"x": 0.123456789}])
    assert {note.path for note in report.notes} == others
    assert store.import_logs(sorted(others)).new_trials == 2


def test_run_with_an_empty_progress_file_is_a_trial_that_can_grow(store, write):
    write("run/progress.csv")
    assert (store.import_logs("logs").trials, store.progress().empty) == (1, True)
    write("run/progress.csv", "x\n1\n")
    report = store.import_logs("logs")
    assert (report.new_trials, report.new_results) == (0, 1)


def test_monitor_files_are_one_run_in_the_order_of_time(store, write):
    write("run/0.monitor.csv", MONITOR % (1_600_000_000, "1.0,10,1.5\r\r\n3.0,10,9\r\r\n"))
    write("run/1.monitor.csv", MONITOR % (1_600_000_004, "2.0,10,1\r\r\n"))
    write("run/Acrobot-v1/config.yml", "!!python/object/apply:collections.OrderedDict\n- - [n_envs, 16]\n")
    store.import_logs("logs")
    progress = store.progress("run")
    assert progress[["step", "r"]].values.tolist() == [[1, 1], [2, 2], [3, 3]]
    assert progress["logged_at"][0].timestamp() == 1_600_000_001.5
    assert store.trial("run").config == {"env_id": "Acrobot-v1", "n_envs": 16}


def test_ascii_tables_are_read_where_nothing_better_is_there(store, write):
    write("run/log.txt", BOXES)
    (skipped,) = store.import_logs("logs").skipped
    assert list(store.results("run")) == [
        {"rollout/ep_rew_mean": -1200.0, "time/total_timesteps": 2048},
        {"a_long_...": 1, "a_long_... (2)": 2},
    ]
    assert skipped.lines == [range(13, 15)]


def test_python_tags_in_yaml_are_data_and_never_run(store, write):
    write("v0/metrics.csv", "step,x\n0,1\n")
    write("v0/hparams.yaml", "a: !!python/object/apply:os.mkdir [sprung]\nb: !!python/tuple [1, 2]\nid: 1e5\n")
    write("v0/hparams.yaml", "data: !!python/object/apply:pathlib.PosixPath [/, data, x]\n", "a")
    store.import_logs("logs")
    assert store.trial("v0").config == {"a": "sprung", "b": [1, 2], "id": "1e5", "data": "/data/x"}
    assert not Path("sprung").exists()


def test_yaml_that_multiplies_itself_is_refused_and_the_results_kept(store, write):
    write("v0/metrics.csv", "step,x\n0,1\n")
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 12)]
    write("v0/hparams.yaml", "\n".join(["l0: &l0 [" + "1, " * 1000 + "]", *levels]))
    report = store.import_logs("logs")
    assert report.results == 1
    assert "limit" in report.skipped[0].reason


def checkpoint(write, first_loss, step):
    history = [{"step": at, "loss": first_loss / at} for at in range(1, step + 1)]
    state = {"global_step": step, "max_steps": 10, "log_history": history, "trial_params": {"seed": first_loss}}
    write(f"out/checkpoint-{step}/trainer_state.json", json.dumps(state))


def test_checkpoints_of_one_run_are_one_trial_that_grows(store, write):
    for step in (2, 4):
        checkpoint(write, 1, step)
    assert store.import_logs("logs").results == 4
    checkpoint(write, 1, 10)
    report = store.import_logs("logs")
    assert (report.new_trials, report.new_results) == (0, 6)
    assert store.trial("out").config == {"max_steps": 10, "seed": 1}


def test_runs_that_shared_an_output_folder_stay_apart(store, write):
    for first_loss, step in ((1, 2), (1, 4), (2, 3), (2, 6)):
        checkpoint(write, first_loss, step)
    assert {run.trial: run.results for run in store.import_logs("logs").runs} == {"checkpoint-4": 4, "checkpoint-6": 6}
    checkpoint(write, 3, 1)
    report = store.import_logs("logs")
    assert (report.new_trials, report.new_results, report.notes) == (1, 1, [])


STEPS = {
    "llama-factory": ([{"current_steps": 10 * n, "epoch": n / 2} for n in (1, 2, 3, 4)], [10, 20, 30, 40]),
    "fractions": ([{"epoch": n / 2} for n in (1, 2, 3, 4)], [1, 2, 3, 4]),
    "fractions from 0": ([{"epoch": epoch} for epoch in (0.0, 0.0, 0.5, 1.0)], [1, 2, 3, 4]),
    "fractions from 1": ([{"epoch": n / 2} for n in (2, 3, 4, 5)], [1, 2, 3, 4]),
    "fractions above a count": ([{"epoch": n / 2, "steps": 8 * n} for n in (1, 2, 3, 4)], [8, 16, 24, 32]),
    "late epoch": ([{}, {}, {}, {"epoch": 1}], [1, 2, 3, 4]),
    "settings first": ([{"lr": 0.1, "epochs": 9}, {"step": 0}, {"step": 5}, {"step": 9}], [0, 0, 5, 9]),
    "evaluation first": ([{"acc": 0.1}, {"step": -1}, {"step": 5}, {"step": 9}], [-1, -1, 5, 9]),
}


@pytest.mark.parametrize("case", STEPS)
@pytest.mark.parametrize("first", [1, 2, 3, 4])
def test_one_column_is_the_step_of_a_whole_file_however_it_grows(store, write, case, first):
    rows, steps = STEPS[case]
    rows = [row | {"loss": at} for at, row in enumerate(rows)]
    store.import_logs(write("a.jsonl", rows[:first]))
    early = store.progress().sort_values("loss")["step"].tolist()
    store.import_logs(write("a.jsonl", rows[first:], "a"))
    progress = store.progress().sort_values("loss")
    assert (len(store.attempts()), progress["step"].tolist()) == (1, early + steps[first:])
    assert early == steps[:first] or (first < 3 and case in ("fractions from 0", "settings first", "evaluation first"))


def test_column_that_cannot_be_the_step_is_named(store, write):
    (note,) = store.import_logs(write("a.csv", "epoch,loss\n0.5,3\n1,2\n")).notes
    assert note.reason.startswith("'epoch' has fractions")
