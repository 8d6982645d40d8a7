"""Settings that the frameworks read when they are imported, and the data that they train on."""

import os

import numpy as np
import pytest

os.environ.update(
    KERAS_BACKEND="torch",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    RAY_USAGE_STATS_ENABLED="0",
    # Makes Ray take 127.0.0.1 for its address, where it would look for a route to the internet.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    # Ray lowers the priority of its workers, which starves them on a busy machine.
    RAY_worker_niceness="0",
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",
    CUDA_VISIBLE_DEVICES="",
)


@pytest.fixture(autouse=True)
def no_unexpected_warning(capsys):
    """A warning of the thread that writes the store cannot be raised, so where it is an error it is printed."""
    yield
    assert "resultstore: " not in capsys.readouterr().err


@pytest.fixture
def xy():
    """A noisy linear regression."""
    random = np.random.default_rng(0)
    x = random.normal(size=(96, 4)).astype("float32")
    return x, (x @ [1, -2, 0.5, 0] + random.normal(size=96)).astype("float32")


@pytest.fixture
def names(url):
    return {"store": url, "experiment": "exp", "trial": "a"}
