"""The manual's examples that need a framework. Ray's is in test_ray.py, and Hydra's in test_hydra.py."""

import pytest

from tests.manual import FRAMEWORK_EXAMPLES

# A key that the example under each heading logs.
KEYS = {
    "Lightning": "train/loss",
    "transformers": "loss",
    "Keras": "val_loss",
    "Stable-Baselines3": "rollout/ep_rew_mean",
    "XGBoost": "val/rmse",
    "LightGBM": "val/l2",
    "Optuna": "value",
    "Failures": "train/rmse",
}


@pytest.mark.parametrize("block", FRAMEWORK_EXAMPLES, ids=lambda block: block.heading)
def test_example_runs_and_stores_a_finished_trial(store, url, monkeypatch, block):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    exec(block.code, {"__name__": __name__})
    assert store.best(KEYS[block.heading], "min").status == "TERMINATED"
