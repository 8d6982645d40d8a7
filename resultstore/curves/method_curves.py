"""The curves of the trials that a comparison counts."""

from resultstore.curves.figures import Figure, Style, drawn
from resultstore.curves.labels import Labels
from resultstore.curves.subjects import Panel, Subject
from resultstore.errors import NotFoundError, warn
from resultstore.query.metric_keys import lengths
from resultstore.query.selection import Selection, as_names, find_metric
from resultstore.query.trials import trial_rows
from resultstore.scoring.comparison.design import Study


def method_curves(store: Selection, study: Study, metric: str | None, style: Style) -> list[Figure]:
    """`store` is a later reading of every trial. A paper's figure has no captions, so its caveats are warnings."""
    trials = [trial for row in study.cells for cell in row for trial in cell.drawn]
    selection = store.only(trial.id for trial in trials)
    now = {row.id: (store.experiments[row.experiment_id], row.name) for row in trial_rows(selection)}
    if gone := [trial.name for trial in trials if now.get(trial.id) != (trial.experiment, trial.name)]:
        raise NotFoundError(f"Trial {gone[0]!r} was deleted, renamed or moved since the comparison. Compare again.")
    design, labels = study.design, Labels(style.labels)
    if metric is None:
        once = max(lengths(selection, [design.metric])[design.metric], default=0) <= 1
        metric = design.select[0] if design.select and once else design.metric
    metric, methods, panels = find_metric(selection, metric).name, labels.arranged(study.methods), []
    for task, title in labels.arranged(study.tasks).items():
        ids = {name: [trial.id for trial in study.cells[method][task].drawn] for method, name in methods.items()}
        subjects = [Subject(name, name, own) for name, own in ids.items() if own]
        panels.append(Panel(metric, title if design.across else "", subjects))
    figures = drawn(selection, panels, style, as_names(design.over, "key"), max_step=design.max_step)
    for caveat in figures[0].caveats:
        warn(caveat, 3)
    return figures
