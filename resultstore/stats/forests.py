"""How much a forest's predictions of held-out scores rest on each group of features."""

from collections.abc import Sequence

import numpy as np

from resultstore.errors import MissingExtraError
from resultstore.storage.series import Floats

_FOLDS, _TREES, _LEAVES = 5, 60, 400
_SHUFFLED_ROWS, _MOST_SHUFFLES = 3000, 30


def reliance(groups: Sequence[Floats], target: Floats) -> tuple[Floats, float]:
    """The squared error that shuffling each group adds, and the R² without shuffling. A group is rows by features.

    Both are measured on rows that the forest did not see, where a key with many values gains nothing by them.
    """
    try:
        from sklearn.ensemble import ExtraTreesRegressor
    except ImportError as error:
        raise MissingExtraError.of("importance", "importance") from error

    rng, rows = np.random.default_rng(0), len(target)
    features = np.hstack(groups).astype(np.float32)
    ends = np.cumsum([group.shape[1] for group in groups])
    shuffles = min(max(_SHUFFLED_ROWS // rows, 1), _MOST_SHUFFLES)
    added, missed = np.zeros(len(groups)), 0.0
    for held in np.array_split(rng.permutation(rows), min(_FOLDS, rows)):
        forest = ExtraTreesRegressor(_TREES, min_samples_leaf=max(rows // _LEAVES, 1 + (rows >= 40)), random_state=0)
        forest.fit(np.delete(features, held, axis=0), np.delete(target, held))
        error_before = ((forest.predict(features[held]) - target[held]) ** 2).sum()
        missed += error_before
        repeated = np.tile(held, shuffles)
        for index, (group, end) in enumerate(zip(groups, ends, strict=True)):
            shuffled = features[repeated]
            shuffled[:, end - group.shape[1] : end] = group[rng.integers(rows, size=len(repeated))]
            added[index] += ((forest.predict(shuffled) - target[repeated]) ** 2).sum() / shuffles - error_before
    return added / rows, float(1 - missed / ((target - target.mean()) ** 2).sum())
