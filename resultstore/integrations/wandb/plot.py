"""`wandb.plot`: each chart is kept as the table that it would be drawn from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from resultstore.core.rich.inputs import numbers
from resultstore.integrations.wandb.data_types import Chart, Table
from resultstore.integrations.wandb.errors import warn_once

_CURVE_POINTS = 200


def _chart(rows: Iterable[Any], columns: Sequence[Any], title: str | None) -> Chart:
    warn_once("A chart of wandb.plot is kept as its table, under its key with '_table' added, and is not drawn.")
    return Chart(list(rows), columns, title or None)


def line(table: Table, *fields: object, title: str = "", **options: object) -> Chart:
    return _chart(table.data, table.columns, title)


bar = scatter = histogram = line


def plot_table(vega_spec_name: str, data_table: Table, *fields: object, **options: object) -> Chart:
    return line(data_table)


def line_series(
    xs: Any, ys: Any, keys: Any = None, title: str = "", xname: str = "x", split_table: bool = False
) -> Chart:
    each = xs if len(xs) and isinstance(xs[0], Iterable) and getattr(xs[0], "ndim", 1) else [xs] * len(ys)
    names = [f"line_{index}" for index in range(len(ys))] if keys is None else keys
    rows = ([x, name, y] for name, *line in zip(names, each, ys, strict=True) for x, y in zip(*line, strict=False))
    return _chart(rows, ["step", "lineKey", "lineVal"], title)


def confusion_matrix(
    probs: Any = None, y_true: Any = None, preds: Any = None, class_names: Any = None, title: str = "", **_: object
) -> Chart:
    preds = preds if probs is None else numbers(probs, "probs").argmax(axis=1)
    pairs = Counter(zip(_labels(y_true), _labels(preds), strict=True))
    if class_names is None:
        classes = sorted({label for pair in pairs for label in pair})
        class_names = [f"Class_{number + 1}" for number in range(len(classes))]
    else:
        classes = list(range(len(class_names)))
    named = list(zip(classes, class_names, strict=True))
    rows = ([actual, predicted, pairs[one, other]] for one, actual in named for other, predicted in named)
    return _chart(rows, ["Actual", "Predicted", "nPredictions"], title)


def roc_curve(
    y_true: Any, y_probas: Any = None, labels: Any = None, classes_to_plot: Any = None, title: str = "", **_: object
) -> Chart:
    rows = []
    for name, hits, misses in _thresholds(y_true, y_probas, labels, classes_to_plot):
        points = zip(misses / max(misses[-1], 1), hits / hits[-1], strict=True)
        rows += [[name, 0.0, 0.0], *([name, *point] for point in points)]
    return _chart(rows, ["class", "fpr", "tpr"], title)


def pr_curve(
    y_true: Any, y_probas: Any = None, labels: Any = None, classes_to_plot: Any = None, title: str = "", **_: object
) -> Chart:
    rows = (
        [name, *point]
        for name, hits, misses in _thresholds(y_true, y_probas, labels, classes_to_plot)
        for point in zip(hits / (hits + misses), hits / hits[-1], strict=True)
    )
    return _chart(rows, ["class", "precision", "recall"], title)


def _labels(given: Any) -> list[Any]:
    return [label.item() if hasattr(label, "item") else label for label in given]


def _thresholds(y_true: Any, y_probas: Any, labels: Any, wanted: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each class's name, and its true and false positives as the threshold falls."""
    import numpy as np

    from resultstore.stats.thinning import evenly

    truth, scores = np.array(_labels(y_true)), numbers(y_probas, "y_probas")
    for column, label in enumerate(np.unique(truth).tolist()):
        if wanted is None or label in wanted:
            order = np.argsort(-scores[:, column], kind="stable")
            ends = np.flatnonzero(np.append(np.diff(scores[order, column]), 1))
            ends = ends[evenly(len(ends), _CURVE_POINTS)]
            hits = np.cumsum(truth[order] == label)[ends]
            yield labels[label] if labels is not None and type(label) is int else label, hits, ends + 1 - hits
