"""The curves of the trials that a comparison counts."""

import math

from resultstore.curves.figures import Figure, Style, Subject, drawn
from resultstore.curves.labels import Labels
from resultstore.errors import NotFoundError, warn
from resultstore.query.progress import STEP, lengths
from resultstore.query.selection import Selection, as_names, find_metric
from resultstore.query.trials import trial_rows
from resultstore.scoring.comparison.design import Study

# The captions that a paper's own caption would give. The others tell of something missing.
_ROUTINE = ("Mean over", "Smoothed", "Thinned")


def method_curves(store: Selection, study: Study, metric: str | None, style: Style) -> list[Figure]:
    """`store` is a later reading of every trial. What a caption would say is a warning, as the figure has none."""
    runs = [run for row in study.cells for cell in row for run in cell.runs]
    selection = store.only(run.trial_id for run in runs)
    now = {row.id: (store.experiments[row.experiment_id], row.name) for row in trial_rows(selection)}
    if gone := [run.trial for run in runs if now.get(run.trial_id) != (run.experiment, run.trial)]:
        raise NotFoundError(f"Trial {gone[0]!r} was deleted, renamed or moved since the comparison. Compare again.")
    design, labels = study.design, Labels(style.labels)
    if metric is None:
        once = max(lengths(selection, [design.metric])[design.metric], default=0) <= 1
        metric = design.select[0] if design.select and once else design.metric
    methods = labels.arranged(study.methods)
    panels = []
    for task, title in labels.arranged(study.tasks).items():
        ids = {name: [run.trial_id for run in study.cells[method][task].runs] for method, name in methods.items()}
        subjects = [Subject(name, name, own, len(own)) for name, own in ids.items() if own]
        panels.append((title if design.across else "", subjects))
    cap = design.max_step if design.max_step is not None and style.x == STEP else math.inf
    figures = drawn(selection, [find_metric(selection, metric).name], panels, style, as_names(design.over, "key"), cap)
    for caption in figures[0].captions:
        if not caption.startswith(_ROUTINE):
            warn(caption, 3)
    return figures
