"""What the benchmarks log. Seeded, so that every answer can be checked."""

import random
from array import array


def floats(count, keys=20, seed=0):
    return list(stream_of_floats(count, keys, seed))


def stream_of_floats(count, keys, seed):
    rng = random.Random(seed)
    names = [f"metric_{number}" for number in range(keys)]
    return ({name: rng.random() for name in names} for _ in range(count))


def singles(count):
    """As `.item()` gives them for float32 tensors."""
    return [dict(zip(result, array("f", result.values()), strict=True)) for result in floats(count)]


def config(trial):
    return {"lr": 10 ** -(trial % 5), "batch_size": 32 << trial % 3, "seed": trial, "optimizer": "adam"}


def ray_results(count):
    """Shaped like RLlib's: about 60 nested keys with text and lists, and a config."""
    rng = random.Random(0)

    def numbers(*names):
        return {name: rng.random() for name in names}

    settings = {f"setting_{n}": [0.5, n, "auto", True, None][n % 5] for n in range(30)} | {
        "model": {"layers": [256, 256]}
    }
    return [
        {
            **numbers(
                "metric_0", *(f"episode_{part}" for part in ("reward_max", "reward_min", "reward_mean", "len_mean"))
            ),
            "hist_stats": {"episode_reward": [rng.random() for _ in range(10)], "episode_lengths": [200] * 10},
            "sampler_perf": numbers(*(f"mean_{part}_ms" for part in ("env_wait", "processing", "inference", "render"))),
            "timers": numbers(*(f"{part}_{unit}" for part in ("sample", "load", "learn") for unit in ("ms", "rate"))),
            "info": {
                "learner": {"default_policy": numbers(*(f"loss_{n}" for n in range(22)))},
                "num_steps": step * 4000,
            },
            "perf": numbers("cpu_util_percent", "ram_util_percent"),
            **numbers("time_this_iter_s", "time_total_s", "time_since_restore"),
            "timesteps_total": step * 4000,
            "episodes_total": step * 20,
            "training_iteration": step,
            "iterations_since_restore": step,
            "timestamp": 1_700_000_000 + step,
            "pid": 4242,
            "num_workers": 2,
            "date": f"2024-01-01_00-00-{step % 60:02}",
            "trial_id": "cdef7_00001",
            "hostname": "node-17",
            "node_ip": "127.0.0.1",
            "experiment_tag": "1_lr=0.001",
            "done": False,
            "checkpoint_dir_name": None,
            "config": {**settings, "model": dict(settings["model"])},
        }
        for step in range(1, count + 1)
    ]


def flattened(result, prefix=""):
    flat = {}
    for key, value in result.items():
        if isinstance(value, dict):
            if key != "config":
                flat.update(flattened(value, f"{prefix}{key}/"))
        else:
            flat[prefix + key] = value
    return flat


def numbers_of(result):
    if "config" not in result:
        return result
    return {key: value for key, value in flattened(result).items() if type(value) in (int, float)}
