"""Run the dashboard on threads of this process."""

import errno
import os
import re
import secrets
import socket
import threading
import webbrowser
from collections.abc import Sequence

import uvicorn

from resultstore.admin.open_store import OpenStore, Paths
from resultstore.core.text import printable
from resultstore.dashboard import notebook
from resultstore.dashboard.api import application
from resultstore.dashboard.backend import Backend
from resultstore.dashboard.guards import Guards
from resultstore.errors import InvalidValueError, warn
from resultstore.query.selection import as_names

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Dashboard:
    """A running dashboard. `url` opens it, token included. It ends with `stop()`, or with the process."""

    def __init__(
        self,
        store: OpenStore,
        listener: socket.socket,
        host: str,
        token: str,
        read_only: bool,
        allow_hosts: list[str],
        proxied: bool,
    ) -> None:
        shown = _LOOPBACK.get(host, host)
        self.url = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}/?token={token}"
        self._store, self._stopped = store, threading.Event()
        self._following: str | None = None
        app = Guards(application(Backend(store, read_only, lambda: self._following)), token, host, allow_hosts, proxied)
        # An access log would hold the token. Uvicorn's own set-up of logging would change the caller's.
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="resultstore-ui", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._server.should_exit = True
        self._thread.join()

    def wait(self) -> None:
        """Until it is stopped."""
        while self._thread.is_alive():
            self._stopped.wait(0.5)  # With no timeout, Windows would not deliver Ctrl-C.

    def __enter__(self) -> "Dashboard":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"Dashboard({self.url!r})"

    def _repr_html_(self) -> str:
        return notebook.frame(self.url)

    def _follow(self, paths: Paths) -> None:
        from resultstore.importers.following import follow
        from resultstore.importers.pipeline import import_logs

        told: set[str] = set()
        for found in follow(lambda: import_logs(self._store.writable, paths, None), self._stopped):
            problems = [str(found)] if isinstance(found, Exception) else [f"Skipped {one}" for one in found.skipped]
            more = f" ({len(problems) - 1:,} more are in the terminal.)" if problems[1:] else ""
            self._following = problems[0] + more if problems else ""
            for problem in problems:
                if problem not in told:
                    told.add(problem)
                    warn(printable(problem))


def start(
    store: OpenStore,
    port: int = 6060,
    host: str = "127.0.0.1",
    browser: bool = False,
    read_only: bool = False,
    allow_hosts: Sequence[str] = (),
    follow: Paths | None = None,
) -> Dashboard:
    """Requests wait at the socket until the server is up, so the URL works as soon as this returns."""
    token, allowed, proxied = _token(), as_names(allow_hosts, "host"), notebook.may_be_proxied()
    dashboard = Dashboard(store, _listen(host, port), host, token, read_only, allowed, proxied)
    if follow:
        dashboard._following = "Importing…"
        threading.Thread(target=dashboard._follow, args=(follow,), name="resultstore-follow", daemon=True).start()
    if browser:
        # A browser that runs in the terminal does not return.
        threading.Thread(target=webbrowser.open, args=(dashboard.url,), daemon=True).start()
    return dashboard


def _token() -> str:
    token = os.environ.get("RESULTSTORE_UI_TOKEN") or secrets.token_urlsafe(24)
    if not re.fullmatch(r"[\w-]{16,}", token, re.ASCII):
        raise InvalidValueError("RESULTSTORE_UI_TOKEN must be 16 or more letters, digits, - or _. Choose a random one.")
    return token


def _listen(host: str, port: int) -> socket.socket:
    if type(port) is not int or not 0 <= port <= 65535:
        raise InvalidValueError(f"port must be from 0 to 65535, not {port!r}. 0 takes a free one.")
    if not host:
        raise InvalidValueError("host is empty. Give 127.0.0.1, or 0.0.0.0 to open the dashboard to the network.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        advice = "Choose another with --port; 0 takes a free one." if error.errno == errno.EADDRINUSE else ""
        reason = "the port is in use" if advice else error.strerror
        raise InvalidValueError(
            f"Cannot listen on {host}, port {port}: {reason}. {advice or 'Check --host and --port.'}"
        ) from None
    # Connections inherit this. Without it, an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
