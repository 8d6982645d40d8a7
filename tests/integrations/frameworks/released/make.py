"""Writes the pickles beside this file. Run it with commit 3d27763 first on PYTHONPATH, in an empty folder."""

import importlib
import pickle
from pathlib import Path

import numpy as np
import xgboost


def adapter(name, **names):
    module = importlib.import_module(f"resultstore.integrations.{name}")
    kind = module.ResultStoreLogger if name == "lightning" else module.ResultStoreCallback
    return kind({"made_by": "0.1.0"}, store="results.db", experiment="exp", **names)


made = {name: adapter(name) for name in ("ray", "optuna")}
made |= {
    name: adapter(name, trial="a") for name in ("keras", "lightgbm", "lightning", "sb3", "transformers", "xgboost")
}
made["xgboost_used"] = adapter("xgboost", trial="a")
data = xgboost.DMatrix(np.eye(4), np.arange(4))
xgboost.train({}, data, 2, evals=[(data, "train")], callbacks=[made["xgboost_used"]])
for name, callback in made.items():
    Path(__file__).with_name(f"{name}.pkl").write_bytes(pickle.dumps(callback, 4))
