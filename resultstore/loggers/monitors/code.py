"""Keep the uncommitted diff and the installed packages' versions, from a thread of their own."""

import atexit
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

from resultstore.core import redirection
from resultstore.core.attachments import Attachment
from resultstore.core.masking import MASK
from resultstore.errors import LoggerClosedError, say
from resultstore.loggers import provenance
from resultstore.loggers.monitors import scheduler
from resultstore.loggers.monitors.untracked import source_files
from resultstore.loggers.recorder import Recorder
from resultstore.storage.names import COMMAND_KEY, DIFF_KEY, PACKAGES_KEY

MAX_DIFF = 4 * 2**20
WAIT_AT_END = 5.0

_GIT_TIMEOUT = 60
_DIFF = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative", "--src-prefix=a/", "--dst-prefix=b/")

_under_way: dict[Recorder, threading.Thread] = {}


def keep(recorder: Recorder) -> None:
    folder = None
    with suppress(OSError):
        folder = provenance.launch_folder()
    thread = threading.Thread(target=_keep, args=(recorder, folder), name="resultstore code", daemon=True)
    _under_way[recorder] = thread
    thread.start()


def wait(recorder: Recorder) -> None:
    """For an attempt that is about to end."""
    if (thread := _under_way.get(recorder)) and thread.is_alive():
        thread.join(WAIT_AT_END)


def _keep(recorder: Recorder, folder: str | None) -> None:
    try:
        launch, top, diff = redirection.current(), None, None
        try:
            if folder and (top := os.fsdecode(_git(folder, "rev-parse", "--show-toplevel") or b"").strip("\n")):
                diff = _diff(top, _untracked(top, folder) if launch else [])
        except (OSError, subprocess.TimeoutExpired) as error:
            say(f"code=True has kept no diff, as git failed: {error}")
        if diff is not None:
            for password in recorder.location.passwords:  # However short, as code may put its URL together from parts.
                diff = diff.replace(password, MASK)
            recorder.attach(DIFF_KEY, _text(diff, "text/x-diff"))
        if launch and provenance.is_wanted():
            about = {"repository": top or None, "folder": folder, "launch": launch.id, "launch_folder": launch.folder}
            about["launch_command"] = launch.command and recorder.masker.command(launch.command)
            recorder.attach(COMMAND_KEY, _text(json.dumps(about, indent=1), "application/json"))
        recorder.attach(PACKAGES_KEY, _text("".join(map("{}\n".format, packages())), "text/plain"))
    except LoggerClosedError:
        say(f"Trial {recorder.trial!r} ended before its code was read, so code=True has not kept all of it.")
    finally:
        _under_way.pop(recorder, None)


def _git(folder: str, *arguments: str, most: int = -1, **variables: str) -> bytes | None:
    """None if it fails, as outside a repository."""
    # To a file: a worker that is forked meanwhile would hold a pipe open.
    with tempfile.TemporaryFile() as file:
        quiet, command, environment = subprocess.DEVNULL, [*provenance.GIT, *arguments], os.environ | variables
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=quiet, stdout=file, stderr=quiet, timeout=_GIT_TIMEOUT
        )
        file.seek(0)
        return None if done.returncode else file.read(most)


def _untracked(top: str, folder: str) -> list[str]:
    tracked, others = (
        os.fsdecode(_git(top, "ls-files", "-z", *options) or b"").split("\0")[:-1]
        for options in ((), ("--others", "--exclude-standard"))
    )
    launch = redirection.current()
    words = [*sys.orig_argv, *shlex.split((launch and launch.command) or "")]
    named = {os.path.relpath(os.path.join(folder, word.rpartition("=")[2]), top) for word in words}
    return source_files(top, others, tracked, named)


def _diff(top: str, untracked: list[str]) -> str | None:
    """None before the first commit. New files are added to a copy of the index, so the repository is only read."""
    with tempfile.TemporaryDirectory() as scratch:
        variables = {}
        if untracked and (paths := _git(top, "rev-parse", "--git-path", "index", "--git-path", "objects")):
            index, objects = (os.path.join(top, path) for path in os.fsdecode(paths).splitlines())
            variables = {"GIT_OBJECT_DIRECTORY": scratch, "GIT_ALTERNATE_OBJECT_DIRECTORIES": objects}
            variables["GIT_INDEX_FILE"] = os.path.join(scratch, "index")
            with suppress(FileNotFoundError):
                shutil.copy2(index, scratch)
            _git(top, "--literal-pathspecs", "add", "--intent-to-add", "--", *untracked, most=0, **variables)
        diff = _git(top, *_DIFF, "HEAD", "--", most=MAX_DIFF + 1, **variables)
    if diff and len(diff) > MAX_DIFF:
        diff = diff[: diff.rfind(b"\n") + 1] + b"[cut at %d MiB]\n" % (MAX_DIFF >> 20)
    return None if diff is None else diff.decode(errors="surrogateescape")


def packages() -> list[str]:
    """As `name==version`."""
    with scheduler.loading():
        import email.parser  # noqa: F401  (Reading a package's metadata would import it.)
        from importlib.metadata import distributions

    versions: dict[str, str] = {}
    for package in distributions(path=[folder for folder in sys.path if folder != redirection.SITE]):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):  # A package that is half removed.
            about = package.metadata
            versions.setdefault(about["Name"].lower(), f"{about['Name']}=={about['Version']}")
    return [line for _, line in sorted(versions.items())]


def _text(text: str, media_type: str) -> Attachment:
    return Attachment("text", media_type, text.encode(errors="surrogateescape"))


@atexit.register
def _wait_for_all() -> None:
    """Runs before the attempts are ended, as it is registered later. In a forked child, no thread is alive."""
    for recorder in list(_under_way):
        wait(recorder)
