"""The adapter for the `Trainer` of Hugging Face transformers."""

from typing import Any

from resultstore.integrations._recording import Folder, Recording, needs_extra

with needs_extra("transformers"):
    from transformers import PretrainedConfig, TrainerCallback


class ResultStoreCallback(TrainerCallback):
    """Stores what the trainer logs, at its `global_step`: `Trainer(..., callbacks=[ResultStoreCallback()])`.

    Takes the arguments of `SQLLogger`, or an open one. `logdir` defaults to the trainer's `output_dir`.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        self._recording = Recording(config, logdir, options)
        self._logdir = logdir

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if state.is_world_process_zero:
            self._start(args, model, state.global_step or None)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, model: Any = None, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        recording = self._recording
        if recording.is_training:
            recording.log(logs, state.global_step)
            return
        # An `evaluate` or `predict` outside training has no hook for its start or its end.
        if recording.trial is None and not recording.borrowed:
            self._start(args, model, None)
        recording.log(logs, state.global_step)
        recording.end()

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **others: Any) -> None:
        self.on_log(args, state, control, metrics, **others)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._recording.end()

    def _start(self, args: Any, model: Any, done: int | None) -> None:
        self._recording.options["logdir"] = self._logdir or args.output_dir
        self._recording.start(_config(args, model), done)


def _config(args: Any, model: Any) -> dict[str, Any]:
    # `to_dict` masks the Hub's token, which the dataclass's own fields hold.
    config: dict[str, Any] = args.to_dict()
    if isinstance(getattr(model, "config", None), PretrainedConfig):
        config["model"] = model.config.to_dict()
    return config
