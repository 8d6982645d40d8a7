"""Alerts go through Apprise to a server on loopback."""

import json
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from resultstore.launch import notifying
from tests.support import cli, cli_process, start_cli, wait_until
from tests.sweeps.queues import grid, sweep_file

pytest.importorskip("apprise")

SECRET = "s3cr3t-t0ken"


class Service(ThreadingHTTPServer):
    status, delay = 200, 0.0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.taken, self.requests = [], 0
        self.url = f"json://127.0.0.1:{self.server_port}/{SECRET}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests += 1
        time.sleep(self.server.delay)
        self.server.taken += [message] * (self.server.status == 200)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield (started := Service())
    started.stop()


def fail(logger, name="a", message="bad batch"):
    with pytest.raises(ValueError), logger(name):
        raise ValueError(message)


def test_a_burst_is_one_message_that_goes_once_however_many_send(store, url, logger, service):
    with logger() as log:
        for number in range(30):
            log.alert(f"Spike {number}")
    fail(logger, "b")
    assert cli("alerts", "-s", url).returncode == 0 and not service.requests
    service.delay = 0.3
    senders = [start_cli("alerts", "-s", url, "--notify", service.url) for _ in range(3)]
    assert [(sender.communicate()[1], sender.returncode) for sender in senders] == [("", 0)] * 3
    ((message),) = service.taken
    assert (message["title"], message["type"]) == ("31 alerts: alert, failure", "failure")
    assert message["message"].startswith("exp/b: Failed: ValueError: bad batch\nexp/a: Spike 0\n")
    assert message["message"].endswith("And 21 more. List them with `resultstore alerts`.")
    assert store.sql("SELECT count(sent_at), count(*) FROM alerts").values.tolist() == [[31, 31]]


@pytest.mark.parametrize("fault", ["failing", "down"])
def test_a_failed_delivery_is_tried_again(store, url, logger, service, monkeypatch, fault):
    monkeypatch.setattr(notifying, "_RETRY_SECONDS", 0.01)
    fail(logger)
    broken = Service()
    broken.status = 500
    if fault == "down":
        broken.stop()
    done = cli("alerts", "-s", url, "--notify", broken.url)
    broken.stop()
    assert done.returncode == 1 and "could not be sent" in done.stderr and SECRET not in done.stderr
    assert broken.requests == (3 if fault == "failing" else 0) and store.alerts()["sent_at"].isna().all()
    monkeypatch.setenv("RESULTSTORE_NOTIFY", service.url)
    assert cli("alerts", "-s", url).returncode == 0 and len(service.taken) == 1


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.sqlite_only
def test_a_slow_service_gets_its_message_once_and_holds_no_training_up(store, url, service):
    script = """if 1:
        import pathlib, time, wandb
        wandb.init(project="p", name="a"); wandb.alert("Begun", "now")
        while not pathlib.Path("asked").exists():
            time.sleep(0.01)
        wandb.log({"x": 1}); wandb.finish()
    """
    service.delay = 4.5  # Longer than Apprise waits by itself.
    running = start_cli("run", "-s", url, "--notify", service.url, sys.executable, "-c", script)
    wait_until(lambda: service.requests)
    Path("asked").touch()
    wait_until(lambda: store.trial("a").status == "TERMINATED")
    assert not service.taken
    running.communicate()
    assert running.returncode == 0 and [one["title"] for one in service.taken] == ["p/a: Begun"] * service.requests == [
        "p/a: Begun"
    ]


@pytest.mark.posix
@pytest.mark.sqlite_only
def test_run_sends_only_its_own_commands_alerts_also_if_that_logged_nothing(store, url, logger, service):
    fail(logger, "somebody else's")
    assert cli_process("run", "-s", url, "--notify", service.url, "sh", "-c", "exit 3").returncode == 3
    assert [one["message"] for one in service.taken] == ["It logged nothing, and ended with status 3: sh -c 'exit 3'"]


@pytest.mark.posix
def test_an_agent_sends_its_sweeps_end_and_the_url_is_never_stored(store, url, service, monkeypatch):
    definition = grid(n=[0, 1, 2]) | {"metric": {"name": "y", "goal": "max"}}
    cli("sweep", sweep_file(definition, 'echo "to $RESULTSTORE_NOTIFY"; [ "$1" = n=1 ]', "train.sh"), "-s", url)
    with store.claim("s") as log:
        log.log({"y": 0.5})
    monkeypatch.setenv("RESULTSTORE_NOTIFY", service.url)
    assert cli_process("agent", "s", "-s", url, "--notify", service.url).returncode == 0
    lines = [line for one in service.taken for line in one["message"].splitlines()]
    assert {"s: Sweep ended: 3 of 3 done (1 failed)", "Best: trial_0 (n=0), with y 0.5", "(n=2)"} < set(lines)
    assert len(lines) == 4
    assert list(store.console()["line"]) == ["to ***"] * 2
    assert SECRET.encode() not in store.backup("copy.db").read_bytes()


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.sqlite_only
@pytest.mark.parametrize("command", [["alerts", "--follow"], ["ui", "--no-browser", "--port", 0]])
def test_a_command_that_keeps_running_sends_new_alerts(store, url, logger, service, command):
    running = start_cli(*command, "-s", url, "--notify", service.url)
    fail(logger)
    wait_until(lambda: service.taken)
    assert ("ERROR exp/a: Failed: ValueError" if command[0] == "alerts" else "http://") in running.stdout.readline()
    running.send_signal(signal.SIGINT)
    running.communicate()
    assert running.returncode == 0 and len(service.taken) == 1


@pytest.mark.sqlite_only
def test_a_trials_name_and_error_stay_text(url, logger, service):
    fail(logger, "<b>a</b> @everyone", "[x](http://127.0.0.1/) \\n \x1b[31m\nnext")
    chat = f"mmost://127.0.0.1:{service.server_port}/{'a' * 26}"
    for to in (service.url, f"{service.url}?format=html", chat):
        cli("alerts", "-s", url, "--notify", to)
        fail(logger, "<b>a</b> @everyone", "[x](http://127.0.0.1/)")
    text, html, markdown = (one.get("message") or one["text"] for one in service.taken)
    assert text == "exp/<b>a</b> @everyone: Failed: ValueError: [x](http://127.0.0.1/) \\n  next"
    assert "<b>" not in html and "&lt;b&gt;" in html
    assert "everyone" in markdown and not any(markup in markdown for markup in ("@everyone", "[x](", "<b>"))


@pytest.mark.sqlite_only
def test_a_url_that_apprise_does_not_know_is_refused_before_anything_runs():
    done = cli("run", "--notify", f"nosuch://{SECRET}", "touch", "ran")
    assert done.returncode == 1 and "none that Apprise knows" in done.stderr and SECRET not in done.stderr
    assert not Path("ran").exists()
