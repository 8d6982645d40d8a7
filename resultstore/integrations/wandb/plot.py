"""`wandb.plot`: each chart is kept as the table that it would be drawn from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from resultstore.core.rich.inputs import numbers
from resultstore.integrations.wandb.data_types import Chart, Table
from resultstore.integrations.wandb.errors import UsageError, warn_once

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
    truth, names = _labels(y_true), None if class_names is None else _labels(class_names)
    if probs is None:
        classes = _classes([*truth, *_labels(preds)], names, None if names is None else len(names))
        predicted = _labels(preds)
    else:
        scores = numbers(probs, "probs")
        classes = _classes(truth, names, scores.shape[1])
        predicted = [classes[column] for column in scores.argmax(axis=1)]
    pairs = Counter(zip(truth, predicted, strict=True))
    named = list(zip(classes, names or [f"Class_{number + 1}" for number in range(len(classes))], strict=True))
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


def _classes(labels: list[Any], names: list[Any] | None, count: int | None) -> list[Any]:
    """The label of each of `count` classes: its number, its name, or else the labels in order, as in scikit-learn."""
    present = set(labels)
    if count is not None and present <= set(range(count)):
        return list(range(count))
    if names and present <= set(names):
        return names
    if count not in (None, len(present)):
        raise UsageError(
            f"There are {count} classes, and the labels have {len(present)} values that are neither their numbers nor "
            "their names. Give each label as its class's number, from 0."
        )
    return sorted(present)


def _thresholds(y_true: Any, y_probas: Any, labels: Any, wanted: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each class's name, and its true and false positives as the threshold falls."""
    import numpy as np

    from resultstore.stats.thinning import evenly

    truth, scores = np.array(_labels(y_true)), numbers(y_probas, "y_probas")
    scores = np.stack([-scores, scores], axis=1) if scores.ndim == 1 else scores
    names = None if labels is None else _labels(labels)
    for column, label in enumerate(_classes(truth.tolist(), names, scores.shape[1])):
        if (wanted is None or label in wanted) and (truth == label).any():
            order = np.argsort(-scores[:, column], kind="stable")
            ends = np.flatnonzero(np.append(np.diff(scores[order, column]), 1))
            ends = ends[evenly(len(ends), _CURVE_POINTS)]
            hits = np.cumsum(truth[order] == label)[ends]
            yield names[column] if names else label, hits, ends + 1 - hits
