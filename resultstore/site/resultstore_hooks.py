"""What each Python does at its start: find our `wandb` first, and hear TensorBoard's writers.

Every Python below `resultstore run` imports this, with or without resultstore, so that waits until a writer opens.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))

_WRITERS = ("tensorboard.summary.writer.event_file_writer", "tensorboardX.event_file_writer")


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        for name in sys.modules.keys() & _WRITERS:
            _hook(sys.modules[name].EventFileWriter)


def keep_out_of_working_tree() -> None:
    """Under `rerun`, a shell script may name the user's own folder. No Python may go on in it."""
    tree, worktree = (os.environ.get(f"RESULTSTORE_{name}") for name in ("WORKING_TREE", "WORKTREE"))
    scripts = [word for word in getattr(sys, "orig_argv", ())[1:] if word.endswith(".py") and "-packages" not in word]
    for path in map(os.path.realpath, [os.curdir, *scripts[:1]] if tree and worktree else ()):
        if (path + os.sep).startswith(f"{tree}{os.sep}") and not (path + os.sep).startswith(f"{worktree}{os.sep}"):
            advice = "Make the worktree with `rerun --print --into FOLDER`, and change that path in its scripts."
            print(f"resultstore: stopped, as the rerun came to {path}, in your working tree. {advice}", file=sys.stderr)
            os._exit(1)


class _Finder:
    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        if name == "wandb":  # A script may put other folders before ours.
            return PathFinder.find_spec(name, [HERE])
        spec = PathFinder.find_spec(name, path) if name in _WRITERS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: "Any") -> None:
                execute(module)
                _hook(module.EventFileWriter)

            vars(spec.loader)["exec_module"] = exec_module
        return spec


def _hook(kind: "Any") -> None:
    start = kind.__init__

    def __init__(writer: object, logdir: str, *arguments: object, **options: object) -> None:
        try:
            from resultstore.integrations.tensorboard import real_writers
        except ImportError as error:
            print(f"resultstore: the events in {logdir} are not stored. In {sys.executable}: {error}", file=sys.stderr)
        else:
            real_writers.store(kind, logdir)
        start(writer, logdir, *arguments, **options)

    kind.__init__ = __init__
