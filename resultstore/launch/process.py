"""Run a command as if nothing stood between it and its caller, and note what its loggers tell."""

import fcntl
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import BinaryIO

from resultstore.core import redirection
from resultstore.launch import relay
from resultstore.launch.outcome import Attempt, Outcome
from resultstore.loggers import supervision
from resultstore.loggers.monitors.cgroups import kills_for_memory

_PASSED_ON = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGWINCH),
)
_WITNESS_SECONDS, _WATCH_SECONDS = 0.1, 0.05
_OUTPUT_SECONDS = 1.0  # A process that the command left running may keep its output open.

_relays: list[int] = []  # The pids of those that are not reaped yet.


def run(
    command: Sequence[str],
    store: str,
    launch: redirection.Launch,
    variables: Mapping[str, str],
    attempts: dict[str, Attempt],
    on_first_news: Callable[[], object],
) -> Outcome:
    """The command stays in this process's group and keeps its input, so a terminal treats it as it would anyway."""
    # One that is ignored, as under nohup, stays so for the command.
    signals = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # A closed stream's number must not go to a pipe.
        os.set_inheritable(spare, True)
    os.close(spare)
    with ExitStack() as stack:
        pipes = Path(tempfile.mkdtemp(prefix="run-"))
        stack.callback(shutil.rmtree, pipes, ignore_errors=True)
        news = stack.enter_context(open(_named_pipe(pipes / supervision.NEWS), "rb", buffering=0))
        received = stack.enter_context(_receiving([*signals, signal.SIGCHLD]))
        with ExitStack() as given:
            streams, witness = _start_relay(pipes, signals, given)
            stack.callback(os.close, witness)
            output = stack.enter_context(closing(supervision.Output(pipes)))  # A pipe that nobody has open is emptied.
            identities = [[found.st_dev, found.st_ino] for found in map(os.fstat, streams.values())]
            added = redirection.variables(store, launch._replace(pipes=str(pipes), streams=identities))
            kills = kills_for_memory()
            process = subprocess.Popen(
                command,
                cwd=launch.folder,
                env={**os.environ, **added, **variables},
                stdout=streams.get(1),
                stderr=streams.get(2),
                close_fds=False,
            )
        outcome = Outcome(process.pid, attempts=attempts)
        passing = _Signals(process, received, witness, outcome)
        has_news = False
        while process.poll() is None:
            timeout = _WATCH_SECONDS if outcome.watched or passing.is_waiting else None
            if news.fileno() in select.select([news.fileno(), *passing.descriptors], [], [], timeout)[0]:
                if not has_news:
                    has_news = True
                    on_first_news()
                _take_news(news, outcome)
            if outcome.has_a_job_ended():
                time.sleep(supervision.RELAY_SECONDS)
                _take_news(news, outcome)
                outcome.keep(output.take())
            passing.pass_on()
        outcome.status, outcome.ran_out_of_memory = process.returncode, kills_for_memory() > kills
        _take_news(news, outcome)
        outcome.keep(_rest_of_output(output, witness, outcome.group_signals))
    return outcome


def _take_news(pipe: BinaryIO, outcome: Outcome) -> None:
    for line in (pipe.read(supervision.PIPE_BYTES) or b"").splitlines():
        with suppress(ValueError, TypeError):  # A very long line may be mixed with another.
            outcome.hear(*json.loads(line))


class _Signals:
    """Passes on a signal that was sent to `run` alone.

    Ctrl-C, a scheduler and `timeout` signal the whole group, and a second SIGINT or SIGTERM would cut the command's
    clean-up short. The relay is in the group, so it tells which kind a signal was.
    """

    def __init__(self, process: "subprocess.Popen[bytes]", received: int, witness: int, outcome: Outcome) -> None:
        self._process, self._received, self._witness, self._outcome = process, received, witness, outcome
        self.descriptors = [received, witness]
        self._waiting: deque[tuple[float, int]] = deque()
        self._witnessed: dict[int, float] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def pass_on(self) -> None:
        now = time.monotonic()
        for descriptor in select.select(self.descriptors, [], [], 0)[0]:
            if not (numbers := os.read(descriptor, 1024)):
                self.descriptors.remove(descriptor)
            elif descriptor == self._witness:
                self._witnessed |= dict.fromkeys(numbers, now)
                self._outcome.group_signals.update(numbers)
            else:
                self._outcome.signals.update(numbers)
                self._waiting.extend((now, number) for number in numbers if number != signal.SIGCHLD)
        while self._waiting and self._waiting[0][0] + _WITNESS_SECONDS <= now:
            at, number = self._waiting.popleft()
            was_for_group = self._witnessed.get(number, -1) >= at - _WITNESS_SECONDS
            with suppress(OSError):
                # It may have asked for its terminal's size before the relay had set it.
                if not was_for_group or number == signal.SIGWINCH or os.getpgid(self._process.pid) != os.getpgrp():
                    self._process.send_signal(number)


