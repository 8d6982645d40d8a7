"""tensorboardX's own writer under `resultstore run`. tests/integrations/frameworks has PyTorch's."""

import shutil

import pytest

from resultstore import Store
from tests.launch.commands import resultstore, script
from tests.support import rows

pytestmark = [pytest.mark.posix, pytest.mark.slow]

HEAD = "import sys, wandb\nfrom tensorboardX import SummaryWriter\n"


def run(text, *arguments):
    done = resultstore("run", *script(text, head=HEAD), *arguments)
    assert "Warning" not in done.stderr, done.stderr
    return done


def test_writer_gives_the_trial_that_importing_its_event_files_gives():
    run("""
        import numpy
        writer, val = SummaryWriter("runs/a"), SummaryWriter("runs/a/val")
        writer.add_text("hyperparameters", "|param|value|\\n|-|-|\\n|lr|0.5|")
        for step in (10, 20):
            writer.add_scalar("loss", step / 4, step), val.add_scalar("loss", step / 2, step)
            writer.add_scalars("acc", {"top1": 0.25, "top5": 0.5}, step)
        writer.add_histogram("weights", numpy.arange(9), 20)
        writer.close(), val.close()
    """)
    Store.import_into("imported.db", "runs")
    with Store("results.db") as store, Store("imported.db") as imported:
        assert rows(store) == rows(imported) and rows(store)[2].keys() >= {"val/loss", "acc/top5", "weights"}
        trial = store.trial("a", "runs")
        assert (trial.status, trial.config) == ("TERMINATED", {"lr": 0.5})


def test_folder_used_again_goes_on_or_starts_afresh_and_a_failure_is_stored():
    train = """
        writer = SummaryWriter("runs/a", purge_step=int(sys.argv[1]) or None)
        for step in range(int(sys.argv[1]), 3):
            writer.add_scalar("loss", int(sys.argv[1]), step)
        writer.add_hparams({"lr": 0.5}, {"loss": 0.25})
        raise KeyError("the end")
    """
    run(train, "0"), run(train, "2"), shutil.rmtree("runs"), run(train, "0")
    with Store() as store:
        assert dict(store.trials()[["trial", "status"]].values) == {"a": "ERROR", "a-2": "ERROR"}
        assert store.progress("a", metrics="loss")["loss"].tolist() == [0, 0, 2]
        assert (store.trial("a").config, store.trial("a").last_result["summary/loss"]) == ({"lr": 0.5}, 0.25)
        assert store.errors()["type"].tolist() == ["KeyError"] * 3


@pytest.mark.parametrize("order", [1, -1])
def test_value_that_comes_both_ways_is_stored_once(order):
    run(f"""
        writer = SummaryWriter("runs/tb")
        writer.add_text("about", "before the run"), writer.add_scalar("hp_metric", -1)
        for name, step_of, options in ("counted", lambda n: None, {{}}), ("given", int, {{"sync_tensorboard": True}}):
            wandb.init(name=name, **options).log({{"started": 1}}, step=0)
            for step in (10, 20, 30, 40):
                calls = [lambda: writer.add_scalar("loss", step / 7, step), lambda: writer.add_scalar("own", 1, step)]
                if step != 30:
                    calls.append(lambda: wandb.log({{"loss": step / 7}}, step=step_of(step)))
                for call in calls[::{order}]:
                    call()
            wandb.finish()
    """)
    with Store() as store:
        assert store.trials()["trial"].tolist() == ["counted", "given"]
        found = store.sql("SELECT trial, key, step FROM metrics ORDER BY step").groupby(["trial", "key"])["step"]
        assert found.agg(list).to_dict() == {
            **{(name, "own"): [10, 20, 30, 40] for name in ("counted", "given")},
            **{(name, "started"): [0] for name in ("counted", "given")},
            **{("counted", key): [0] for key in ("about", "hp_metric")},
            ("counted", "loss"): [0, 1, 2],
            ("counted", "tensorboard/loss"): [30],
            ("given", "loss"): [10, 20, 30, 40],
        }


def test_writer_in_the_folder_of_the_scripts_own_logger_is_left_alone():
    run("""
        from resultstore import SQLLogger
        with SQLLogger({}, "runs/a") as log, SummaryWriter("runs/a") as writer:
            log.on_result({"x": 1}, 5), writer.add_scalar("x", 1, 5)
    """)
    with Store() as store:
        assert rows(store) == [{"step": 5, "x": 1}] and len(store.attempts()) == 1


def test_curve_that_a_writer_has_begun_stays_its_own():
    run("""
        wandb.init(name="a")
        writer = SummaryWriter("runs/tb")
        for step in range(4):
            writer.add_scalar("loss", step, step)
            if step % 2:
                wandb.log({"loss": 100 if step == 1 else step})
    """)
    with Store() as store:
        assert store.progress(metrics="loss")["loss"].tolist() == [0, 1, 2, 3]
        assert store.progress(metrics="wandb/loss")["wandb/loss"].tolist() == [100]


@pytest.mark.parametrize(("after", "status"), [("pass", "TERMINATED"), ("raise", "ERROR")])
def test_exception_during_which_a_writer_closes_counts_only_if_it_ends_the_script(after, status):
    run(f"""
        writer = SummaryWriter("runs/a")
        writer.add_scalar("x", 1)
        try:
            1 / 0
        except Exception:
            writer.close()
            {after}
    """)
    with Store() as store:
        assert store.trial("a").status == status


def test_folder_with_a_plain_name_is_named_by_its_run_and_a_later_import_doubles_nothing():
    run("""
        SummaryWriter("out/a/tensorboard").add_scalar("x", 1)
        with wandb.init(project="p", name="b"), SummaryWriter("out/b") as writer:
            writer.add_scalar("x", 1)
    """)
    Store.import_into("results.db", "out")
    with Store() as store:
        assert store.trials()[["experiment", "trial"]].values.tolist() == [["out", "a"], ["p", "b"]]


def test_config_that_comes_flat_from_a_writer_and_nested_from_wandb_is_stored_once():
    run("""
        wandb.init(name="a", config={"net": {"depth": 2}})
        SummaryWriter("runs/tb").add_hparams({"net/depth": 2, "data/size": 3, "data/own": 4}, {})
        wandb.config.update({"data": {"size": 3}})
    """)
    with Store() as store:
        assert dict(store.sql("SELECT key, value FROM params").values) == {
            "net/depth": 2,
            "data/size": 3,
            "data/own": 4,
        }
