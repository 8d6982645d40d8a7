"""Keep a trial's folder in step with the same folder on the machine that trains it."""

import ipaddress
import os
import re
import shlex
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from resultstore.core.text import printable
from resultstore.errors import InvalidTypeError, InvalidValueError, SyncError, warn

SyncFunction = Callable[[str, str], object] | str

SYNC_PERIOD_SECONDS = 300

_PLACEHOLDER = re.compile(r"\{(source|target)\}")
_HOST_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class Syncer:
    """Runs one copy at a time. A pull that fails is a warning, given by the next call."""

    def __init__(self, folder: Path, sync_function: SyncFunction) -> None:
        if not isinstance(sync_function, str) and not callable(sync_function):
            raise InvalidTypeError(
                f"sync_function must be a callable of (source, target) or a command, not {sync_function!r}."
            )
        self._copy = _command(sync_function) if isinstance(sync_function, str) else sync_function
        self._local = f"{folder}/"
        self._node_ip: str | None = None
        self._remote: str | None = None
        self._pulling: threading.Thread | None = None
        self._last_pull = float("-inf")
        self._failure: str | None = None

    def on_result(self, node_ip: object) -> None:
        """Follow the worker, and begin a pull if one is due. Never waits."""
        if node_ip is not None and str(node_ip) != self._node_ip:
            self._node_ip, self._remote = str(node_ip), None
            try:
                self._remote = self._remote_at(self._node_ip)
            except InvalidValueError as error:
                warn(f"{error} Nothing is synced.", stacklevel=3)
        is_due = time.monotonic() - self._last_pull >= SYNC_PERIOD_SECONDS
        if self._remote and is_due and not (self._pulling and self._pulling.is_alive()):
            self._last_pull = time.monotonic()
            self._pulling = threading.Thread(
                target=self._pull, args=[self._remote], name="resultstore-sync", daemon=True
            )
            self._pulling.start()
        self._warn_of_failure()

    def pull(self) -> None:
        """Pull afresh, since one that is under way may have missed the latest files."""
        self._wait()
        if self._remote:
            self._last_pull = time.monotonic()
            self._pull(self._remote)
        self._warn_of_failure()

    def is_worker(self, node_ip: str) -> bool:
        return str(node_ip) == self._node_ip

    def move_to(self, node_ip: str) -> None:
        """Push to a new worker. If that fails the worker stays as it was, so that the call can be repeated."""
        remote = self._remote_at(str(node_ip))
        self._wait()
        if remote:
            try:
                self._copy(self._local, remote)
            except Exception as error:
                raise SyncError(_failed(self._local, remote, error)) from error
        self._node_ip, self._remote = str(node_ip), remote

    def _remote_at(self, node_ip: str) -> str | None:
        """None for this machine."""
        try:
            address = ipaddress.ip_address(node_ip)
        except ValueError:
            address = None
        # The copying program would read anything else as an option, a user or a path.
        if not _HOST_NAME.fullmatch(re.sub("[:%]", "0", node_ip) if address else node_ip):
            raise InvalidValueError(f"The node_ip {node_ip[:80]!r} is neither an IP address nor a host name.")
        own = {one.address for interface in psutil.net_if_addrs().values() for one in interface}
        if (address and address.is_loopback) or node_ip in {*own, "localhost", socket.gethostname()}:
            return None
        return f"[{node_ip}]:{self._local}" if ":" in node_ip else f"{node_ip}:{self._local}"

    def _pull(self, remote: str) -> None:
        try:
            self._copy(remote, self._local)
        except Exception as error:
            self._failure = _failed(remote, self._local, error)

    def _wait(self) -> None:
        if self._pulling:
            self._pulling.join()

    def _warn_of_failure(self) -> None:
        if failure := self._failure:
            self._failure = None
            warn(failure, stacklevel=4)


def _failed(source: str, target: str, error: Exception) -> str:
    return printable(f"Could not sync {source} to {target}: {error}", keep_lines=True)


def _command(template: str) -> Callable[[str, str], None]:
    """The template is split into words before the paths go in, so that a path stays one word."""
    try:
        words = shlex.split(template.replace("\\", "\\\\") if os.name == "nt" else template)
    except ValueError as error:
        raise InvalidValueError(f"The sync command {template!r} cannot be read: {error}.") from None
    if set(_PLACEHOLDER.findall(template)) != {"source", "target"}:
        raise InvalidValueError(
            f"The sync command {template!r} needs both {{source}} and {{target}}, "
            "as in 'rsync -asu {source} {target}'."
        )

    def run(source: str, target: str) -> None:
        paths = {"source": source, "target": target}
        command = [_PLACEHOLDER.sub(lambda match: paths[match[1]], word) for word in words]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace"
        )
        if done.returncode:
            raise SyncError(f"{words[0]} exited with status {done.returncode}. {done.stderr.strip()[-1000:]}")

    return run
