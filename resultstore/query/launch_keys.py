"""Tell configs apart, without the keys that only say where or how a run was launched."""

import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from resultstore.core.scalars import without_addresses
from resultstore.query.equality import identity
from resultstore.query.selection import Selection
from resultstore.query.trials import ByKey, config_values

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_WRITTEN = (
    "out|outputs?|logs?|logging|save|saving|results?|runs?|work|working|exp|experiment|job|trial|tb|tensorboard|wandb"
    "|cache|tmp|temp|default_root|local|storage"
)
# Each is matched against a whole key, in lower case. Data and pretrained weights change a result, so they are absent.
_TEXT = re.compile(
    rf"""(.*[/_])?(
        ({_WRITTEN})[/_]?(dir|directory|folder|path|root|file) | (checkpoints?|ckpts?)[/_]?(dir|directory|folder)
        | tensorboard_log | (run|exp|experiment|job|trial)[/_]?name | experiment_tag | hub_model_id
    ) | (.*/)?(model_dir | ckpt_path | host(name)? | master_addr | dist_url) | name | out | output | date""",
    re.VERBOSE,
)
_ANY = re.compile(
    r"""(.*[/_])?(run|job|trial|slurm_job|slurm_array_task)[/_]?(id|uuid|num) | (wandb|slurm|hydra)[/_].*
    | (.*/)?(resume(_from)?(_(checkpoint|ckpt|path|dir|run|id))* | device | gpu(_ids?)? | cuda_visible_devices
        | local_rank | (master_)?port | pid | timestamp | (start|launch)_time)""",
    re.VERBOSE,
)
_ABSENT = object()


def comparable_configs(selection: Selection) -> ByKey:
    """Config values without memory addresses, which differ in every process, and without keys that are named by one."""
    configs = {key: values for key, values in config_values(selection).items() if without_addresses(key) == key}
    for values in configs.values():
        for id, value in values.items():
            if type(value) is str and " at 0x" in value and ">" in value:
                values[id] = without_addresses(value)
    return configs


def signatures(values: ByKey, keys: Sequence[str], trial_ids: Sequence[int]) -> list[tuple[Hashable, ...]]:
    """For each trial, what stands for its values of those keys."""
    columns = [
        [identity(held[id]) if id in held else _ABSENT for id in trial_ids] for held in map(values.__getitem__, keys)
    ]
    return list(zip(*columns, strict=True)) if keys else [()] * len(trial_ids)


def varying(values: ByKey, keys: Iterable[str], trial_ids: Sequence[int]) -> list[str]:
    return [key for key in keys if len(set(signatures(values, [key], trial_ids))) > 1]


def launch_keys(values: ByKey, keys: Iterable[str]) -> list[str]:
    """By their names. One that names a place must also hold text, as `out=10` is a layer's size."""
    return [
        key
        for key in keys
        if _ANY.fullmatch(_words(key))
        or (_TEXT.fullmatch(_words(key)) and all(isinstance(one, str | None) for one in values[key].values()))
    ]


def labels_among(values: ByKey, keys: Sequence[str], seeds: Mapping[int, Hashable]) -> list[str]:
    """The keys with other text in every trial, where they are all that keeps seeds of one config apart."""
    ids = list(seeds)
    labels = [key for key in keys if len({one for one in map(values[key].get, ids) if type(one) is str}) == len(ids)]
    rest = [key for key in keys if key not in labels]
    return labels if labels and len(set(seeds.values())) > 1 and len(grouped(values, rest, ids)) < len(ids) else []


def grouped(values: ByKey, keys: Sequence[str], trial_ids: list[int]) -> list[list[int]]:
    if not keys:
        return [trial_ids]
    groups = defaultdict(list)
    for id, config in zip(trial_ids, signatures(values, keys, trial_ids), strict=True):
        groups[config].append(id)
    return list(groups.values())


def separating(values: ByKey, launch: Sequence[str], ids: list[int], seeds: Mapping[int, Hashable]) -> list[str]:
    """The fewest that keep the runs of one seed apart. A name that seeds share is kept before each one's folder."""

    def runs(keys: Sequence[str]) -> int:
        return len(set(zip(signatures(values, keys, ids), map(seeds.__getitem__, ids), strict=True)))

    needed, most = list(launch), runs(launch)
    for key in sorted(launch, key=lambda key: -len(set(signatures(values, [key], ids)))):
        if runs(without := [other for other in needed if other != key]) == most:
            needed = without
    return needed


@functools.lru_cache(maxsize=4096)
def _words(key: str) -> str:
    return _WORD_BREAK.sub("_", key).lower()
