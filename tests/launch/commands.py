"""Scripts, and the real command that runs them."""

import subprocess
import sys
import textwrap
from pathlib import Path

RESULTSTORE = [sys.executable, "-m", "resultstore"]
OPEN = "import os, signal, sys, time, wandb\nwandb.init(project='p', name='a')\nwandb.log({'x': 1})\n"


def script(text, name="train.py", head=""):
    Path(name).write_text(head + textwrap.dedent(text))
    return [sys.executable, name]


def resultstore(*arguments, **options):
    return subprocess.run([*RESULTSTORE, *arguments], capture_output=True, text=True, timeout=200, **options)


def start(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*RESULTSTORE, "run", *arguments], text=True, start_new_session=True, **pipes | options)


def git(*arguments, **options):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *who, *arguments], check=True, capture_output=True, **options).stdout
