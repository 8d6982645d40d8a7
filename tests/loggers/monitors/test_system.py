"""System metrics. GPUs are a stand-in for NVIDIA's library, under the real `nvidia-ml-py`."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from resultstore import SQLLogger, Store
from resultstore.errors import InvalidValueError
from resultstore.loggers.monitors import cgroups, gauges, system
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


class SlicedDriver(Driver):
    """GPU 1 is in MIG mode, and hides its own memory. A slice is a GPU instance, a UUID and its used GiB of 10."""

    def __init__(self, slices):
        super().__init__({(f"nvmlDeviceGetMemoryInfo{end}", 1): pynvml.NVML_ERROR_NO_PERMISSION for end in ("", "_v2")})
        self._slices = slices

    def __getattr__(self, name):
        of_whole = super().__getattr__(name)

        def call(*arguments):
            if not name.startswith("nvmlDeviceGet") or "HandleByIndex_v2" in name or len(arguments) < 2:
                return of_whole(*arguments)
            number = pynvml.cast(arguments[0], pynvml.c_void_p).value
            if name == "nvmlDeviceGetMigMode":
                arguments[1]._obj.value = int(number == 2)
            elif name == "nvmlDeviceGetMaxMigDeviceCount":
                arguments[1]._obj.value = 7
            elif name == "nvmlDeviceGetMigDeviceHandleByIndex":
                if arguments[1].value not in self._slices:
                    return pynvml.NVML_ERROR_NOT_FOUND
                pynvml.c_void_p.from_buffer(arguments[2]._obj).value = 100 + arguments[1].value
            elif number < 100:
                return of_whole(*arguments)
            elif name == "nvmlDeviceGetGpuInstanceId":
                arguments[1]._obj.value = self._slices[number - 100][0]
            elif name == "nvmlDeviceGetUUID":
                arguments[1].value = self._slices[number - 100][1].encode()
            else:
                arguments[1]._obj.used, arguments[1]._obj.total = self._slices[number - 100][2] * GIB, 10 * GIB
            return pynvml.NVML_SUCCESS

        return call


@pytest.fixture(autouse=True)
def cgroup(tmp_path, monkeypatch):
    """Puts the process into groups with these files, on a host of 64 cores and 512 GiB. By default it is in none."""
    monkeypatch.setattr(cgroups, "_PROC", tmp_path / "proc")

    def make(own, mounts, files):
        memory = psutil.virtual_memory()._replace(total=512 * GIB)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr(psutil, "cpu_count", lambda: 64)
        folder = str(tmp_path / "c groups").replace("\\", "\\134").replace(" ", "\\040")
        lines = [f"1 1 0:1 {root} {folder}/{name} rw shared:9 - {kind}\n" for root, name, kind in mounts]
        texts = {"proc/cgroup": own, "proc/mountinfo": "".join(["1 1 0:1 / / rw - ext4 /dev/a rw\n", *lines])}
        for name, text in (texts | {f"c groups/{name}": text for name, text in files.items()}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return make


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


@pytest.mark.parametrize(("visible", "used", "percent"), [("MIG-b2", 6, 60), ("0, MIG-a", 2, 20), ("1", 8, 40)])
def test_gpu_under_mig_has_the_memory_of_the_jobs_slices(sampled, monkeypatch, visible, used, percent):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    sample = sampled(SlicedDriver({0: (1, "MIG-a1", 2), 2: (5, "MIG-b2", 6), 3: (5, "MIG-c3", 6)}))
    assert (sample["gpu/1/memory_bytes"], sample["gpu/1/memory_percent"]) == (used * GIB, percent)
    assert (sample["gpu/0/memory_bytes"], sample["gpu/1/power_watts"]) == (20 * GIB, 250.5)


def v2(group, limit):
    files = {"memory.max": limit, "memory.current": 3 * GIB, "memory.stat": f"anon 1\ninactive_file {GIB}"}
    return {f"{group}/{name}": text for name, text in files.items()}


def v1(group, limit):
    files = {"limit_in_bytes": limit, "usage_in_bytes": 3 * GIB, "stat": f"inactive_file 0\ntotal_inactive_file {GIB}"}
    return {f"{group}/memory.{name}": text for name, text in files.items()}


UNIFIED, NO_LIMIT = [("/", "", "cgroup2 cgroup2 rw")], 2**63 - 4096
JOBS = {
    "container, v2": ("0::/", UNIFIED, v2(".", 8 * GIB) | {"cpu.max": "200000 100000"}, "cpu.stat"),
    "slurm, v2": (
        "0::/slurm/job/step/task",
        UNIFIED,
        {"cpuset.cpus.effective": "0-63", "slurm/job/cpu.max": "max 100000"}
        | dict.fromkeys(["slurm/job/cpuset.cpus.effective", "slurm/job/step/cpuset.cpus.effective"], "3,35")
        | v2("slurm", 400 * GIB)
        | v2("slurm/job", 8 * GIB)
        | {"slurm/job/step/memory.max": 8 * GIB, "slurm/job/step/task/memory.max": "max"},
        "slurm/job/cpu.stat",
    ),
    "container, v1": (
        "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/",
        [("/docker/a", "m", "cgroup cgroup ro,memory"), ("/docker/a", "c", "cgroup cgroup ro,cpu,cpuacct"), *UNIFIED],
        v1("m", 8 * GIB) | {"c/cpu.cfs_quota_us": 200_000, "c/cpu.cfs_period_us": 100_000},
        "c/cpuacct.usage",
    ),
    "slurm, v1": (
        "4:memory:/job/task\n3:cpuset:/job\n2:cpu,cpuacct:/job/task",
        [("/", name, f"cgroup cgroup rw,{name}") for name in ("memory", "cpuset", "cpu,cpuacct")],
        v1("memory/job", 8 * GIB)
        | v1("memory/job/task", NO_LIMIT)
        | {"cpuset/job/cpuset.cpus": "4-5", "cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100},
        "cpu,cpuacct/job/cpuacct.usage",
    ),
}


def of_job(sample):
    return {key.removeprefix("job/"): value for key, value in sample.items() if key.startswith("job/")}


@pytest.mark.parametrize("job", JOBS)
def test_job_in_a_cgroup_has_its_own_limits_and_use(sampled, cgroup, monkeypatch, job):
    own, mounts, files, usage = JOBS[job]
    cgroup(own, mounts, files)
    limits = {"memory_limit_bytes": 8 * GIB, "memory_bytes": 2 * GIB, "memory_percent": 25, "cpu_limit_cores": 2}
    assert of_job(sampled()) == limits
    monkeypatch.setattr(cgroups, "time", SimpleNamespace(monotonic=iter([100, 110]).__next__))
    reader = gauges.Gauges(0, 0)
    for seconds, load in ((50, {}), (65, {"cpu_percent": 75})):
        cgroup(own, mounts, {usage: f"usage_usec {seconds * 10**6}" if "stat" in usage else seconds * 10**9})
        assert of_job(reader.read(0)) == limits | load


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a", v2("a", "max") | {"a/cpu.max": "max 100000", "a/cpuset.cpus.effective": "0-63"}),
        ("0::/a", v2("a", 1024 * GIB) | {"a/cpu.max": "", "a/cpuset.cpus.effective": ""}),
        ("0::/../elsewhere", v2(".", 8 * GIB)),
        ("nonsense", {}),
    ],
)
def test_cgroup_with_no_limit_below_the_hosts_adds_no_keys(sampled, cgroup, own, files):
    cgroup(own, UNIFIED, files)
    assert sampled().keys() == OF_ANY_MACHINE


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


@pytest.mark.parametrize(
    ("own", "mount", "file"),
    [
        ("0::/job/task", "cgroup2 none rw", "job/memory.events"),
        ("4:memory:/job", "cgroup none rw,memory", "job/memory.oom_control"),
    ],
)
def test_kills_for_memory_are_those_of_the_nearest_group_that_counts_them(cgroup, own, mount, file):
    assert cgroups.kills_for_memory() == 0
    cgroup(own, [("/", "all", mount)], {f"all/{file}": "oom 9\noom_kill 2", "all/memory.events": "oom_kill 7"})
    assert cgroups.kills_for_memory() == 2
