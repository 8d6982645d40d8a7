"""Helpers that tests share."""

import io
import os
import pickle
import pickletools
import subprocess
import sys
import textwrap
import time
import warnings
from pathlib import Path
from unittest import mock

from tests import forks

ROOT = Path(__file__).parent.parent
_COMMAND = "from resultstore.cli import main; main()"
POSTGRES = os.environ.get("RESULTSTORE_TEST_POSTGRES")


def examples(count):
    """How many generated cases to try. A server takes several times as long over each, so it gets a third of them."""
    return -(-count // 3) if POSTGRES else count


def exact(value):
    """A form in which NaN equals NaN, and 1, 1.0 and True, or 0.0 and -0.0, differ."""
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [exact(item) for item in value]
    return type(value).__name__, value.hex() if isinstance(value, float) else value


def rows(store, trial="a", **options):
    """Each result's step and values, without the gaps."""
    frame = store.progress(trial, **options).drop(
        columns=["experiment", "trial", "attempt", "logged_at"], errors="ignore"
    )
    return [
        {key: value for key, value in row.items() if value is not None and value == value}
        for row in frame.to_dict("records")
    ]


def python_command(code, *arguments):
    return [
        sys.executable,
        "-c",
        "import os, sys, time\nfrom resultstore import SQLLogger\n" + textwrap.dedent(code),
        *map(str, arguments),
    ]


def run_python(code, *arguments, **options):
    """Run a script, with `os`, `sys`, `time` and `SQLLogger` imported, to its end."""
    return subprocess.run(python_command(code, *arguments), capture_output=True, text=True, timeout=200, **options)


def modules_named_by(value):
    """Our modules that the value's pickle would import. Protocol 2 spells each in full, in a `GLOBAL` opcode."""
    opcodes = pickletools.genops(pickle.dumps(value, 2))
    modules = {argument.split()[0] for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    return {module for module in modules if module.partition(".")[0] == "resultstore"}


def start_python(code, *arguments, popen=subprocess.Popen, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return popen(python_command(code, *arguments), text=True, **{**pipes, **options})


def start_forked(code, *arguments, **options):
    """As `start_python`, in a few milliseconds. `tests/forks.py` says what it is not good for."""
    return start_python(code, *arguments, popen=forks.Popen, **options)


def run_forked(code, *arguments, check=False, **options):
    """As `run_python`, in a few milliseconds. `tests/forks.py` says what it is not good for."""
    with start_forked(code, *arguments, **options) as process:
        try:
            printed = process.communicate(timeout=200)
        finally:
            process.kill()
    assert not (check and process.returncode), printed[1]
    return subprocess.CompletedProcess(process.args, process.returncode, *printed)


def cli(*arguments, input=""):
    """Run a command in this process, with the streams, warnings and exit status that its own would have."""
    from resultstore.cli import main

    argv = ["resultstore", *map(str, arguments)]
    stdin, stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(held), encoding="utf-8", errors="backslashreplace")
        for held in (input.encode(), b"", b"")
    )
    status = 0
    with mock.patch.multiple(sys, argv=argv, stdin=stdin, stdout=stdout, stderr=stderr), warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    stdout.seek(0)
    stderr.seek(0)
    return subprocess.CompletedProcess(argv, status, stdout.read(), stderr.read())


def cli_process(*arguments):
    """Run a command in a forked process, which has none of this one's patches."""
    return run_forked(_COMMAND, *arguments)


def start_cli(*arguments, **options):
    """Start a command in a forked process, for the tests that need its terminal or a signal."""
    return start_forked(_COMMAND, *arguments, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def crash(log):
    """What a kill leaves: the journal as it is, with its lock free and nobody carrying it."""
    attempt = log.recorder
    with attempt.writer.database.fork_lock:
        attempt.ended = attempt.cursor.ending = attempt.journal.offline = True
    attempt.writer.flush(60)


def drawn(store, trial, key):
    """The points of a trial's line, which must be in one piece."""
    from resultstore.curves.reading import trial_lines

    with store.snapshot() as now:
        ((_, line),) = trial_lines(now.select(trial=trial), key, "step", None)
    assert not line.starts
    return [list(point) for point in zip(line.x, line.y, strict=True)]
