"""The examples of docs/frameworks.md. Ray's needs a cluster, and is in test_ray.py."""

import pytest

from tests.integrations.frameworks.records import example


@pytest.mark.parametrize(
    ("heading", "key"),
    [
        ("Lightning", "train/loss"),
        ("transformers", "loss"),
        ("Keras", "val_loss"),
        ("Stable-Baselines3", "rollout/ep_rew_mean"),
        ("XGBoost", "val/rmse"),
        ("LightGBM", "val/l2"),
        ("Optuna", "value"),
        ("Failures", "train/rmse"),
    ],
)
def test_example_runs_and_stores_a_finished_trial(store, url, monkeypatch, heading, key):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    exec(example(heading), {"__name__": __name__})
    assert store.best(key, "min").status == "TERMINATED"
