"""Keep the uncommitted diff and the installed packages' versions, from a thread of their own."""

import atexit
import os
import subprocess
import tempfile
import threading
from contextlib import suppress

from resultstore.core.attachments import Attachment
from resultstore.core.masking import MASK
from resultstore.errors import LoggerClosedError, say
from resultstore.loggers.monitors import scheduler
from resultstore.loggers.provenance import GIT
from resultstore.loggers.recorder import Recorder

MAX_DIFF = 4 * 2**20
WAIT_AT_END = 5.0

_GIT_TIMEOUT = 60
_DIFF = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/", "HEAD", "--")

_under_way: dict[Recorder, threading.Thread] = {}


def keep(recorder: Recorder) -> None:
    folder = None
    with suppress(OSError):
        folder = os.getcwd()
    thread = threading.Thread(target=_keep, args=(recorder, folder), name="resultstore code", daemon=True)
    _under_way[recorder] = thread
    thread.start()


def wait(recorder: Recorder) -> None:
    """For an attempt that is about to end."""
    if (thread := _under_way.get(recorder)) and thread.is_alive():
        thread.join(WAIT_AT_END)


def _keep(recorder: Recorder, folder: str | None) -> None:
    try:
        if folder and (diff := _diff(folder)) is not None:
            for password in recorder.location.passwords:  # However short, as code may put its URL together from parts.
                diff = diff.replace(password, MASK)
            recorder.attach("code/diff", _text(diff, "text/x-diff"))
        recorder.attach("code/packages", _text(_packages(), "text/plain"))
    except LoggerClosedError:
        say(f"Trial {recorder.trial!r} ended before its code was read, so code=True has not kept all of it.")
    finally:
        _under_way.pop(recorder, None)


def _diff(folder: str) -> str | None:
    """None outside a repository, and before its first commit."""
    try:
        # To a file: a worker that is forked meanwhile would hold a pipe open.
        with tempfile.TemporaryFile() as file:
            quiet = subprocess.DEVNULL
            done = subprocess.run(
                [*GIT, *_DIFF], cwd=folder, stdin=quiet, stdout=file, stderr=quiet, timeout=_GIT_TIMEOUT
            )
            file.seek(0)
            diff = file.read(MAX_DIFF + 1)
    except (OSError, subprocess.TimeoutExpired) as error:
        say(f"code=True has kept no diff, as git failed: {error}")
        return None
    if len(diff) > MAX_DIFF:
        diff = diff[: diff.rfind(b"\n") + 1] + b"[cut at %d MiB]\n" % (MAX_DIFF >> 20)
    return None if done.returncode else diff.decode(errors="surrogateescape")


def _packages() -> str:
    with scheduler.loading():
        import email.parser  # noqa: F401  (Reading a package's metadata would import it.)
        from importlib.metadata import distributions

    versions: dict[str, str] = {}
    for package in distributions():
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):  # A package that is half removed.
            about = package.metadata
            versions.setdefault(about["Name"].lower(), f"{about['Name']}=={about['Version']}\n")
    return "".join(line for _, line in sorted(versions.items()))


def _text(text: str, media_type: str) -> Attachment:
    return Attachment("text", media_type, text.encode(errors="surrogateescape"))


@atexit.register
def _wait_for_all() -> None:
    """Runs before the attempts are ended, as it is registered later. In a forked child, no thread is alive."""
    for recorder in list(_under_way):
        wait(recorder)