@contextmanager
def _receiving(signals: Sequence[int]) -> Iterator[int]:
    """A descriptor from which the number of each signal is read. A handler of the program's own is still called."""

    def receive(number: int, frame: FrameType | None) -> None:
        if callable(own := handlers.get(number)) and own is not signal.default_int_handler:
            own(number, frame)

    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    earlier = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    handlers = {number: signal.getsignal(number) for number in signals}
    for number in signals:
        signal.signal(number, receive)
    try:
        yield reading
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(earlier)
        os.close(reading)
        os.close(writing)


def _named_pipe(path: Path) -> int:
    os.mkfifo(path)
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    with suppress(AttributeError, OSError):  # Linux only.
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, supervision.PIPE_BYTES)
    return descriptor


def _start_relay(pipes: Path, signals: Sequence[int], given: ExitStack) -> tuple[dict[int, int], int]:
    """Returns what the command writes to in place of each stream, and the relay's witness, which closes at its end."""
    streams: dict[int, int] = {}
    sources = {}
    for stream in (1, 2):
        if stream == 2 and os.path.sameopenfile(1, 2):
            streams[2] = streams[1]  # So that their lines keep their order.
        else:
            source, streams[stream] = _terminal_like(stream) if os.isatty(stream) else os.pipe()
            sources[source] = stream
    pipe, (witness, telling) = _named_pipe(pipes / supervision.OUTPUT), os.pipe()
    os.set_blocking(telling, False)
    passed = [*sources, pipe, telling]
    for descriptor in {*passed, *streams.values()}:
        given.callback(os.close, descriptor)
    arguments = {"pairs": list(sources.items()), "pipe": pipe, "witness": telling, "signals": signals}
    arguments |= {"folder": str(pipes), "parent": os.getpid()}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signals)  # Until the relay has its handlers.
    try:
        # Without our name in its command line, so that `pkill -f resultstore` is not taken for a group's signal.
        started = subprocess.Popen(
            [sys.executable, "-I", "-S", os.path.basename(relay.__file__), json.dumps(arguments)],
            cwd=os.path.dirname(relay.__file__),
            stdin=subprocess.DEVNULL,
            pass_fds=passed,
        )
        started.returncode = 0  # It may outlast `run`, and nobody waits for it.
        _relays[:] = [*filter(_is_running, _relays), started.pid]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return streams, witness


def _is_running(child: int) -> bool:
    """Reaps a child that has ended, or an agent would gather a zombie for each trial."""
    with suppress(ChildProcessError):
        return not os.waitpid(child, os.WNOHANG)[0]
    return False


def _terminal_like(stream: int) -> tuple[int, int]:
    source, terminal = os.openpty()
    modes = termios.tcgetattr(stream)
    modes[1] &= ~termios.OPOST  # The real terminal will add the carriage returns.
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    relay.copy_size(stream, terminal)
    return source, terminal


def _rest_of_output(output: supervision.Output, witness: int, witnessed: set[int]) -> list[tuple[str, str]]:
    """Waits until the relay has passed everything on."""
    pieces, deadline = [], time.monotonic() + _OUTPUT_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        numbers = (
            os.read(witness, 1024) if witness in select.select([witness, output.fileno()], [], [], left)[0] else None
        )
        pieces += list(output.take())
        witnessed.update(numbers or ())
        if numbers == b"":
            break
    return pieces
