"""System metrics. GPUs are a stand-in for NVIDIA's library, under the real `nvidia-ml-py`."""

import os
import subprocess
import sys
import threading

import psutil
import pynvml
import pytest

from resultstore import SQLLogger, Store
from resultstore.errors import InvalidValueError
from resultstore.loggers.monitors import gauges, system
from tests.support import run_python, wait_until

OF_ANY_MACHINE = {
    *("process/cpu_percent", "process/memory_bytes", "disk/free_bytes", "disk/used_percent"),
    *("host/cpu_percent", "host/memory_bytes", "host/memory_percent"),
}
GIB = 2**30


class Driver:
    """The C functions that the binding calls. `errors` has the code that one returns, for a GPU or for all."""

    def __init__(self, errors, missing=()):
        self._errors, self._missing, self._gpu = errors, missing, None

    def __getattr__(self, name):
        if name in self._missing:
            raise AttributeError(name)

        def call(*arguments):
            if name == "nvmlDeviceGetHandleByIndex_v2":
                self._gpu = arguments[0].value
                pynvml.pointer(pynvml.c_void_p.from_buffer(arguments[1]._obj))[0] = self._gpu + 1
            elif name.startswith("nvmlDeviceGet") and len(arguments) > 1:
                self._gpu = pynvml.cast(arguments[0], pynvml.c_void_p).value - 1
            fields = {
                "nvmlDeviceGetCount_v2": {"value": 2},
                "nvmlDeviceGetUtilizationRates": {"gpu": 90 + (self._gpu or 0), "memory": 7},
                "nvmlDeviceGetMemoryInfo_v2": {"total": 80 * GIB, "reserved": GIB, "used": 20 * GIB},
                "nvmlDeviceGetMemoryInfo": {"total": 80 * GIB, "used": 21 * GIB},
                "nvmlDeviceGetPowerUsage": {"value": 250_500},
                "nvmlDeviceGetTemperatureV": {"temperature": 61},
                "nvmlDeviceGetTemperature": {"value": 62},
            }
            for field, value in fields.get(name, {}).items():
                setattr(arguments[-1]._obj, field, value)
            return self._errors.get((name, self._gpu), self._errors.get(name, pynvml.NVML_SUCCESS))

        return call


@pytest.fixture
def sampled(store, logger, monkeypatch):
    """The first sample of a logger, on a machine with this driver or with none."""

    def first(driver=None):
        def load(name):
            if driver is None:
                raise OSError(f"{name}: cannot open shared object file")
            return driver

        monkeypatch.setattr(pynvml, "CDLL", load)
        monkeypatch.setattr(pynvml, "nvmlLib", None)
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        gauges._gpus.cache_clear()
        with logger(system=0.02) as log:
            wait_until(lambda: log.flush() or len(store.system()))
        return dict(store.system().groupby("key")["value"].first())

    yield first
    gauges._gpus.cache_clear()


def of_gpu(sample, index):
    return {key.rpartition("/")[2]: value for key, value in sample.items() if key.startswith(f"gpu/{index}/")}


def test_without_a_driver_there_are_no_gpu_keys_and_the_rest_agree_with_psutil(sampled, capfd):
    sample = sampled()
    assert sample.keys() == OF_ANY_MACHINE
    assert sample["process/memory_bytes"] > psutil.Process().memory_info().rss / 2
    assert sample["disk/free_bytes"] == pytest.approx(psutil.disk_usage(".").free, rel=0.2)
    assert capfd.readouterr().err == ""


def test_each_gpu_has_its_load_memory_power_and_temperature(sampled):
    sample = sampled(Driver({}))
    rest = {"memory_bytes": 20 * GIB, "memory_percent": 25, "power_watts": 250.5, "temperature_celsius": 61}
    assert [of_gpu(sample, index) for index in (0, 1)] == [{"load_percent": 90, **rest}, {"load_percent": 91, **rest}]


def test_older_driver_is_asked_by_the_older_calls(sampled):
    found = of_gpu(sampled(Driver({}, missing=["nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetTemperatureV"])), 0)
    assert (found["memory_bytes"], found["temperature_celsius"]) == (21 * GIB, 62)


