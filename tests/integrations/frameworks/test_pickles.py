"""No adapter's pickle holds the store's password, a secret of its config, or the name of a private module."""

import importlib
import pickle

import pytest

from tests.support import modules_named_by

STORE = "postgresql://me:hunter2hunter2@127.0.0.1/db"
CALLBACKS = ["keras", "lightgbm", "optuna", "ray", "sb3", "transformers", "xgboost"]


@pytest.mark.parametrize(
    ("module", "name"),
    [
        *((module, "ResultStoreCallback") for module in CALLBACKS),
        ("lightning", "ResultStoreLogger"),
        ("tensorboard", "SummaryWriter"),
    ],
)
def test_pickle_has_no_secret_and_names_only_public_modules(module, name):
    make = getattr(importlib.import_module(f"resultstore.integrations.{module}"), name)
    adapter = make(config={"store": STORE, "hf_token": "hunter2"}, store=STORE, offline=True)
    pickled = pickle.dumps(adapter)
    assert b"hunter2" not in pickled and type(pickle.loads(pickled)) is make
    public = {"resultstore", "resultstore.errors", "resultstore.integrations", f"resultstore.integrations.{module}"}
    assert modules_named_by(adapter) <= public
