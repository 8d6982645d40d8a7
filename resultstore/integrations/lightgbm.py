"""The adapter for LightGBM."""

import functools
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import psutil

from resultstore.integrations._frames import calls_in
from resultstore.integrations._recording import Folder, Recording, evaluation, needs_extra

with needs_extra("lightgbm"):
    from lightgbm.callback import CallbackEnv


class ResultStoreCallback:
    """Stores each round's evaluations, from step 0: `lightgbm.train(..., callbacks=[ResultStoreCallback()])`.

    Args:
        config: Added to the framework's config. Or an open `SQLLogger` to log to, as the only argument.
        logdir: The trial's folder.
        **options: `SQLLogger`'s. An unknown one raises `InvalidTypeError`.
    """

    def __init__(self, config: Any = None, logdir: Folder = None, **options: Any) -> None:
        self.order = 25  # Early stopping, at 30, keeps the last round from the callbacks after it.
        self._recording = Recording(config, logdir, options)

    def __call__(self, env: CallbackEnv) -> None:
        if env.iteration == env.begin_iteration and _is_rank_zero(env.params):
            resume_step = env.iteration - 1 if env.iteration else None
            # A resume is given the rounds that are left, and its config should be that of the whole training.
            config = {**env.params, "num_iterations": env.end_iteration}
            self._recording.start(config, resume_step, functools.partial(_stopped_early, env.model))
            _when_training_returns(self._recording.end_if_finished)
        if not self._recording.is_training:
            return
        result: dict[str, float] = {}
        for data, name, value, _, *deviation in env.evaluation_result_list:
            if data == "cv_agg":  # Before 4.6, cross-validation gives ("cv_agg", "valid l2").
                data, _, name = name.partition(" ")
            result |= evaluation(data, name, value, *deviation)
        if result:
            self._recording.log(result, env.iteration)
        if env.iteration == env.end_iteration - 1:
            self.close()

    def close(self) -> None:
        """End the trial now, as finished."""
        self._recording.end()


class _Local:
    """Lives as long as the call among whose variables it is put."""


def _when_training_returns(action: Callable[[], None]) -> None:
    """LightGBM tells no callback that it has stopped early, but the variables of `train` or `cv` then go."""
    thread = threading.get_ident()

    def in_own_thread() -> None:
        # A debugger may keep the frame, and leave it to a garbage collection in the thread that writes the store.
        if threading.get_ident() == thread:
            action()

    if call := next(calls_in("lightgbm.engine"), None):
        local = _Local()
        call.f_locals[f"resultstore_{id(local)}"] = local
        weakref.finalize(local, in_own_thread).atexit = False


def _stopped_early(model: Any) -> bool:
    return bool(model.best_iteration > 0)


def _is_rank_zero(params: Mapping[str, Any]) -> bool:
    """LightGBM has no call for the rank, which is a worker's place in `machines`."""
    if not (machines := params.get("machines")):
        return True
    first = machines.split(",")[0] if isinstance(machines, str) else next(iter(machines))
    host, _, port = first.rpartition(":")
    own = {address.address for addresses in psutil.net_if_addrs().values() for address in addresses}
    return host in own and int(port) == int(params.get("local_listen_port", 12400))
