"""The adapter for the `Trainer` of Hugging Face transformers."""

import os
import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

from resultstore.core.statuses import INTERRUPTED, TERMINATED
from resultstore.integrations._configs import config_part
from resultstore.integrations._recording import Folder, Recording, needs_extra

with needs_extra("transformers"):
    from transformers import PretrainedConfig, TrainerCallback
    from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR


class ResultStoreCallback(TrainerCallback):
    """Stores what the trainer logs, at its `global_step`: `Trainer(..., callbacks=[ResultStoreCallback()])`.

    Args:
        config: Added to the framework's config. Or an open `SQLLogger` to log to, as the only argument.
        logdir: The trial's folder. Default: the trainer's `output_dir`.
        **options: `SQLLogger`'s. An unknown one raises `InvalidTypeError`.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        self._recording = Recording(config, logdir, options)
        self._logdir = logdir
        self._sigterm: _Sigterm | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if state.is_world_process_zero:
            self._recording.options["logdir"] = self._logdir or args.output_dir
            self._recording.start(_config(args, model), state.global_step or None)
            if getattr(args, "enable_jit_checkpoint", False):
                self._sigterm = _Sigterm()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, model: Any = None, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        recording = self._recording
        if recording.is_training:
            recording.log(logs, state.global_step)
            return
        # An `evaluate` or `predict` outside training has no hook for its start or its end.
        source = Path(os.path.abspath(getattr(model, "name_or_path", None) or os.sep))
        is_saved_here = not state.global_step and Path(os.path.abspath(args.output_dir)) in (source, source.parent)
        if recording.trial is None and not recording.borrowed:
            recording.options["logdir"], recording.follows_up = self._logdir or args.output_dir, True
            if is_saved_here:
                recording.keep_stored_config()
            else:
                recording.configure(_config(args, model))
        recording.log(logs, _step_of(source) if is_saved_here else state.global_step)
        recording.end()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A hyperparameter search saves in a folder of its own, which no callback is told.
        folder = os.path.join(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
        if state.is_world_process_zero and not state.is_hyper_param_search:
            self._recording.saved(folder, state.global_step)

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **others: Any) -> None:
        self.on_log(args, state, control, metrics, **others)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        sigterm, self._sigterm = self._sigterm, None
        if sigterm:
            sigterm.stop_watching()
        cut_short = sigterm and sigterm.came and state.global_step < state.max_steps
        self._recording.end(INTERRUPTED if cut_short else TERMINATED)


class _Sigterm:
    """Notes the signal, and passes it to the trainer's handler. To a callback, that stop looks like early stopping."""

    def __init__(self) -> None:
        self.came = False
        self._handler: Any = signal.getsignal(signal.SIGTERM)
        if callable(self._handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.came = True
        self._handler(number, frame)

    def stop_watching(self) -> None:
        current: object = signal.getsignal(signal.SIGTERM)
        if current is self:
            signal.signal(signal.SIGTERM, self._handler)


def _step_of(checkpoint: Path) -> int | None:
    step = checkpoint.name.removeprefix(f"{PREFIX_CHECKPOINT_DIR}-")
    return int(step) if step != checkpoint.name and step.isdecimal() else None


def _config(args: Any, model: Any) -> dict[str, Any]:
    config: dict[str, Any] = {}
    with config_part("the training arguments"):
        config |= args.to_dict()  # This masks the Hub's token, which the dataclass's own fields hold.
    with config_part("'model'"):
        if isinstance(getattr(model, "config", None), PretrainedConfig):
            config["model"] = model.config.to_dict()
    return config
