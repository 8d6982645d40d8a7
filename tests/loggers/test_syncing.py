"""Syncing a UnifiedLogger's folder. No test reaches another machine: the remote shell is a local stand-in."""

import os
import shlex
import shutil
import socket
import sys
import threading
import time
from pathlib import Path

import pytest

from resultstore import InvalidValueError, JsonLogger, ResultStoreWarning, SyncError, UnifiedLogger
from tests.loggers.readers import json_lines
from tests.support import wait_until

WORKER, OTHER = "203.0.113.7", "203.0.113.8"  # Reserved for documentation.


@pytest.fixture
def copies():
    return []


@pytest.fixture
def synced(copies):
    return UnifiedLogger({}, "a", [], lambda source, target: copies.append((source, target)))


@pytest.fixture
def local():
    return os.path.abspath("a") + "/"


def test_results_from_this_machine_sync_nothing(synced, copies):
    for result in ({}, *({"node_ip": ip} for ip in ("127.0.0.1", "::1", socket.gethostname()))):
        synced.on_result(result)
        synced.flush()
    assert copies == []


def test_without_a_sync_function_nothing_syncs():
    with UnifiedLogger({}, "a", []) as logger:
        logger.on_result({"node_ip": WORKER})
        logger.sync_results_to_new_location(OTHER)
        assert "resultstore-sync" not in [thread.name for thread in threading.enumerate()]


def test_pulls_come_at_most_every_five_minutes_and_on_flush_and_close(synced, copies, local, monkeypatch):
    counts = []
    for seconds in (1000, 1001, 1299, 1300):
        monkeypatch.setattr(time, "monotonic", lambda seconds=seconds: seconds)
        synced.on_result({"node_ip": WORKER})
        for thread in threading.enumerate():
            if thread.name == "resultstore-sync":
                thread.join()
        counts.append(len(copies))
    assert counts == [1, 1, 1, 2]
    synced.flush()
    synced.close()
    assert copies == [(f"{WORKER}:{local}", local)] * 4


def test_on_result_does_not_wait_for_a_pull_and_flush_does():
    release, finished = threading.Event(), []
    logger = UnifiedLogger({}, "a", [], lambda *_: finished.append(release.wait(60)))
    logger.on_result({"node_ip": WORKER})
    logger.on_result({"node_ip": WORKER})
    assert finished == []
    threading.Timer(0.05, release.set).start()
    logger.flush()
    assert finished == [True, True]


def test_new_worker_gets_a_push_once_and_is_then_pulled_from(synced, copies, local):
    synced.sync_results_to_new_location("2001:db8::1")
    synced.sync_results_to_new_location("2001:db8::1")
    synced.close()
    assert copies == [(local, f"[2001:db8::1]:{local}"), (f"[2001:db8::1]:{local}", local)]


def test_failed_pull_warns_and_failed_push_raises_until_it_works():
    command = shlex.join(
        [Path(sys.executable).as_posix(), "-c", "import os, sys; os.path.exists('up') or sys.exit('no route')"]
    )
    logger = UnifiedLogger({}, "a", [], command + " {source} {target}")
    with pytest.warns(ResultStoreWarning, match="Could not sync.*status 1. no route"):
        logger.on_result({"node_ip": WORKER})
        logger.flush()
    for _ in range(2):
        with pytest.raises(SyncError, match="no route"):
            logger.sync_results_to_new_location(OTHER)
    Path("up").touch()
    logger.sync_results_to_new_location(OTHER)


@pytest.mark.parametrize("node_ip", ["-oProxyCommand=x", "a; touch b", "$(touch b)", "host:/other", "fe80::1%$(x)"])
def test_node_ip_that_is_no_address_never_reaches_the_command(synced, copies, node_ip):
    with pytest.warns(ResultStoreWarning, match="neither an IP address nor a host name"):
        synced.on_result({"node_ip": node_ip})
    synced.close()
    with pytest.raises(InvalidValueError, match="neither"):
        synced.sync_results_to_new_location(node_ip + "x")
    assert copies == []


@pytest.mark.parametrize("template", ["rsync {source}", "rsync '{source} {target}", 5])
def test_unusable_sync_function_is_refused_before_any_logger_starts(template):
    with pytest.raises(InvalidValueError, match="sync"):
        UnifiedLogger({}, "sweep/a", sync_function=template)
    assert os.listdir("sweep") == ["a"]


@pytest.mark.skipif(os.name == "nt" or not (shutil.which("rsync") or os.environ.get("CI")), reason="needs rsync")
def test_rsync_pushes_and_pulls_a_folder_whose_name_has_shell_characters(tmp_path):
    # Runs the far side's rsync as ssh would, through a shell, but with `worker` in place of `driver` in its path.
    Path("shell.py").write_text(
        "import os, sys\nos.execlp('sh', 'sh', '-c', ' '.join(sys.argv[2:]).replace('/driver/', '/worker/'))"
    )
    shell = shlex.quote(shlex.join([sys.executable, str(tmp_path / "shell.py")]))
    name = "-lr=0.1; touch hacked $(touch hacked) {target}"
    here, there = Path("driver", name), Path("worker", name)
    there.parent.mkdir()
    with UnifiedLogger({}, here, [JsonLogger], f"rsync -au -e {shell} {{source}} {{target}}") as logger:
        logger.on_result({"x": 1})
        logger.sync_results_to_new_location(WORKER)
        assert json_lines(there) == [{"x": 1}]
        os.utime(there / "result.json", (0, 0))
        (there / "checkpoint").write_text("first")
        logger.on_result({"x": 2, "node_ip": WORKER})
        wait_until((here / "checkpoint").exists)
        (there / "model").write_text("last")
        logger.on_result({"x": 3})
    assert (here / "model").read_text() == "last"
    assert [result["x"] for result in json_lines(here)] == [1, 2, 3]
    assert not list(tmp_path.rglob("hacked"))