def test_what_a_gpu_cannot_tell_or_a_denied_gpu_costs_only_those_keys(sampled):
    errors = {
        ("nvmlDeviceGetHandleByIndex_v2", 0): pynvml.NVML_ERROR_NO_PERMISSION,
        "nvmlDeviceGetUtilizationRates": pynvml.NVML_ERROR_NOT_SUPPORTED,
        "nvmlDeviceGetPowerUsage": pynvml.NVML_ERROR_GPU_IS_LOST,
    }
    sample = sampled(Driver(errors))
    assert sample.keys() - OF_ANY_MACHINE == {"gpu/1/memory_bytes", "gpu/1/memory_percent", "gpu/1/temperature_celsius"}


@pytest.mark.parametrize("error", [pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH])
def test_driver_that_does_not_start_is_as_none(sampled, error):
    assert sampled(Driver({"nvmlInitWithFlags": error})).keys() == OF_ANY_MACHINE


def test_memory_and_cpu_of_children_are_counted():
    reader = gauges.Gauges(0, 0)
    before = reader.read(0)
    work = "import time; held = b'x' * 200_000_000\nwhile time.process_time() < 0.4: pass\nprint(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", work], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        began, after = reader._at, reader.read(0)
        child.communicate(b"\n")
    assert after["process/memory_bytes"] - before["process/memory_bytes"] > 150_000_000
    assert after["process/cpu_percent"] / 100 * (reader._at - began) > 0.35


def test_samples_are_no_results_and_many_loggers_share_one_thread_that_ends_with_them(store, logger):
    def threads():
        return [thread.name for thread in threading.enumerate()].count("resultstore monitors")

    logs = [logger(name, system=0.02) for name in "abc"]
    logs[0].on_result({"x": 1})
    wait_until(lambda: logs[0].flush() or store.system()["trial"].nunique() == 3)
    assert threads() == 1
    logs[0].on_result({"x": 2})
    for log in logs:
        log.close()
    assert store.progress()[["step", "x"]].values.tolist() == [[1, 1], [2, 2]]
    assert list(store.progress().columns[5:]) == ["x"]
    wait_until(lambda: threads() == 0)


def test_first_sample_waits_for_one_interval_and_a_week_makes_a_few_thousand(store, log):
    log("a", [{"x": 1}])
    assert store.system().empty
    age, count = 10.0, 0
    while age < 7 * 86_400:
        age, count = age + system.next_interval(10, age), count + 1
    assert 2000 < count < 2500


@pytest.mark.parametrize(
    ("given", "variable", "interval"),
    [
        (10.0, "", 10),
        (False, "", None),
        (True, "1", 10),
        (2, "0", None),
        (10.0, "60", 60),
        (2, "60", 2),
        (0, "5", None),
    ],
)
def test_variable_turns_sampling_off_or_replaces_the_default(monkeypatch, given, variable, interval):
    monkeypatch.setenv("RESULTSTORE_SYSTEM", variable)
    assert system.checked_interval(given) == interval


@pytest.mark.parametrize(("given", "variable"), [(-1, ""), ("10", ""), (float("nan"), ""), (10, "often")])
def test_bad_interval_is_refused_before_anything_is_made(monkeypatch, given, variable):
    monkeypatch.setenv("RESULTSTORE_SYSTEM", variable)
    with pytest.raises(InvalidValueError, match="seconds between samples"):
        SQLLogger(system=given)
    assert os.listdir() == []


@pytest.mark.posix
def test_forked_child_samples_for_its_own_logger_and_not_for_its_parents(url):
    script = """
        parent = SQLLogger(store=sys.argv[1], trial="parent", system=0.001)
        time.sleep(0.005)  # So that the fork falls in the first sample's imports.
        if os.fork() == 0:
            from resultstore import Store
            parent.on_result({"x": 1})
            with SQLLogger(store=sys.argv[1], trial="child", system=0.01) as own, Store(sys.argv[1]) as store:
                while own.flush() or store.system("child").empty:
                    time.sleep(0.05)
            parent.close(), os._exit(0)
        os.wait(), parent.close()
    """
    run_python(script, url, check=True)
    with Store(url) as store:
        sampled = store.sql("SELECT DISTINCT trial, attempt FROM system ORDER BY trial")
    assert sampled.values.tolist() == [["child", 1], ["parent", 1]]
