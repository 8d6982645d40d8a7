"""`wandb.watch`: histograms of a PyTorch model's gradients and parameters, from hooks."""

from collections.abc import Callable, Iterator
from typing import Any

from resultstore.integrations.wandb.data_types import Histogram
from resultstore.integrations.wandb.errors import UsageError

Log = Callable[[dict[str, Any]], object]

_KINDS = {"gradients": ("gradients",), "parameters": ("parameters",), "all": ("gradients", "parameters"), None: ()}


class Hook:
    """Logs at every `frequency`th call. A hook that is copied or saved with its model does nothing."""

    def __init__(self, key: str = "", frequency: int = 1, log: Log | None = None) -> None:
        self._key, self._frequency, self._log, self._calls = key, frequency, log, 0

    def __call__(self, source: Any, *forward: object) -> None:
        self._calls += 1
        if self._log and not self._calls % self._frequency:
            tensors = source.named_parameters() if forward else [("", source)]
            self._log({self._key + name: Histogram(tensor) for name, tensor in tensors})

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


def hooks(model: Any, kind: str | None, frequency: int, prefix: str, log: Log) -> Iterator[Any]:
    """Register the hooks, and yield their handles."""
    if kind not in _KINDS:
        raise UsageError(f"watch's log must be 'gradients', 'parameters', 'all' or None, not {kind!r}.")
    if not hasattr(model, "named_parameters"):
        raise UsageError(f"watch takes PyTorch modules, not {type(model).__name__}.")
    if "parameters" in _KINDS[kind]:
        yield model.register_forward_hook(Hook(f"parameters/{prefix}", max(frequency, 1), log))
    for name, parameter in model.named_parameters() if "gradients" in _KINDS[kind] else ():
        if parameter.requires_grad:
            yield parameter.register_hook(Hook(f"gradients/{prefix}{name}", max(frequency, 1), log))
