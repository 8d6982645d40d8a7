"""A config that TensorBoard holds as a Markdown table of text."""

import pytest

from resultstore.importers.formats.tensorboard import eventfiles


@pytest.fixture
def run(sample):
    return sample("cleanrl")


def test_table_of_text_is_the_config(store, run):
    store.import_logs(run)
    assert store.trial("cleanrl").config == {"env_id": "CartPole-v1", "lr": 0.00025, "cuda": True, "entity": None}


def test_run_imported_without_that_config_gains_it_after_a_move(store, run, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(eventfiles, "table_config", lambda _: None)
        store.import_logs(run)
    report = store.import_logs(run.rename(run.with_name("moved")))
    assert (report.new_trials, report.new_results, store.trial("cleanrl").config["lr"]) == (0, 0, 0.00025)
