"""What the words of a key's name say about it."""

import functools
import re

_LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "logloss", "perplexity", "ppl", "wer", "latency"}
_HIGHER = {"acc", "accuracy", "reward", "rew", "return", "ret", "score", "f1", "auc", "map", "iou", "bleu", "r2"}
_HIGHER |= {"precision", "recall", "eprewmean"}
_COUNTERS = {"pid", "time", "timestamp", "timesteps", "epoch", "iter", "iteration", "iterations", "step", "steps"}
_TIMINGS = {"time", "timestamp", "runtime", "elapsed", "duration", "latency", "pid", "speed", "throughput"}
_TIMINGS |= {"second", "seconds", "sec", "secs", "ms", "minutes", "hours", "fps", "sps", "dt", "eta", "mfu"}
_BOOKKEEPING = _COUNTERS | {"runtime", "elapsed", "timers", "perf", "counters", "epochs", "timestep", "restore"}
_BOOKKEEPING |= {"worker", "workers", "ms", "unix", "walltime"}
_RATES = {"per", "fps", "sps", "throughput", "lr", "len", "length", "size", "norm"}
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def words_of(name: str) -> set[str]:
    spelt = name.replace("mAP", "map")
    return {word.lower() for word in (*_WORDS.findall(spelt), *re.split(r"[\W_]+", spelt))}


def mode_of(name: str) -> str | None:
    """`reward_loss` is a loss, and `neg_loss` is not."""
    words = words_of(name)
    if words & {"neg", "negative"}:
        return None
    return "min" if words & _LOWER else "max" if words & _HIGHER else None


@functools.lru_cache(maxsize=4096)
def is_counter(name: str) -> bool:
    """`epoch` is one, and `loss_epoch` is not."""
    return bool(words_of(name) & _COUNTERS) and mode_of(name) is None


def is_timing(name: str) -> bool:
    """Whether two runs of the same code are expected to differ in it."""
    return bool(words_of(name) & _TIMINGS)


def is_bookkeeping(name: str) -> bool:
    """Whether its curve only counts steps or time, or tells of the process: `pid`, `timestamp`, `info/num_steps`."""
    words = words_of(name)
    return bool(words & _BOOKKEEPING) and not (mode_of(name) or words & _RATES)
