"""Real processes that skip the second of imports: each is forked from a server that has the package loaded.

Such a process has its own locks, signals and exit. It shares the server's modules and hash seed, and does not
see a variable that is read at start-up, so tests of those use `run_python`. Off Linux, every start is a true one.
"""

import atexit
import ctypes
import gc
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import types
from functools import cache

_SET_CHILD_SUBREAPER = 36
_LONGEST_REQUEST = 2**18


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        # Its streams are pipes, so that those of its children are set up for pipes.
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-c", f"import runpy; runpy.run_path({__file__!r})['serve']({theirs.fileno()})"]
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], **streams)
    atexit.register(lambda: (ours.close(), process.communicate()))
    return ours, process


class _Forked(subprocess.Popen):
    """Of a command `python -c CODE ARGUMENTS`. This process adopts the child, and so can wait for it as for any."""

    def _execute_child(self, command, _executable, _preexec, _close, _pass, cwd, env, _info, _flags, _shell, *more):
        server, process = _server()
        ends = more[:6]
        streams = [number if given == -1 else given for number, given in enumerate((ends[0], ends[3], ends[5]))]
        request = pickle.dumps((command, os.path.abspath(cwd or "."), dict(os.environ if env is None else env)))
        prctl = ctypes.CDLL(None).prctl
        prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        try:
            socket.send_fds(server, [request], streams)
            answer = server.recv(32)
        finally:
            prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))
        assert answer, process.stderr.read().decode()
        self.pid, self._child_created = int(answer), True
        self._close_pipe_fds(*ends)


Popen = _Forked if sys.platform == "linux" else subprocess.Popen


def _warm_up():
    from resultstore import SQLLogger, Store
    from resultstore.cli.app import COMMANDS, command_named

    for name in COMMANDS:
        command_named(name)
    if os.environ.get("RESULTSTORE_TEST_POSTGRES"):
        import resultstore.db.postgres  # noqa: F401
    with tempfile.TemporaryDirectory() as folder:
        os.environ.clear()
        os.environ.update(RESULTSTORE_JOURNAL_DIR=folder, RESULTSTORE_PROVENANCE="0")
        with SQLLogger({"lr": 1}, store=folder) as log:
            log.on_result({"x": 1})
        with Store(folder) as store:
            store.trials()
    gc.freeze()


def _fork_on_request(requests):
    """Returns in each child, with its request."""
    while True:
        request, streams, *_ = socket.recv_fds(requests, _LONGEST_REQUEST, 3)
        if not request:
            os._exit(0)
        reading, writing = os.pipe()
        if (middle := os.fork()) == 0:
            if (child := os.fork()) == 0:
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                for descriptor in (*streams, reading, writing, requests.detach()):
                    os.close(descriptor)
                return pickle.loads(request)
            os.write(writing, b"%d" % child)
            os._exit(0)
        os.waitpid(middle, 0)  # The child is now an orphan, and has passed to the test's process.
        requests.send(os.read(reading, 32))
        for descriptor in (*streams, reading, writing):
            os.close(descriptor)


def serve(descriptor):
    _warm_up()
    command, cwd, env = _fork_on_request(socket.socket(fileno=descriptor))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    _, flag, code, *arguments = sys.orig_argv = command
    sys.argv = [flag, *arguments]
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    exec(compile(code, "<string>", "exec"), vars(main))
